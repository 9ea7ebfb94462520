//! Models by id: from a mock hub, and in the ignored tests from the real one.

#[allow(dead_code)]
#[path = "../../src/checkpoint/hub/mock.rs"]
mod mock;

use std::fs;
use std::process::Command;

use serde_json::json;

use self::mock::{Fault, Hub, ID, MAIN};
use crate::harness::*;

/// A hub that serves the scratch directory's model.
fn serve(scratch: &Scratch) -> Hub {
    let hub = Hub::serve(&[]);
    for file in fs::read_dir(scratch.path("model")).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        hub.state().files.insert(name, fs::read(file.path()).unwrap());
    }
    hub
}

fn online(scratch: &Scratch, hub: &Hub, model: &str) -> Command {
    let mut command = scratch.score_command(&format!("in --model {model}"));
    command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &hub.endpoint);
    command.env("NO_PROXY", "127.0.0.1");
    command
}

#[test]
fn model_is_fetched_with_progress_and_then_read_from_the_cache() {
    let scratch = Scratch::new();
    let (hub, expected) = (serve(&scratch), scratch.score_file(requests(1), "").succeeds());
    let offline = || Run::of(online(&scratch, &hub, ID).env("HF_HUB_OFFLINE", "1"));
    offline().fails(1, &["HF_HUB_OFFLINE is set"]);
    assert_eq!(hub.state().requests, [""; 0]);

    let first = Run::of(&mut online(&scratch, &hub, ID));
    assert_eq!(first.ends(0, &["downloading model.safetensors (290"]), expected);
    let stored = format!("cache/models--owner--model/snapshots/{MAIN}/model.safetensors");
    assert!(scratch.path(&stored).is_file());

    hub.state().requests.clear();
    assert_eq!(Run::of(&mut online(&scratch, &hub, ID)).succeeds(), expected);
    assert_eq!(offline().succeeds(), expected);
    assert_eq!(hub.state().requests, [""; 0]);
}

#[test]
fn refusals_and_a_broken_download_are_named_and_then_mended() {
    let scratch = Scratch::new();
    let (hub, expected) = (serve(&scratch), scratch.score_file(requests(1), "").succeeds());
    hub.state().token = Some("hf_test");
    Run::of(&mut online(&scratch, &hub, ID)).fails(1, &["gated", "HF_TOKEN"]);
    let run = |model: &str| Run::of(online(&scratch, &hub, model).env("HF_TOKEN", "hf_test"));
    run("owner/modle").fails(1, &["owner/modle", "check the spelling"]);
    run(&format!("{ID} --revision v9")).fails(1, &["no revision \"v9\""]);
    hub.state().fault = Fault::Cut;
    run(ID).fails(1, &["was interrupted", "run again"]);
    hub.state().fault = Fault::None;
    assert_eq!(run(&format!("{ID} --revision {MAIN}")).succeeds(), expected);
}

/// In the repository's root, and with the user's own cache.
fn smollm2(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gramlens"));
    command.args(["score", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct"]);
    command.args(words.split_whitespace()).current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

#[test]
#[ignore = "fetches SmolLM2-135M-Instruct"]
fn hub_model_scores_the_example_at_every_layer() {
    let run = Run::of(&mut smollm2("examples/arithmetic.jsonl"));
    let results = records(&run.ends(0, &["running on "]));
    assert_eq!(results.len(), include_str!("../../examples/arithmetic.jsonl").lines().count());
    for (result, name) in results.iter().flat_map(|result| STATISTICS.map(|name| (result, name))) {
        for series in [&result[name], &result["normalized"][name]] {
            let numbers = series.as_array().unwrap().iter().filter(|value| value.is_f64());
            assert_eq!(numbers.count(), 30, "{name} of {}", result["id"]);
        }
    }
}

#[test]
#[ignore = "fetches SmolLM2-135M-Instruct"]
fn hub_model_gives_the_oracles_values() {
    let run = Run::of(&mut smollm2("tests/data/smollm2/requests.jsonl"));
    assert_matches_oracle(&records(&run.succeeds()), "smollm2/expected.jsonl");
}

#[test]
#[ignore = "fetches SmolLM2-135M-Instruct"]
fn hub_model_scores_4000_tokens_and_six_variants_within_2_gb() {
    let fact = |at| format!("In {}, Harlow shipped {} tons of wool. ", 1600 + at, 300 + at);
    let prompt = (0..236).map(fact).collect::<String>() + "How many tons were shipped in 1700?";
    let request = lines([json!({"prompt": prompt, "response": "It shipped 400.", "answer": 400})]);
    for span in ["all", "response"] {
        let mut live = Live::start(smollm2(&format!("--device cpu --span {span}")));
        live.send(&request);
        let result = records(&live.line()).remove(0);
        let (tokens, peak) = (result["token_count"].as_u64().unwrap(), live.peak_memory());
        println!("--span {span}: {tokens} tokens in {} MB", peak / 1_000_000);
        assert!(tokens >= 4000 && peak < 2_000_000_000);
        assert!(result["normalized"]["matrix_entropy"][29].is_f64(), "{}", result["warnings"]);
    }
}

#[test]
#[ignore = "fetches SmolLM2-135M-Instruct"]
fn hub_model_is_exact_on_a_word_repeated_120_times() {
    let mut live = Live::start(smollm2("--device cpu --layers 0"));
    let prompt = "How many times does the word appear? ".to_owned() + &"apple ".repeat(120);
    live.send(lines([json!({"prompt": prompt, "response": "Many."})]));
    let found = records(&live.line())[0]["hidden_score"][0].as_f64().unwrap();
    // From tests/oracle/reference.py.
    assert!((found + 3.884206).abs() < 5e-4, "{found}");
}
