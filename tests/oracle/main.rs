//! Both backends against transformers' stored results for tiny seeded checkpoints.

mod continuations;
mod gguf;
#[allow(dead_code)]
#[path = "../gpu-sim/harness.rs"]
mod harness;
mod mixtures;
mod observer;
mod quantised;
mod recurrent;
mod token_risks;
mod token_scores;
mod tolerance;

use std::fs;

use gramlens::{Device, Engine, Precision, Request, Span, Spec};
use serde_json::{Value, json};

fn directory(model: &str) -> String {
    format!("{}/tests/data/models/{model}", env!("CARGO_MANIFEST_DIR"))
}

fn lines<T>(model: &str, file: &str, parse: impl Fn(&str) -> T) -> Vec<T> {
    fs::read_to_string(format!("{}/{file}", directory(model))).unwrap().lines().map(parse).collect()
}

fn expected(model: &str, file: &str) -> Vec<Value> {
    lines(model, file, |line| serde_json::from_str(line).unwrap())
}

fn assert_equals_the_oracle(model: &str, device: Device) {
    let requests = lines(model, "requests.jsonl", |line| Request::from_json(line).unwrap());
    let response = Spec::default().span(Span::Response).ridge(0.001);
    let runs = [("expected.jsonl", Spec::default()), ("expected-response-ridge.jsonl", response)];
    for precision in [Precision::Exact, Precision::Fast] {
        let builder = Engine::builder(directory(model)).device(device).precision(precision);
        let engine = builder.load().unwrap();
        let continuations = expected(model, "continuations.jsonl");
        // This model's head is its embedding, and so has the massive entry in every row. The CPU's
        // `fast` rounds the entries beside it away, as docs/definitions.md says.
        if (model, device, precision) != ("gemma3-massive", Device::Cpu, Precision::Fast) {
            continuations::assert_repeats(&engine, precision, &continuations, 8, model);
        }
        if precision == Precision::Exact {
            let stored = expected(model, "token-scores.jsonl");
            token_scores::assert_repeats(&engine, &requests, &stored, model);
        }
        for (file, spec) in &runs {
            let results = engine.score_all(&requests, spec).unwrap();
            let actual: Vec<_> = results.into_iter().map(|it| json!(it.unwrap())).collect();
            let found =
                tolerance::mismatches(&expected(model, file), &actual, &precision.to_string());
            assert!(found.is_empty(), "{model}, {file}, {precision}: {found:?}");
        }
    }
}

macro_rules! models {
    ($($model:ident)*) => {$(
        mod $model {
            fn name() -> String {
                stringify!($model).replace('_', "-")
            }

            #[test]
            fn cpu_equals_the_oracle() {
                super::assert_equals_the_oracle(&name(), gramlens::Device::Cpu);
            }

            #[test]
            fn simulated_cuda_equals_the_oracle() {
                let body = || super::assert_equals_the_oracle(&name(), gramlens::Device::Cuda(0));
                super::harness::simulate(&[], body).assert_finished();
            }
        }
    )*};
}

models! {
    llama llama_f16_sharded llama_f32 llama_beyond_f16 llama_wide
    mistral qwen2 qwen3 gemma3_text gemma3_massive gemma3_multimodal
    phi3 gemma2 smollm3 olmo2 olmo3 granite mistral3 qwen2_5_vl qwen3_vl gemma4 gemma4_wide gemma4_unified
    qwen3_moe mixtral gpt_oss gemma4_moe
}

/// In its first block some activations are a thousand times the others, and in its second the
/// bounds are too loose for fixed scales.
#[test]
fn simulated_cuda_equals_the_oracle_despite_outliers() {
    let body = || assert_equals_the_oracle("../llama-outliers", Device::Cuda(0));
    harness::simulate(&[], body).assert_finished();
}

#[test]
fn comparison_refuses_a_small_error_and_a_missing_value() {
    let right = expected("llama", "expected.jsonl");
    assert!(tolerance::mismatches(&right, &right, "exact").is_empty());
    let value = right[1]["hidden_score"][2].as_f64().unwrap();
    for (wrong_value, precision) in [(json!(value + 0.001), "exact"), (Value::Null, "fast")] {
        let mut wrong = right.clone();
        wrong[1]["hidden_score"][2] = wrong_value;
        assert!(!tolerance::mismatches(&right, &wrong, precision).is_empty());
    }
}

#[test]
fn comparison_refuses_a_missing_an_unexpected_and_a_repeated_warning() {
    let right = expected("llama", "expected.jsonl");
    let at = right.iter().position(|record| record["id"] == "other lengths").unwrap();
    let (due, planted) = (&right[at]["warnings"][0], json!({"code": "near_singular"}));
    for warnings in [json!([]), json!([due, planted]), json!([due, due])] {
        let mut wrong = right.clone();
        wrong[at]["warnings"] = warnings;
        let found = tolerance::mismatches(&right, &wrong, "fast");
        assert!(matches!(&found[..], [only] if only.contains("the warnings are")), "{found:?}");
    }
}
