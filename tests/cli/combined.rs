//! A risk that reads statistics, from `train --features` to `score` and `generate`.

use std::fs;

use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::harness::*;
use crate::server::Server;

fn run(scratch: &Scratch, words: &str) -> Run {
    Run::of(&mut scratch.command(&format!("{words} --model model --device cpu")))
}

/// Trains `probe`, and gives its settings. This model expects a token to repeat, and the right
/// answers do.
fn trained(words: &str) -> (Scratch, Value) {
    let scratch = Scratch::new();
    let record = |at: usize| {
        let (digit, correct) = (at % 9 + 1, at.is_multiple_of(2));
        let response = format!("{digit}{} or 5", if correct { digit } else { 0 });
        json!({"prompt": format!("Q{at}"), "response": response, "answer": 5, "correct": correct})
    };
    scratch.write("in", lines((0..30).map(record)));
    run(&scratch, &format!("train in -o probe {words}")).succeeds();
    let (_, header) =
        SafeTensors::read_metadata(&fs::read(scratch.path("probe")).unwrap()).unwrap();
    let settings = &header.metadata().as_ref().unwrap()["gramlens_probe"];
    (scratch, serde_json::from_str(settings).unwrap())
}

/// The formula of docs/probe-file.md, for a probe that reads no states.
fn risk(settings: &Value, result: &Value) -> f64 {
    let number = |value: &Value| value.as_f64().unwrap();
    let terms = settings["combination"]["terms"].as_array().unwrap().iter().map(|term| {
        let value =
            result.pointer(&format!("/{}", term["score"].as_str().unwrap().replace('.', "/")));
        let value = term["layer"].as_u64().map_or(value, |layer| value?.get(layer as usize));
        value.and_then(Value::as_f64).map_or(0.0, |value| {
            let held = value.clamp(number(&term["range"][0]), number(&term["range"][1]));
            number(&term["weight"]) * (held - number(&term["centre"]))
        })
    });
    1.0 / (1.0 + (-number(&settings["calibration"]["intercept"]) - terms.sum::<f64>()).exp())
}

#[test]
fn risk_follows_the_files_terms_and_the_result_has_only_what_was_asked() {
    let (scratch, settings) = trained("--features log_prob,geometry --perturb numbers");
    assert_eq!(
        (&settings["version"], &settings["combination"]["perturb"]),
        (&json!(2), &json!("numbers"))
    );
    let score = |words: &str| records(&scratch.score(&format!("in {words}")).succeeds());
    let all = score(
        "--perturb numbers --statistics hidden_score,matrix_entropy,attention_score,log_prob",
    );
    let narrow = score("--probe probe --statistics matrix_entropy --layers 1");
    for ((all, narrow), bare) in
        all.iter().zip(&narrow).zip(score("--probe probe --statistics none"))
    {
        assert!((bare["risk"].as_f64().unwrap() - risk(&settings, all)).abs() < 1e-9);
        assert_eq!(bare["risk"].as_f64().unwrap() > 0.5, all["correct"] == false);
        assert_eq!(narrow["risk"], bare["risk"]);
        assert_eq!(
            narrow["normalized"],
            json!({"matrix_entropy": [all["normalized"]["matrix_entropy"][1]]})
        );
        assert_eq!(
            [narrow.get("log_prob"), narrow.get("hidden_score"), bare.get("normalized")],
            [None; 3]
        );
    }
    scratch.score("in --probe probe --span response").fails(2, &["whole sequence"]);
    scratch.score("in --probe probe --perturb model").fails(2, &["another way"]);
}

#[test]
fn live_risk_equals_the_one_scored_from_the_record() {
    let (scratch, _) = trained("--features states,log_prob --perturb model --layer 1");
    scratch.write("questions", lines((0..18).map(|at| json!({"prompt": format!("{at}?")}))));
    let generate = "generate questions --probe probe --max-tokens 3 --temperature 8";
    let live = run(&scratch, generate).succeeds();
    let later = records(&scratch.score_file(&live, "--probe probe --statistics none").succeeds());
    let risks =
        |records: &[Value]| Vec::from_iter(records.iter().map(|it| it["risk"].as_f64().unwrap()));
    assert_eq!(risks(&records(&live)), risks(&later));

    let most = risks(&later).into_iter().fold(1.0, f64::min);
    let routed = records(&run(&scratch, &format!("{generate} --max-risk {most}")).succeeds());
    let is_answered = routed.iter().map(|it| it["answered_by"] == "model");
    assert!(is_answered.eq(risks(&later).into_iter().map(|risk| risk == most)));
}

#[test]
fn training_asks_the_locator_and_scoring_without_it_warns() {
    let server = Server::saying("or 5");
    let (scratch, _) = trained(&format!("--features log_prob --locate {}", server.url));
    assert_eq!(server.calls().len(), 30);
    let scored =
        |words: &str| scratch.score(&format!("in --probe probe --statistics none {words}"));
    let told = ["30 requests unlike the probe's training", "line 1: ", "--locate"];
    assert_has(&scored("").ends(0, &told), &["other_answers"]);
    assert!(!scored(&format!("--locate {}", server.url)).succeeds().contains("other_answers"));
}

#[test]
fn record_without_the_answer_that_training_had_gets_a_warning() {
    let (scratch, _) = trained("--features log_prob");
    let bare = lines([json!({"prompt": "Q", "response": "11 or 5"})]);
    assert!(!scratch.score("in --probe probe --statistics none").succeeds().contains("no_answer"));
    assert_has(
        &scratch.score_file(bare, "--probe probe --statistics none").succeeds(),
        &["no_answer"],
    );
}

#[test]
fn statistics_need_the_model_and_the_whole_answer() {
    let scratch = Scratch::new();
    for (words, phrase) in [("--span question", "whole answer"), ("--states in", "--states")] {
        run(&scratch, &format!("train in -o probe --features geometry {words}"))
            .fails(2, &[phrase]);
    }
}
