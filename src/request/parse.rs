//! From a record's keys to a request.

use gramlens_records::values::{text, typed};

use super::conversation::Log;
use super::identity::read_id;
use super::{Body, Record, Request, keys};

/// Reads a record's request. An open one may lack its response, and may be a bare `question`.
pub(super) fn read_request(record: &Record, is_open: bool) -> Result<Request, String> {
    // API logs use the same key for a count, which is then only copied.
    let is_count = |json: &str| !json.starts_with('[');
    let has_text = keys::has_conversation(record);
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
    let log = Log::new(record)?;
    let alternatives = record.texts("alternatives", "an alternative")?;
    let mut request = Request::of(log.conversation(is_open, &mut warnings)?);
    let is_open = is_open || matches!(request.body, Body::Question(_));
    let is_list = record.get("answer").is_some_and(|json| json.starts_with('['));
    if !is_open || request.response_text().is_some() && !is_list {
        request.answer = record.get("answer").map(|json| text(r#""answer""#, json)).transpose()?;
        request.alternatives = alternatives;
    }
    let mut request = Request {
        tools: log.tools()?,
        template_variables: log.template_variables()?,
        // Read only so that the encoder can say that they have no effect here.
        variants: record.value("variants", "").ok().flatten().unwrap_or_default(),
        // Where `generate` has only copied the `id`, nobody has named the question.
        question_id: read_id(record, "question_id")
            .filter(|it| Some(it) != read_id(record, "id").as_ref()),
        warnings,
        ..request
    };
    request.add_passages(record)?;
    Ok(request)
}
