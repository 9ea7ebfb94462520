//! `score --probe` and `score --save-states`.

use std::fs;

use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::harness::{Scratch, data, lines, read_data, records};

const ARCHITECTURES: [&str; 3] = ["linear", "mlp", "transformer"];
const REQUEST: &str = r#"{"tokens":[5,6,7],"response_start":2}"#;

/// It has each stored probe under the name of its architecture.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    for name in ARCHITECTURES {
        scratch.write(name, fs::read(data(&format!("probes/{name}.safetensors"))).unwrap());
    }
    scratch
}

fn tensor<T: bytemuck::Pod>(file: &[u8], name: &str) -> Vec<T> {
    bytemuck::pod_collect_to_vec(
        SafeTensors::deserialize(file).unwrap().tensor(name).unwrap().data(),
    )
}

#[test]
fn probes_of_version_1_give_pytorchs_risks() {
    let (scratch, stored) = (scratch(), read_data("probes/risks.jsonl"));
    for name in ARCHITECTURES {
        let run = scratch.score_file(&stored, &format!("--probe {name} --statistics none"));
        let results = records(&run.succeeds());
        assert_eq!(results.len(), 4);
        for result in results {
            let [got, want] = ["risk", name].map(|key| result[key].as_f64().unwrap());
            assert!((got - want).abs() < 1e-4, "{name} gives {got}, not {want}");
        }
    }
}

#[test]
fn probe_and_statistics_do_not_change_each_other() {
    let scratch = scratch();
    let score = |words| records(&scratch.score_file(REQUEST, words).succeeds()).remove(0);
    let [mut both, alone, plain] =
        ["--probe mlp --layers 0", "--probe mlp --statistics NONE", "--layers 0"].map(score);
    let keys = Vec::from_iter(alone.as_object().unwrap().keys());
    assert_eq!(keys[3..], ["token_count", "risk", "seen_in_training", "warnings"]);
    for key in ["risk", "seen_in_training"] {
        assert_eq!(both.as_object_mut().unwrap().shift_remove(key).unwrap(), alone[key]);
    }
    assert_eq!(both, plain);
    scratch.score("in --statistics none,hidden_score").fails(2, &["not both"]);
}

#[test]
fn old_risk_is_replaced_only_by_a_probe() {
    let scratch = scratch();
    let old = REQUEST.replace('}', r#","risk":"high","seen_in_training":true}"#);
    let fresh = scratch.score_file(REQUEST, "--probe linear").succeeds();
    for input in [&old, &fresh] {
        assert_eq!(scratch.score_file(input, "--probe linear").succeeds(), fresh);
    }
    assert_eq!(records(&scratch.score_file(&old, "").succeeds())[0]["risk"], "high");
}

#[test]
fn question_probe_needs_no_response() {
    let input = lines([
        json!({"prompt": "Why?", "response": "So."}),
        json!({"prompt": "Why?", "answer": ["a reference"]}),
        json!({"messages": [{"role": "user", "content": "Why?"}]}),
    ]);
    let run = scratch().score_file(input, "--probe linear --statistics none");
    let risks: Vec<_> = records(&run.succeeds()).iter().map(|it| it["risk"].as_f64()).collect();
    assert!(risks[0].is_some() && risks == [risks[0]; 3], "{risks:?}");
}

#[test]
fn resume_notices_another_probe_or_none() {
    let (scratch, old) = (scratch(), REQUEST.replace('}', ",\"risk\":1}\n"));
    let whole = scratch.score_file(old.repeat(2), "--probe linear").succeeds();
    scratch.score_file(&old, "--probe linear -o out").succeeds();
    scratch.write("in", old.repeat(2));
    scratch.score("in -o out --resume --probe mlp").fails(1, &["another probe"]);
    scratch.score("in -o out --resume").fails(1, &["with --probe"]);
    scratch.score("in -o out --resume --probe linear").ends(0, &["after 1 request"]);
    assert_eq!(scratch.read("out"), whole);

    scratch.score("in -o out").succeeds();
    assert!(!scratch.read("out.resume").contains("probe"));
    scratch.score("in -o out --resume --probe linear").fails(1, &["without --probe"]);
}

#[test]
fn damaged_probe_is_refused_before_the_model_is_loaded() {
    let scratch = scratch();
    let whole = fs::read(scratch.path("linear")).unwrap();
    let edited = |from: &str, to: &str| {
        let at = whole.windows(from.len()).position(|it| it == from.as_bytes()).expect(from);
        [&whole[..at], to.as_bytes(), &whole[at + from.len()..]].concat()
    };
    for (bytes, phrase) in [
        (vec![], "no whole safetensors"),
        (whole[..whole.len() - 1].to_vec(), "no whole safetensors"),
        (fs::read(scratch.path("model/model.safetensors")).unwrap(), "no probe"),
        (edited(r#"version\": 1"#, r#"version\": 5"#), "update gramlens"),
        (edited("mean\\", "mode\\"), "settings cannot be read"),
        (edited(": 72", ": 71"), "not F32"),
        (edited("head.0.bias", "head.1.bias"), "no part of the network"),
        ([&whole[..whole.len() - 4], &f32::NAN.to_le_bytes()].concat(), "not finite"),
    ] {
        scratch.write("broken", bytes);
        let run = scratch.score_file(REQUEST, "--probe broken --model ./missing");
        run.fails(1, &["broken", phrase]);
    }
    scratch.score("in --probe absent").fails(1, &["absent", "cannot read"]);
}

#[test]
fn another_models_probe_is_refused_and_nothing_is_written() {
    let scratch = scratch();
    scratch.configure("rms_norm_eps", 0.1);
    scratch.score_file(REQUEST, "--probe linear -o out --save-states states").fails(1, &["model"]);
    assert!(!scratch.path("out").exists() && !scratch.path("states").exists());
}

#[test]
fn saved_states_equal_transformers_and_a_failed_request_has_none() {
    let (scratch, stored) = (scratch(), records(&read_data("probes/risks.jsonl")));
    let input = lines([stored[0].clone(), json!({"tokens": [999]}), stored[1].clone()]);
    let plain = scratch.score_file(&input, "--layers 0,2").ends(1, &["line 2"]);
    assert_eq!(scratch.score("in --layers 0,2 --save-states states").ends(1, &[]), plain);

    let [saved, wanted] =
        [scratch.path("states"), data("probes/states.safetensors")].map(|it| fs::read(it).unwrap());
    for name in ["block:0", "block:2"] {
        let [got, want] = [&saved, &wanted].map(|file| tensor::<f32>(file, name));
        assert_eq!(got.len(), want.len());
        assert!(got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-4), "{name}");
    }
    let tokens = stored[..2].iter().flat_map(|it| it["tokens"].as_array().unwrap());
    assert_eq!(tensor::<i64>(&saved, "tokens"), Vec::from_iter(tokens.flat_map(Value::as_i64)));
    assert_eq!(tensor::<i64>(&saved, "offsets"), [0, 12, 12, 15]);
    assert_eq!(tensor::<i64>(&saved, "question"), [1, 7, 0, 0, 1, 2]);
    assert_eq!(tensor::<i64>(&saved, "response"), [7, 12, 0, 0, 2, 3]);
    let (_, header) = SafeTensors::read_metadata(&saved).unwrap();
    assert_eq!(header.info("block:2").unwrap().shape, [15, 72]);
    assert!(header.info("block:1").is_none());

    // These are the values that the statistic sums up, and it is checked against transformers.
    let results = records(&scratch.score("in --statistics log_prob").ends(1, &[]));
    for (name, key) in [("log_prob", "mean"), ("entropy", "entropy")] {
        let values = tensor::<f32>(&saved, name);
        let known = (0..15).filter(|&row| !values[row].is_nan());
        assert_eq!(Vec::from_iter(known), [7, 8, 9, 10, 11, 14]);
        let mean = f64::from(values[7..12].iter().sum::<f32>() / 5.0);
        assert!((mean - results[0]["log_prob"][key].as_f64().unwrap()).abs() < 1e-4, "{name}");
    }
}

#[test]
fn states_overwrite_no_input_and_no_other_output() {
    let scratch = scratch();
    for (words, phrase) in [
        ("--save-states in", "overwrite"),
        ("--save-states model/model.safetensors", "overwrite"),
        ("--save-states linear --probe linear", "overwrite"),
        ("-o linear --probe linear", "overwrite"),
        ("--save-states ./out -o out", "overwrite"),
        ("--save-states out.resume -o out", "overwrite"),
        ("--save-states states -o out --resume", "--resume"),
    ] {
        scratch.score_file(REQUEST, words).fails(2, &[phrase]);
    }
    scratch.score("in --save-states nowhere/states --model ./missing").fails(1, &["directory"]);
    assert_eq!(scratch.read("in"), REQUEST);
    assert!(!scratch.path("out").exists());
}

#[test]
fn probe_of_the_response_alone_pools_its_tokens_and_no_others() {
    let scratch = scratch();
    let file = fs::read(scratch.path("linear")).unwrap();
    let at = file.windows(10).position(|it| it == br#""question\"#).unwrap();
    scratch.write("probe", [&file[..=at], b"response", &file[at + 9..]].concat());
    let request = records(&read_data("probes/risks.jsonl")).remove(0);
    let result = records(&scratch.score_file(request.to_string(), "--probe probe").succeeds());

    // PyTorch has stored this request's states. Its response is the last 5 of 12 tokens.
    let states: Vec<f32> = tensor(&fs::read(data("probes/states.safetensors")).unwrap(), "block:0");
    let [centre, scale, weight, bias] =
        ["input.mean", "input.scale", "head.0.weight", "head.0.bias"]
            .map(|name| tensor::<f32>(&file, name));
    let mean = |at: usize| (7..12).map(|row| states[72 * row + at]).sum::<f32>() / 5.0;
    let logit =
        bias[0] + (0..72).map(|at| (mean(at) - centre[at]) * scale[at] * weight[at]).sum::<f32>();
    let expected = 1.0 / (1.0 + (0.3 - 0.8 * f64::from(logit)).exp());
    assert!(
        (result[0]["risk"].as_f64().unwrap() - expected).abs() < 1e-4,
        "{result:?}, not {expected}"
    );
}
