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

/// Writes records without an `answer`. The log-probabilities tell most of their labels.
fn noisy() -> Scratch {
    let scratch = Scratch::new();
    let record = |at: usize| {
        let (digit, repeats) = (at % 9 + 1, at.is_multiple_of(2));
        let response = format!("{digit}{}", if repeats { digit } else { 0 });
        let correct = repeats != at.is_multiple_of(5);
        json!({"prompt": format!("Q{at}"), "response": response, "correct": correct})
    };
    scratch.write("in", lines((0..40).map(record)));
    scratch
}

fn report(scratch: &Scratch, words: &str) -> Value {
    records(&run(scratch, &format!("train in -o probe --json --folds 2 {words}")).succeeds())
        .remove(0)
}

#[test]
fn comparison_has_the_figures_of_three_trainings_whatever_the_features() {
    let scratch = noisy();
    let names = [("states", "states"), ("log_prob", "log_prob"), ("combined", "states,log_prob")];
    let reports = names.map(|(_, it)| report(&scratch, &format!("--layer 1 --features {it}")));
    let figure = |it: &Value| json!({"auroc": it["auroc"], "auroc_interval": it["auroc_interval"]});
    let wanted =
        Value::from_iter(names.iter().zip(&reports).map(|((name, _), it)| (*name, figure(it))));
    assert_ne!(wanted["states"], wanted["log_prob"]);
    let geometry = report(&scratch, "--layer 1 --features geometry");
    for report in reports.iter().chain([&geometry]) {
        assert_eq!(report["comparison"], wanted);
    }
    assert!(geometry["terms"].as_array().unwrap().iter().all(|term| !term["layer"].is_null()));
    let text = run(&scratch, "train in -o probe --folds 2 --layer 1").succeeds();
    assert_has(
        &text,
        &[&format!("combined {:.3} (", wanted["combined"]["auroc"].as_f64().unwrap())],
    );
    assert_eq!(report(&scratch, "--layer 1 --answer-fraction 0.5").get("comparison"), None);
}

#[test]
fn saved_states_train_the_combined_risk_that_the_model_does() {
    let scratch = noisy();
    scratch.score("in --statistics none --layers 1 --save-states states").succeeds();
    for features in ["log_prob", "states,log_prob"] {
        let [direct, saved] = ["", "--states states"].map(|source| {
            let report = report(&scratch, &format!("--layer 1 --features {features} {source}"));
            (report["comparison"].clone(), fs::read(scratch.path("probe")).unwrap())
        });
        assert!(direct == saved, "{features}");
    }
}

#[test]
fn model_without_a_head_trains_on_states_alone() {
    let scratch = noisy();
    scratch.configure("tie_word_embeddings", false);
    scratch.score("in --statistics none --save-states states").ends(0, &["lm_head.weight"]);
    for source in ["", "--states states"] {
        assert_eq!(report(&scratch, &format!("--layer 1 {source}")).get("comparison"), None);
    }
    run(&scratch, "train in -o probe --features log_prob --states states")
        .fails(2, &["saved without log-probabilities"]);
}
