use serde_json::json;

use super::*;

#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(result: Result<T>, phrases: &[&str]) {
    let Err(Error::Request(message)) = result else { panic!("{result:?} lacks {phrases:?}") };
    for phrase in phrases {
        assert!(message.contains(phrase), "{message:?} lacks {phrase:?}");
    }
}

pub(crate) fn read(json: &Value) -> Request {
    Request::from_json(&json.to_string()).unwrap()
}

pub(crate) fn codes(request: &Request) -> Vec<&str> {
    request.warnings.iter().map(Warning::code).collect()
}

fn entries(record: &Record) -> Vec<(&str, &str)> {
    keys::without_results(record).map(|(key, value)| (key, value.get())).collect()
}

#[test]
fn numbers_are_read_as_written() {
    let json = r#"{"prompt": "?", "response": 2.50, "answer": 2.50, "alternatives": [1e3, "x"]}"#;
    let expected = Request::new("?", "2.50").answer("2.50").alternatives(["1e3", "x"]);
    assert_eq!(Request::from_json(json), Ok(expected));
}

#[test]
fn record_keeps_its_keys_on_one_line_and_drops_old_results() {
    let json = "{\"z\": [\r\n  2.50,\n  \"a \\\" \\\\\", 123456789012345678901234567890\n],
        \"token_count\": 3, \"layers\": [1], \"hidden_score\": [], \"matrix_entropy\": [],
        \"attention_score\": [], \"normalized\": {}, \"warnings\": [], \"error\": \"\", \"a\": null}";
    let (record, syntax) = Record::read(json);
    assert_eq!(syntax, Ok(()));
    let z = r#"[2.50,"a \" \\",123456789012345678901234567890]"#;
    assert_eq!(entries(&record), [("z", z), ("a", "null")]);
}

#[test]
fn broken_record_keeps_the_keys_before_the_break() {
    let (record, syntax) = Record::read(r#"{"id": "q7", "prompt": "Wha"#);
    assert_eq!(entries(&record), [("id", r#""q7""#)]);
    assert_refused(syntax.map_err(Error::Request), &["cut short"]);
}

#[test]
fn null_is_an_absent_key() {
    let json = json!({
        "prompt": "a", "response": "b", "answer": null, "tokens": null, "messages": null,
        "tools": null, "alternatives": null,
    });
    assert_eq!(read(&json), Request::new("a", "b"));
}

#[test]
fn text_keys_beside_tokens_are_only_copied() {
    let json = json!({
        "tokens": [1, 2], "variants": [[1, 3]], "response_start": 1, "prompt": [], "answer": {},
    });
    assert_eq!(read(&json), Request::tokens([1, 2]).variants([[1, 3]]).response_start(1));
}

#[test]
fn index_may_be_a_whole_number_with_a_point() {
    let start = |start: f64| json!({"tokens": [1, 2], "response_start": start});
    assert_eq!(read(&start(1.0)), Request::tokens([1, 2]).response_start(1));
    assert_refused(Request::from_json(&start(1.5).to_string()), &["must be an index"]);
}

#[test]
fn logged_forms_are_read_as_their_conversation() {
    let question = json!({"role": "user", "content": "a"});
    let reply = json!({"role": "assistant", "content": "b", "tool_calls": null});
    let call = json!({"model": "m", "messages": [question]});
    let completion = json!({"choices": [{"message": reply}]});
    for json in [
        json!({"request": call, "response": completion}),
        json!({"request": {"body": call}, "response": {"status_code": 200, "body": completion}}),
        json!({"messages": [question], "response": completion}),
        json!({"messages": [question], "response": reply}),
        json!({"messages": [question], "response": "b", "tokens": 17}),
        json!({"messages": [question], "choices": completion["choices"]}),
        json!({"messages": [question, reply], "prompt": "a", "response": "b"}),
    ] {
        assert_eq!(read(&json), Request::new("a", "b"), "{json}");
    }
}

#[test]
fn logged_call_brings_its_tools_and_template_variables() {
    let call = json!({
        "messages": [{"role": "user", "content": "a"}],
        "tools": [{"name": "add"}], "chat_template_kwargs": {"enable_thinking": false},
    });
    let expected = Request::new("a", "b").tools([json!({"name": "add"})]);
    let expected = expected.template_variable("enable_thinking", false);
    assert_eq!(read(&json!({"request": call, "response": "b"})), expected);
}

#[test]
fn second_choice_is_not_dropped_in_silence() {
    let choice = json!({"message": {"role": "assistant", "content": "b"}});
    let request = read(&json!({"prompt": "a", "response": {"choices": [choice, choice]}}));
    assert_eq!(request.warnings[0].code(), "several_choices");
}

#[test]
fn near_miss_of_an_option_draws_a_warning() {
    let warnings = |key: &str| read(&json!({"prompt": "a", "response": "b", key: "b"})).warnings;
    for (key, meant) in
        [("Answer", "answer"), ("anwser", "answer"), ("alternative", "alternatives")]
    {
        let [warning] = &warnings(key)[..] else { panic!("no warning for {key}") };
        assert!(
            warning.message().contains(&format!("{key:?} is only copied: did you mean {meant:?}"))
        );
    }
    assert_eq!(warnings("label"), []);
    assert_eq!(read(&json!({"tokens": [1], "variant": [[2]]})).warnings.len(), 1);
}

#[test]
fn mistakes_are_named_with_their_cure() {
    for (json, phrase) in [
        (r#"{"Prompt": "a", "response": "b"}"#, r#"rename "Prompt" to "prompt""#),
        (r#"{"prompt": "a", "respone": "b"}"#, r#"rename "respone" to "response""#),
        (r#"{"message": []}"#, r#"rename "message" to "messages""#),
        (r#"{"prompt": "a", "response": null}"#, r#"keys are "prompt", "response" (null)"#),
        (r#"{"question": "a"}"#, r#"or "tokens"; its keys are "question""#),
        (r#"{"prompt": "a", "response": "b", "answer": ["b"]}"#, "one string or number"),
        (r#"{"prompt": "a", "response": "b", "alternatives": "c"}"#, "must be a list"),
        (r#"{"prompt": "a", "response": {"error": 429}}"#, "choices[0].message"),
        (r#"{"prompt": "\ud83d", "response": "b"}"#, "surrogate"),
        (r#"{"messages": []}"#, "is empty"),
        (r#"{"messages": [{"speaker": "human", "text": "a"}]}"#, r#"message 1 needs a "role""#),
        (r#"{"messages": [{"role": "user", "contnet": "a"}]}"#, "contnet"),
        (r#"{"messages": [{"role": "user", "content": [{"type": "image"}]}]}"#, "image"),
        (r#"{"tokens": [1, -2]}"#, r#""tokens" must be a list of token ids"#),
        (r#"{"tokens": [1], "label": NaN}"#, "no NaN"),
        (r"{'tokens': [1]}", "double quotes"),
        (r#"{"tokens": [1]} é"#, "trailing characters"),
        ("[1, 2]", "a request is a JSON object"),
    ] {
        assert_refused(Request::from_json(json), &[phrase]);
    }
}

#[test]
fn deep_nesting_is_an_error_not_a_crash() {
    let nest = "[".repeat(100_000) + &"]".repeat(100_000);
    assert_refused(Request::from_json(&format!(r#"{{"messages": {nest}}}"#)), &["nested past"]);
}
