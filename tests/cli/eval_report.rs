//! `gramlens eval --report`: what the page shows, and that users' text stays text.

use std::fs::{self, File};

use regex::Regex;
use serde_json::{Value, json};

use crate::harness::{Run, Scratch, assert_has, lines};

/// 30 records, of which the last 15 are wrong, each with the keys that its index gives.
fn thirty(keys: impl Fn(i32) -> Value) -> String {
    lines((0..30).map(|at| {
        let mut record = keys(at);
        record["correct"] = json!(at < 15);
        record
    }))
}

/// The page of a run that prints what it prints without one.
#[track_caller]
fn page(input: String) -> String {
    let scratch = Scratch::new();
    scratch.write("in", input);
    let run =
        |words| Run::of(scratch.command(words).stdin(File::open(scratch.path("in")).unwrap()));
    assert_eq!(run("eval --report page").succeeds(), run("eval").succeeds());
    scratch.read("page")
}

/// The first group of each match.
fn found<'a>(page: &'a str, pattern: &str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(page).map(|it| it.get(1).unwrap().as_str()).collect()
}

#[test]
fn markup_in_a_record_stays_text_and_the_page_refers_to_nothing() {
    let with = |text: &str| {
        page(thirty(|at| {
            let token = json!({"text": text, "log_prob": -1, "hidden_score": [1, 2]});
            json!({"id": text, "question": text, "response": text, "references": [text],
                   "risk": f64::from(at) / 30.0, "hidden_score": [at, 1], "per_token": [token]})
        }))
    };
    let markup = r#""'></svg><script>&lt;{{ 1 }}"#;
    // The page shows the response's length.
    let word = "W".repeat(markup.len());
    let (harmless, hostile) = (with(&word), with(markup));
    // Four texts, and a token and its tooltip in two shadings, in 20 cards.
    assert_eq!(harmless.matches(&word).count(), 8 * 20);
    let escaped = "&quot;&#x27;&gt;&lt;&#x2f;svg&gt;&lt;script&gt;&amp;lt;{{ 1 }}";
    assert_eq!(hostile, harmless.replace(&word, escaped));
    let outside = r"(?i)(<script|<link|<img|<iframe|href|src=|url\(|@import|http:|https:| on\w+=)";
    assert_eq!(found(&hostile, outside), [""; 0]);
}

#[test]
fn riskiest_records_are_those_of_risk_even_beside_a_better_detector() {
    let page = page(thirty(|at| {
        let messages = json!([{"role": "user", "content": format!("Q{at}?")},
                              {"role": "assistant", "content": format!("A{at}.")}]);
        let risk = f64::from(at * 7 % 30) / 30.0;
        json!({"id": at, "messages": messages, "risk": risk, "hidden_score": [at]})
    }));
    // 13 is the inverse of 7 modulo 30.
    let ids = Vec::from_iter((10..30).rev().map(|rank| rank * 13 % 30));
    let of = |text: &dyn Fn(i32) -> String| Vec::from_iter(ids.iter().map(|&id| text(id)));
    assert_eq!(found(&page, "<h3>(.*?)<"), of(&|id| format!("Line {}, id {id}", id + 1)));
    assert_eq!(found(&page, r">Q(\d+)\?<"), of(&|id| id.to_string()));
    assert_eq!(found(&page, r">A(\d+)\.<"), of(&|id| id.to_string()));
    let label = |id| if id < 15 { "right" } else { "wrong" }.to_owned();
    assert_eq!(found(&page, r#"class="badge.*?>(\w+)"#), of(&label));
    let charts = ["ROC", "Accuracy against rejection", "Error rate against risk", "hidden_score"];
    assert_eq!(found(&page, "<figcaption>(.*?)<"), charts);
}

#[test]
fn without_risk_the_best_detector_ranks_in_its_own_direction() {
    let records = thirty(
        |at| json!({"id": at, "hidden_score": [-at], "token_count": at, "log_prob": {"min": -at}}),
    );
    let page = page(format!("{{\"id\": \"unlabelled\"}}\n\n{records}"));
    assert_has(&page, &["The first 20, by log_prob.min.", "left out 1: 1 unlabelled"]);
    assert_eq!(found(&page, "<h3>(.*?)<")[..2], ["Line 32, id 29", "Line 31, id 28"]);
    assert_eq!(found(&page, "log_prob.min</dt> <dd>(.*?)<")[..2], ["-29", "-28"]);
}

#[test]
fn log_probabilities_are_negated_and_entropies_are_not() {
    let scratch = Scratch::new();
    let records = thirty(|at| {
        let log_prob = json!({"mean": -at, "min": -at, "entropy": at, "answer_mean": -at,
                              "answer_min": -at, "answer_entropy": at});
        json!({"log_prob": log_prob, "normalized": {"log_prob": -at}})
    });
    let others = [json!({"mean": null}), json!(-1.5)];
    scratch.write("in", records + &lines(others.map(|it| json!({"correct": 1, "log_prob": it}))));
    let report = Run::of(&mut scratch.command("eval in --json")).succeeds();
    let report: Value = serde_json::from_str(&report).unwrap();
    let detectors = report["detectors"].as_object().unwrap();
    assert_eq!(detectors.len(), 7);
    assert!(detectors.values().all(|it| it["auroc"] == 1.0 && it["records"] == 30), "{report}");
}

#[test]
fn response_is_shaded_by_its_own_tokens_at_the_best_layer() {
    let token = |text, log_prob: Option<f64>, hidden: Option<i32>, attention: i32| {
        json!({"text": text, "log_prob": log_prob, "hidden_score": [0, 0, hidden],
               "attention_score": [0, attention, 0]})
    };
    let tokens = [
        token("prompt", None, Some(99), 99),
        token("a", Some(0.0), Some(6), -1),
        token("b", Some(0.001f64.ln() / 2.0), Some(2), -4),
        token("c", Some(-50.0), None, -5),
    ];
    let page = page(thirty(|at| {
        let tokens = (at == 29).then_some(&tokens);
        json!({"layers": [3, 5, 8], "hidden_score": [0, -at, at], "per_token": tokens})
    }));
    assert_eq!(found(&page, ">([^<]*)</span>(?:<span style|</dd>)").concat(), "abcabcabc");
    let shades = found(&page, r#"--by:(.*?)""#).into_iter().map(|it| it.parse::<f64>().unwrap());
    assert_eq!(Vec::from_iter(shades), [0.0, 0.5, 1.0, 1.0, 0.0, 0.0, 1.0, 0.25, 0.0]);
    let tooltip = "“b”\nlog_prob: -3.454\nhidden_score at layer 8: 2.000\n\
                   attention_score at layer 5: -4.000";
    assert_has(&page, &[tooltip, "best: 1.000 at layer 8", "held out: 1.000"]);
}

#[test]
fn results_of_score_are_shaded_three_ways() {
    let request = |(answer, correct)| {
        json!({"prompt": "2 + 2?", "response": format!("<b>{answer}"), "answer": answer,
               "correct": correct})
    };
    let requests = lines([(4, true), (5, false)].map(request));
    let page =
        page(Scratch::new().score_file(requests, "--statistics log_prob,per_token").succeeds());
    assert_has(&page, &["log_prob.answer_mean", "normalized.log_prob"]);
    let names = ["log_prob", "hidden_score at layer 1", "attention_score at layer 1"];
    assert_eq!(found(&page, "<dt>([^<]*)</dt><dd[^>]*><span"), names.repeat(2));
    let shaded = found(&page, ">([^<]*)</span>(?:<span style|</dd>)").concat();
    assert_has(&shaded, &[&"&lt;b&gt;4".repeat(3), &"&lt;b&gt;5".repeat(3)]);
}

#[test]
fn routed_records_get_the_routers_figures() {
    let page =
        page(thirty(|at| json!({"answered_by": if at < 20 { "model" } else { "fallback" }})));
    assert_has(&page, &["<td>the model</td><td>20</td><td>0.750 ", "share</td><td>0.333 "]);
    assert!(!page.contains("AUROC"));
}

#[test]
fn page_never_replaces_the_input_and_a_failed_run_leaves_an_earlier_page() {
    let (scratch, records) = (Scratch::new(), thirty(|at| json!({"risk": at})));
    scratch.write("in", &records);
    fs::hard_link(scratch.path("in"), scratch.path("link")).unwrap();
    for (words, status, phrase) in [
        ("in --report in", 2, "overwrite the input"),
        ("in --report link", 2, "overwrite the input"),
        ("--report ./in", 2, "overwrite the input"),
        ("in --report -", 2, "regular file"),
        ("in --report no/page", 1, "make its directory"),
    ] {
        let mut command = scratch.command(&format!("eval {words}"));
        Run::of(command.stdin(File::open(scratch.path("in")).unwrap())).fails(status, &[phrase]);
    }
    scratch.write("empty", "");
    Run::of(&mut scratch.command("eval empty --report in")).fails(1, &["no records"]);
    assert_eq!(scratch.read("in"), records);
}
