//! GGUF files from llama.cpp's converter, against the oracle's results for the checkpoints that they
//! were made from. make_gguf.py chose weights that the conversion does not round.

use gramlens::{Device, Engine, Precision, Request, Spec};
use serde_json::{Value, json};

use super::{continuations, harness, tolerance};

/// Checks the models whose files' names start with one of these.
fn assert_equal_the_oracle(starts: &[&str], device: Device, precision: Precision) {
    let lines = include_str!("../data/gguf/models.jsonl").lines();
    let records = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut count = 0;
    for record in records {
        let file = record["file"].as_str().unwrap();
        if !starts.iter().any(|start| file.starts_with(start)) {
            continue;
        }
        count += 1;
        let path = format!("{}/tests/data/gguf/{file}", env!("CARGO_MANIFEST_DIR"));
        let engine = Engine::builder(path).device(device).precision(precision).load().unwrap();
        let [requests, expected] =
            ["requests", "expected"].map(|key| record[key].as_array().unwrap());
        let requests = requests.iter().map(|it| Request::from_json(&it.to_string()).unwrap());
        let results = engine.score_all(&Vec::from_iter(requests), &Spec::default().ridge(0.001));
        let actual = Vec::from_iter(results.unwrap().into_iter().map(|it| json!(it.unwrap())));
        let found = tolerance::mismatches(expected, &actual, &precision.to_string());
        assert!(found.is_empty(), "{file}, {precision}: {found:?}");
        let continuation = std::slice::from_ref(&record["continuation"]);
        continuations::assert_repeats(&engine, precision, continuation, 6, file);
    }
    assert!(count >= starts.len());
}

macro_rules! on_the_cpu {
    ($($name:ident: $starts:expr,)*) => {$(
        #[test]
        fn $name() {
            assert_equal_the_oracle(&$starts, Device::Cpu, Precision::Exact);
        }
    )*};
}

on_the_cpu! {
    interleaved_pairs_equal_the_oracle: ["llama", "mistral", "smollm3", "granite"],
    dense_relatives_equal_the_oracle: ["qwen2", "qwen3.", "qwen3vl", "phi3", "olmo"],
    shifted_norms_equal_the_oracle: ["gemma2", "gemma3"],
    stacked_experts_equal_the_oracle: ["mixtral", "qwen3moe", "gpt-oss"],
    reordered_value_heads_equal_the_oracle: ["qwen35"],
    mixed_heads_equal_the_oracle: ["gemma4"],
}

#[test]
fn simulated_cuda_equals_the_oracle() {
    let body = || assert_equal_the_oracle(&["llama."], Device::Cuda(0), Precision::Exact);
    harness::simulate(&[], body).assert_finished();
}

#[test]
fn file_without_a_tokenizer_refuses_text_with_the_cause() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/gguf/qwen3.gguf");
    let engine = Engine::builder(path).device(Device::Cpu).load().unwrap();
    let results = engine.score_all(&[Request::new("a", "b")], &Spec::default()).unwrap();
    let message = results[0].as_ref().unwrap_err().to_string();
    assert!(message.contains("qwen3.gguf has no tokenizer, so it scores only"), "{message}");
}
