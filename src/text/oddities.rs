//! Warnings about what a text request probably did not intend.

use gramlens_records::reasoning::{Parts, split};
use serde_json::json;

use super::tokenizer::Tokenizer;
use crate::request::{Message, Request, excerpt, text_of};
use crate::warning::Warning;

/// The roles that chat APIs and the supported models' templates use.
const ROLES: [&str; 8] =
    ["system", "developer", "user", "assistant", "model", "tool", "function", "ipython"];

/// Gives the texts of a message in which a special token would be an accident, as the tags of the
/// assistant's reasoning are not. Its other keys come as JSON, to cover tool calls and reasoning.
fn texts(message: &Message) -> [String; 3] {
    let (text, mut others) = (text_of(message), message.clone());
    others.shift_remove("content");
    let whole = Parts { reasoning: None, answer: Some(&text) };
    let Parts { reasoning, answer } =
        if message["role"] == "assistant" { split(&text) } else { whole };
    [
        reasoning.unwrap_or_default().into(),
        answer.unwrap_or_default().into(),
        json!(others).to_string(),
    ]
}

pub(super) fn of(request: &Request, messages: &[Message], tokenizer: &Tokenizer) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut texts = messages.iter().flat_map(texts).chain(request.alternatives.iter().cloned());
    if let Some(token) = texts.find_map(|text| tokenizer.special_token_in(&text).map(String::from))
    {
        let message = format!("a message spells out {token}, which is read as that special token");
        warnings.push(Warning::new("special_token_in_text", message));
    }
    let mut roles = messages.iter().map(|message| &message["role"]);
    if let Some(role) = roles.find(|role| ROLES.iter().all(|known| role != known)) {
        let message = format!(
            "the role {} is none of system, user, assistant and tool, so the template may misplace \
             or drop its message",
            excerpt(&role.to_string())
        );
        warnings.push(Warning::new("unknown_role", message));
    }
    if messages.last().is_some_and(|last| last["role"] != "assistant") {
        let message = "the last message is not the assistant's, but is taken for the response";
        warnings.push(Warning::new("no_response", message));
    }
    if request.response_text().is_some_and(|response| split(&response).answer.is_none()) {
        let message = "the response's reasoning never ends, so it has no answer";
        warnings.push(Warning::new("unfinished_reasoning", message));
    }
    if request.answer.is_none() && !request.alternatives.is_empty() {
        let message = r#""alternatives" has no effect without an "answer" to replace"#;
        warnings.push(Warning::new("ignored_key", message));
    }
    if !request.variants.is_empty() {
        let message = r#""variants" has no effect without "tokens": give "answer" for a text"#;
        warnings.push(Warning::new("ignored_key", message));
    }
    warnings
}
