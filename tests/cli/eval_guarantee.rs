//! `gramlens eval --max-error`.

use serde_json::{Value, json};

use crate::eval::{eval, report};
use crate::generate::prompts;
use crate::harness::{Run, Scratch, assert_has, lines, records};
use crate::label::column;
use crate::router::with_probe;

/// So many right answers and then 100 wrong ones, with risks of 1/900, 2/900 and so on.
fn right_then_wrong(right: u32) -> Vec<Value> {
    let record =
        |at| json!({"question_id": at, "risk": f64::from(at) / 900.0, "correct": at <= right});
    (1..=right + 100).map(record).collect()
}

#[track_caller]
fn guarantee(input: impl AsRef<[u8]>, max_error: f64) -> Value {
    report(input, &format!("--max-error {max_error}"), &[])["detectors"]["risk"]["guarantee"].take()
}

#[test]
fn threshold_goes_as_far_as_the_binomial_test_allows_in_table_json_and_page() {
    // The starts are at 47, 72, 111, 170, 261 and 400, so five sixths of 0.05 are in hand at 300.
    // SciPy's binom.cdf(22, 322, 0.1) is 0.0309, and binom.cdf(23, 323, 0.1) is 0.0464.
    let (input, max_risk) = (lines(right_then_wrong(300)), 322.0 / 900.0);
    let mut with = report(&input, "--max-error 0.1", &[]);
    let found =
        with["detectors"]["risk"].as_object_mut().unwrap().shift_remove("guarantee").unwrap();
    assert_eq!(with, report(&input, "", &[]));
    let keys = ["max_error", "confidence", "questions", "max_risk", "coverage", "accuracy"];
    let wanted = json!([0.1, 0.95, 400, max_risk, 322.0 / 400.0, 300.0 / 322.0]);
    assert_eq!(json!(keys.map(|key| &found[key])), wanted);

    let scratch = Scratch::new();
    scratch.write("in", input);
    let table = Run::of(&mut scratch.command("eval in --max-error 0.1 --report page")).succeeds();
    let advice = format!("For an error under 0.1 with 95 % confidence: --max-risk {max_risk}");
    assert_has(&table, &[&format!("{advice}\n"), "on these records  0.805 ["]);
    assert_has(&scratch.read("page"), &["A threshold with a guarantee", &advice, "0.805"]);
}

#[test]
fn too_few_right_answers_give_no_threshold_and_the_count_that_it_takes() {
    // 0.9⁴⁶ is the first power under 0.05 / 6, and the answer at the threshold is one more.
    let found = guarantee(lines(right_then_wrong(46)), 0.1);
    let keys = ["max_risk", "least_accepted", "coverage", "accuracy"];
    assert_eq!(json!(keys.map(|key| &found[key])), json!([null, 47, 0.0, null]));
    assert_eq!(guarantee(lines(right_then_wrong(47)), 0.1)["max_risk"], 47.0 / 900.0);
    let table = eval(lines(right_then_wrong(46)), "--max-error 0.1").succeeds();
    assert_has(&table, &["No threshold on risk guarantees", "at least 47 questions", "146 in all"]);
    assert_eq!(guarantee(lines(right_then_wrong(46)), 1e-300)["max_risk"], Value::Null);
}

#[test]
fn samples_of_one_question_prove_no_more_than_one() {
    let mut answers = right_then_wrong(20);
    let found = guarantee(lines(answers.clone()).repeat(5), 0.1);
    assert_eq!((&found["max_risk"], &found["questions"]), (&Value::Null, &json!(120)));
    answers.iter_mut().for_each(|it| it["question_id"] = Value::Null);
    assert_eq!(guarantee(lines(answers).repeat(5), 0.1)["max_risk"], 20.0 / 900.0);
}

#[test]
fn equal_risks_are_accepted_together_or_not_at_all_and_missing_ones_do_not_count() {
    let some = |risk: Option<f64>, correct, count| {
        lines([json!({"risk": risk, "correct": correct})]).repeat(count)
    };
    let input = some(Some(0.2), true, 200) + &some(Some(0.4), true, 100);
    let input = input + &some(Some(0.4), false, 50) + &some(None, false, 50);
    let found = guarantee(input, 0.1);
    assert_eq!((&found["max_risk"], &found["questions"]), (&json!(0.2), &json!(350)));
}

#[test]
fn printed_threshold_makes_generate_accept_the_same_answers() {
    let scratch = with_probe("question", 0.1, 0.0);
    let texts = Vec::from_iter((0..24).map(|at| format!("{}?", at * 37)));
    let input = prompts(&Vec::from_iter(texts.iter().map(String::as_str)));
    let generate = |words: &str| {
        records(
            &scratch.generate(&input, &format!("--probe probe --max-tokens 1 {words}")).succeeds(),
        )
    };
    let (mut answers, risk) = (generate(""), |it: &Value| it["risk"].as_f64().unwrap());
    let mut risks = Vec::from_iter(answers.iter().map(risk));
    risks.sort_by(f64::total_cmp);
    answers.iter_mut().for_each(|it| it["correct"] = json!(risk(it) < risks[12]));

    let table = eval(lines(answers.clone()), "--max-error 0.5").succeeds();
    let (_, rest) = table.split_once("confidence: ").unwrap();
    let (option, coverage) = (rest.lines().next().unwrap(), guarantee(lines(answers), 0.5));
    let by = column(&generate(option), "answered_by");
    let accepted = by.as_array().unwrap().iter().filter(|it| *it == "model").count();
    assert!((12..24).contains(&accepted) && coverage["coverage"] == accepted as f64 / 24.0, "{by}");
}

#[test]
fn records_that_can_give_no_guarantee_are_refused_with_the_cure() {
    let with = |change: fn(&mut Value)| {
        let mut answers = right_then_wrong(50);
        answers.iter_mut().for_each(|it| it["token_count"] = json!(9));
        answers.iter_mut().for_each(change);
        eval(lines(answers), "--max-error 0.1")
    };
    with(|it| it["answered_by"] = json!("model")).fails(1, &["routed", "without --max-risk"]);
    with(|it| it["risk"] = Value::Null).fails(1, &["--max-error", "score --probe"]);
    with(|it| it["risk"] = json!(2)).fails(1, &["--max-error", "outside 0 to 1"]);
    with(|it| it["risk"] = json!((it["correct"] == true).then_some(0.1)))
        .fails(1, &["--max-error", "risk is not evaluated"]);
    for share in ["0", "1", "10", "10%", "-0.1", "nan"] {
        eval("", &format!("--max-error {share}")).fails(2, &["above 0 and below 1"]);
    }
}
