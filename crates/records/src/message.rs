//! One message of a conversation, in the form that chat APIs and chat templates share.

use serde_json::{Map, Value};

/// A message has a string `role`, and no null. Its `content`, if it has one, is a string or a list
/// of text parts.
pub type Message = Map<String, Value>;

/// Makes a message that has only a role and a text.
pub fn message(role: String, text: String) -> Message {
    Map::from_iter([("role".into(), role.into()), ("content".into(), text.into())])
}

/// Gives a message's text, with its parts concatenated.
pub fn text_of(message: &Message) -> String {
    match message.get("content") {
        Some(Value::Array(parts)) => {
            parts.iter().filter_map(|part| part["text"].as_str()).collect()
        }
        content => content.and_then(Value::as_str).unwrap_or_default().to_owned(),
    }
}
