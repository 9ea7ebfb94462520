//! Reads the parameters of a chat completion. One that cannot be honoured is refused by name.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::model::Object;

const MOST_CHOICES: usize = 128;
const MOST_LIKELIEST: usize = 20;
const MOST_STOPS: usize = 16;
const LONGEST_STOP: usize = 256;
/// A choice has at most so many log-probabilities, those of the likeliest tokens included.
const MOST_LOG_PROBS: usize = 1 << 17;
/// Sampling at a lower temperature is greedy, and dividing by it could overflow.
const COLDEST: f32 = 1e-5;

/// These make the conversation, as they do in a record of `gramlens generate`.
const CONVERSATION: [&str; 2] = ["messages", "chat_template_kwargs"];
/// These are read below, or by the caller.
const OPTIONS: [&str; 13] = [
    "model",
    "gramlens",
    "stream",
    "stream_options",
    "n",
    "stop",
    "seed",
    "temperature",
    "top_p",
    "max_tokens",
    "max_completion_tokens",
    "logprobs",
    "top_logprobs",
];
/// No value of these would change an answer.
const IDLE: [&str; 6] = [
    "user",
    "metadata",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "parallel_tool_calls",
];

/// A chat holds what a client asks of the model.
pub struct Chat {
    /// This is a JSON record with the `messages`.
    pub conversation: String,
    pub choices: usize,
    pub is_streamed: bool,
    pub(crate) streams_usage: bool,
    pub stop: Vec<String>,
    pub seed: u64,
    pub temperature: f32,
    pub top_p: f32,
    /// The most tokens of the reasoning and the answer together.
    pub max_tokens: usize,
    /// If log-probabilities are asked for, so many of the likeliest tokens go with each.
    pub log_probs: Option<usize>,
}

/// Lists the values, beside null, with which a parameter that is not supported asks for nothing.
fn neutral_values(name: &str) -> Value {
    match name {
        "frequency_penalty" | "presence_penalty" | "min_p" | "min_tokens" => json!([0]),
        "repetition_penalty" | "repeat_penalty" | "best_of" => json!([1]),
        "top_k" => json!([0, -1]),
        "logit_bias" => json!([{}]),
        "tools" | "functions" | "stop_token_ids" => json!([[]]),
        "tool_choice" | "function_call" => json!(["none", "auto"]),
        "response_format" => json!([{"type": "text"}]),
        "modalities" => json!([["text"]]),
        "store" | "echo" | "ignore_eos" | "continue_final_message" => json!([false]),
        "add_generation_prompt" => json!([true]),
        "service_tier" => json!(["auto", "default"]),
        "reasoning_effort" => json!(["none"]),
        "verbosity" => json!(["medium"]),
        _ => json!([]),
    }
}

fn refuse_unless_neutral(name: &str, value: &Value) -> Result<()> {
    let neutral = neutral_values(name);
    let is_equal = |it: &Value| it == value || it.is_number() && it.as_f64() == value.as_f64();
    if value.is_null() || neutral.as_array().into_iter().flatten().any(is_equal) {
        return Ok(());
    }
    let cure = neutral.get(0).map(|it| format!(", or set it to {it}")).unwrap_or_default();
    let name: String = name.chars().take(64).collect();
    let message = format!("{name:?} is not supported: leave it out{cure}");
    Err(Failure::invalid(message).about(&name))
}

fn wrong(name: &str, expected: &str) -> Failure {
    Failure::invalid(format!("{name:?} must be {expected}")).about(name)
}

fn read<T: DeserializeOwned>(body: &Object, name: &str, expected: &str) -> Result<Option<T>> {
    let value = body.get(name).filter(|value| !value.is_null());
    value.map(|value| T::deserialize(value).map_err(|_| wrong(name, expected))).transpose()
}

fn number(body: &Object, name: &str, range: RangeInclusive<f32>) -> Result<Option<f32>> {
    let expected = format!("a number from {} to {}", range.start(), range.end());
    match read(body, name, &expected)? {
        Some(number) if !range.contains(&number) => Err(wrong(name, &expected)),
        number => Ok(number),
    }
}

fn count(body: &Object, name: &str, least: usize, most: Option<usize>) -> Result<Option<usize>> {
    let to = most.map_or("up".into(), |most| format!("to {most}"));
    let expected = format!("an integer from {least} {to}");
    match read(body, name, &expected)? {
        Some(count) if count < least || count > most.unwrap_or(count) => {
            Err(wrong(name, &expected))
        }
        count => Ok(count),
    }
}

fn stop(body: &Object) -> Result<Vec<String>> {
    let expected = format!("up to {MOST_STOPS} strings of up to {LONGEST_STOP} bytes");
    let mut stop: Vec<String> = match body.get("stop") {
        Some(Value::String(text)) => vec![text.clone()],
        _ => read(body, "stop", &expected)?.unwrap_or_default(),
    };
    if stop.len() > MOST_STOPS || stop.iter().any(|text| text.len() > LONGEST_STOP) {
        return Err(wrong("stop", &expected));
    }
    stop.retain(|text| !text.is_empty());
    Ok(stop)
}

fn streams_usage(body: &Object) -> Result<bool> {
    let options: Object = read(body, "stream_options", "an object")?.unwrap_or_default();
    let is_on = |(name, value): &(&String, &Value)| {
        *name != "include_usage" && !value.is_null() && **value != false
    };
    if let Some((name, value)) = options.iter().find(is_on) {
        refuse_unless_neutral(&format!("stream_options.{name}"), value)?;
    }
    Ok(read(&options, "include_usage", "true or false")?.unwrap_or(false))
}

fn log_probs(body: &Object) -> Result<Option<usize>> {
    let likeliest = count(body, "top_logprobs", 0, Some(MOST_LIKELIEST))?.unwrap_or(0);
    match read(body, "logprobs", "true or false")? {
        Some(true) => Ok(Some(likeliest)),
        _ if likeliest > 0 => Err(wrong("logprobs", r#"true, for "top_logprobs""#)),
        _ => Ok(None),
    }
}

impl Chat {
    pub(crate) fn read(body: &Object) -> Result<Self> {
        let is_known = |name| CONVERSATION.iter().chain(&OPTIONS).chain(&IDLE).any(|it| it == name);
        for (name, value) in body.iter().filter(|(name, _)| !is_known(*name)) {
            refuse_unless_neutral(name, value)?;
        }
        if body.get("messages").and_then(Value::as_array).is_none_or(Vec::is_empty) {
            return Err(wrong("messages", r#"a list such as [{"role": "user", "content": "Hi"}]"#));
        }
        let conversation = CONVERSATION.iter().filter_map(|&it| Some((it, body.get(it)?.clone())));
        let limits = ["max_completion_tokens", "max_tokens"].map(|it| count(body, it, 1, None));
        let [newer, older] = limits;
        let temperature = number(body, "temperature", 0.0..=2.0)?.unwrap_or(1.0);
        let top_p = number(body, "top_p", 0.0..=1.0)?.unwrap_or(1.0);
        let is_greedy = temperature < COLDEST || top_p == 0.0;
        let seed: Option<i128> = read(body, "seed", "an integer")?;
        let log_probs = log_probs(body)?;
        let most_tokens =
            log_probs.map_or(usize::MAX, |likeliest| MOST_LOG_PROBS / (likeliest + 1));
        Ok(Self {
            conversation: Value::from_iter(conversation).to_string(),
            choices: count(body, "n", 1, Some(MOST_CHOICES))?.unwrap_or(1),
            is_streamed: read(body, "stream", "true or false")?.unwrap_or(false),
            streams_usage: streams_usage(body)?,
            stop: stop(body)?,
            seed: seed.map_or_else(|| fastrand::u64(..), |seed| seed as u64),
            temperature: if is_greedy { 0.0 } else { temperature },
            top_p: if is_greedy { 1.0 } else { top_p },
            max_tokens: newer?.or(older?).unwrap_or(usize::MAX).min(most_tokens),
            log_probs,
        })
    }
}
