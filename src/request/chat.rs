//! Messages as chat APIs log them.

use serde_json::{Map, Value};

use super::excerpt;
use crate::error::{Error, Result};
use crate::warning::Warning;

/// Has a string `role`, and no null. Its `content`, if any, is a string or a list of text parts.
pub(crate) type Message = Map<String, Value>;

pub(crate) fn message(role: String, text: String) -> Message {
    Map::from_iter([("role".into(), role.into()), ("content".into(), text.into())])
}

/// A message's text, with its parts concatenated.
pub(crate) fn text_of(message: &Message) -> String {
    match message.get("content") {
        Some(Value::Array(parts)) => {
            parts.iter().filter_map(|part| part["text"].as_str()).collect()
        }
        content => content.and_then(Value::as_str).unwrap_or_default().to_owned(),
    }
}

pub(super) fn read_messages(messages: Value) -> Result<Vec<Message>> {
    let Value::Array(messages) = messages else {
        return Err(Error::Request(
            r#""messages" must be a list such as [{"role": "user", "content": "..."}]"#.into(),
        ));
    };
    let read = |(message, number)| read_message(message, &format!("message {number}"));
    messages.into_iter().zip(1..).map(read).collect()
}

fn read_message(message: Value, name: &str) -> Result<Message> {
    let mistake = |what: String| Err(Error::Request(format!("{name} {what}")));
    let Value::Object(mut message) = message else {
        return mistake(r#"must be an object with "role" and "content""#.into());
    };
    let keys = excerpt(&format!("{:?}", message.keys().collect::<Vec<_>>()));
    let has_content = message.contains_key("content");
    // As transformers does: templates test `'tool_calls' in message`, and logs write null there.
    message.retain(|_, value| !value.is_null());
    if !message.get("role").is_some_and(Value::is_string) {
        return mistake(format!(r#"needs a "role" such as "user"; its keys are {keys}"#));
    }
    match message.get("content") {
        Some(Value::String(_)) => {}
        Some(Value::Array(parts)) => {
            if let Some(part) = parts.iter().find(|part| !part["text"].is_string()) {
                return mistake(format!(
                    r#"has the part {}; only {{"type": "text", "text": "..."}} can be scored"#,
                    excerpt(&part.to_string())
                ));
            }
        }
        Some(other) => {
            let found = excerpt(&other.to_string());
            return mistake(format!("has the content {found}: write it as a string"));
        }
        None if has_content || message.contains_key("tool_calls") => {}
        None => return mistake(format!(r#"needs a "content"; its keys are {keys}"#)),
    }
    Ok(message)
}

/// One half of a logged call. Batch files and proxies wrap it in `body`.
pub(super) fn unwrap_body(mut half: Value) -> Value {
    half.get_mut("body").map(Value::take).unwrap_or(half)
}

/// The assistant's message in a chat completion, or the message itself.
pub(super) fn read_reply(response: Value, warnings: &mut Vec<Warning>) -> Result<Message> {
    let mut response = unwrap_body(response);
    if let Some(choices @ 2..) = response["choices"].as_array().map(Vec::len) {
        let message = format!("only the first of {choices} choices is scored");
        warnings.push(Warning::new("several_choices", message));
    }
    if let Some(message) = response.pointer_mut("/choices/0/message") {
        return read_message(message.take(), "the response's message");
    }
    if response.get("role").is_some() {
        return read_message(response, "the response");
    }
    Err(Error::Request(format!(
        r#""response" must be text, a message, or a completion with choices[0].message, not {}"#,
        excerpt(&response.to_string())
    )))
}
