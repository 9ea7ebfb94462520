//! One record as the page shows it. What cannot be read becomes a warning beside the rest.

use gramlens_judge::{Judge, LABEL_KEYS};
use gramlens_pages::review::{Answer, Label, Turn};
use gramlens_records::Line;
use gramlens_records::input::Entry;
use gramlens_records::reasoning::{self, REASONING_KEYS};
use serde_json::Value;

use super::{columns, offsets};
use crate::request::{
    Body, Message, Record, Request, RequestRecord, excerpt, has_conversation, read_id, text_of,
};
use crate::study::labels::wrong_spans;

pub(super) fn of(entry: &Entry) -> Answer {
    let record = &entry.record;
    let error = record.get("error").filter(|json| !matches!(*json, r#""""# | "false"));
    let fault = entry.fault.as_ref().map(|fault| entry.located(fault));
    let mut answer = Answer {
        line: entry.line,
        id: read_id(record, "id"),
        references: record.one_or_more_texts("references").unwrap_or_default(),
        error: fault.clone().or(error.map(columns::plain)),
        warnings: warnings(record),
        is_whole: fault.is_none(),
        ..Answer::default()
    };
    let request = record.exchange();
    if let Err(cause) = &request
        && has_conversation(record)
        && answer.error.is_none()
    {
        answer.warnings.push(format!("the conversation cannot be read: {cause}"));
    }
    add_texts(&mut answer, record, request.as_ref().ok());

    let response = answer.response.as_deref();
    let ends = [response.map(str::trim_end), response]
        .map(|text| text.map_or(answer.tokens.len(), |text| text.chars().count()));
    let warnings = &mut answer.warnings;
    answer.risk = or_warn(risk(record), warnings);
    answer.label = or_warn(label(record, warnings), warnings);
    answer.bulk.token_risks = or_warn(offsets::shades(record, "token_risks", ends), warnings);
    answer.bulk.sentence_risks = or_warn(offsets::shades(record, "sentence_risks", ends), warnings);
    answer.columns = columns::of(record, &answer, request.is_ok());

    // The part of a broken record that could be read must not pass for a whole one once it is saved.
    let keys = |of_label| {
        let is_kept = |key: &str| {
            LABEL_KEYS.contains(&key) == of_label && (fault.is_none() || key != "error")
        };
        Line::default().with_all(record.all_entries().filter(|(key, _)| is_kept(key)))
    };
    answer.bulk.unlabelled = keys(false).with_some("error", fault.as_ref()).end();
    answer.bulk.label = keys(true).end();
    answer
}

fn or_warn<T: Default>(read: Result<T, String>, warnings: &mut Vec<String>) -> T {
    read.map_err(|cause| warnings.push(cause)).unwrap_or_default()
}

fn add_texts(answer: &mut Answer, record: &Record, request: Option<&Request>) {
    let text = |key| record.text(key).ok().flatten();
    let asked = request.filter(|it| it.question_index().is_some());
    answer.question = asked.map(|it| record.bare_question(it));
    answer.question = answer.question.take().or_else(|| text("question").or(text("prompt")));
    answer.passages = record.passages().unwrap_or_default();
    if let Some(request) = request.filter(|_| answer.passages.is_empty()) {
        answer.passages.clone_from(&request.passages);
    }
    if let Some(Request { body: Body::Tokens(tokens), response_start, .. }) = request {
        let response = response_start.and_then(|start| tokens.get(start..));
        answer.tokens = response.unwrap_or_default().into();
        return;
    }
    let messages = request.and_then(Request::conversation).unwrap_or_default();
    let turns = Vec::from_iter(messages.iter().map(turn));
    let reply = turns.last().filter(|last| last.role == "assistant");
    answer.response = request.and_then(Request::response_text).or_else(|| text("response"));
    let response = answer.response.as_deref().unwrap_or_default();
    answer.answer_start = response[..reasoning::answer_start(response)].chars().count();
    answer.reasoning = (reply.and_then(|it| it.reasoning.clone()))
        .or_else(|| reasoning::split(response).reasoning.map(Into::into))
        .or_else(|| text("reasoning_content"));
    let is_shown = match &turns[..turns.len() - usize::from(reply.is_some())] {
        [] => true,
        [only] => Some(&only.text) == answer.question.as_ref(),
        _ => false,
    };
    if !is_shown || reply.is_some_and(|it| it.tool_calls.is_some()) {
        answer.conversation = turns;
    }
}

fn turn(message: &Message) -> Turn {
    let role = message["role"].as_str().unwrap_or_default().to_owned();
    let whole = text_of(message);
    let (inline, text) = match reasoning::split(&whole) {
        parts if role == "assistant" => (parts.reasoning, parts.answer.unwrap_or_default()),
        _ => (None, whole.as_str()),
    };
    let apart = REASONING_KEYS.iter().find_map(|key| message.get(*key)?.as_str());
    let thoughts = Vec::from_iter(apart.into_iter().chain(inline)).join("\n\n");
    Turn {
        role,
        text: text.into(),
        reasoning: Some(thoughts).filter(|it| !it.trim().is_empty()),
        tool_calls: message.get("tool_calls").map(Value::to_string),
    }
}

fn risk(record: &Record) -> Result<Option<f64>, String> {
    let Some(json) = record.get("risk").filter(|json| *json != r#""""#) else { return Ok(None) };
    let risk = json.trim_matches('"').trim().parse().ok().filter(|it: &f64| it.is_finite());
    risk.map(Some).ok_or_else(|| format!(r#""risk" must be a number, not {}"#, excerpt(json)))
}

fn warnings(record: &Record) -> Vec<String> {
    let message = |it: &Value| {
        it["message"].as_str().or(it.as_str()).map_or_else(|| it.to_string(), Into::into)
    };
    let mut warnings = match record.value::<Vec<Value>>("warnings", "") {
        Ok(list) => list.iter().flatten().map(message).collect(),
        Err(_) => Vec::from_iter(record.get("warnings").map(columns::plain)),
    };
    warnings.retain(|text| !text.is_empty());
    if record.flag("seen_in_training") == Ok(Some(true)) {
        warnings.push("the probe was trained on this question, so its risk is too good".into());
    }
    warnings
}

/// Reads the record's own label. Without `correct`, its `wrong_spans` say whether it is right.
fn label(record: &Record, warnings: &mut Vec<String>) -> Result<Option<Label>, String> {
    let spans = or_warn(wrong_spans(record).map_err(|error| error.to_string()), warnings);
    let spans = spans.map(|spans| Vec::from_iter(spans.iter().map(|it| (it.start, it.end))));
    let correct = record.flag("correct")?.or(spans.as_ref().map(Vec::is_empty));
    let by = record.get("labelled_by").map(columns::plain).filter(|name| !name.is_empty());
    let is_judged = by.as_deref().is_some_and(Judge::is_name);
    Ok(correct.map(|correct| Label { correct, spans: spans.unwrap_or_default(), by, is_judged }))
}
