//! `per_token`, `spectrum` and `log_prob` of text, beside the scores that they must add up to.

use serde_json::{Value, json};

use crate::harness::*;

const ALL: &str = "hidden_score,matrix_entropy,attention_score,log_prob,spectrum,per_token";

fn score(response: &str, words: &str) -> Value {
    let request = json!({"prompt": "Où?", "response": response});
    records(&Scratch::new().score_file(lines([request]), words).succeeds()).remove(0)
}

fn column(result: &Value, path: &str) -> Vec<Option<f64>> {
    let tokens = result["per_token"].as_array().unwrap().iter();
    tokens.map(|token| token.pointer(path).unwrap().as_f64()).collect()
}

#[track_caller]
fn assert_mean(values: &[f64], expected: &Value) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    assert!((mean - expected.as_f64().unwrap()).abs() < 1e-8, "{mean}, not {expected}");
}

/// The long response is past the model's width of 72, and past a short span.
#[test]
fn tokens_and_eigenvalues_add_up_to_the_scores() {
    let long = "The quick brown fox jumps over the lazy dog. ".repeat(3);
    for (response, words) in
        [("À Lima.", ""), ("À Lima.", "--span response"), (&long, "--ridge 0.1")]
    {
        let result = score(response, &format!("--statistics {ALL} --layers 0,2 {words}"));
        let known = |path: &str| Vec::from_iter(column(&result, path).into_iter().flatten());
        assert_mean(&known("/log_prob"), &result["log_prob"]["mean"]);
        for layer in 0..2 {
            for name in ["hidden_score", "attention_score"] {
                assert_mean(&known(&format!("/{name}/{layer}")), &result[name][layer]);
            }
            let values: Vec<f64> =
                serde_json::from_value(result["spectrum"][layer].clone()).unwrap();
            let shares =
                values.iter().map(|it| it / values.iter().sum::<f64>()).filter(|it| *it > 0.0);
            let entropy: f64 = shares.map(|share| -share * share.ln()).sum();
            assert!((entropy - result["matrix_entropy"][layer].as_f64().unwrap()).abs() < 1e-5);
            assert!(values.is_sorted_by(|a, b| a >= b));
        }
    }
}

#[test]
fn texts_spell_the_conversation_and_only_the_response_has_log_probabilities() {
    let result = score("À 😀", "--statistics per_token");
    let tokens = result["per_token"].as_array().unwrap().iter();
    let text = |token: &Value| token["text"].as_str().unwrap().to_owned();
    assert_has(&tokens.clone().map(text).collect::<String>(), &["<s>", "Où?</s>", "] À 😀</s>"]);
    let response: String = tokens.filter(|token| token["log_prob"].is_f64()).map(text).collect();
    assert_eq!(response.trim_start(), "À 😀");
}

#[test]
fn tokens_past_the_width_have_no_pivot_and_no_eigenvalue() {
    let result = score(&"abcdefghij".repeat(7), "--statistics per_token,spectrum --layers 2");
    let pivots = column(&result, "/hidden_score/0");
    assert!(pivots[..72].iter().all(Option::is_some) && pivots[72..].iter().all(Option::is_none));
    let spectrum = result["spectrum"][0].as_array().unwrap();
    assert_eq!((spectrum.len(), &spectrum[72]), (pivots.len(), &json!(0.0)));
    assert_eq!(result["warnings"][0]["code"], "longer_than_width");
}

#[test]
fn empty_response_has_no_log_probability() {
    let result = score("", "--statistics log_prob");
    assert_eq!(result["log_prob"], json!({"mean": null, "min": null, "entropy": null}));
    assert_eq!(result["warnings"][0]["code"], "no_tokens");
}

#[test]
fn span_past_the_limit_is_refused() {
    let scratch = Scratch::new();
    scratch.configure("max_position_embeddings", 5000);
    let request = lines([json!({"tokens": vec![5; 4097]})]);
    scratch.score_file(request, "--statistics spectrum").ends(1, &["limit of 4096"]);
}
