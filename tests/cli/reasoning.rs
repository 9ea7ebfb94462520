//! Models that think before they answer. `tests/oracle/make_reasoner.py` says what they write.

use serde_json::{Value, json};

use crate::harness::*;
use crate::router::with_probe;
use crate::server::{Server, completion};

const REASONING: &str = "Q?\n\n7";

fn with_model(folder: &str) -> Scratch {
    let scratch = Scratch::new();
    for file in std::fs::read_dir(data(folder)).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), scratch.path("model").join(file.file_name())).unwrap();
    }
    scratch
}

/// Its `opens.jinja` always opens the reasoning, and its `field.jinja` moves inline reasoning to
/// where it writes `reasoning_content`.
fn scratch() -> Scratch {
    let scratch = with_model("reasoner");
    let turns = read_data("text/turns.jinja");
    scratch.write("opens.jinja", turns.replace("%}[assistant]", "%}[assistant]<think>"));
    scratch.write(
        "field.jinja",
        "{% for m in messages %}{% set parts = m.content.split('</think>') %}\
         ({{ m.reasoning_content or (parts[0].split('<think>')[-1] | trim if parts[1:] else '') }})\
         {{ parts[-1] | trim }}{% endfor %}",
    );
    scratch
}

fn codes(record: &Value) -> Vec<&str> {
    record["warnings"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap()).collect()
}

#[test]
fn model_finishes_thinking_whoever_opened_the_tag() {
    let questions =
        [json!({"question": "Where?", "answer": "Li"}), json!({"prompt": "Where?", "answer": "7"})];
    for template in ["", "--template opens.jinja"] {
        // The reasoning has more tokens than the answer may have.
        let run =
            scratch().generate(lines(questions.clone()), &format!("--max-tokens 4 {template}"));
        let [short, long] = &records(&run.succeeds())[..] else { panic!() };
        for (record, finish, correct) in [(short, "stop", true), (long, "length", false)] {
            let last =
                json!({"role": "assistant", "content": "Li", "reasoning_content": REASONING});
            assert_eq!(record["messages"].as_array().unwrap().last(), Some(&last));
            let got =
                ["response", "reasoning_content", "finish_reason", "correct"].map(|it| &record[it]);
            assert_eq!(json!(got), json!(["Li", REASONING, finish, correct]), "{template}");
        }
    }
}

#[test]
fn reasoning_past_its_budget_gives_no_answer_and_no_label() {
    let (scratch, input) = (scratch(), lines([json!({"question": "Where?", "answer": "Q"})]));
    // The reasoning is 5 tokens with its closing tag, and one more with its opening one.
    for (words, response) in [
        ("5 --template opens.jinja", json!("Li")),
        ("4 --template opens.jinja", Value::Null),
        ("6", json!("Li")),
        ("5", Value::Null),
    ] {
        let run = scratch.generate(&input, &format!("--max-reasoning-tokens {words}"));
        let told = run.stderr.contains("raise --max-reasoning-tokens");
        let record = records(&run.succeeds()).remove(0);
        assert_eq!(
            (&record["response"], &record["reasoning_content"]),
            (&response, &json!(REASONING))
        );
        let marks = [told, codes(&record) == ["unfinished_reasoning"], record["correct"].is_null()];
        assert_eq!(marks, [response.is_null(); 3], "{record}");
    }
}

#[test]
fn span_is_the_answer_however_the_reasoning_is_logged() {
    let (scratch, user) = (scratch(), json!({"role": "user", "content": "Is </think> a tag?"}));
    let input = lines(
        [
            json!({"role": "assistant", "content": "It is 5.", "reasoning_content": "Say 9."}),
            json!({"role": "assistant", "content": "<think>\nSay 9.\n</think>\n\nIt is 5."}),
            json!({"role": "assistant", "content": "Say 9.</think>It is 5."}),
        ]
        .map(|response| json!({"messages": [user, response]})),
    );
    let words = "--span response --statistics per_token,log_prob,hidden_score --perturb numbers";
    for (template, is_left_out) in [("--template field.jinja", false), ("", true)] {
        let results =
            records(&scratch.score_file(&input, &format!("{words} {template}")).succeeds());
        for result in &results {
            let tokens = result["per_token"].as_array().unwrap().iter();
            let text: String = tokens.map(|it| it["text"].as_str().unwrap()).collect();
            assert_eq!((text.trim(), result["numbers"].as_array().unwrap().len()), ("It is 5.", 1));
            assert!(is_left_out || result["log_prob"] == results[0]["log_prob"]);
        }
        assert_eq!(codes(&results[0]).contains(&"reasoning_left_out"), is_left_out);
    }
}

#[test]
fn channels_are_split_into_reasoning_and_answer_and_only_their_stop_token_ends_them() {
    let scratch = with_model("reasoner-channels");
    let input = lines([json!({"question": "Where?", "answer": "Li"})]);
    // The answer's budget starts after its header, and has room for one token too many.
    let record = records(&scratch.generate(&input, "--max-tokens 4").succeeds()).remove(0);
    let got = ["response", "reasoning_content", "finish_reason", "correct"].map(|it| &record[it]);
    assert_eq!(json!(got), json!(["Li", "Q?", "stop", true]));

    let record =
        records(&scratch.generate(&input, "--max-reasoning-tokens 8").succeeds()).remove(0);
    assert_eq!(json!([record["response"], record["reasoning_content"]]), json!([null, "Q?"]));
}

#[test]
fn log_in_channels_scores_as_one_with_its_reasoning_apart() {
    let raw = "<|channel|>analysis<|message|>Say 9.<|end|>\
               <|start|>assistant<|channel|>final<|message|>It is 5.";
    let input = lines([
        json!({"prompt": "?", "response": "It is 5.", "reasoning_content": "Say 9.", "answer": 5}),
        json!({"prompt": "?", "response": raw, "answer": 5}),
        json!({"prompt": "?", "response": format!("<|start|>assistant{raw}<|return|>"), "answer": 5}),
        json!({"prompt": "?", "response": "analysisSay 9.assistantfinalIt is 5.", "answer": 5}),
    ]);
    let words = "--span response --statistics per_token,log_prob,matrix_entropy";
    let results = records(&with_model("reasoner-channels").score_file(input, words).succeeds());
    let tokens = results[0]["per_token"].as_array().unwrap().iter();
    assert_eq!(String::from_iter(tokens.map(|it| it["text"].as_str().unwrap())), "It is 5.");
    for result in &results[1..] {
        for key in ["token_count", "per_token", "log_prob", "normalized", "warnings"] {
            assert_eq!(result[key], results[0][key], "{key} of {}", result["response"]);
        }
    }
}

#[test]
fn answer_is_never_found_in_the_reasoning() {
    let scratch = scratch();
    let input = lines([json!({"prompt": "?", "response": "<think>9</think>5", "answer": 9})]);
    assert_has(&scratch.score_file(input, "").ends(1, &[]), &["except in its reasoning"]);
    let input = lines([json!({"prompt": "?", "response": "<think>It may be 9"})]);
    let result = records(&scratch.score_file(&input, "").succeeds()).remove(0);
    assert!(codes(&result).contains(&"unfinished_reasoning"));
    assert_has(&scratch.score_file(input, "--span response").ends(1, &[]), &["is only reasoning"]);
}

#[test]
fn fallbacks_reasoning_is_kept_apart_from_its_answer() {
    let server = Server::start(|call| Some(completion(call.text())));
    let replies = ["Lima?</think>\nQuito", "<think>Lima, or"];
    let input = lines(replies.map(|it| json!({"prompt": it, "references": ["Lima"]})));
    let words = format!("--probe probe --max-risk 0 --fallback {} --fallback-model m", server.url);
    let all = records(&with_probe("question", 0.0, 0.0).generate(input, &words).ends(1, &[]));
    let got =
        |at: usize| ["response", "reasoning_content", "correct"].map(|key| all[at][key].clone());
    assert_eq!(json!([got(0), got(1)]), json!([["Quito", "Lima?", false], [null, null, null]]));
    assert_has(all[1]["fallback_error"].as_str().unwrap(), &["reasoning"]);
}
