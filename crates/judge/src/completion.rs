//! Reads a chat completion, which may hold no answer though its status is 200.

use gramlens_records::{reasoning, text_of};
use serde_json::Value;

/// Gives the error that a reply holds, beside its choices or within the first.
pub(crate) fn error(reply: &Value) -> Option<&Value> {
    [&reply["error"], &reply["choices"][0]["error"]].into_iter().find(|it| is_given(it))
}

/// Gives the HTTP status that an error stands for. Its code may be a number, digits, or a name.
pub(crate) fn status(error: &Value) -> Option<u16> {
    ["code", "type"].iter().find_map(|key| match &error[key] {
        Value::String(name) if name.starts_with("rate_limit") => Some(429),
        Value::String(name) if name == "overloaded_error" => Some(529),
        Value::String(digits) => digits.parse().ok(),
        number => number.as_u64()?.try_into().ok(),
    })
}

/// Some servers write every key, with an empty value where it does not apply.
fn is_given(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.trim().is_empty(),
        Value::Object(entries) => entries.values().any(is_given),
        Value::Array(items) => !items.is_empty(),
        other => !other.is_null() && *other != false && *other != 0,
    }
}

/// Gives a choice's text, with any reasoning that stands in it, or says why it is no answer.
pub(crate) fn answer(choice: &Value) -> Result<String, String> {
    let message = &choice["message"];
    let mut parts = message["content"].as_array().into_iter().flatten();
    if is_given(&message["refusal"]) || parts.any(|part| part["type"] == "refusal") {
        return Err("the model refused to answer".into());
    }
    match choice["finish_reason"].as_str().unwrap_or_default() {
        "length" => return Err("the server cut the reply off at its most tokens".into()),
        reason @ ("content_filter" | "error" | "abort" | "refusal") => {
            return Err(format!("the server ended the reply with {reason:?}"));
        }
        _ => {}
    }
    let text = message.as_object().map(text_of).unwrap_or_default();
    let parts = reasoning::split(&text);
    if parts.answer.is_some_and(|answer| !answer.trim().is_empty()) {
        return Ok(text);
    }
    let is_apart = ["reasoning_content", "reasoning"].iter().any(|key| is_given(&message[key]));
    let has_reasoning = is_apart || parts.reasoning.is_some();
    Err(format!(
        "the reply has {}",
        if has_reasoning { "reasoning and no answer" } else { "no text" }
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reasoning_is_handed_on_with_its_answer() {
        for text in ["<think>Quito?</think>Lima", "Quito?</think>Lima", "Lima"] {
            let choice = json!({"message": {"content": text, "refusal": null}});
            assert_eq!(answer(&choice).as_deref(), Ok(text));
        }
    }

    #[test]
    fn text_that_is_no_answer_is_refused_with_the_cause() {
        for (message, reason, cause) in [
            (json!({"content": "yes"}), "content_filter", "content_filter"),
            (json!({"content": "yes"}), "error", "error"),
            (json!({"content": "yes", "refusal": "I cannot."}), "stop", "refused"),
            (json!({"content": [{"type": "refusal", "refusal": "No."}]}), "stop", "refused"),
            (json!({"content": "<think>yes, or"}), "stop", "reasoning and no answer"),
            (json!({"content": "yes</think>\n"}), "stop", "reasoning and no answer"),
            (json!({"content": null, "reasoning_content": "yes"}), "stop", "reasoning and no"),
            (json!({"content": " "}), "stop", "no text"),
        ] {
            let said = answer(&json!({"message": message, "finish_reason": reason})).unwrap_err();
            assert!(said.contains(cause), "{message}: {said}");
        }
    }

    #[test]
    fn status_is_read_from_any_kind_of_code() {
        for (error, expected) in [
            (json!({"code": 503}), Some(503)),
            (json!({"code": "429"}), Some(429)),
            (json!({"code": "rate_limit_exceeded", "type": "tokens"}), Some(429)),
            (json!({"type": "overloaded_error"}), Some(529)),
            (json!("down"), None),
        ] {
            assert_eq!(status(&error), expected, "{error}");
        }
    }

    #[test]
    fn only_an_error_that_says_something_counts() {
        for reply in [json!({"error": "busy"}), json!({"choices": [{"error": {"code": 502}}]})] {
            assert!(error(&reply).is_some(), "{reply}");
        }
        for empty in [json!(null), json!(false), json!(""), json!({"code": 0, "message": ""})] {
            assert_eq!(error(&json!({"error": empty})), None);
        }
    }
}
