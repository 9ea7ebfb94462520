//! `gramlens train --per-token`, and what its probes give in `score` and `generate`.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

/// Answers of two sentences, in which exactly the `#` signs are wrong.
fn marked(count: usize) -> Vec<Value> {
    let rng = &mut fastrand::Rng::with_seed(1);
    let record = |at| {
        let mut sentence = |may_err: bool| {
            let letter = |_| if may_err && rng.f32() < 0.2 { '#' } else { rng.char('u'..='z') };
            format!("É{}.", String::from_iter((0..5).map(letter)))
        };
        let response = format!("{} {}", sentence(at % 3 == 0), sentence(at % 3 < 2));
        let wrong = response.chars().enumerate().filter(|(_, it)| *it == '#');
        let spans = Vec::from_iter(wrong.map(|(at, _)| [at, at + 1]));
        json!({"prompt": format!("Q{at}"), "response": response, "wrong_spans": spans})
    };
    (0..count).map(record).collect()
}

fn train(scratch: &Scratch, input: impl IntoIterator<Item = Value>, words: &str) -> Run {
    scratch.write("in", lines(input));
    let model = if words.contains("--states") { "" } else { "--model model --device cpu" };
    Run::of(&mut scratch.command(&format!("train in --per-token -o probe {model} {words}")))
}

#[test]
fn trained_probe_finds_the_wrong_characters_of_new_answers() {
    let (scratch, all) = (Scratch::new(), marked(70));
    let figures =
        records(&train(&scratch, all[..60].to_vec(), "--folds 3 --json").succeeds()).remove(0);
    let wrong = lines(all[..60].to_vec()).matches('#').count();
    assert_eq!(figures["levels"]["token"]["wrong"], wrong);
    for (level, controls) in [
        ("token", &["log_prob", "position", "token_identity"][..]),
        ("sentence", &["log_prob", "position", "token_identity"]),
        ("answer", &["log_prob", "token_identity"]),
    ] {
        let level = &figures["levels"][level];
        assert!(level["auroc"].as_f64() > Some(0.95), "{level}");
        assert!(controls.iter().all(|name| level["controls"][name].is_f64()), "{level}");
    }
    let run = scratch.score_file(lines(all[60..].to_vec()), "--probe probe --statistics none");
    for result in records(&run.succeeds()) {
        let text = Vec::from_iter(result["response"].as_str().unwrap().chars());
        assert_eq!(result["risk"].as_f64() > Some(0.5), text.contains(&'#'), "{result}");
        assert_eq!(result["sentence_risks"].as_array().unwrap().len(), 2);
        for part in
            ["token_risks", "sentence_risks"].iter().flat_map(|it| result[it].as_array().unwrap())
        {
            let [start, end] = ["start", "end"].map(|key| part[key].as_u64().unwrap() as usize);
            assert_eq!(
                part["risk"].as_f64() > Some(0.5),
                text[start..end].contains(&'#'),
                "{result}"
            );
        }
    }
}

#[test]
fn saved_states_give_the_same_probe_and_figures() {
    let (scratch, all) = (Scratch::new(), marked(24));
    let from_model =
        (train(&scratch, all.clone(), "").succeeds(), fs::read(scratch.path("probe")).unwrap());
    assert_has(
        &from_model.0,
        &["held-out token AUROC", "held-out sentence AUROC", "token_identity"],
    );
    scratch.score("in --statistics none --save-states states").succeeds();
    let from_file = train(&scratch, all.clone(), "--states states").succeeds();
    assert_eq!((from_file, fs::read(scratch.path("probe")).unwrap()), from_model);
    train(&scratch, all.into_iter().rev(), "--states states")
        .fails(1, &["another question or response"]);
}

#[test]
fn faulty_spans_are_their_records_errors() {
    let with = |key: &str, value: Value| json!({"prompt": "Q", "response": "<think>z</think> a a", key: value});
    for (mut record, cause) in [
        (with("wrong_spans", json!([[0, 99]])), "lies outside"),
        (with("wrong_spans", json!(["a"])), "more than once"),
        (with("wrong_spans", json!([[7, 8]])), "only reasoning"),
        (with("correct", json!(false)), "is false, but"),
    ] {
        record.as_object_mut().unwrap().entry("wrong_spans").or_insert(json!([]));
        let input = marked(21).into_iter().chain([record, with("correct", json!(false))]);
        let run = train(&Scratch::new(), input, "--layer 0");
        let printed = run.ends(0, &["on line 22", cause, "1 of the wrong answers have no"]);
        assert_has(&printed, &["left out 2: 1 error, 1 no_spans", "reads layer 0,"]);
    }
}

#[test]
fn level_without_right_examples_warns_and_no_wrong_token_refuses() {
    let (scratch, is_right) = (Scratch::new(), |it: &Value| it["wrong_spans"] == json!([]));
    let (right, wrong): (Vec<_>, Vec<_>) = marked(60).into_iter().partition(is_right);
    let printed =
        train(&scratch, wrong.clone(), "").ends(0, &["warning: too few answers", "0 right"]);
    assert_has(&printed, &["answer AUROC not measured"]);
    let results = records(&scratch.score("in --probe probe --statistics none").succeeds());
    assert!(results.iter().all(|it| it["risk"].as_f64() > Some(0.9)));

    train(&scratch, right, "").fails(1, &["one class only"]);
    train(&scratch, wrong[..9].to_vec(), "").fails(1, &["too few labels"]);
    train(&scratch, wrong, "--arch mlp").fails(2, &["leave out --arch"]);
}

#[test]
fn spans_alone_label_a_whole_answer() {
    let scratch = Scratch::new();
    let mut all = marked(30);
    let wrong = all.iter().filter(|it| it["wrong_spans"] != json!([])).count();
    all.iter_mut().for_each(|it| it["risk"] = json!(f64::from(it["wrong_spans"] != json!([]))));
    scratch.write("in", lines(all));
    let run = |words: &str| records(&Run::of(&mut scratch.command(words)).succeeds()).remove(0);
    assert_eq!(run("train in -m model --device cpu -o probe --json")["trained_on"]["wrong"], wrong);
    assert_eq!(run("eval in --json")["detectors"]["risk"]["auroc"], 1.0);
}

#[test]
fn generated_risks_are_those_of_score_and_an_empty_answer_has_none() {
    let scratch = Scratch::new();
    scratch.write("probe", fs::read(data("probes/tokens.safetensors")).unwrap());
    scratch.write("asked", lines((0..4).map(|at| json!({"prompt": format!("Q{at}")}))));
    let words = "generate asked -m model --device cpu --probe probe --max-tokens 7 --temperature 9";
    let generated = Run::of(&mut scratch.command(words)).succeeds();
    let empty = lines([json!({"prompt": "Q", "response": " \n"})]);
    let scored = records(
        &scratch
            .score_file(generated.clone() + &empty, "--probe probe --statistics none")
            .succeeds(),
    );
    for (generated, scored) in records(&generated).iter().zip(&scored) {
        assert!(generated["token_risks"][0]["risk"].is_f64(), "{generated}");
        for key in ["risk", "token_risks", "sentence_risks"] {
            assert_eq!(generated[key], scored[key]);
        }
    }
    assert_eq!((&scored[4]["risk"], &scored[4]["token_risks"]), (&Value::Null, &json!([])));
    assert_eq!(scored[4]["warnings"][0]["code"], "no_tokens");
}

#[test]
fn probe_that_has_seen_records_with_and_without_passages_warns_of_neither() {
    for (with_passages, warnings) in [(1, 1), (10, 0)] {
        let (scratch, mut all) = (Scratch::new(), marked(24));
        (0..with_passages).for_each(|at| all[at]["doc"] = json!(format!("Passage {at}.")));
        train(&scratch, all, "--context doc --layer 0").succeeds();
        let scored = scratch.score("in --context doc --probe probe --statistics none").succeeds();
        assert_eq!(scored.matches("other_passages").count(), warnings);
    }
}

#[test]
fn starter_names_a_probe_for_its_own_model_unless_it_is_a_file() {
    let (scratch, request) = (Scratch::new(), lines(marked(1)));
    fs::create_dir(scratch.path("starter")).unwrap();
    scratch.score_file(&request, "--probe starter").fails(1, &["SmolLM2-135M-Instruct"]);
    fs::remove_dir(scratch.path("starter")).unwrap();
    scratch.write("starter", fs::read(data("probes/tokens.safetensors")).unwrap());
    assert_has(&scratch.score_file(&request, "--probe starter").succeeds(), &["token_risks"]);
}

#[test]
fn spans_of_a_tokens_request_count_its_tokens() {
    let record = |at: u32| {
        let spans = &[[1, 2]][..at as usize % 2];
        json!({"tokens": [9 + at, 5, 6 + at % 2], "response_start": 1, "response": "?", "wrong_spans": spans})
    };
    let printed = train(&Scratch::new(), (0..30).map(record), "--folds 2").succeeds();
    assert_has(
        &printed,
        &["token AUROC 1.000", "45 right, 15 wrong", "sentence AUROC not measured"],
    );
}
