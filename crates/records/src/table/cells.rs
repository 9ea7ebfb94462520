//! Reads the text in a cell as the number, list or object that its role calls for. Any other cell,
//! and one that cannot be read so, stays as it was written.

use serde_json::Value;
use serde_json::value::RawValue;

use crate::roles::{self, Shape};
use crate::{CONTEXT_KEY, Record, literal, values};

/// pandas, R, databases and Excel write these for a missing value. In a text they are just words.
const MISSING: [&str; 9] = ["", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n"];

/// A row with one of these has been answered, even if the answer is empty.
const SIGNS_OF_AN_ANSWER: [&str; 2] = ["correct", "token_count"];

/// Takes out the empty cells. An empty `response` is an answer only where the row shows that one
/// was given: otherwise it may be a question that nobody has answered, and is not to be judged.
pub(super) fn drop_empty(record: &mut Record) {
    let has =
        |key: &&str| string(record, key).map_or(record.get(key).is_some(), |it| !is_missing(&it));
    // A model that was stopped, in its reasoning or for its risk, has not answered.
    let has_finished = string(record, "finish_reason").is_some_and(|it| it == "stop")
        && !has(&"reasoning_content");
    let is_answered = has_finished || SIGNS_OF_AN_ANSWER.iter().any(has);
    record.retain(|key, json| json != r#""""# || key == "response" && is_answered);
}

pub(super) fn read(record: &mut Record) {
    let context = string(record, CONTEXT_KEY);
    let shape = |key: &str| match Some(key) == context.as_deref() {
        true => Some(Shape::Texts),
        false => roles::shape(key),
    };
    let changes: Vec<_> = (record.all_entries())
        .filter_map(|(key, _)| Some((key.to_owned(), json(record, key, shape(key)?)?)))
        .collect();
    for (key, json) in changes {
        match RawValue::from_string(json) {
            Ok(json) if json.get() == "null" => record.remove(&key),
            Ok(json) => record.set(&key, json),
            Err(_) => {}
        }
    }
}

fn string(record: &Record, key: &str) -> Option<String> {
    serde_json::from_str(record.get(key).filter(|json| json.starts_with('"'))?).ok()
}

fn is_missing(text: &str) -> bool {
    MISSING.iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
}

/// Gives the JSON that a cell stands for, unless that is its text.
fn json(record: &Record, key: &str, shape: Shape) -> Option<String> {
    if shape == Shape::Text && !["prompt", "response"].contains(&key) {
        return None;
    }
    let text = string(record, key)?;
    let list_of = |is_member: fn(&Value) -> bool| {
        let is_list =
            |json: &String| parsed(json).as_array().is_some_and(|it| it.iter().all(is_member));
        literal::to_json(&text).filter(|json| text.trim_start().starts_with('[') && is_list(json))
    };
    match shape {
        Shape::Text => literal::to_json(&text).filter(|json| {
            let value = parsed(json);
            is_conversation(&value) || key == "response" && is_logged_reply(record, &value)
        }),
        // The answer to verify is a part of the response, however much it looks like a list.
        Shape::Texts
            if key == "answer"
                && string(record, "response").is_some_and(|it| it.contains(&text)) =>
        {
            None
        }
        Shape::Texts => list_of(|member| member.is_string() || member.is_object()),
        Shape::Parts => list_of(|member| member["type"].is_string() || member["role"].is_string()),
        _ if is_missing(&text) => Some("null".into()),
        Shape::Name => None,
        Shape::Flag => values::truth(&text).map(|truth| truth.to_string()),
        Shape::Number => number(&text),
        Shape::Count => count(&text),
        Shape::Structure => literal::to_json(&text),
    }
}

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

/// Data sets for fine-tuning have a list of messages as their prompt, which is no text to score.
fn is_conversation(value: &Value) -> bool {
    let is_message = |it: &Value| it["role"].is_string() && it.get("content").is_some();
    value.as_array().is_some_and(|list| !list.is_empty() && list.iter().all(is_message))
}

/// Tells an API's reply in the place of a response from a response that is itself JSON.
fn is_logged_reply(record: &Record, reply: &Value) -> bool {
    let reply = reply.get("body").unwrap_or(reply);
    let is_call = record.get("prompt").is_none() && record.get("question").is_none();
    reply.pointer("/choices/0/message/role").is_some()
        || is_call && (reply["role"] == "assistant" || reply.pointer("/output/0/type").is_some())
}

/// Reads a real number. None of them runs into the thousands, so a comma is a decimal one.
fn number(text: &str) -> Option<String> {
    literal::number(&text.trim().replace(',', ".").replace('−', "-"))
}

/// Reads a whole number, also as `7.0`, or with its thousands grouped.
fn count(text: &str) -> Option<String> {
    let mut groups = text.trim().split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']);
    let (first, rest) = (groups.next()?, Vec::from_iter(groups));
    let digits = match rest[..] {
        ["0" | "00"] => first.to_owned(),
        _ if rest.iter().all(|group| group.len() == 3) => format!("{first}{}", rest.concat()),
        _ => return None,
    };
    digits.parse::<u64>().ok().map(|count| count.to_string())
}
