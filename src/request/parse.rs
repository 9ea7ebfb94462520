//! From a record's keys to a request.

use gramlens_records::values::{text, typed};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::opening::with_options;
use super::{Body, Record, Request, chat, keys, message};
use crate::warning::Warning;

/// Reads a record's request. An open one may lack its response, and may be a bare `question`.
pub(super) fn read_request(record: &Record, is_open: bool) -> Result<Request, String> {
    // API logs use the same key for a count, which is then only copied.
    let is_count = |json: &str| !json.starts_with('[');
    let has_text = ["prompt", "messages", "request"].iter().any(|key| record.get(key).is_some())
        || is_open && record.get("question").is_some();
    match record.get("tokens") {
        Some(json) if !(has_text && is_count(json)) => token_request(record, json),
        _ => text_request(record, is_open),
    }
}

fn token_request(record: &Record, tokens: &str) -> Result<Request, String> {
    // pandas writes 7.0 in a column that has empty cells.
    let start = record.get("response_start").map(|json| json.strip_suffix(".0").unwrap_or(json));
    let start = start.map(|json| typed("response_start", json, "an index into the tokens"));
    Ok(Request {
        variants: record.value("variants", "a list of lists of token ids")?.unwrap_or_default(),
        response_start: start.transpose()?,
        warnings: keys::misspelt(record, &keys::TOKEN_OPTIONS),
        ..Request::of(Body::Tokens(typed("tokens", tokens, "a list of token ids")?))
    })
}

fn text_request(record: &Record, is_open: bool) -> Result<Request, String> {
    let mut warnings = keys::misspelt(record, &keys::TEXT_OPTIONS);
    let call = record.get("request").filter(|json| json.starts_with('{'));
    let call = call.map(|json| typed("request", json, "an object")).transpose()?;
    let call = call.map(chat::unwrap_body).unwrap_or_default();
    let alternatives = record.texts("alternatives", "an alternative")?;
    let mut request = Request::of(conversation(record, &call, is_open, &mut warnings)?);
    let is_list = record.get("answer").is_some_and(|json| json.starts_with('['));
    if !is_open || request.response_text().is_some() && !is_list {
        request.answer = record.get("answer").map(|json| text(r#""answer""#, json)).transpose()?;
        request.alternatives = alternatives;
    }
    Ok(Request {
        tools: value_or_logged(record, &call, "tools", "a list of JSON schemas")?,
        template_variables: value_or_logged(record, &call, "chat_template_kwargs", "an object")?
            .unwrap_or_default(),
        // Read only so that the encoder can say that they have no effect here.
        variants: record.value("variants", "").ok().flatten().unwrap_or_default(),
        warnings,
        ..request
    })
}

fn conversation(
    record: &Record,
    call: &Value,
    is_open: bool,
    warnings: &mut Vec<Warning>,
) -> Result<Body, String> {
    let listed = value_or_logged(record, call, "messages", "a list of messages")?;
    let mut messages = listed.map(chat::read_messages).transpose()?.unwrap_or_default();
    let mut body: fn(_) -> _ = Body::Messages;
    if messages.is_empty() {
        let prompt = match (record.get("prompt"), record.get("question")) {
            (Some(prompt), _) if is_open || record.get("response").is_some() => {
                text(r#""prompt""#, prompt)?
            }
            (None, Some(question)) if is_open => {
                body = Body::Question;
                with_options(&text(r#""question""#, question)?, &record.options()?)
            }
            _ if record.get("messages").is_some() => {
                return Err(r#""messages" is empty"#.into());
            }
            _ => return Err(keys::nothing_to_score(record, is_open)),
        };
        messages.push(message("user".into(), prompt));
    }
    // Beside a conversation that already ends in a response, text under "response" is a copy.
    let answered = messages.last().is_some_and(|last| last["role"] == "assistant");
    match (record.get("response"), record.get("choices")) {
        (Some(json), _) if json.starts_with('{') => {
            messages.push(chat::read_reply(typed("response", json, "an object")?, warnings)?);
        }
        _ if answered => {}
        (Some(json), _) => {
            messages.push(message("assistant".into(), text(r#""response""#, json)?));
        }
        (None, Some(json)) if json.starts_with("[{") => {
            let choices: Value = typed("choices", json, "a list")?;
            messages.push(chat::read_reply(json!({ "choices": choices }), warnings)?);
        }
        _ => warnings.extend(keys::misspelt(record, &["response"])),
    }
    Ok(body(messages))
}

/// Reads a key of the record itself, or else of the API call that it logs.
fn value_or_logged<T: DeserializeOwned>(
    record: &Record,
    call: &Value,
    key: &str,
    expected: &str,
) -> Result<Option<T>, String> {
    match record.get(key) {
        Some(json) => typed(key, json, expected),
        None => typed(key, &call[key].to_string(), expected),
    }
}
