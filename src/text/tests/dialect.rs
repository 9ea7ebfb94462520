//! Each template gets reasoning and content in the form that it reads.

use super::*;

/// It reads parts from the user and the assistant, and would print a system message's list.
const PARTS: &str = "{% for m in messages %}\
    {% if m.content is string or m.role == 'system' %}{{ m.content }}{% else %}\
    {% for part in m.content %}\
    {{ '[THINK]' + part.thinking + '[/THINK]' if part.type == 'thinking' else part.text }}\
    {% endfor %}{% endif %};{% endfor %}";

fn conversation(messages: Value) -> Request {
    Request::from_json(&json!({"messages": messages}).to_string()).unwrap()
}

#[test]
fn reasoning_becomes_a_part_for_a_template_that_reads_no_key() {
    let encoder = Model::with_template(PARTS).load();
    let text = |text| json!({"type": "text", "text": text});
    for reply in [
        json!({"role": "assistant", "content": "5", "reasoning_content": "9?"}),
        json!({"role": "assistant", "content": "[THINK]9?[/THINK]5"}),
        json!({"role": "assistant", "content": [{"type": "thinking", "thinking": [text("9?")]}, text("5")]}),
    ] {
        let system = json!({"role": "system", "content": [text("Add.")]});
        let request = conversation(json!([system, {"role": "user", "content": "2 + 3"}, reply]));
        assert_eq!(
            decoded(&encoder, &request),
            ("Add.;2 + 3;[THINK]9?[/THINK]5;".into(), "5".into())
        );
        assert_eq!(encoder.encode(&request, Span::All).unwrap().warnings, []);
    }
}

#[test]
fn channels_of_a_log_are_rewritten_only_by_a_template_that_has_channels() {
    let reasoning = "<|channel|>analysis<|message|>9?<|end|><|start|>assistant";
    let answer = "<|channel|>final<|message|>5";
    let raw = format!("{reasoning}{answer}<|return|>");
    let [user, reply] = [("user", "?"), ("assistant", &raw)]
        .map(|(role, content)| json!({"role": role, "content": content}));
    let request = conversation(json!([user, reply, user, reply]));

    let own = Model::with_template(include_str!("../../../tests/data/text/channels.jinja")).load();
    let asked = "<|start|>user<|message|>?<|end|><|start|>assistant";
    assert_eq!(
        decoded(&own, &request),
        (format!("{asked}{answer}<|end|>{asked}{raw}"), "5".into())
    );
    let other = Model::with_template(PARTS).load();
    assert_eq!(decoded(&other, &request), (format!("?;{raw};?;{raw};"), "5".into()));

    // A token probe's offsets count the characters of the response as it was logged.
    let start = reasoning.len() + answer.len() - 1;
    assert_eq!(own.whole(&request).unwrap().bounds, Some(vec![start, start + 1]));
}

#[test]
fn span_follows_a_thought_that_the_template_strips() {
    let strips =
        "{% for m in messages %}{{ m.content.split('<channel|>')[-1] | trim }};{% endfor %}";
    let request = Request::new("?", "<|channel>thought\n9?\n<channel|>It is 5.");
    let encoder = Model::with_template(strips).load();
    assert_eq!(decoded(&encoder, &request), ("?;It is 5.;".into(), "It is 5.".into()));
}

#[test]
fn encoded_arguments_are_decoded_for_a_template_that_writes_its_own_braces() {
    let braces = "{% for m in messages %}{% for call in m.tool_calls %}{{ '{' }}\
        {% set given = call.function.arguments %}\
        {{ given if given is string else given | dictsort | map('join', ':') | join }}\
        {{ '}' }}{% endfor %}{{ m.content }}{% endfor %}";
    let call = json!({"type": "function", "function": {"name": "f", "arguments": r#"{"a": 2}"#}});
    let request =
        conversation(json!([{"role": "assistant", "content": "5", "tool_calls": [call]}]));
    assert_eq!(decoded(&Model::with_template(braces).load(), &request).0, "{a:2}5");
}
