//! Conversations as APIs and data sets log them. Each form is turned into that of OpenAI's chat
//! completions, which is what chat templates read.

mod blocks;
pub(super) mod responses;
mod sharegpt;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

use super::{Message, excerpt, text_of};
use crate::warning::Warning;

/// The APIs give these reasons for a response that the model did not end itself.
const CUT_OFF: [&str; 8] = [
    "length",
    "content_filter",
    "error",
    "max_tokens",
    "model_context_window_exceeded",
    "pause_turn",
    "incomplete",
    "failed",
];

pub(super) fn read_messages(
    messages: Value,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Message>, String> {
    let Value::Array(messages) = messages else {
        return Err(
            r#""messages" must be a list such as [{"role": "user", "content": "..."}]"#.into()
        );
    };
    let mut all = Vec::new();
    for (message, number) in messages.into_iter().zip(1..) {
        let read = read_message(sharegpt::translate(message), warnings);
        all.extend(read.map_err(|fault| format!("message {number} {fault}"))?);
    }
    Ok(all)
}

/// Reads one logged message, which is several if it holds the results of tools.
fn read_message(message: Value, warnings: &mut Vec<Warning>) -> Result<Vec<Message>, String> {
    let Value::Object(mut message) = message else {
        return Err(r#"must be an object with "role" and "content""#.into());
    };
    let keys = excerpt(&format!("{:?}", message.keys().collect::<Vec<_>>()));
    let has_content = message.contains_key("content");
    // As transformers does: templates test `'tool_calls' in message`, and logs write null there.
    // vLLM writes an empty list.
    message.retain(|key, value| !(value.is_null() || key == "tool_calls" && *value == json!([])));
    if !message.get("role").is_some_and(Value::is_string) {
        return Err(format!(r#"needs a "role" such as "user"; its keys are {keys}"#));
    }
    if let Some(call) = message.shift_remove("function_call") {
        message.entry("tool_calls").or_insert(json!([{"type": "function", "function": call}]));
    }
    let mut messages = match message.get("content") {
        Some(Value::String(_)) => vec![message],
        Some(Value::Array(_)) => blocks::unpack(message)?,
        Some(other) => {
            let found = excerpt(&other.to_string());
            return Err(format!("has the content {found}: write it as a string"));
        }
        None if has_content
            || ["tool_calls", "refusal"].iter().any(|it| message.contains_key(*it)) =>
        {
            vec![message]
        }
        None => return Err(format!(r#"needs a "content"; its keys are {keys}"#)),
    };
    messages.iter_mut().for_each(|message| say_refusal(message, warnings));
    Ok(messages)
}

/// Makes a refusal a part of the message's text, since no template knows that key.
fn say_refusal(message: &mut Message, warnings: &mut Vec<Warning>) {
    let Some(Value::String(refusal)) = message.get("refusal").filter(|it| *it != "") else {
        return;
    };
    let text = text_of(message) + refusal;
    message.insert("content".into(), text.into());
    message.shift_remove("refusal");
    Warning::new("refusal", "the assistant refused, and its refusal is read as its message")
        .add_once(warnings);
}

/// Unwraps the request or the response of a logged call. Batch files and proxies wrap it in `body`.
pub(super) fn unwrap_body(mut half: Value) -> Value {
    half.get_mut("body").map(Value::take).unwrap_or(half)
}

/// Reads what the assistant replied: a chat completion, a response of the Responses API, or a
/// message.
pub(super) fn read_reply(
    response: Value,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Message>, String> {
    let mut response = unwrap_body(response);
    if let Some(choices @ 2..) = response["choices"].as_array().map(Vec::len) {
        let message = format!("only the first of {choices} choices is scored");
        warnings.push(Warning::new("several_choices", message));
    }
    let reasons = ["/choices/0/finish_reason", "/stop_reason", "/status"];
    let mut reasons = reasons.iter().filter_map(|path| response.pointer(path)?.as_str());
    if let Some(reason) = reasons.find(|reason| CUT_OFF.contains(reason)) {
        let message = format!("the log says that the response was cut off: {reason}");
        warnings.push(Warning::new("cut_off", message));
    }
    if response["stop_reason"] == "refusal" {
        Warning::new("refusal", "the log says that the assistant refused").add_once(warnings);
    }
    if let Some(message) = response.pointer_mut("/choices/0/message") {
        let read = read_message(message.take(), warnings);
        return read.map_err(|fault| format!("the response's message {fault}"));
    }
    if response.get("role").is_some() {
        return read_message(response, warnings).map_err(|fault| format!("the response {fault}"));
    }
    if response["output"].as_array().is_some_and(|items| !items.is_empty()) {
        let read = responses::read_items(response["output"].take(), warnings);
        return read.map_err(|fault| format!("in the response's output, {fault}"));
    }
    Err(format!(
        r#""response" must be text, a message, or a completion with choices[0].message or output, not {}"#,
        excerpt(&response.to_string())
    ))
}

/// Adds a logged reply to its conversation. That may have it already, if it was logged after the
/// call, or end with the reply's first words, which Anthropic's Messages go on from.
pub(super) fn add_reply(
    messages: &mut Vec<Message>,
    response: Value,
    warnings: &mut Vec<Warning>,
) -> Result<(), String> {
    let goes_on = response.get("stop_reason").is_some();
    let mut reply = read_reply(response, warnings)?;
    if let ([.., last], [own]) = (&messages[..], &mut reply[..])
        && last["role"] == "assistant"
        && !last.contains_key("tool_calls")
    {
        let (begun, text) = (text_of(last), text_of(own));
        if begun == text {
            messages.pop();
        } else if goes_on {
            own.insert("content".into(), (begun + &text).into());
            messages.pop();
        }
    }
    messages.extend(reply);
    Ok(())
}

/// Reads a system prompt that stands beside the messages: a text, or a list of text blocks.
pub(super) fn read_system(system: Value) -> Result<Message, String> {
    let read = read_message(json!({"role": "system", "content": system}), &mut Vec::new());
    let text =
        read.map_err(|fault| format!("the system prompt {fault}"))?.iter().map(text_of).collect();
    Ok(super::message("system".into(), text))
}

/// Writes a tool of Anthropic's Messages, or of the Responses API if `is_flat`, as chat
/// completions do.
pub(super) fn read_tool(tool: Value, is_flat: bool) -> Value {
    let is_flat = is_flat && tool["type"] == "function" && tool.get("name").is_some();
    let Some(parameters) = tool.get("input_schema").or(is_flat.then_some(&tool["parameters"]))
    else {
        return tool;
    };
    let mut function =
        json!({"name": tool["name"], "description": tool["description"], "parameters": parameters});
    function.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
    json!({"type": "function", "function": function})
}
