//! Templates that run or grow without bound, and those that only look so.

use minijinja::{Error, Value, context};

use crate::text::{budget, jinja, meter};

fn render(source: &str, messages: usize) -> Result<String, Error> {
    let mut env = jinja::environment();
    env.add_template_owned("t", meter::metered("t", source)?)?;
    let messages = vec![context! { role => "user", content => "Hi" }; messages];
    budget::render(&env, "t", [("messages", Value::from(messages))])
}

#[test]
fn template_that_never_ends_is_stopped() {
    let source = "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}";
    assert!(render(source, 1).unwrap_err().to_string().contains("more steps than the limit"));
}

#[test]
fn value_that_grows_at_each_turn_is_stopped() {
    for (next, said) in [
        ("ns.s + ns.s", "larger value"),
        ("ns.s ~ ns.s", "larger value"),
        ("ns.s * 2", "larger value"),
        ("[ns.s, ns.s]", "larger value"),
        ("dict(a=ns.s, b=ns.s)", "larger value"),
        ("ns.s | replace('a', ns.s)", "larger value"),
        ("ns.s.replace('a', ns.s)", "larger value"),
        ("range(99999) | join(ns.s)", "larger value"),
        ("ns.s.join(ns.s)", "larger value"),
        ("ns.s | indent(width=10 ** 12)", "larger value"),
        ("'%999999999999s' | format(1)", "larger value"),
        ("'{:999999999999}'.format(1)", "larger value"),
        ("[1] | batch(10 ** 12, 0)", "larger value"),
        ("[1] | slice(10 ** 12)", "larger value"),
        ("([ns.s] * 10 ** 12) | list", "larger value"),
        ("range(999) | tojson(indent=ns.s)", "larger value"),
        ("[ns.s]", "deeper"),
        ("[ns.s] + [ns.s]", "larger value"),
        ("ns", "into a namespace"),
        ("[] + [ns]", "into a namespace"),
    ] {
        let source = format!(
            "{{% set ns = namespace(s='a' * 99999) %}}\
             {{% for i in range(999) %}}{{% set ns.s = {next} %}}{{% endfor %}}"
        );
        let error = render(&source, 1).unwrap_err().to_string();
        assert!(error.contains(said), "{next}: {error}");
    }
}

#[test]
fn text_that_grows_in_a_macro_a_block_or_the_output_is_stopped() {
    let page = "x".repeat(9999);
    for source in [
        "{% macro m(s) %}{{ m(s ~ s) }}{% endmacro %}{{ m('a' * 99999) }}".into(),
        "{% set ns = namespace(s='a') %}{% for i in range(99) %}{% set s %}{{ ns.s }}{{ ns.s }}\
         {% endset %}{% set ns.s = s %}{% endfor %}"
            .into(),
        format!("{{% set s %}}{{% for i in range(99999) %}}{page}{{% endfor %}}{{% endset %}}"),
        format!("{{% for i in range(999) %}}{page}{{% endfor %}}"),
    ] {
        let error = render(&source, 1).unwrap_err().to_string();
        assert!(error.contains("than the limit"), "{error}");
    }
}

#[test]
fn long_conversation_may_take_steps_by_its_square() {
    let source = "{% set ns = namespace(text='') %}{% for message in messages %}\
                  {% for other in messages %}{% if other.role == 'tool' %}!{% endif %}{% endfor %}\
                  {% set ns.text = ns.text + message.content %}{% endfor %}{{ ns.text }}";
    assert_eq!(render(source, 400).unwrap(), "Hi".repeat(400));
}

#[test]
fn long_conversation_may_be_copied_into_a_list_one_message_at_a_time() {
    let source = "{% set ns = namespace(all=[]) %}{% for message in messages %}\
                  {% set ns.all = ns.all + [dict(message, seen=true)] %}{% endfor %}\
                  {{ ns.all | length }}";
    assert_eq!(render(source, 3000).unwrap(), "3000");
}

/// The expected texts are those of Python's Jinja.
#[test]
fn metering_changes_no_result() {
    let long_sum = format!("{{{{ 0{} }}}}", " + 1".repeat(80));
    for (source, text) in [
        ("é{{ 2 + 3 * 4 ** 2 - 1 }} {{ -2 * 3 ~ 'é' }} {{ not 1 + 1 }}", "é49 -6é False"),
        ("{% with (a, b) = (1, 2) %}{% set c, d = b, a %}{{ [c, d] }}{% endwith %}", "[2, 1]"),
        ("{% for k, v in {'a': 1 + 1}.items() if v is even %}{{ k }}{% endfor %}", "a"),
        ("{% filter upper | replace('A', 'b') %}a{% endfilter %}{{ [x is defined] }}", "b[False]"),
        ("{% set ns = namespace() %}{% set ns.a=1 if 1 == 2 else 3-%} {{ ns.a }}", "3"),
        (&long_sum, "80"),
    ] {
        assert_eq!(render(source, 1).unwrap(), text, "{source}");
    }
}
