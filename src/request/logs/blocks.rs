//! Content as a list of blocks. Anthropic's Messages put reasoning, tool calls and their results
//! there, where chat completions have keys and messages of their own.

use serde_json::{Value, json};

use crate::request::{Message, excerpt};

/// Leaves only text in a message's content. The results of tools become messages before it.
pub(super) fn unpack(mut message: Message) -> Result<Vec<Message>, String> {
    let blocks = message.get_mut("content").and_then(Value::as_array_mut).map(std::mem::take);
    let (mut messages, mut parts, mut calls, mut thoughts) = (vec![], vec![], vec![], vec![]);
    for block in blocks.iter().flatten() {
        match (block["type"].as_str(), block.get("thinking"), block.get("refusal")) {
            // Mistral's API has a list of blocks here.
            (Some("thinking"), Some(thought), _) => thoughts.push(text_in(thought)?),
            // It is encrypted, so there is no text to lose.
            (Some("redacted_thinking"), ..) => {}
            (Some("refusal"), _, Some(text)) => _ = message.insert("refusal".into(), text.clone()),
            (Some("tool_use"), ..) => {
                let function = json!({"name": block["name"], "arguments": block["input"]});
                calls.push(json!({"id": block["id"], "type": "function", "function": function}));
            }
            (Some("tool_result"), ..) => {
                let mut result =
                    crate::request::message("tool".into(), text_in(&block["content"])?);
                result.insert("tool_call_id".into(), block["tool_use_id"].clone());
                messages.push(result);
            }
            _ => parts.push(json!({"type": "text", "text": text_of_block(block)?})),
        }
    }
    if !messages.is_empty() && parts.is_empty() && calls.is_empty() {
        return Ok(messages);
    }
    if !thoughts.is_empty() {
        message.insert("reasoning_content".into(), thoughts.join("\n\n").into());
    }
    if parts.is_empty() && !calls.is_empty() {
        message.shift_remove("content");
    } else {
        message.insert("content".into(), parts.into());
    }
    if !calls.is_empty() {
        message.insert("tool_calls".into(), calls.into());
    }
    messages.push(message);
    Ok(messages)
}

/// Gives the text of a string, or of a list of blocks.
fn text_in(content: &Value) -> Result<String, String> {
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(blocks) => blocks.iter().map(text_of_block).collect(),
        block => text_of_block(block),
    }
}

/// Gives a block's text. That of a document or a search result is a paragraph of its own.
fn text_of_block(block: &Value) -> Result<String, String> {
    let source = &block["source"];
    let document = match (block["text"].as_str(), block["type"].as_str(), source["type"].as_str()) {
        (Some(text), ..) => return Ok(text.into()),
        (_, Some("document"), Some("text")) => &source["data"],
        (_, Some("document"), Some("content")) => &source["content"],
        (_, Some("search_result"), _) => &block["content"],
        _ => {
            return Err(format!(
                r#"has the part {}; only {{"type": "text", "text": "..."}} can be scored"#,
                excerpt(&block.to_string())
            ));
        }
    };
    let title = block["title"].as_str().map(|title| format!("{title}\n")).unwrap_or_default();
    Ok(format!("{title}{}\n\n", text_in(document)?))
}
