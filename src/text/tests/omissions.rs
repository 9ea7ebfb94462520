//! What templates drop, and the forms in which they get what they would drop or garble.

use super::*;

/// It writes only the turns of a system, a user and an assistant, and encodes every call's arguments.
const STRICT: &str = "{% for m in messages if m.role in ['system', 'user', 'assistant'] %}\
    [{{ m.role }}]{{ m.content[:60] }}{% for call in m.tool_calls or [] %}\
    {{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}{% endfor %}";

/// Gives the text and the warnings for a conversation that has this message before its question.
fn with_first(template: &str, first: &Value) -> (String, Vec<String>) {
    let record = json!({"messages": [first, {"role": "user", "content": "a"}], "response": "b"});
    let request = Request::from_json(&record.to_string()).unwrap();
    let encoder = Model::with_template(template).load();
    let warnings = encoder.encode(&request, Span::All).unwrap().warnings;
    (decoded(&encoder, &request).0, warnings.iter().map(|it| it.message().into()).collect())
}

#[test]
fn developer_is_the_system_only_where_the_template_would_drop_it() {
    let first = json!({"role": "developer", "content": "d"});
    assert_eq!(with_first(STRICT, &first), ("[system]d[user]a[assistant]b".into(), vec![]));
    let any_role = STRICT.replace("'system', ", "'developer', ");
    assert_eq!(with_first(&any_role, &first).0, "[developer]d[user]a[assistant]b");
}

#[test]
fn arguments_of_a_call_are_encoded_once() {
    let call = json!({"function": {"name": "f", "arguments": r#"{"x": 1}"#}});
    let first = json!({"role": "assistant", "content": "", "tool_calls": [call]});
    for template in [STRICT, &STRICT.replace(" | tojson", " + ''")] {
        let expected = r#"[assistant]f{"x": 1}[user]a[assistant]b"#;
        assert_eq!(with_first(template, &first), (expected.into(), vec![]));
    }
    let (_, warnings) = with_first(&STRICT.replace("m.tool_calls or ", ""), &first);
    assert!(warnings[0].contains("leaves out a tool call of message 1"), "{warnings:?}");
}

#[test]
fn text_that_is_dropped_or_cut_is_told_even_if_it_also_stands_elsewhere() {
    for first in [
        json!({"role": "tool", "content": "a"}),
        json!({"role": "system", "content": "a".repeat(61)}),
    ] {
        let (_, warnings) = with_first(STRICT, &first);
        assert!(warnings[0].contains("leaves out the text of message 1"), "{warnings:?}");
    }
}
