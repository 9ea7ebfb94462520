//! `gramlens train`.

use std::fs;

use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde_json::{Value, json};

use crate::harness::{Run, Scratch, assert_has, lines, records};

const WIDTH: usize = 72;

/// Token requests whose last token tells whether they are right.
fn labelled(count: usize) -> Vec<Value> {
    let record = |at: usize| {
        let correct = at.is_multiple_of(3);
        let tokens = [10 + at, 200 + at % 7, 300 + usize::from(correct)];
        json!({"tokens": tokens, "response_start": 2, "correct": correct})
    };
    (0..count).map(record).collect()
}

fn scratch_with(records: impl IntoIterator<Item = Value>) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in", lines(records));
    scratch
}

fn train(scratch: &Scratch, words: &str) -> Run {
    Run::of(&mut scratch.command(&format!("train --device cpu {words}")))
}

/// Trains `probe` on `in`.
fn report(scratch: &Scratch, words: &str) -> Value {
    records(&train(scratch, &format!("in -o probe --json {words}")).succeeds()).remove(0)
}

fn bytes(scratch: &Scratch, name: &str) -> Vec<u8> {
    fs::read(scratch.path(name)).unwrap()
}

fn settings(scratch: &Scratch) -> Value {
    let (_, header) = SafeTensors::read_metadata(&bytes(scratch, "probe")).unwrap();
    serde_json::from_str(&header.metadata().as_ref().unwrap()["gramlens_probe"]).unwrap()
}

fn risks(scratch: &Scratch) -> Vec<f64> {
    let results = records(&scratch.score("in --probe probe --statistics none").succeeds());
    results.iter().map(|result| result["risk"].as_f64().unwrap()).collect()
}

/// Noise in blocks 0 to 2. In block 1, one feature tells the labels of [`labelled`].
fn write_states(scratch: &Scratch, shape: &[usize], dtype: Dtype, edit: fn(&mut [f32])) {
    let (mut rng, width) = (fastrand::Rng::with_seed(1), shape[shape.len() - 1]);
    let blocks = [0, 1, 2].map(|block| {
        let is_marked = |at: usize| block == 1 && at.is_multiple_of(3 * width);
        let value = |at| rng.f32() + if is_marked(at) { 4.0 } else { 0.0 };
        let mut values: Vec<f32> = (0..shape.iter().product()).map(value).collect();
        edit(&mut values);
        let encode = |value: f32| match dtype {
            Dtype::F16 => half::f16::from_f32(value).to_le_bytes().to_vec(),
            Dtype::BF16 => half::bf16::from_f32(value).to_le_bytes().to_vec(),
            _ => value.to_le_bytes().to_vec(),
        };
        (format!("block:{block}"), Vec::from_iter(values.into_iter().flat_map(encode)))
    });
    let views =
        blocks.iter().map(|(name, it)| (name, TensorView::new(dtype, shape.into(), it).unwrap()));
    scratch.write("states", safetensors::serialize(views, None).unwrap());
}

#[test]
fn each_architecture_learns_a_probe_that_score_reads() {
    let scratch = scratch_with(labelled(30));
    for (words, seen) in [
        ("", 30),
        ("--arch mlp --width 8 --depth 2 --layer 1", 30),
        ("--arch transformer --width 64 --depth 1 --layer 0", 24),
    ] {
        let report = report(&scratch, &format!("--model model {words}"));
        assert_eq!(report["auroc"], 1.0, "{words}");
        assert_eq!(
            report["held_out"],
            json!({"records": 6, "questions": 6, "right": 2, "wrong": 4})
        );
        assert_eq!(report["trained_on"]["records"], seen);
        let results = records(&scratch.score("in --probe probe --statistics none").succeeds());
        assert_eq!(results.iter().filter(|it| it["seen_in_training"] == true).count(), seen);
        let is_judged = |it: &Value| it["correct"] == (it["risk"].as_f64().unwrap() < 0.5);
        assert!(results.iter().all(is_judged), "{words}: {results:?}");
    }
}

#[test]
fn question_probe_does_not_see_the_answer() {
    let scratch = scratch_with(labelled(60));
    let [question, answer] = ["question", "answer"]
        .map(|span| report(&scratch, &format!("--model model --layer 0 --folds 2 --span {span}")));
    assert!(question["auroc_interval"][0].as_f64().unwrap() < 0.5, "{question}");
    assert_eq!((&answer["auroc"], &answer["held_out"]["records"]), (&json!(1.0), &json!(60)));
}

#[test]
fn saved_states_train_the_probe_that_the_model_does() {
    let scratch = scratch_with(labelled(21));
    scratch.score("in --statistics none --save-states states").succeeds();
    for words in [
        "--pooling mean",
        "--pooling pca --layer 2",
        "--pooling max --span question",
        "--span response",
    ] {
        let mut direct = report(&scratch, &format!("--model model {words}"));
        // Only the model's pass counts the tokens. All records have three.
        assert_eq!(direct["baselines"].as_object_mut().unwrap().remove("length"), Some(json!(0.5)));
        let (model, wanted) = (settings(&scratch)["model"].clone(), risks(&scratch));
        assert_eq!(report(&scratch, &format!("--states states {words}")), direct);
        assert_eq!(settings(&scratch)["model"], model);
        assert!(risks(&scratch).iter().zip(wanted).all(|(got, want)| (got - want).abs() < 1e-3));
    }

    scratch.add_model("other", "qwen3");
    train(&scratch, "in -o probe --states states --model other").fails(1, &["another model"]);
    scratch.write("in", lines(labelled(21).into_iter().rev()));
    train(&scratch, "in -o probe --states states").fails(1, &["line 1", "another question"]);
}

#[test]
fn states_from_elsewhere_need_only_labels() {
    let scratch = scratch_with((0..45).map(|at| json!({"correct": u8::from(at % 3 == 0)})));
    for dtype in [Dtype::F32, Dtype::F16, Dtype::BF16] {
        write_states(&scratch, &[45, 4], dtype, |_| {});
        let text = train(&scratch, "in -o probe --states states").ends(0, &["--folds 5"]);
        assert_has(&text, &["AUROC 1.000, 95 % interval", "layer 1", "15 right, 30 wrong"]);
    }
    let unknown = json!({"name": null, "fingerprint": null, "width": 4, "layers": null});
    assert_eq!(settings(&scratch)["model"], unknown);
    train(&scratch, "in -o probe --states states --model model").fails(1, &["4 wide", "72"]);
    write_states(&scratch, &[45, WIDTH], Dtype::F32, |_| {});
    report(&scratch, "--states states --model model --layer 1");
    assert_eq!(settings(&scratch)["model"]["name"], "model");
}

#[test]
fn same_seed_writes_the_same_bytes() {
    let scratch = scratch_with(labelled(30));
    write_states(&scratch, &[30, 4], Dtype::F32, |_| {});
    for architecture in ["linear", "mlp --width 4"] {
        let [first, again, other] = [1, 1, 2].map(|seed| {
            report(&scratch, &format!("--states states --arch {architecture} --seed {seed}"));
            bytes(&scratch, "probe")
        });
        assert!(first == again && first != other, "{architecture}");
    }
}

#[test]
fn records_that_are_left_out_are_counted_and_keep_their_rows() {
    let mut all = labelled(45);
    all[1]["correct"] = Value::Null;
    all[2]["correct"] = "maybe".into();
    all[4]["error"] = "line 5: too long".into();
    all[5]["answered_by"] = "none".into();
    all[7]["answered_by"] = "model".into();
    let scratch = scratch_with(all);
    write_states(&scratch, &[45, 4], Dtype::F32, |values| values[8 * 4] = f32::NAN);
    let run = train(&scratch, "in -o probe --states states --json");
    let report = records(&run.ends(0, &["line 3", "maybe"])).remove(0);
    let left_out = json!({"declined": 1, "error": 2, "non_finite": 1, "unlabelled": 1});
    assert_eq!((&report["left_out"], &report["trained_on"]["records"]), (&left_out, &json!(40)));
    assert_eq!(report["auroc"], 1.0);
}

#[test]
fn probe_remembers_the_opening_of_most_records() {
    let record = |at: usize| {
        let said = [("system", if at < 15 { "a" } else { "b" }.into()), ("user", at.to_string())];
        let messages = said.map(|(role, text)| json!({"role": role, "content": text}));
        json!({"messages": messages, "correct": at.is_multiple_of(2)})
    };
    let scratch = scratch_with((0..20).map(record));
    report(&scratch, "--model model --span question --layer 0");
    let opening = &settings(&scratch)["opening"];
    assert_eq!(opening["messages"], json!([{"role": "system", "content": "a"}]));
    scratch.write("in", lines([json!({"question": "3"}), record(3)]));
    let risks = risks(&scratch);
    assert_eq!(risks[0], risks[1]);

    scratch.write("in", lines((5..25).map(record)));
    report(&scratch, "--model model --span question --layer 0");
    assert_eq!(settings(&scratch)["opening"], Value::Null);
}

#[test]
fn unusable_labels_are_refused_before_the_model_is_loaded() {
    let with = |key: &str, value: Value| {
        let mut all = labelled(30);
        all.iter_mut().for_each(|record| record[key] = value.clone());
        all
    };
    let unanswered = (0..30).map(|at| json!({"question": at, "correct": at % 2})).collect();
    for (all, phrases) in [
        (vec![], &["no records"][..]),
        (labelled(19), &["too few labels: 19 questions", "at least 20"]),
        (with("question_id", 7.into()), &["too few labels: 1 question"]),
        (with("correct", true.into()), &["one class only", "right"]),
        (with("correct", 0.into()), &["one class only", "wrong"]),
        (with("correct", Value::Null), &["\"correct\"", "30 unlabelled"]),
        (with("answered_by", "fallback".into()), &["line 1", "a fallback gave this answer"]),
        (unanswered, &["line 1", "--span question"]),
    ] {
        let scratch = scratch_with(all);
        train(&scratch, "in -o probe --model ./missing").fails(1, phrases);
        assert!(!scratch.path("probe").exists());
    }
}

#[test]
fn unfit_states_are_refused() {
    let scratch = scratch_with(labelled(30));
    for (shape, dtype, words, status, phrase) in [
        (&[29, 4][..], Dtype::F32, "", 1, "of 29 records, but the input has 30"),
        (&[30, 2, 4], Dtype::F32, "", 1, "[records, width]"),
        (&[30, 4], Dtype::I32, "", 1, "F32, F16 or BF16"),
        (&[30, 6], Dtype::F32, "--pooling pca", 1, "cannot be 6 wide"),
        (&[30, 4], Dtype::F32, "--arch transformer", 2, "each token's states"),
        (&[30, 4], Dtype::F32, "--layer 3", 2, "the layers are 0 to 2"),
    ] {
        write_states(&scratch, shape, dtype, |_| {});
        train(&scratch, &format!("in -o probe --states states {words}")).fails(status, &[phrase]);
    }
    scratch.write("states", &bytes(&scratch, "states")[..400]);
    for (file, phrase) in [
        ("states", "no whole safetensors"),
        ("model/model.safetensors", "block:N"),
        ("model", "directory"),
    ] {
        train(&scratch, &format!("in -o probe --states {file}")).fails(1, &[file, phrase]);
    }
}

#[test]
fn wrong_usage_keeps_every_file() {
    let scratch = scratch_with(labelled(30));
    scratch.write("probe", "earlier");
    let weights = bytes(&scratch, "model/model.safetensors");
    for (words, status, phrase) in [
        ("-o in", 2, "overwrite"),
        ("-o model/model.safetensors", 2, "overwrite"),
        ("-o probe --states probe", 2, "overwrite"),
        ("-o -", 2, "regular file"),
        ("-o nowhere/probe", 1, "make its directory"),
        ("-o probe --layer 3", 2, "no layer 3"),
        ("-o probe --layer -1", 2, "or auto"),
        ("-o probe --folds 1", 2, "--folds"),
        ("-o probe --answer-fraction 50", 2, "up to 1"),
        ("-o probe --arch transformer --width 100", 2, "steps of 64"),
        ("-o probe --arch mlp --depth 0", 2, "1 to 32"),
    ] {
        train(&scratch, &format!("in --model model {words}")).fails(status, &[phrase]);
    }
    train(&scratch, "in -o probe").fails(2, &["--model"]);
    assert_eq!(
        (scratch.read("in"), scratch.read("probe")),
        (lines(labelled(30)), "earlier".into())
    );
    assert_eq!(bytes(&scratch, "model/model.safetensors"), weights);
}
