//! What a result holds, and what it does not depend on.

use serde_json::{Value, json};

use crate::harness::*;

fn keys(result: &Value) -> Vec<&str> {
    result.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn values_are_the_oracles_for_either_span() {
    let (scratch, input) = (Scratch::new(), read_data("models/llama/requests.jsonl"));
    for (words, expected) in [
        ("", "models/llama/expected.jsonl"),
        ("--span response --ridge 0.001", "models/llama/expected-response-ridge.jsonl"),
    ] {
        assert_matches_oracle(&records(&scratch.score_file(&input, words).succeeds()), expected);
    }
}

#[test]
fn result_keeps_its_requests_keys_as_they_were_written() {
    let input = r#"{"x": [2.50, "é\u00e9"], "id": 123456789012345678901234567890, "tokens": [1]}
        {"prompt": "a", "response": "25", "answer": 25, "correct": false}"#;
    let output = Scratch::new().score_file(input, "").succeeds();
    let start = r#"{"id":123456789012345678901234567890,"x":[2.50,"é\u00e9"],"tokens":[1],"token_"#;
    assert!(output.starts_with(start), "{output}");
    let result = &records(&output)[1];
    let own = ["id", "prompt", "response", "answer", "correct", "token_count"];
    assert_eq!(keys(result), [&own[..], &STATISTICS, &["normalized", "warnings"]].concat());
    assert_eq!(keys(&result["normalized"]), STATISTICS);
    assert_eq!(result["id"], 2);
}

#[test]
fn output_can_be_scored_again_and_old_results_are_dropped() {
    let (scratch, input) = (Scratch::new(), requests(2) + "{\"tokens\": [1, 2, 3]}\n");
    let first = scratch.score_file(&input, "").succeeds();
    assert_eq!(scratch.score_file(&first, "").succeeds(), first);
    // Other keys, and an error for the request that has no response_start.
    let words = "--layers 1 --statistics matrix_entropy --span response";
    let other = scratch.score_file(&input, words).ends(1, &["response_start"]);
    assert_eq!(scratch.score_file(&first, words).stdout, other);
    assert_eq!(scratch.score_file(&other, "").succeeds(), first);
}

#[test]
fn chosen_layers_and_statistics_are_part_of_the_whole() {
    let scratch = Scratch::new();
    let score = |words| records(&scratch.score_file(requests(1), words).succeeds()).remove(0);
    let (whole, part) =
        (score(""), score("--layers 2,0-0 --statistics Attention_Score,hidden_score"));
    assert_eq!(part["layers"], json!([0, 2]));
    for (whole, part) in [(&whole, &part), (&whole["normalized"], &part["normalized"])] {
        assert!(part.get("matrix_entropy").is_none());
        for name in ["hidden_score", "attention_score"] {
            assert!(whole[name][0].is_f64());
            assert_eq!(part[name], json!([whole[name][0], whole[name][2]]));
        }
    }
}

#[test]
fn request_gives_the_same_bytes_alone_shuffled_and_on_any_threads() {
    let scratch = Scratch::new();
    // Several batches, with short spans, long spans and prefixes that requests share.
    let mut input = records(&(read_data("models/llama/requests.jsonl") + &requests(4)));
    for (id, request) in input.iter_mut().enumerate() {
        request["id"] = id.into();
    }
    let mut shuffled = input.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    let mut by_precision = Vec::new();
    for words in ["--precision exact", "--precision fast"] {
        let mut live = Live::start(scratch.score_command(words));
        let score_alone = |request| {
            live.send(format!("{request}\n"));
            live.line()
        };
        let alone: Vec<String> = input.iter().map(score_alone).collect();
        assert_eq!(live.close_input().wait().succeeds(), "");
        for (order, threads) in [(&input, "1"), (&shuffled, "5")] {
            scratch.write("in", lines(order.clone()));
            let mut command = scratch.score_command(&format!("in {words}"));
            let output = Run::of(command.env("RAYON_NUM_THREADS", threads)).succeeds();
            assert_eq!(output.lines().count(), order.len());
            for (line, request) in output.split_inclusive('\n').zip(order) {
                let id = request["id"].as_u64().unwrap() as usize;
                assert_eq!(line, alone[id], "{words} on {threads} threads");
            }
        }
        by_precision.push(alone);
    }
    assert_ne!(by_precision[0], by_precision[1]);
}
