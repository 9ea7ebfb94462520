//! OpenAI's Responses API, whose input and output are lists of items.

use serde_json::{Value, json};

use super::read_messages;
use crate::request::{Message, excerpt};
use crate::warning::Warning;

/// Reads an `input` or an `output`. The assistant's items in a row are one message.
pub(in crate::request) fn read_items(
    items: Value,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Message>, String> {
    let items = match items {
        Value::Array(items) => items,
        text => vec![json!({"role": "user", "content": text})],
    };
    let mut messages = Vec::<Value>::new();
    for mut message in items.into_iter().filter_map(|item| as_message(item, warnings)) {
        let is_assistant = |message: &Value| message["role"] == "assistant";
        match messages.last_mut().filter(|last| is_assistant(last) && is_assistant(&message)) {
            Some(last) => {
                last["content"] = [take_blocks(last), take_blocks(&mut message)].concat().into();
            }
            None => messages.push(message),
        }
    }
    read_messages(messages.into(), warnings)
}

fn take_blocks(message: &mut Value) -> Vec<Value> {
    match message["content"].take() {
        Value::Array(blocks) => blocks,
        text => vec![json!({"type": "text", "text": text})],
    }
}

/// Writes an item as a message with [blocks](super::blocks).
fn as_message(item: Value, warnings: &mut Vec<Warning>) -> Option<Value> {
    let (role, blocks) = match item["type"].as_str() {
        None | Some("message") => return Some(item),
        Some("reasoning") => {
            // A hosted model gives only a summary.
            let has_parts = |parts: &&Vec<Value>| !parts.is_empty();
            let parts = item["content"].as_array().filter(has_parts).or(item["summary"].as_array());
            let thought = |part: &Value| json!({"type": "thinking", "thinking": part["text"]});
            ("assistant", parts.into_iter().flatten().map(thought).collect())
        }
        Some("function_call") => {
            let (id, name, input) = (&item["call_id"], &item["name"], &item["arguments"]);
            ("assistant", json!([{"type": "tool_use", "id": id, "name": name, "input": input}]))
        }
        Some("function_call_output") => {
            let (id, content) = (&item["call_id"], &item["output"]);
            ("user", json!([{"type": "tool_result", "tool_use_id": id, "content": content}]))
        }
        Some(other) => {
            let message = format!("an item of the type {:?} is left out", excerpt(other));
            Warning::new("text_left_out", message).add_once(warnings);
            return None;
        }
    };
    Some(json!({"role": role, "content": blocks}))
}

/// Warns of a call that goes on from turns which only the server has.
pub(in crate::request) fn warn_of_stored_turns(
    has: impl Fn(&str) -> bool,
    warnings: &mut Vec<Warning>,
) {
    if has("previous_response_id") || has("conversation") {
        let message = "the call goes on from earlier turns that the log does not hold";
        Warning::new("text_left_out", message).add_once(warnings);
    }
}
