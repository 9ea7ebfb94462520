//! Token ids and spans against those that `tests/oracle/text_parity.py` took from transformers.

use super::*;

#[derive(serde::Deserialize)]
struct Case {
    #[serde(flatten)]
    model: Model,
    /// What is expected for each line of `requests.jsonl`. It is `None` where the template refuses
    /// the line.
    expected: Vec<Option<Expected>>,
}

#[derive(serde::Deserialize)]
struct Expected {
    tokens: Vec<Vec<u32>>,
    spans: Vec<(usize, usize)>,
}

/// Gives the number of sequences that were compared.
fn compare(cases: &Path) -> usize {
    let requests = fs::read_to_string(data("requests.jsonl")).unwrap();
    let mut compared = 0;
    for (line, number) in fs::read_to_string(cases).unwrap().lines().zip(1..) {
        let case: Case = serde_json::from_str(line).unwrap();
        let encoder = case.model.load_with(&Template::Model, usize::MAX).unwrap();
        assert_eq!(case.expected.len(), requests.lines().count());
        for (json, expected) in requests.lines().zip(case.expected) {
            let name = format!("model {number} {:?}, request {json}", case.model.copy);
            let encode = |span| encoder.encode(&Request::from_json(json).unwrap(), span);
            let Some(expected) = expected else {
                assert_refused(encode(Span::All), &["the chat template refuses"]);
                continue;
            };
            let (mut whole, mut responses) = (Vec::new(), Vec::new());
            for (tokens, (start, end)) in expected.tokens.into_iter().zip(expected.spans) {
                whole.push(Sequence { tokens: tokens.clone(), span: 0..tokens.len() });
                responses.push(Sequence { tokens, span: start..end });
                compared += 1;
            }
            assert_eq!(encode(Span::All).map(|each| each.sequences), Ok(whole), "{name}");
            assert_eq!(encode(Span::Response).map(|each| each.sequences), Ok(responses), "{name}");
        }
    }
    compared
}

#[test]
fn tiny_models_give_the_ids_and_spans_of_transformers() {
    assert!(compare(&data("cases.jsonl")) > 150);
}

#[test]
#[ignore = "run by `tests/oracle/text_parity.py check`, which writes its cases"]
fn published_templates_give_the_ids_and_spans_of_transformers() {
    let cases = std::env::var_os("GRAMLENS_TEXT_CASES").expect("set by text_parity.py");
    let compared = compare(Path::new(&cases));
    println!("{compared} sequences equal those of transformers");
    assert!(compared > 0);
}
