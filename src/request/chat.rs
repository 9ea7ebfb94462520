//! Messages as chat APIs log them.

use serde_json::Value;

use super::{Message, excerpt};
use crate::warning::Warning;

pub(super) fn read_messages(messages: Value) -> Result<Vec<Message>, String> {
    let Value::Array(messages) = messages else {
        return Err(
            r#""messages" must be a list such as [{"role": "user", "content": "..."}]"#.into()
        );
    };
    let read = |(message, number)| read_message(message, &format!("message {number}"));
    messages.into_iter().zip(1..).map(read).collect()
}

fn read_message(message: Value, name: &str) -> Result<Message, String> {
    let mistake = |what: String| Err(format!("{name} {what}"));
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

/// Unwraps the request or the response of a logged call. Batch files and proxies wrap it in `body`.
pub(super) fn unwrap_body(mut half: Value) -> Value {
    half.get_mut("body").map(Value::take).unwrap_or(half)
}

/// Reads the assistant's message in a chat completion, or the message itself.
pub(super) fn read_reply(response: Value, warnings: &mut Vec<Warning>) -> Result<Message, String> {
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
    Err(format!(
        r#""response" must be text, a message, or a completion with choices[0].message, not {}"#,
        excerpt(&response.to_string())
    ))
}
