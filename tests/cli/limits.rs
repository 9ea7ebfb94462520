//! The limits that docs/input.md states, and memory.

use serde_json::{Value, json};

use crate::harness::*;

fn tokens(count: usize, seed: u64) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.u32(..320)).collect()
}

/// Asserts that the first request is refused, and that a small one after it is scored.
#[track_caller]
fn assert_past_a_limit(scratch: &Scratch, request: Value, phrase: &str) {
    let run = scratch.score_file(lines([request, json!({"tokens": [1, 2]})]), "");
    assert_eq!(records(&run.ends(1, &["scored 1 of 2", phrase]))[1]["token_count"], 2);
}

#[test]
fn models_own_limit_holds_to_the_token() {
    let scratch = Scratch::new();
    scratch.configure("max_position_embeddings", 40);
    scratch.score_file(json!({"tokens": tokens(40, 0)}).to_string(), "").succeeds();
    assert_past_a_limit(
        &scratch,
        json!({"tokens": tokens(41, 0)}),
        "41 tokens, past the limit of 40",
    );
}

#[test]
fn request_past_a_limit_is_refused_and_loses_no_other() {
    let scratch = Scratch::new();
    scratch.configure("max_position_embeddings", 131_072);
    let unshared: Vec<_> = (1..=8).map(|seed| tokens(32_768, seed)).collect();
    for (request, phrase) in [
        (json!({"tokens": tokens(32_769, 0)}), "32769 tokens, past the limit of 32768"),
        (json!({"prompt": "a ".repeat(1 << 20), "response": "b"}), "past the limit of 32768"),
        (
            json!({"tokens": [1], "variants": vec![[2]; 257]}),
            "257 variants are past the limit of 256",
        ),
        (json!({"tokens": tokens(99, 0), "variants": unshared}), "past the limit of 262144"),
        (json!({"tokens": [1], "note": "a".repeat(16 << 20)}), "past the limit of 16 MiB"),
    ] {
        assert_past_a_limit(&scratch, request, phrase);
    }
}

/// Each thread takes some memory of its own when it first gets work.
fn on_two_threads(scratch: &Scratch, words: &str) -> Live {
    let mut command = scratch.score_command(words);
    command.env("RAYON_NUM_THREADS", "2");
    Live::start(command)
}

#[test]
fn long_request_takes_no_memory_for_each_pair_of_tokens() {
    const LENGTH: usize = 2400;
    let scratch = Scratch::new();
    scratch.configure("max_position_embeddings", LENGTH);
    let mut live = on_two_threads(&scratch, "--layers 0 --ridge 0.001");
    let [short, long] = [100, LENGTH].map(|length| {
        live.send(lines([json!({"tokens": tokens(length, 0)})]));
        let result = records(&live.line()).remove(0);
        assert!(STATISTICS.iter().all(|name| result[name][0].is_f64()), "{}", result["warnings"]);
        live.peak_memory()
    });
    // What one f32 triangle of attention scores would take.
    assert!(long - short < (2 * LENGTH * LENGTH) as u64, "from {short} to {long} bytes");
}

#[test]
fn memory_does_not_grow_with_the_input() {
    let scratch = Scratch::new();
    let mut live = on_two_threads(&scratch, "--layers 0");
    let request = lines([json!({"tokens": [1, 2, 3], "note": "a".repeat(200_000)})]);
    let [early, late] = [20, 100].map(|count| {
        for _ in 0..count {
            live.send(&request);
            assert_has(&live.line(), &[r#""token_count":3"#]);
        }
        live.peak_memory()
    });
    assert!(late - early < 50 * request.len() as u64, "from {early} to {late} bytes");
}

#[test]
fn memory_does_not_grow_with_saved_states() {
    let scratch = Scratch::new();
    let mut live = on_two_threads(&scratch, "--statistics none --layers 0 --save-states states");
    // Requests that arrive together share their rows, and each is 29 KB of states.
    let requests = lines([json!({"tokens": tokens(100, 0)})]).repeat(50);
    let [early, late] = [4, 20].map(|rounds| {
        for _ in 0..rounds {
            live.send(&requests);
            (0..50).for_each(|_| assert_has(&live.line(), &[r#""token_count":100"#]));
        }
        live.peak_memory()
    });
    live.close_input().wait().succeeds();
    let saved = std::fs::metadata(scratch.path("states")).unwrap().len();
    assert!(saved > 34_000_000 && late - early < saved / 4, "from {early} to {late} bytes");
}
