//! Quantised safetensors checkpoints and LoRA adapters, against what make_quantised.py stored.

use gramlens::{Device, Engine, EngineBuilder, Precision, Request, Spec};
use serde_json::json;

use super::{directory, expected, harness, lines, token_scores, tolerance};

const CHECKPOINTS: [&str; 10] = [
    "awq",
    "compressed-bytes",
    "compressed-packed",
    "fp8-blocks",
    "fp8-channels",
    "fp8-tensor",
    "gptq-act-order",
    "gptq-mixed",
    "gptq-v2",
    "mxfp4",
];
/// Each names one of the checkpoints as its base, by a path from the package's root.
const ADAPTERS: [&str; 6] = ["dora", "embedding", "head", "multimodal", "patterns", "tied-copies"];

fn assert_equals_the_oracle(builder: EngineBuilder, results: &str, precision: Precision) {
    let requests = lines("../quantised", "requests.jsonl", |it| Request::from_json(it).unwrap());
    let engine = builder.precision(precision).load().unwrap();
    if precision == Precision::Exact {
        let stored = expected(results, "token-scores.jsonl");
        token_scores::assert_repeats(&engine, &requests, &stored, results);
    }
    let scores = engine.score_all(&requests, &Spec::default()).unwrap();
    let actual: Vec<_> = scores.into_iter().map(|it| json!(it.unwrap())).collect();
    let stored = expected(results, "expected.jsonl");
    let found = tolerance::mismatches(&stored, &actual, &precision.to_string());
    assert!(found.is_empty(), "{results}, {precision}: {found:?}");
}

fn assert_all_equal_the_oracle(folder: &str, names: &[&str], device: Device) {
    for model in names.iter().map(|name| format!("../{folder}/{name}")) {
        for precision in [Precision::Exact, Precision::Fast] {
            let builder = Engine::builder(directory(&model)).device(device);
            assert_equals_the_oracle(builder, &model, precision);
        }
    }
}

#[test]
fn checkpoints_equal_the_oracle_on_the_cpu() {
    assert_all_equal_the_oracle("quantised", &CHECKPOINTS, Device::Cpu);
}

#[test]
fn checkpoints_equal_the_oracle_on_simulated_cuda() {
    let body = || assert_all_equal_the_oracle("quantised", &CHECKPOINTS, Device::Cuda(0));
    harness::simulate(&[], body).assert_finished();
}

#[test]
fn adapters_equal_the_oracle_on_the_cpu() {
    assert_all_equal_the_oracle("adapters", &ADAPTERS, Device::Cpu);
}

#[test]
fn adapters_equal_the_oracle_on_simulated_cuda() {
    let body = || assert_all_equal_the_oracle("adapters", &["head", "patterns"], Device::Cuda(0));
    harness::simulate(&[], body).assert_finished();
}

#[test]
fn adapter_can_be_given_beside_its_model() {
    let builder = Engine::builder(directory("../quantised/awq")).device(Device::Cpu);
    let builder = builder.adapter(directory("../adapters/head"));
    assert_equals_the_oracle(builder, "../adapters/head", Precision::Exact);
}

/// AutoGPTQ saves a bias of zeros even for a model that has none, so the files do not show this.
#[test]
fn adapter_with_a_bias_that_the_model_lacks_is_refused() {
    let builder = Engine::builder(directory("../quantised/gptq-act-order")).device(Device::Cpu);
    let error = builder.adapter(directory("../adapters/patterns")).load().err().unwrap();
    assert!(error.to_string().contains("down_proj.bias has no place in the model"), "{error}");
}
