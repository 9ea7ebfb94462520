//! `--perturb` and `--locate`. A variant that is found must score as one that is given by hand.

use serde_json::{Value, json};

use crate::harness::*;
use crate::server::{Server, completion, http};

const ALL: &str = "--statistics hidden_score,matrix_entropy,attention_score,log_prob";

fn score(scratch: &Scratch, requests: impl IntoIterator<Item = Value>, words: &str) -> Vec<Value> {
    records(&scratch.score_file(lines(requests), &format!("{ALL} {words}")).succeeds())
}

fn codes(result: &Value) -> Vec<&str> {
    result["warnings"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap()).collect()
}

#[test]
fn each_number_scores_as_an_answer_and_the_worst_stands_for_all() {
    let (scratch, response) = (Scratch::new(), "Où? B52: 1,250 at -3.5, 1990-1995, v1.2.3.");
    let request = json!({"prompt": "?", "response": response, "answer": "Où", "numbers": 1});
    let result = score(&scratch, [request], "--perturb numbers").remove(0);
    let numbers = result["numbers"].as_array().unwrap();
    let places: Vec<_> =
        numbers.iter().map(|it| json!([it["text"], it["start"], it["end"]])).collect();
    let expected = json!([["1,250", 9, 14], ["-3.5", 18, 22], ["1990", 24, 28], ["1995", 29, 33]]);
    assert_eq!(json!(places), expected);

    let by_hand =
        numbers.iter().map(|it| json!({"prompt": "?", "response": response, "answer": it["text"]}));
    let by_hand = score(&scratch, by_hand, "");
    for (number, alone) in numbers.iter().zip(&by_hand) {
        assert_eq!(number["normalized"], alone["normalized"]);
        assert_eq!(number["log_prob"]["mean"], alone["log_prob"]["answer_mean"]);
        assert_eq!(result["hidden_score"], alone["hidden_score"]);
    }
    let all = |path: &str| {
        Vec::from_iter(by_hand.iter().map(|it| it.pointer(path).unwrap().as_f64().unwrap()))
    };
    for path in ["/normalized/hidden_score/0", "/normalized/attention_score/2"] {
        assert_eq!(result.pointer(path).unwrap().as_f64(), all(path).into_iter().reduce(f64::max));
    }
    for path in ["/normalized/log_prob", "/log_prob/answer_mean"] {
        assert_eq!(result.pointer(path).unwrap().as_f64(), all(path).into_iter().reduce(f64::min));
    }
}

#[test]
fn repeated_number_is_perturbed_in_each_of_its_places() {
    let scratch = Scratch::new();
    let result =
        &score(&scratch, [json!({"prompt": "?", "response": "17 or 17"})], "--perturb numbers")[0];
    let first = json!({"prompt": "?", "response": "17 or 17", "answer": "17 or", "alternatives":
        ["12 or", "15 or", "16 or", "18 or", "19 or", "22 or"]});
    let by_hand = &score(&scratch, [first], "")[0]["normalized"]["hidden_score"];
    assert_eq!(&result["numbers"][0]["normalized"]["hidden_score"], by_hand);
    assert_ne!(&result["numbers"][1]["normalized"]["hidden_score"], by_hand);
}

#[test]
fn response_without_numbers_says_so_and_one_with_too_many_is_refused() {
    let scratch = Scratch::new();
    let requests = ["None.", &"7 ".repeat(43)].map(|it| json!({"prompt": "?", "response": it}));
    let run = scratch.score_file(lines(requests), "--perturb numbers");
    let results = records(&run.ends(1, &["line 2", "limit of 42"]));
    assert_eq!((codes(&results[0]), &results[0]["numbers"]), (vec!["no_numbers"], &json!([])));
    assert_eq!(results[0].get("normalized"), None);
}

#[test]
fn models_alternatives_score_as_given_ones_and_leave_those_alone() {
    let scratch = Scratch::new();
    // Of the tiny models, this one has several words among its likeliest tokens here.
    scratch.add_model("model", "qwen2");
    let request = json!({"prompt": "Capital?", "response": "Lima is it.", "answer": "Lima"});
    let with = |alternatives: &Value| {
        let mut request = request.clone();
        request["alternatives"] = alternatives.clone();
        request
    };
    let requests =
        [request.clone(), with(&json!(["Oslo", "Rome"])), json!({"prompt": "?", "response": "No"})];
    let [found, given, lacking] = score(&scratch, requests, "--perturb model").try_into().unwrap();
    let alternatives = &found["model_alternatives"];
    assert!(alternatives.as_array().unwrap().len() >= 2, "{alternatives}");
    let by_hand = score(&scratch, [with(alternatives), with(&given["alternatives"])], "");
    assert!(found["normalized"]["log_prob"].is_f64());
    assert_eq!(
        [&found["normalized"], &given["normalized"]],
        [0, 1].map(|at| &by_hand[at]["normalized"])
    );
    assert_eq!((given.get("model_alternatives"), codes(&lacking)), (None, vec!["no_alternatives"]));
}

#[test]
fn located_answer_scores_as_a_given_one_and_a_failed_call_is_an_error() {
    let scratch = Scratch::new();
    let server = Server::start(|call| {
        Some(match call.text() {
            text if text.contains("refused") => http("400 Bad Request", "{}"),
            text if text.contains("absent") => completion("99"),
            _ => completion("\"1969\"."),
        })
    });
    let response = "In 1969, with 3 men.</s>\"";
    let requests = ["When?", "absent", "refused"]
        .map(|it| json!({"prompt": it, "response": response, "answer": 3}));
    let run =
        scratch.score_file(lines(requests.clone()), &format!("{ALL} --locate {}", server.url));
    let mut results = records(&run.ends(1, &["line 3: the locator failed", "400"]));
    assert!(results.pop().unwrap()["error"].is_string());
    let mut by_hand = requests;
    by_hand[0]["answer"] = 1969.into();
    for (at, (result, alone)) in results.iter().zip(score(&scratch, by_hand, "")).enumerate() {
        assert_eq!(result["normalized"], alone["normalized"]);
        assert_eq!(result["located"], if at == 0 { json!("1969") } else { Value::Null });
        assert_eq!(codes(result).contains(&"not_located"), at > 0);
    }
    assert!(server.calls().iter().all(|call| call.text().ends_with(r#"men.\u003c/s>\"""#)));
}

#[test]
fn earlier_results_are_dropped_and_the_users_own_keys_are_kept() {
    let scratch = Scratch::new();
    let request = json!({"prompt": "?", "response": "It is 12.", "spectrum": "mine"});
    let first = score(&scratch, [request], "--perturb numbers");
    let second = &records(&scratch.score_file(lines(first), "").succeeds())[0];
    assert_eq!(second["spectrum"], "mine");
    assert_eq!([second.get("numbers"), second.get("log_prob")], [None; 2]);
}

#[test]
fn resume_notices_another_perturbation() {
    let scratch = Scratch::new();
    scratch.score_file(requests(1), "-o out --perturb numbers").succeeds();
    scratch.score("in -o out --resume --perturb numbers").ends(0, &["resuming after 1"]);
    scratch.score("in -o out --resume").fails(1, &["--perturb numbers"]);
}
