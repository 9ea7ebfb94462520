//! Answers from passages, from `generate` to `eval`.

use serde_json::{Value, json};

use crate::eval::report;
use crate::harness::*;
use crate::label::column;

/// Three questions about each passage. The passage alone decides the label.
fn labelled(passages: std::ops::Range<usize>) -> Vec<Value> {
    let record = |at: usize| {
        let (passage, correct) = (format!("Pier {}.", at / 3), (at / 3).is_multiple_of(2));
        json!({"prompt": format!("Why {}?", at % 3), "docs": [passage], "response": "So.", "correct": correct})
    };
    (3 * passages.start..3 * passages.end).map(record).collect()
}

fn train(scratch: &Scratch, input: Vec<Value>, words: &str) -> Run {
    scratch.write("labelled", lines(input));
    let words =
        format!("train labelled --model model --device cpu --layer 1 -o probe --json {words}");
    Run::of(&mut scratch.command(&words))
}

#[test]
fn generated_record_has_the_passage_once_and_tells_the_next_command_of_it() {
    let scratch = Scratch::new();
    let input = lines(["Pier 1.", "Pier 2."].map(|it| json!({"question": "Where?", "docs": it})));
    let output = scratch.generate(input, "--context docs --max-tokens 1").succeeds();
    let all = records(&output);
    let messages = all[0]["messages"].as_array().unwrap();
    assert_eq!(messages[messages.len() - 2]["content"], "Context: Pier 1.\n\nQuestion: Where?");
    assert_ne!(all[0]["question_id"], all[1]["question_id"]);

    let only_messages = lines(all.iter().map(|it| json!({"messages": it["messages"]})));
    let counts =
        [(&output, ""), (&output, "--context docs"), (&only_messages, "")].map(|(input, words)| {
            let run = scratch.score_file(input, &format!("--statistics none --layers 0 {words}"));
            column(&records(&run.succeeds()), "token_count")
        });
    assert!(counts.iter().all(|it| *it == counts[2]), "{counts:?}");
}

#[test]
fn passage_that_the_model_does_not_see_is_told_on_stderr() {
    let (scratch, input) = (
        Scratch::new(),
        lines([json!({"prompt": "Why?", "response": "So.", "context": "Pier 1."})]),
    );
    let said = ["warning for 1 record", "pass --context context"];
    scratch.score_file(&input, "").ends(0, &said);
    scratch.generate(&input, "").ends(0, &said);
    scratch.score_file(&input, "--context contxet").ends(0, &[r#"no passage under "contxet""#]);
}

#[test]
fn probe_remembers_its_passages_and_no_split_parts_one() {
    let scratch = Scratch::new();
    let summary = records(&train(&scratch, labelled(0..15), "--context docs").succeeds()).remove(0);
    let counts = |of: &str| ["records", "questions", "groups"].map(|key| summary[of][key].clone());
    assert_eq!(json!([counts("trained_on"), counts("held_out")]), json!([[45, 45, 15], [9, 9, 3]]));
    assert_eq!(summary["baselines"]["response_length"], 0.5);

    let mut input = labelled(14..16);
    input.push(json!({"prompt": "Why 0?", "response": "So."}));
    let [remembered, named] = ["", "--context docs"].map(|words| {
        let run = scratch.score_file(lines(input.clone()), &format!("--probe probe {words}"));
        records(&run.ends(0, &["1 request unlike the probe's training", "passages"]))
    });
    assert_eq!(column(&remembered, "risk"), column(&named, "risk"));
    let seen = json!([true, true, true, false, false, false, false]);
    assert_eq!(json!(column(&remembered, "seen_in_training")), seen);

    let table = "prompt,docs,response\nWhy 0?,['Pier 14.'],So.\n";
    let from_table = records(&scratch.score_file(table, "--probe probe").succeeds());
    assert_eq!(from_table[0]["risk"], remembered[0]["risk"]);

    let answers = records(&scratch.generate(lines(input), "--probe probe").succeeds());
    assert_eq!(json!(column(&answers, "seen_in_training")), seen);
    assert_eq!(answers[0]["messages"][0]["content"], "Context: Pier 14.\n\nQuestion: Why 0?");
}

#[test]
fn passages_in_system_messages_make_other_questions() {
    let record = |at: usize, id: Option<&str>| {
        let messages = [("system", format!("Pier {at}.")), ("user", "Sum it up.".into())];
        let messages = messages.map(|(role, text)| json!({"role": role, "content": text}));
        json!({"messages": messages, "response": "So.", "correct": at.is_multiple_of(2), "question_id": id})
    };
    let (scratch, input) =
        (Scratch::new(), (0..40).map(|at| record(at, (at == 0).then_some("first"))));
    let summary = records(&train(&scratch, input.collect(), "").succeeds()).remove(0);
    assert_eq!(summary["trained_on"]["questions"], 40);
    let input = lines([record(39, None), record(40, None), record(41, Some("first"))]);
    let results = records(&scratch.score_file(input, "--probe probe").succeeds());
    assert_eq!(json!(column(&results, "seen_in_training")), json!([true, false, true]));
}

#[test]
fn too_few_passages_are_refused_by_train_and_told_by_eval() {
    let mut input = labelled(0..8);
    train(&Scratch::new(), input.clone(), "--context docs").fails(1, &["form only 8 groups"]);
    input.iter_mut().for_each(|record| record["risk"] = 0.5.into());
    assert_eq!(report(lines(input), "--context docs", &["only 8 groups"])["questions"], 24);
}

#[test]
fn eval_warns_when_the_responses_length_does_as_well_as_the_risk() {
    type Length = fn(usize, bool) -> usize;
    // The reasoning is the longer for the shorter answer, and does not count.
    let input = |length: Length| {
        lines((0..40).map(|at: usize| {
            let (correct, length) = (at.is_multiple_of(2), length(at, at.is_multiple_of(2)));
            let response = format!("<think>{}</think>{}", "?".repeat(90 - 2 * length), "é".repeat(length));
            json!({"response": response, "correct": correct, "risk": if correct { 0.1 } else { 0.9 }})
        }))
    };
    let cases: [(Length, _, _); 3] = [
        (|_, correct| if correct { 3 } else { 9 }, 1.0, json!("control_near_risk")),
        (|_, correct| if correct { 9 } else { 3 }, 0.0, json!("control_near_risk")),
        (|at, _| at / 2, 0.5, Value::Null),
    ];
    for (length, auroc, code) in cases {
        let found = report(input(length), "", &[]);
        assert_eq!(found["detectors"]["response_length"]["auroc"], auroc);
        assert_eq!(found["warnings"][0]["code"], code);
    }
}
