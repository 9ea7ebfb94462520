//! Models and probes by id: from a mock hub, and in the ignored tests from the real one.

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

/// A hub with two probes and no model, and the results of each as a local file.
fn serve_probes(scratch: &Scratch) -> (Hub, [String; 2]) {
    let hub = Hub::serve(&[]);
    let serve = |(architecture, name): (&str, &str)| {
        let bytes = fs::read(data(&format!("probes/{architecture}.safetensors"))).unwrap();
        scratch.write(architecture, &bytes);
        hub.state().files.insert(name.into(), bytes);
        let request = r#"{"tokens": [5, 6, 7], "response_start": 2}"#;
        scratch.score_file(request, &format!("--probe {architecture}")).succeeds()
    };
    let results = [("linear", "probe.safetensors"), ("mlp", "a/b.safetensors")].map(serve);
    assert_ne!(results[0], results[1]);
    (hub, results)
}

fn with_probe(scratch: &Scratch, hub: &Hub, probe: &str) -> Command {
    online(scratch, hub, &format!("model --probe {probe}"))
}

#[test]
fn probe_is_fetched_by_id_and_then_read_from_the_cache() {
    let scratch = Scratch::new();
    let (hub, [linear, mlp]) = serve_probes(&scratch);
    let run = |probe: &str| Run::of(&mut with_probe(&scratch, &hub, probe));
    let offline = |probe| Run::of(with_probe(&scratch, &hub, probe).env("HF_HUB_OFFLINE", "1"));
    offline(ID).fails(1, &["no such file", "HF_HUB_OFFLINE is set", "the probe's file"]);
    assert_eq!(run(ID).ends(0, &["downloading probe.safetensors"]), linear);
    assert_eq!(run("owner/model/a/b.safetensors").succeeds(), mlp);

    hub.state().requests.clear();
    assert_eq!(offline(ID).succeeds(), linear);
    assert_eq!(run(&format!("{ID} --probe-revision {MAIN}")).succeeds(), linear);
    fs::create_dir(scratch.path("owner")).unwrap();
    fs::copy(scratch.path("mlp"), scratch.path(ID)).unwrap();
    assert_eq!(run(ID).succeeds(), mlp);
    run(&format!("{ID} --probe-revision v2")).fails(1, &["is a path, so it has no revision"]);
    assert_eq!(hub.state().requests, [""; 0]);
}

#[test]
fn missing_probe_is_named_and_a_mistyped_path_asks_no_hub() {
    let scratch = Scratch::new();
    let (hub, _) = serve_probes(&scratch);
    let run = |probe: &str| Run::of(&mut with_probe(&scratch, &hub, probe));
    fs::create_dir_all(scratch.path("runs/7")).unwrap();
    for path in ["linaer", "rnus/p.safetensors", "runs/7/p.safetensors", "./a/b", "a/b/c"] {
        run(path).fails(1, &[path, "there is no such file"]);
    }
    assert_eq!(hub.state().requests, [""; 0]);

    run("owner/modle").fails(1, &["no such file", "does not show such a probe"]);
    run("owner/model/c.safetensors").fails(1, &["owner/model has no c.safetensors"]);
    run("owner/model/../c.safetensors").fails(1, &["leads out of the repository"]);
    run(&format!("{ID} --probe-revision v9")).fails(1, &["no revision \"v9\""]);
    hub.state().fault = Fault::Silent;
    Run::of(with_probe(&scratch, &hub, "runs/probe").env("HF_HUB_ETAG_TIMEOUT", "0.1"))
        .fails(1, &["runs/probe: there is no such file", "cannot reach the hub"]);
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
fn hub_model_and_the_starter_probe_doubt_the_examples_wrong_words() {
    let run = Run::of(&mut smollm2("--probe starter --statistics none examples/logs.csv"));
    let results = records(&run.succeeds());
    let wrong_words = [None, Some("Madrid"), None, Some("Isaac Newton"), None, Some("1652 Edison")];
    assert_eq!(results.len(), wrong_words.len());
    for (result, wrong) in results.iter().zip(wrong_words) {
        assert_eq!(
            (result["risk"].as_f64() > Some(0.5), &result["warnings"]),
            (wrong.is_some(), &json!([]))
        );
        let tokens = result["token_risks"].as_array().unwrap().iter();
        for token in tokens.filter(|it| it["risk"].as_f64() > Some(0.75)) {
            let [start, end] = ["start", "end"].map(|key| token[key].as_u64().unwrap() as usize);
            let word = result["response"].as_str().unwrap()[start..end].trim();
            assert!(wrong.is_some_and(|it| it.contains(word)), "{word} in {result}");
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
