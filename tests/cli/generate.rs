//! `gramlens generate`. The tiny model's answers are noise, but the same noise each time.

use std::collections::HashSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;
use crate::label::column;
use crate::server::{Server, http};

impl Scratch {
    /// Of `model`, on the CPU and for 6 tokens, unless the words say otherwise.
    pub fn generate_command(&self, words: &str) -> Command {
        let mut command = self.keyless_command(&format!("generate {words} --device cpu"));
        for (option, default) in [("--model", "model"), ("--max-tokens", "6")] {
            if !words.contains(option) {
                command.args([option, default]);
            }
        }
        command
    }

    /// Answers `input` from the file `in`.
    pub fn generate(&self, input: impl AsRef<[u8]>, words: &str) -> Run {
        self.write("in", input);
        Run::of(&mut self.generate_command(&format!("in {words}")))
    }
}

pub fn prompts(texts: &[&str]) -> String {
    lines(texts.iter().map(|text| json!({"prompt": text, "references": ["Lima"]})))
}

fn keys(record: &Value) -> String {
    record.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn record_has_the_conversation_and_its_label_and_can_be_scored() {
    let scratch = Scratch::new();
    let input = lines([
        json!({"question": "Where?", "answer": ["Lima", "Quito"], "topic": "places"}),
        json!({"id": "q", "question": "When?", "answer": 1535}),
        json!({"question": "Which?", "options": ["x", "y"], "answer": "B", "question_id": 7}),
        json!({"messages": [{"role": "user", "content": "Hi"}]}),
    ]);
    let written = scratch.generate(input, "").ends(0, &["0 right, 2 wrong, 2 unlabelled"]);
    let output = records(&written);
    assert_eq!(
        keys(&output[0]),
        "id question_id sample question topic messages chat_template_kwargs response answer \
         finish_reason references warnings correct labelled_by"
    );
    assert_eq!(column(&output, "id"), json!([1, "q", 3, 4]));
    assert_eq!(column(&output[1..3], "question_id"), json!(["q", 7]));
    assert_eq!(column(&output, "references"), json!([["Lima", "Quito"], ["1535"], ["B"], null]));
    assert_eq!(column(&output, "labelled_by"), json!(["match", "match", null, null]));
    for (record, question) in output.iter().zip(["Where?", "When?", "Which?\nA. x\nB. y", "Hi"]) {
        let [.., asked, last] = &record["messages"].as_array().unwrap()[..] else { panic!() };
        assert!(asked["content"].as_str().unwrap().starts_with(question), "{asked}");
        assert_eq!(last, &json!({"role": "assistant", "content": record["response"]}));
        assert_eq!(record["chat_template_kwargs"], json!({"enable_thinking": false}));
    }
    scratch.score_file(written, "--layers 0 --statistics attention_score").ends(0, &["scored 4"]);
}

#[test]
fn answer_that_has_its_reference_is_right() {
    let scratch = Scratch::new();
    let first = records(&scratch.generate(prompts(&["Where?"]), "").succeeds());
    let input = lines([json!({"prompt": "Where?", "answer": first[0]["response"]})]);
    scratch.generate(input, "").ends(0, &["1 right, 0 wrong"]);
}

#[test]
fn question_ids_of_two_files_agree_only_for_the_same_question() {
    let scratch = Scratch::new();
    let ids =
        |texts| column(&records(&scratch.generate(prompts(texts), "").succeeds()), "question_id");
    let (first, second) = (ids(&["a", "b"]), ids(&["c", "a"]));
    assert!(first[0] != second[0] && first[1] != second[1]);
    assert_eq!(first[0], second[1]);
}

#[test]
fn samples_are_numbered_and_differ_but_follow_from_the_seed() {
    let (scratch, input) = (Scratch::new(), prompts(&["a", "b"]));
    let run =
        |words| records(&scratch.generate(&input, &format!("--samples 3 {words}")).succeeds());
    let distinct =
        |records: &[Value]| HashSet::<_>::from_iter(records.iter().map(|it| &it["response"])).len();
    // The tiny model is very sure of itself.
    let output = run("--temperature 10");
    assert_eq!(column(&output, "sample"), json!([0, 1, 2, 0, 1, 2]));
    assert_eq!(column(&output, "prompt"), json!(["a", "a", "a", "b", "b", "b"]));
    assert_eq!(distinct(&output[..3]), 3);
    assert_eq!(run("--temperature 10 --seed 0"), output);
    assert_ne!(run("--temperature 10 --seed 1"), output);
    assert_eq!(distinct(&run("--temperature 10 --top-p 0.001")[..3]), 1);
}

#[test]
fn several_samples_are_drawn_at_temperature_one() {
    let (scratch, input) = (Scratch::new(), prompts(&["aaaa", "mmmm"]));
    scratch.add_model("model", "qwen2");
    let run = |words| scratch.generate(&input, &format!("--samples 4 {words}")).succeeds();
    assert_eq!(run(""), run("--temperature 1"));
    assert_ne!(run(""), run("--temperature 0"));
}

#[test]
fn answers_of_one_model_are_questions_for_another() {
    let scratch = Scratch::new();
    scratch.add_model("other", "mistral");
    let input = lines([json!({"question": "Where?", "answer": "Lima"}), json!({"prompt": "Why?"})]);
    let direct = scratch.generate(&input, "--model other").succeeds();
    let answers = scratch.generate(&input, "").succeeds();
    assert_ne!(answers, direct);
    let stale = r#"{"risk":0.5,"answered_by":"model","hidden_score":[1],"alternatives":["x"],"id""#;
    assert_eq!(
        scratch.generate(answers.replace(r#"{"id""#, stale), "--model other").succeeds(),
        direct
    );
}

#[test]
fn bad_question_gets_an_error_and_the_others_their_answers() {
    let long = json!({"prompt": "é".repeat(2000), "answer": "Lima"});
    let input = format!(
        "{{\"Question\": \"a\"}}\n{long}\n{{\"prompt\": \"a\", \"answer\": {{}}}}\n{{\"tokens\": [1]}}\n{}",
        prompts(&["a"])
    );
    let output = records(&Scratch::new().generate(input, "").ends(1, &["4 with an error"]));
    for (record, said) in output.iter().zip(["rename", "line 2", "\"answer\" must be", "is text"]) {
        assert_has(record["error"].as_str().unwrap(), &[said]);
    }
    assert_eq!(keys(&output[1]), "id question_id sample prompt references error");
    assert_eq!(output[4]["correct"], false);
}

#[test]
fn failing_judge_loses_no_answer() {
    let (scratch, input) = (Scratch::new(), prompts(&["a", "b"]));
    let server = Server::start(|_| Some(http("200 OK", "<html>")));
    let run = scratch.generate(&input, &format!("--judge {}", server.url));
    let output = records(&run.ends(1, &["2 unlabelled", "no chat completion"]));
    let plain = records(&scratch.generate(&input, "").succeeds());
    assert_eq!(column(&output, "response"), column(&plain, "response"));
    assert!(output.iter().all(|it| it.get("correct").is_none() && it["judge_error"].is_string()));
}

#[test]
fn pipe_gets_each_answer_before_the_next_question() {
    let scratch = Scratch::new();
    let whole = scratch.generate(prompts(&["a", "b"]), "").succeeds();
    let mut live = Live::start(scratch.generate_command(""));
    let answers = ["a", "b"].map(|text| {
        live.send(prompts(&[text]));
        live.line()
    });
    assert_eq!(answers.concat(), whole);
    live.close_input().wait().succeeds();
}

#[test]
fn full_disk_ends_the_run_while_the_input_is_idle() {
    let scratch = Scratch::new();
    let mut live = Live::start(scratch.generate_command("-o /dev/full"));
    live.send(prompts(&["a"]));
    live.wait().fails(1, &["cannot write /dev/full"]);
}

#[test]
fn file_cut_anywhere_continues_to_the_same_bytes() {
    let scratch = Scratch::new();
    let input = prompts(&["a", "b"]).replacen('\n', "\n{\"prompt\": \"cut\n", 1);
    let words = "--samples 2 --system Hello -o out --resume";
    scratch.generate(&input, words).ends(1, &[]);
    let whole = scratch.read("out");
    for (kept, (end, _)) in (1..).zip(whole.match_indices('\n')) {
        scratch.write("out", &whole[..whole.len().min(end + 5)]);
        let said = [&format!("resuming after {kept} record"), "0 right, 4 wrong, 2 unlabelled"];
        scratch.generate(&input, words).ends(1, &said);
        assert_eq!(scratch.read("out"), whole);
    }
}

#[test]
fn file_in_which_the_system_key_was_only_copied_is_resumed() {
    let scratch = Scratch::new();
    let input = lines([json!({"question": "Where?", "style": "Be brief."})]);
    scratch.generate(&input, "-o out").succeeds();
    let renamed = |text: &str| text.replace(r#""style":"#, r#""system":"#);
    let earlier = renamed(&scratch.read("out"));
    scratch.write("out", &earlier);
    scratch.generate(renamed(&input), "-o out --resume").ends(0, &["resuming after 1 record"]);
    assert_eq!(scratch.read("out"), earlier);
}

#[test]
fn changed_input_or_options_are_not_resumed() {
    let scratch = Scratch::new();
    let input =
        r#"{"id": 1, "messages": [{"role": "user", "content": "Where?"}], "answer": "Lima"}"#;
    scratch.generate(input, "-o out").succeeds();
    let whole = scratch.read("out");
    for (input, words, said) in [
        (input, "--seed 1", "--seed 0, not 1"),
        (input, "--samples 2", "--samples 1, not 2"),
        (input, "--temperature 0.7", "--temperature 0, not 0.7"),
        (&input.replace("Where", "Why"), "", "line 1 is not the result"),
        (&input.replace("Lima", "Quito"), "", "line 1 is not the result"),
        ("", "", "more records than the input"),
    ] {
        scratch.generate(input, &format!("-o out --resume {words}")).fails(1, &[said]);
        assert_eq!(scratch.read("out"), whole);
    }
}

#[test]
fn wrong_usage_is_refused_before_a_model_is_looked_for() {
    let scratch = Scratch::new();
    for (words, said) in [
        ("--temperature -1", "temperature"),
        ("--top-p 0", "top-p"),
        ("--samples 0", "--samples"),
        ("--max-tokens 0", "1 or more"),
        ("--max-risk 0.3", "--probe"),
        ("--probe p --fallback model", "--max-risk"),
        ("-o in", "overwrite the input"),
    ] {
        scratch.generate(prompts(&["a"]), &format!("--model absent {words}")).fails(2, &[said]);
    }
}

#[test]
fn options_that_the_model_would_not_see_are_refused() {
    let input = lines([
        json!({"question": "Which is prime?", "choices": ["4", "5"], "answer": 1}),
        json!({"prompt": "Which is prime?", "options": ["4", "5"], "answer": "B"}),
        json!({"prompt": "Which is prime? A. 4 B. 5", "options": ["4", "5"], "answer": "B"}),
    ]);
    let results = records(&Scratch::new().generate(input, "").ends(1, &["not see the options"]));
    assert!(results.iter().map(|it| it.get("error").is_some()).eq([true, true, false]));
}
