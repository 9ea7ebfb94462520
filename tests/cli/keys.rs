//! The options that say which key plays which role, and what its labels mean.

use serde_json::{Value, json};

use crate::harness::*;
use crate::tables::label;

#[test]
fn mapped_key_leaves_its_old_role_and_a_displaced_one_is_kept() {
    let scratch = Scratch::new();
    let words = "--key prompt=q --key response=answer";
    let expected = json!({"prompt": "Who?", "response": "Ann"});
    let expected = &records(&scratch.score_file(expected.to_string(), "").succeeds())[0];
    for input in [
        r#"{"q": "Who?", "answer": "Ann", "response": "200", "original_response": "x"}"#,
        "Q,Answer,response,original_response\nWho?,Ann,200,x\n",
    ] {
        let result = &records(&scratch.score_file(input, words).succeeds())[0];
        assert_eq!(result["hidden_score"], expected["hidden_score"]);
        assert_eq!((result.get("answer"), result.get("q")), (None, None));
        assert_eq!(result["original_original_response"], "200");
        assert_eq!(result["original_response"], "x");
    }
}

#[test]
fn record_without_the_named_key_does_not_fall_back_on_the_old_one() {
    let input = lines([
        json!({"correct": true}),
        json!({"correct": true, "labelled_by": "match", "human": "no"}),
    ]);
    let results = records(&label("in", input, "--key correct=human").succeeds());
    assert_eq!(
        (&results[0]["correct"], &results[0]["original_correct"]),
        (&Value::Null, &json!(true))
    );
    let expected =
        json!({"original_correct": true, "original_labelled_by": "match", "correct": "no"});
    assert_eq!(results[1], expected);
}

#[test]
fn unknown_role_or_name_is_refused_by_name() {
    for input in ["prompt,reply\nHi,Hello\n", r#"{"prompt": "Hi", "reply": "Hello"}"#] {
        for (words, phrase) in [
            ("--key respons=reply", r#""respons" is no role: choose among id, "#),
            ("--key reply=response", "as in --key response=reply"),
            ("--key response", "as in response=answer"),
            ("--key response=a --key response=b", r#"to both "a" and "b""#),
            (
                "--key response=replay",
                r#"no "replay", which --key response=replay names; it has "prompt", "reply""#,
            ),
            ("--right a --wrong b", r#"has no "correct""#),
            ("--right a", "--wrong"),
            ("--right a,B --wrong b", r#""b" is both"#),
        ] {
            label("in", input, words).fails(2, &[phrase]);
        }
    }
}

#[test]
fn pipe_of_json_without_the_named_key_is_told_of() {
    let scratch = Scratch::new();
    let mut live = Live::start(scratch.command("label --key id=uuid"));
    live.send("{\"correct\": true}\n");
    live.close_input().wait().ends(0, &[r#"warning: the input has no "uuid""#]);
}

#[test]
fn label_values_are_read_as_given_and_others_are_counted() {
    let input = "id,verdict\n1,Good\n2, bad \n3,Unsure\n4,\n5,true\n6,AWFUL\n7,Unsure\n";
    let run = label("in", input, "--key correct=verdict --right good --wrong bad,awful");
    let told = r#"no label from "verdict" for 3 of the records, as neither --right nor --wrong has "Unsure" (2), "true" (1)"#;
    let results = records(&run.ends(0, &[told, "1 right, 2 wrong, 4 unlabelled"]));
    let labels = Value::from_iter(results.iter().map(|it| it["correct"].clone()));
    assert_eq!(labels, json!([true, false, null, null, null, false, null]));
    assert_eq!(results[2]["verdict"], "Unsure");
}

#[test]
fn label_values_invert_a_column_of_hallucinations() {
    let input =
        lines([json!(1), json!(0.0), json!("1"), json!(-1)].map(|it| json!({"hallucinated": it})));
    let run = label("in", &input, "--key correct=hallucinated --right 0 --wrong -1,1");
    let labels = Value::from_iter(records(&run.succeeds()).iter().map(|it| it["correct"].clone()));
    assert_eq!(labels, json!([false, true, false, false]));
    label("in", input, "--key correct=hallucinated").ends(0, &["--right 0 --wrong 1"]);
}

#[test]
fn context_is_named_after_the_mapping_and_read_as_a_list() {
    let input = "Docs,correct\n\"['One.', \"\"It's two.\"\"]\",1\n[1] One.,1\n";
    for (words, key) in
        [("--context docs", "docs"), ("--key passage=docs --context passage", "passage")]
    {
        let expected = [json!(["One.", "It's two."]), json!("[1] One.")]
            .map(|it| json!({key: it, "correct": true, "context_key": key}));
        assert_eq!(records(&label("in", input, words).succeeds()), expected);
    }
}

#[test]
fn other_keys_or_label_values_are_not_resumed_over() {
    let scratch = Scratch::new();
    scratch.write("in", "a,b\nx,x\ny,y\n");
    let run = |words| Run::of(&mut scratch.command(&format!("label in -o out --resume {words}")));
    run("--key correct=a --right x --wrong y,z").succeeds();
    let first = scratch.read("out");
    run("--key correct=a --right y --wrong x,z").fails(1, &["labelled with --right x, not y"]);
    run("--key correct=b --right x --wrong y,z").fails(1, &["--key correct=a, not correct=b"]);
    run("--wrong z,Y --right x --key correct=a").ends(0, &["resuming after 2 records"]);
    assert_eq!(scratch.read("out"), first);
}

#[test]
fn training_blames_labels_that_it_cannot_read() {
    let scratch = Scratch::new();
    let record = |at: i32| json!({"prompt": at, "response": "a", "correct": 1 - at % 2 * 2});
    scratch.write("in", lines((0..60).map(record)));
    let run = Run::of(&mut scratch.command("train in -m model -o probe"));
    run.fails(1, &["error: too few labels could be read (left out 30", "--right and --wrong"]);
}
