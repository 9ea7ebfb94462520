//! `gramlens eval`: what it reads, what it leaves out, and what it reports.

use serde_json::{Value, json};

use crate::harness::{Run, STATISTICS, Scratch, assert_has, lines, read_data, records, requests};

pub fn eval(input: impl AsRef<[u8]>, words: &str) -> Run {
    let scratch = Scratch::new();
    scratch.write("in", input);
    Run::of(&mut scratch.command(&format!("eval in {words}")))
}

#[track_caller]
pub fn report(input: impl AsRef<[u8]>, words: &str, said: &[&str]) -> Value {
    serde_json::from_str(&eval(input, &format!("--json {words}")).ends(0, said)).unwrap()
}

/// Risks of 0.1, 0.2, … 1, where the answers at 0.5 and from 0.7 on are wrong.
fn ten() -> Vec<Value> {
    let record = |at| json!({"risk": f64::from(at) / 10.0, "correct": at < 7 && at != 5});
    (1..=10).map(record).collect()
}

/// The same, each changed with its index in hand.
fn ten_with(change: impl Fn(usize, &mut Value)) -> String {
    let mut records = ten();
    records.iter_mut().enumerate().for_each(|(at, record)| change(at, record));
    lines(records)
}

#[track_caller]
fn assert_near(got: &Value, want: f64) {
    assert!((got.as_f64().unwrap() - want).abs() < 1e-12, "{got} is not {want}");
}

#[test]
fn auroc_equals_scikit_learns() {
    for case in records(&read_data("auroc.jsonl")) {
        let [scores, wrong] = ["scores", "wrong"].map(|key| case[key].as_array().unwrap());
        let record = |(risk, wrong)| json!({"risk": risk, "correct": wrong == false});
        let report = report(lines(scores.iter().zip(wrong).map(record)), "", &[]);
        assert_near(&report["detectors"]["risk"]["auroc"], case["auroc"].as_f64().unwrap());
    }
}

#[test]
fn figures_of_risk_are_those_worked_by_hand() {
    let report = report(lines(ten()), "--coverage 0.5,1 --accuracy 0.8", &["only 5"]);
    let risk = &report["detectors"]["risk"];
    let aurac = (4.0 + 4.0 / 5.0 + (6..=10).map(|k| 5.0 / f64::from(k)).sum::<f64>()) / 10.0;
    for (path, want) in [
        ("/auroc", 24.0 / 25.0),
        ("/aurac", aurac),
        ("/accuracy_at_coverage/0/accuracy", 0.8),
        ("/accuracy_at_coverage/1/accuracy", 0.5),
        ("/calibration_error", 0.27),
        ("/brier", 0.105),
        ("/base_rate_brier", 0.25),
        ("/threshold/coverage", 0.6),
        ("/threshold/accuracy", 5.0 / 6.0),
    ] {
        assert_near(risk.pointer(path).unwrap(), want);
        let interval = risk.pointer(&format!("{path}_interval")).unwrap();
        let [low, high] = [0, 1].map(|end| interval[end].as_f64().unwrap());
        assert!(low < high && (low..=high).contains(&want), "{path}: {interval}");
    }
    assert_eq!(risk["threshold"]["max_risk"], 0.6);
}

#[test]
fn table_gives_the_threshold_in_full_or_says_that_there_is_none() {
    let input = ten_with(|at, record| record["risk"] = json!((at + 1) as f64 / 12.0));
    let phrases = ["AUROC", "0.960 [", "accuracy of 0.9: --max-risk 0.3333333333333333\n"];
    assert_has(&eval(input, "").succeeds(), &phrases);

    let reversed = ten_with(|at, record| record["correct"] = json!(at > 4));
    assert_has(&eval(&reversed, "").succeeds(), &["No threshold on risk gives an accuracy of 0.9"]);
    assert_eq!(report(reversed, "", &[])["detectors"]["risk"].get("threshold"), Some(&Value::Null));
}

#[test]
fn risk_that_is_no_probability_is_only_ranked() {
    let input = ten_with(|at, record| record["risk"] = json!(at));
    let report = report(input, "", &["outside 0 to 1"]);
    let risk = &report["detectors"]["risk"];
    assert_near(&risk["auroc"], 0.96);
    assert!(["calibration_error", "brier", "threshold"].iter().all(|key| risk.get(key).is_none()));
    assert_eq!(report["warnings"][0]["code"], "not_a_probability");
}

#[test]
fn records_that_are_left_out_are_counted_and_change_nothing() {
    let others = lines([
        json!({"risk": 0.0}),
        json!({"risk": 0.0, "correct": null}),
        json!({"correct": false, "error": "line 3: too long"}),
        json!({"risk": 0.0, "correct": false, "seen_in_training": true}),
    ]);
    let said = "left out 4: 1 error, 1 seen_in_training, 2 unlabelled";
    let mixed = report(others + &lines(ten()), "", &[said]);
    assert_eq!(mixed["left_out"], json!({"error": 1, "seen_in_training": 1, "unlabelled": 2}));
    assert_eq!(mixed["detectors"], report(lines(ten()), "", &[])["detectors"]);
}

#[test]
fn samples_of_one_question_do_not_narrow_the_interval() {
    let interval = |input: String| {
        let interval = &report(input, "", &[])["detectors"]["risk"]["auroc_interval"];
        [0, 1].map(|end| interval[end].as_f64().unwrap())
    };
    let once = interval(lines(ten()));
    for key in ["question_id", "prompt"] {
        let input = ten_with(|at, record| record[key] = json!(format!("Question {at}")));
        assert_eq!(interval(input.repeat(8)), once);
    }
    assert!(interval(lines(ten()).repeat(8))[0] > once[0]);
}

#[test]
fn results_of_score_give_every_detector() {
    let mut labelled = records(&requests(4));
    labelled.iter_mut().zip([1, 0, 1, 0]).for_each(|(it, label)| it["correct"] = json!(label));
    let scored = Scratch::new().score_file(lines(labelled), "--layers 0,1 --ridge 1").succeeds();
    let report = report(scored, "", &[]);
    let names = Vec::from_iter(report["detectors"].as_object().unwrap().keys().cloned());
    let normalized = STATISTICS.map(|name| format!("normalized.{name}"));
    assert_eq!(
        names,
        [
            &STATISTICS.map(String::from)[..],
            &normalized,
            &["length".into(), "response_length".into()]
        ]
        .concat()
    );
}

#[test]
fn layers_are_named_by_block_and_each_detector_counts_its_own_records() {
    let input = ten_with(|at, record| {
        let risk = record["risk"].as_f64().unwrap();
        record["layers"] = json!([4, 9, 17]);
        record["hidden_score"] = json!([-risk, 50.0 + risk, null]);
        record["normalized"] = json!({"hidden_score": [null, null, (at > 1).then_some(risk)]});
        record["token_count"] = json!((at < 3).then_some(20));
    });
    let report = report(&input, "", &["length is not evaluated: of the 3 records"]);
    let [raw, normalized] =
        ["hidden_score", "normalized.hidden_score"].map(|name| &report["detectors"][name]);
    assert_eq!((&raw["records"], &raw["chosen_layers"]), (&json!(10), &json!([9, 9, 9, 9, 9])));
    assert_eq!((&raw["auroc"], &raw["layer_aurocs"]), (&json!(0.96), &json!([0.04, 0.96, null])));
    assert_eq!((&normalized["records"], &normalized["best_layer"]), (&json!(8), &json!(17)));
    assert_near(&normalized["auroc"], 14.0 / 15.0);
    assert_has(&eval(input, "").succeeds(), &["best layer", "9 (0.960)"]);
}

#[test]
fn routed_records_give_the_routers_figures_and_no_detectors() {
    let routed = |by, correct: Option<bool>, count| {
        lines([json!({"answered_by": by, "correct": correct, "risk": 0.5})]).repeat(count)
    };
    let input = [
        lines([json!({"correct": true, "risk": 0.1})]),
        routed("model", Some(true), 3),
        routed("model", Some(false), 1),
        routed("fallback", Some(true), 1),
        routed("fallback", Some(false), 1),
        routed("fallback", None, 1),
        routed("none", None, 3),
    ]
    .concat();
    let report = report(&input, "", &["1 not_routed, 1 unlabelled"]);
    assert_eq!(report["answered_by"], json!({"model": 4, "fallback": 3, "none": 3}));
    for (key, want) in [
        ("accuracy", 4.0 / 6.0),
        ("model_accuracy", 0.75),
        ("fallback_accuracy", 0.5),
        ("coverage", 0.7),
        ("fallback_share", 0.3),
    ] {
        assert_near(&report[key], want);
        assert!(report[format!("{key}_interval")][0].as_f64().unwrap() < want);
    }
    assert_eq!(report.get("detectors"), None);
    assert_has(&eval(input, "").succeeds(), &["the fallback's share  0.300 ["]);

    let declined = self::report(routed("none", None, 2), "", &[]);
    assert_eq!((&declined["coverage"], &declined["accuracy"]), (&json!(0.0), &Value::Null));
}

#[test]
fn file_as_a_table_saves_it_gives_the_same_figures() {
    let as_text = ten_with(|_, record| {
        let correct = if record["correct"] == true { "TRUE" } else { "0" };
        *record = json!({"risk": record["risk"].to_string(), "correct": correct, "error": ""});
    });
    let array = format!("\u{feff}[\r\n{}]", as_text.trim().replace('\n', ",\r\n"));
    assert_eq!(report(array, "", &[]), report(lines(ten()), "", &[]));
}

#[test]
fn input_that_cannot_be_evaluated_is_refused_with_its_cause() {
    let all = |key: &'static str, value: Value| ten_with(|_, record| record[key] = value.clone());
    for (input, phrase) in [
        (String::new(), "has no records"),
        (all("correct", Value::Null), "left out 10: 10 unlabelled"),
        (all("seen_in_training", json!(true)), "left out 10: 10 seen_in_training"),
        (all("correct", json!(true)), "one class only: of 10 labelled answers none is wrong"),
        (all("correct", json!(0)), "none is right"),
        (all("risk", Value::Null), "`gramlens score`"),
        (ten_with(|at, it| it["risk"] = json!((at < 3).then_some(0.5))), "risk is not evaluated"),
    ] {
        eval(input, "").fails(1, &[phrase]);
    }
}

#[test]
fn faulty_record_is_named_by_its_line() {
    let first = r#"{"correct": true, "layers": [2, 5], "hidden_score": [1, 2]}"#;
    for (keys, phrase) in [
        (r#""risk": 0."#, "broken JSON"),
        (r#""risk": "high""#, r#""risk" must be a number, not "high""#),
        (r#""risk": 1e999"#, "must be a number"),
        (r#""seen_in_training": 2"#, "must be true, false, 1 or 0"),
        (r#""answered_by": "me""#, r#""answered_by" must be "model""#),
        (r#""normalized": 3"#, r#""normalized" must be an object"#),
        (r#""hidden_score": 3"#, "a number for each layer"),
        (r#""hidden_score": [1, 2]"#, "other layers"),
        (r#""hidden_score": [1, 2], "layers": [2, 6]"#, "one --layers"),
        (r#""hidden_score": [1], "layers": [2, 5]"#, r#""layers" names 2"#),
    ] {
        eval(format!("{first}\n\n{{\"correct\": 0, {keys}}}"), "").fails(1, &["line 3: ", phrase]);
    }
}

#[test]
fn share_outside_its_range_is_wrong_usage() {
    for words in ["--accuracy 90", "--accuracy nan", "--coverage 0.5,0", "--coverage 50%"] {
        eval(lines(ten()), words).fails(2, &["at most 1"]);
    }
}
