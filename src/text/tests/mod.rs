mod answer;
mod budget;
mod dialect;
mod gguf;
mod omissions;
mod parity;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::*;
use crate::request::tests::assert_refused;

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/text").join(name)
}

/// The files of a model's directory: those to copy from the test data, and JSON to write.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Model {
    copy: BTreeMap<String, String>,
    write: BTreeMap<String, Value>,
}

impl Model {
    /// A byte-level tokenizer that adds BOS, and no template.
    fn base() -> Self {
        let copy = [("tokenizer.json".into(), "bytes.tokenizer.json".into())].into();
        let tokens = json!({"bos_token": "<s>", "eos_token": "</s>"});
        Self { copy, write: [("tokenizer_config.json".into(), tokens)].into() }
    }

    fn with_template(source: &str) -> Self {
        let mut model = Self::base();
        model.write.insert("chat_template.json".into(), json!({"chat_template": source}));
        model
    }

    fn chat() -> Self {
        Self::with_template(include_str!("../../../tests/data/text/turns.jinja"))
    }

    fn load_with(&self, template: &Template, vocabulary: usize) -> Result<Encoder> {
        let directory = tempfile::tempdir().unwrap();
        for (name, source) in &self.copy {
            fs::copy(data(source), directory.path().join(name)).unwrap();
        }
        for (name, value) in &self.write {
            fs::write(directory.path().join(name), value.to_string()).unwrap();
        }
        let files = Files::open(directory.path().to_str().unwrap(), None, None)?;
        Encoder::load(&files, template, vocabulary, 2000)
    }

    fn load(&self) -> Encoder {
        self.load_with(&Template::Model, 320).unwrap()
    }
}

/// The scored sequence as text, and its response span.
fn decoded(encoder: &Encoder, request: &Request) -> (String, String) {
    let tokenizer = tokenizers::Tokenizer::from_file(data("bytes.tokenizer.json")).unwrap();
    let Sequence { tokens, span } = &encoder.encode(request, Span::Response).unwrap().sequences[0];
    let decode = |tokens| tokenizer.decode(tokens, false).unwrap();
    (decode(tokens), decode(&tokens[span.clone()]))
}

fn warnings(request: &Request) -> Vec<String> {
    let encoded = Model::chat().load().encode(request, Span::All).unwrap();
    encoded.warnings.iter().map(|warning| warning.code().into()).collect()
}

#[test]
fn token_request_needs_no_tokenizer() {
    let encoder = Model::default().load();
    let request = Request::tokens([5, 6, 7]).variants([[5, 6, 8]]).response_start(1);
    let expected = [[5, 6, 7], [5, 6, 8]].map(|ids| Sequence { tokens: ids.into(), span: 1..3 });
    assert_eq!(encoder.encode(&request, Span::Response).unwrap().sequences, expected);
    assert_eq!(encoder.encode(&request, Span::All).unwrap().sequences[1].span, 0..3);
    assert_refused(encoder.encode(&Request::new("a", "b"), Span::All), &["no tokenizer.json"]);
}

#[test]
fn bad_token_requests_are_refused_with_their_cause() {
    let encoder = Model::default().load();
    let one = || Request::tokens([1, 2]).response_start(1);
    for (request, phrase) in [
        (Request::tokens([]).response_start(0), "the sequence is empty"),
        (one().variants([[]]), "variant 1 is empty"),
        (one().variants([[1, 319], [1, 320]]), "token 320 in variant 2 is outside"),
        (one().variants([[1]]), "response_start is 1, but variant 1 ends at index 0"),
        (one().variants([[1, 2]; 257]), "257 variants are past the limit of 256"),
        (one().variants([[1; 2001]]), "2001 tokens, past the limit of 2000"),
        (Request::tokens([1]), r#"needs "response_start""#),
    ] {
        assert_refused(encoder.encode(&request, Span::Response), &[phrase]);
    }
    assert!(encoder.encode(&one().variants(vec![[1; 2000]; 256]), Span::Response).is_ok());
}

#[test]
fn huge_text_is_refused_before_it_is_tokenized_whole() {
    let request = Request::new("é ".repeat(4 << 20), "1").answer("1").alternatives(["2"; 256]);
    assert_refused(Model::chat().load().encode(&request, Span::All), &["bytes of text, past"]);
}

#[test]
fn tokenizer_of_another_model_is_caught_by_the_vocabulary() {
    let encoder = Model::chat().load_with(&Template::Model, 100).unwrap();
    assert_refused(encoder.encode(&Request::new("a", "b"), Span::All), &["vocabulary of 100"]);
}

#[test]
fn base_model_offers_a_template_or_none() {
    let request = Request::new("Q: 2 + 3?", "A: 5");
    let refusal = Model::base().load().encode(&request, Span::All);
    assert_refused(refusal, &["no chat template", "--template FILE", "--template none"]);

    let plain = Model::base().load_with(&Template::None, 320).unwrap();
    assert_eq!(decoded(&plain, &request), ("<s>Q: 2 + 3?\nA: 5".into(), "A: 5".into()));
    let source = Template::Source("{{ messages[1].content }}|{{ messages[0].content }}".into());
    let own = Model::chat().load_with(&source, 320).unwrap();
    assert_eq!(decoded(&own, &request), ("A: 5|Q: 2 + 3?".into(), "A: 5".into()));
}

#[test]
fn broken_template_fails_at_once_only_if_the_user_gave_it() {
    let given = Model::base().load_with(&Template::Source("{% if messages %}".into()), 320);
    assert!(matches!(given, Err(Error::Model(message)) if message.contains("not valid Jinja")));
    let encoder = Model::with_template("{% if %}").load();
    assert!(encoder.encode(&Request::tokens([1]), Span::All).is_ok());
    assert_refused(encoder.encode(&Request::new("a", "b"), Span::All), &["--template FILE"]);
}

#[test]
fn given_template_must_read_the_conversation() {
    for source in ["", "{prompt} {response}", "{{ prompt }}", r#"{"messages": []}"#] {
        let given = Model::base().load_with(&Template::Source(source.into()), 320);
        assert!(matches!(given, Err(Error::Model(message)) if message.contains("never reads")));
    }
}

#[test]
fn given_template_may_be_a_models_json_file() {
    let file = json!({"chat_template": "\"\n{{ messages[1].content }}"}).to_string();
    let encoder = Model::base().load_with(&Template::Source(file), 320).unwrap();
    assert_eq!(decoded(&encoder, &Request::new("a", "b")).0, "\"\nb");
}

#[test]
fn special_token_in_a_tool_call_draws_the_warning() {
    let call = json!({"role": "assistant", "tool_calls": [{"function": {"arguments": "</s>"}}]});
    let request = Request::from_json(&json!({"messages": [call]}).to_string()).unwrap();
    assert_eq!(warnings(&request), ["special_token_in_text"]);
}

#[test]
fn templates_date_is_fixed() {
    let source = "{{ strftime_now('%A %-d %B %Y') }}|{{ date_string }}|{{ messages[1].content }}";
    let (text, _) = decoded(&Model::with_template(source).load(), &Request::new("a", "b"));
    assert_eq!(text, "Friday 26 July 2024|26 Jul 2024|b");
}

#[test]
fn templates_refusal_is_quoted() {
    let request = Request::messages([("tool", "a"), ("assistant", "b")]);
    let result = Model::chat().load().encode(&request, Span::All);
    assert_refused(result, &["line 5: A tool cannot speak first."]);
}

#[test]
fn argument_of_apply_chat_template_is_not_taken_for_a_variable() {
    let request = Request::new("a", "b").template_variable("continue_final_message", true);
    assert_refused(Model::chat().load().encode(&request, Span::All), &["continue_final_message"]);
}

#[test]
fn template_that_reads_parts_is_given_them() {
    let encoder = Model::with_template(include_str!("../../../tests/data/text/tools.jinja")).load();
    let parts = json!([{"type": "text", "text": "a "}, {"type": "text", "text": " b"}]);
    let messages = ["user", "assistant"].map(|role| json!({"role": role, "content": parts}));
    let request = Request::from_json(&json!({"messages": messages}).to_string()).unwrap();
    let (text, response) = decoded(&encoder, &request);
    assert!(text.contains("user:\nab</s>"), "{text}");
    assert_eq!(response, "a  b");
}

#[test]
fn variants_keep_the_other_keys_of_the_last_message() {
    let encoder = Model::with_template("{{ messages[0].name }}:{{ messages[0].content }}").load();
    let request = |text: &str| {
        let message = json!({"role": "assistant", "name": "Ada", "content": text});
        Request::from_json(&json!({"messages": [message]}).to_string()).unwrap()
    };
    let sequences = |request| encoder.encode(&request, Span::Response).unwrap().sequences;
    assert_eq!(sequences(request("7").answer("7"))[1], sequences(request("2"))[0]);
    assert_eq!(decoded(&encoder, &request("7")), ("Ada:7".into(), "7".into()));
}

#[test]
fn span_is_found_when_the_text_holds_the_stand_ins() {
    let (_, response) = decoded(&Model::chat().load(), &Request::new("\0\x01", "\x01b\0"));
    assert_eq!(response, "\x01b\0");
}

#[test]
fn empty_response_has_no_span() {
    let (encoder, request) = (Model::chat().load(), Request::new("a", ""));
    assert!(encoder.encode(&request, Span::All).is_ok());
    assert_refused(encoder.encode(&request, Span::Response), &["the response is empty"]);
    let silent = Model::with_template("{{ messages[0].content }}").load();
    assert_refused(silent.encode(&Request::new("a", "b"), Span::Response), &["leaves out"]);
}

#[test]
fn each_oddity_draws_its_warning_and_no_other() {
    let request = |response| Request::new("{{ a }}", response);
    assert_eq!(warnings(&request("25").answer("25")), [""; 0]);
    assert_eq!(warnings(&request("9").answer("9")), ["variant_lengths_differ"]);
    assert_eq!(warnings(&request("Lima").answer("Lima")), ["no_alternatives"]);
    assert_eq!(warnings(&request("a</s>")), ["special_token_in_text"]);
    assert_eq!(
        warnings(&request("a").answer("a").alternatives(["<s>"])),
        ["special_token_in_text"]
    );
    assert_eq!(warnings(&request("a").alternatives(["b"])), ["ignored_key"]);
    assert_eq!(warnings(&request("a").variants([[1]])), ["ignored_key"]);
    assert_eq!(warnings(&Request::messages([("USER", "a"), ("assistant", "b")])), ["unknown_role"]);
    assert_eq!(warnings(&Request::messages([("user", "a")])), ["no_response"]);
    assert_eq!(warnings(&Request::tokens([1]).variants([[1, 2]])), ["variant_lengths_differ"]);
}

#[test]
fn fingerprint_follows_the_template_and_the_tokenizer() {
    let mut pieces = Model::chat();
    pieces.copy.insert("tokenizer.json".into(), "pieces.tokenizer.json".into());
    let plain = Model::chat().load_with(&Template::None, 320).unwrap();
    let own = Model::chat().load();
    assert_eq!(own.fingerprint(), Model::chat().load().fingerprint());
    for other in [pieces.load(), plain, Model::with_template("other").load()] {
        assert_ne!(own.fingerprint(), other.fingerprint());
    }
}
