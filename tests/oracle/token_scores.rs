//! `log_prob`, `per_token`, `spectrum` and the model's alternatives, against what
//! make_token_scores.py stored.

use gramlens::{Device, Engine, Perturb, Request, Spec, Statistic};
use serde_json::{Value, json};

const TOLERANCE: f64 = 1e-3;

/// The largest error among the numbers that `expected` has, relative where they exceed 1.
fn error(actual: &Value, expected: &Value) -> f64 {
    let errors: Vec<_> = match (actual, expected) {
        (_, Value::Object(all)) => {
            let of = |(key, it)| actual.get(key).map_or(f64::INFINITY, |own| error(own, it));
            all.iter().map(of).collect()
        }
        (Value::Array(own), Value::Array(all)) if own.len() == all.len() => {
            own.iter().zip(all).map(|(own, it)| error(own, it)).collect()
        }
        _ => match actual.as_f64().zip(expected.as_f64()) {
            Some((own, it)) => vec![(own - it).abs() / (0.01 * it.abs()).max(1.0)],
            None => vec![if actual == expected { 0.0 } else { f64::INFINITY }],
        },
    };
    errors.into_iter().fold(0.0, f64::max)
}

/// For an engine in `exact`. Returns the worst error.
pub fn assert_repeats(
    engine: &Engine,
    requests: &[Request],
    expected: &[Value],
    name: &str,
) -> f64 {
    let spec = Spec::default().statistics([Statistic::LogProb]).layers([0]);
    let mut results = engine.score_all(requests, &spec).unwrap();
    let all = [Statistic::LogProb, Statistic::PerToken, Statistic::Spectrum];
    results[0] = engine.score(&requests[0], &spec.statistics(all));
    assert_eq!(results.len(), expected.len());
    let errors = results.into_iter().zip(expected).map(|(actual, expected)| {
        let actual = json!(actual.unwrap());
        let error = error(&actual, expected);
        assert!(error < TOLERANCE, "{name}: off by {error}:\n{actual}\n{expected}");
        error
    });
    errors.fold(0.0, f64::max)
}

#[test]
fn comparison_refuses_a_small_error_and_a_missing_key() {
    let right = json!({"log_prob": {"mean": -3.0, "min": null}});
    assert_eq!(error(&right, &right), 0.0);
    for wrong in [json!({"mean": -3.002, "min": null}), json!({"mean": -3.0})] {
        assert!(error(&json!({ "log_prob": wrong }), &right) > TOLERANCE);
    }
}

#[test]
#[ignore = "downloads SmolLM2-135M-Instruct"]
fn hub_smollm2_repeats_the_log_probabilities_and_likeliest_tokens_of_transformers() {
    let requests = include_str!("../data/smollm2/requests.jsonl").lines();
    let requests: Vec<_> = requests.map(|line| Request::from_json(line).unwrap()).collect();
    let expected = include_str!("../data/smollm2/token-scores.jsonl").lines();
    let expected: Vec<_> = expected.map(|line| serde_json::from_str(line).unwrap()).collect();
    let builder = Engine::builder("HuggingFaceTB/SmolLM2-135M-Instruct").device(Device::Cpu);
    let engine = builder.load().unwrap();
    println!("worst error {:e}", assert_repeats(&engine, &requests, &expected, "smollm2"));

    let line = include_str!("../data/smollm2/alternatives.jsonl");
    let stored: Value = serde_json::from_str(line).unwrap();
    let spec = Spec::default().layers([0]).perturb(Perturb::Model);
    let scores = json!(engine.score(&Request::from_json(line).unwrap(), &spec).unwrap());
    let is_other = |word: &&Value| {
        **word != stored["answer"] && word.as_str().unwrap().contains(char::is_alphanumeric)
    };
    let others: Vec<_> = stored["likeliest"].as_array().unwrap().iter().filter(is_other).collect();
    assert_eq!(scores["model_alternatives"], json!(others[..others.len().min(6)]));
}
