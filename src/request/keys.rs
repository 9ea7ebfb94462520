//! The keys that mean something in a record, and what to say about keys that nearly do.

use serde_json::value::RawValue;

use super::{Record, excerpt};
use crate::statistic::Statistic;
use crate::warning::Warning;

/// These keys say what is scored.
const BODY: [&str; 5] = ["prompt", "response", "messages", "tokens", "request"];
pub(super) const TEXT_OPTIONS: [&str; 4] =
    ["answer", "alternatives", "tools", "chat_template_kwargs"];
pub(super) const TOKEN_OPTIONS: [&str; 2] = ["variants", "response_start"];

/// ShareGPT and its kin keep their turns under one of these keys.
pub(super) const TURNS: [&str; 2] = ["conversations", "conversation"];

/// Says whether a record has a question or a conversation, in any of their forms.
pub(crate) fn has_conversation(record: &Record) -> bool {
    ["question", "prompt", "messages", "request"].iter().any(|key| record.get(key).is_some())
        || TURNS.iter().any(|key| has_objects(record, key))
        || has_input_of_responses(record)
}

fn has_objects(record: &Record, key: &str) -> bool {
    record.get(key).is_some_and(|json| json.starts_with("[{"))
}

/// Says whether a record's own `input` is that of the Responses API. Data sets have an `input` and an
/// `output` too, but as plain texts.
pub(super) fn has_input_of_responses(record: &Record) -> bool {
    let has_reply = record.get("response").is_some_and(|json| json.starts_with('{'));
    record.get("input").is_some()
        && (has_objects(record, "input") || has_objects(record, "output") || has_reply)
}

/// Lists the keys that are read if they hold what a log or a data set has there. They may also be
/// the user's own, and hold anything.
#[cfg(feature = "python")]
pub(crate) fn optional_keys() -> Vec<&'static str> {
    let of_logs = ["system", "instructions", "input", "output", "status", "reasoning_content"];
    let of_replies = ["role", "content", "stop_reason"];
    let of_questions = ["id", "question_id", gramlens_records::CONTEXT_KEY];
    [&of_logs[..], &of_replies, &of_questions, &TURNS, &gramlens_records::values::PASSAGE_KEYS]
        .concat()
}

/// Lists the keys whose values scoring or generation always reads.
#[cfg(feature = "python")]
pub(crate) fn read_keys() -> Vec<&'static str> {
    let of_questions = ["question", "options", "choices", "references"];
    [&BODY[..], &TEXT_OPTIONS, &TOKEN_OPTIONS, &of_questions].concat()
}

/// Only some options write these keys. They may be the user's own too.
const OPTIONAL_RESULTS: [&str; 10] = [
    "log_prob",
    "spectrum",
    "per_token",
    "numbers",
    "model_alternatives",
    "located",
    "risk",
    "token_risks",
    "sentence_risks",
    "seen_in_training",
];

/// Says whether every result may write this key itself.
fn is_result(key: &str) -> bool {
    matches!(key, "token_count" | "layers" | "normalized" | "warnings" | "error")
        || Statistic::GEOMETRIC.iter().any(|statistic| statistic.name() == key)
}

/// Gives all keys and values but the results of an earlier run of `score`. A key that only some
/// options write is a result if it stands between `token_count` and `warnings`.
pub(super) fn without_results(record: &Record) -> impl Iterator<Item = (&str, &RawValue)> {
    let ends = record.position("token_count").zip(record.position("warnings"));
    let is_earlier = move |at, key| {
        let is_among = ends.is_some_and(|(first, last)| (first..last).contains(&at));
        is_result(key) || is_among && OPTIONAL_RESULTS.contains(&key)
    };
    let own = record.all_entries().enumerate().filter(move |&(at, (key, _))| !is_earlier(at, key));
    own.map(|(_, entry)| entry)
}

/// Finds each key that differs only by a slip from one of `wanted` that the record lacks.
fn near_misses<'a>(
    record: &'a Record,
    wanted: &'a [&'a str],
) -> impl Iterator<Item = (&'a str, &'a str)> {
    wanted.iter().filter(|name| record.get(name).is_none()).filter_map(|&name| {
        let slips = name.len().div_ceil(8);
        let (key, _) = without_results(record).find(|&(key, _)| {
            let plain = key.trim().to_lowercase();
            key != name
                && plain.len().abs_diff(name.len()) <= slips
                && strsim::osa_distance(&plain, name) <= slips
        })?;
        Some((key, name))
    })
}

/// A misspelt option would silently change the scores. It is no error, since it may be a label.
pub(super) fn misspelt(record: &Record, options: &[&str]) -> Vec<Warning> {
    let warn = |(key, name)| {
        let message = format!("the key {key:?} is only copied: did you mean {name:?}?");
        Warning::new("ignored_key", message)
    };
    near_misses(record, options).map(warn).collect()
}

/// Gives the error for a record that has none of the forms of a request, or of an open one.
pub(super) fn nothing_to_score(record: &Record, is_open: bool) -> String {
    let lack = match (record.get("prompt"), record.get("response")) {
        _ if is_open => r#"a record needs "question", "prompt" or "messages""#,
        (Some(_), _) => r#"there is a "prompt" but no "response""#,
        (_, Some(_)) => r#"there is a "response" but no "prompt""#,
        _ => r#"a request needs "prompt" and "response", or "messages", or "tokens""#,
    };
    let wanted = if is_open { &["question", "prompt", "messages"][..] } else { &BODY };
    let renames: Vec<_> =
        near_misses(record, wanted).map(|(key, name)| format!("{key:?} to {name:?}")).collect();
    if !renames.is_empty() {
        return format!("{lack}: rename {}", renames.join(" and "));
    }
    let found: Vec<_> = (without_results(record).take(12))
        .map(|(key, _)| {
            let null = if record.get(key).is_none() { " (null)" } else { "" };
            format!("{:?}{null}", excerpt(key))
        })
        .collect();
    let found = if found.is_empty() { "none".into() } else { found.join(", ") };
    format!("{lack}; its keys are {found}")
}
