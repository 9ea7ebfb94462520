//! Picks a record's own keys: those that are no statistics, and that the page shows nowhere else.

use std::collections::HashSet;

use gramlens_pages::review::Answer;
use gramlens_records::CONTEXT_KEY;
use gramlens_records::values::PASSAGE_KEYS;

use crate::request::{Record, RequestRecord};

/// These keys have places of their own on the page.
const PLACED: [&str; 9] = [
    "id",
    "risk",
    "token_risks",
    "sentence_risks",
    "seen_in_training",
    "correct",
    "labelled_by",
    "wrong_spans",
    CONTEXT_KEY,
];

/// A table has each part of these statistics as a column, such as `log_prob.mean`.
const FLATTENED: [&str; 2] = ["log_prob.", "normalized."];

/// These keys hold a conversation if they hold lists or objects.
const LOGS: [&str; 9] = [
    "messages",
    "conversations",
    "conversation",
    "request",
    "response",
    "choices",
    "input",
    "output",
    "content",
];

/// These keys hold texts that the page shows, unless another key has taken their role.
const TEXTS: [&str; 7] =
    ["question", "prompt", "response", "system", "instructions", "reasoning_content", "references"];

/// Gives a string's text, and any other value as it was written.
pub(super) fn plain(json: &str) -> String {
    serde_json::from_str(json).unwrap_or_else(|_| json.into())
}

/// Lists names and values. `has_request` says that the record's conversation could be read.
pub(super) fn of(record: &Record, answer: &Answer, has_request: bool) -> Vec<(String, String)> {
    let Answer { question, response, reasoning, references, passages, conversation, .. } = answer;
    let texts = [question, response, reasoning].into_iter().flatten().chain(references);
    let texts = texts.chain(passages).chain(conversation.iter().map(|turn| &turn.text));
    let shown: HashSet<_> = texts.map(|text| text.trim()).collect();
    let context = record.text(CONTEXT_KEY).ok().flatten();
    let is_shown = |key: &str, json: &str| {
        let is_log = LOGS.contains(&key) && (json.starts_with('{') || json.starts_with("[{"));
        let is_text =
            TEXTS.contains(&key) || PASSAGE_KEYS.contains(&key) || context.as_deref() == Some(key);
        let has_all = |texts: Vec<String>| texts.iter().all(|it| shown.contains(it.trim()));
        PLACED.contains(&key)
            || FLATTENED.iter().any(|start| key.starts_with(start))
            || has_request && is_log
            || is_text && record.one_or_more_texts(key).is_ok_and(has_all)
    };
    let entries = record.entries().map(|(key, value)| (key, value.get()));
    let own = entries.filter(|(key, json)| !matches!(*json, "null" | "{}") && !is_shown(key, json));
    own.map(|(key, json)| (key.into(), plain(json))).collect()
}
