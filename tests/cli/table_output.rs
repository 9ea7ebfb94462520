//! Results as CSV and Parquet. `tests/python/test_tables.py` reads them with pandas and pyarrow.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;
use crate::tables::label;

const FORMATS: [&str; 2] = ["csv", "parquet"];

fn run(scratch: &Scratch, words: &str) -> Run {
    Run::of(&mut scratch.command(words))
}

fn files(scratch: &Scratch) -> Vec<String> {
    let entries = fs::read_dir(scratch.path("")).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn csv_has_every_key_of_any_record_and_no_formula() {
    let input = lines([
        json!({"response": "=1+1", "note": -2.5, "correct": true}),
        json!({"response": "-7", "options": ["a"], "note": "'=1", "correct": true, "@home": " +a"}),
    ]);
    let expected = r#"response,options,note,correct,'@home,escaped_cells
'=1+1,,-2.5,true,,"[""response""]"
-7,"[""a""]",'=1,true,' +a,"[""@home""]"
"#;
    assert_eq!(label("in", input, "--format csv").succeeds(), expected);
}

#[test]
fn table_gives_back_the_texts_that_were_written() {
    let scratch = Scratch::new();
    let texts =
        ["=A1", "'=A1", "- a\r\n- b", "\t@a", "", " 007 ", "NA", "[\"a\"]", "a,\"b\";", "😀"];
    let given =
        texts.map(|it| json!({"response": it, "=key": "+", "references": [it], "correct": false}));
    scratch.write("in", lines(given.clone()));
    for format in FORMATS {
        run(&scratch, &format!("label in --keep all --format {format} -o out")).succeeds();
        assert_eq!(records(&run(&scratch, "label out --keep all").succeeds()), given, "{format}");
    }
    assert_eq!(files(&scratch), ["in", "model", "out"]);
}

#[test]
fn parquet_keeps_values_of_mixed_types_and_the_digits_of_an_answer() {
    let scratch = Scratch::new();
    let input = concat!(
        r#"{"answer":2.50,"a":1,"b":{"c":[null]},"d":[[1],[],null],"correct":true}"#,
        "\n",
        r#"{"answer":"x","a":[true],"b":{},"d":[],"correct":true}"#,
        "\n",
    );
    scratch.write("in", input);
    run(&scratch, "label in --format parquet -o out").succeeds();
    assert_eq!(run(&scratch, "label out").succeeds(), input.replace("2.50", "\"2.50\""));
}

#[test]
fn scores_in_a_table_are_evaluated_and_scored_again_as_json_lines_are() {
    let scratch = Scratch::new();
    let mut input = records(&requests(24));
    for (at, record) in input.iter_mut().enumerate() {
        record["correct"] = json!(at % 3 == 0);
    }
    input[0]["response"] = Value::Null;
    let statistics = "--statistics hidden_score,log_prob --layers 0-1";
    scratch.score_file(lines(input), &format!("{statistics} -o lines")).ends(1, &["23 of 24"]);
    let figures = run(&scratch, "eval lines --json").succeeds();
    for format in FORMATS {
        scratch
            .score(&format!("in {statistics} --format {format} -o table"))
            .ends(1, &["23 of 24"]);
        assert_eq!(run(&scratch, "eval table --json").succeeds(), figures, "{format}");
        let again = records(&scratch.score("table --statistics none").ends(1, &["23 of 24"]));
        assert_eq!((again[1].get("log_prob"), again[1].get("hidden_score")), (None, None));
    }
}

#[test]
fn answers_in_a_table_train_the_probe_that_json_lines_do() {
    let scratch = Scratch::new();
    scratch.write("in", lines((0..60).map(|at| json!({"prompt": format!("={at}?")}))));
    let generate = "generate in -m model --device cpu --max-tokens 2 -o answers --format";
    let probes = ["jsonl", "csv", "parquet"].map(|format| {
        run(&scratch, &format!("{generate} {format}")).succeeds();
        // The tiny model knows nothing, so the ids stand in for labels.
        let [right, wrong] = [1, 2].map(|first| {
            (first..=60).step_by(2).map(|id| id.to_string()).collect::<Vec<_>>().join(",")
        });
        let labels = format!("--key correct=id --right {right} --wrong {wrong}");
        run(&scratch, &format!("train answers -m model --device cpu -o probe {labels}")).succeeds();
        fs::read(scratch.path("probe")).unwrap()
    });
    assert!(probes[0] == probes[1] && probes[0] == probes[2]);
}

#[test]
fn name_of_the_file_does_not_choose_the_format() {
    let scratch = Scratch::new();
    let expected = scratch.score_file(requests(1), "").succeeds();
    scratch.score("in -o out.csv").ends(0, &["for a table, add --format csv"]);
    assert_eq!(scratch.read("out.csv"), expected);
}

#[test]
fn table_is_not_resumed_and_destroys_no_input() {
    let scratch = Scratch::new();
    scratch.write("out.partial.jsonl", requests(1));
    for format in FORMATS {
        let score = |words| scratch.score(&format!("out.partial.jsonl --format {format} {words}"));
        score("-o new --resume").fails(2, &["a table cannot be resumed"]);
        score("-o out").fails(2, &["would overwrite the input"]);
    }
    assert_eq!(files(&scratch), ["model", "out.partial.jsonl"]);
}

#[test]
fn killed_run_leaves_its_results_in_plain_sight_and_an_earlier_table_as_it_was() {
    let scratch = Scratch::new();
    let expected = scratch.score_file(requests(2), "").succeeds();
    scratch.write("out", "earlier");
    let mut live = Live::start(scratch.score_command("--format parquet -o out"));
    live.send(requests(1));
    let waiting = || fs::read_to_string(scratch.path("out.partial.jsonl")).unwrap_or_default();
    wait_until(|| waiting().ends_with('\n'));
    drop(live);
    assert_eq!(scratch.read("out"), "earlier");
    assert_eq!(
        files(&scratch),
        ["in", "model", "out", "out.partial.jsonl", "out.partial.jsonl.resume"]
    );
    scratch
        .score("in --format parquet -o out --resume")
        .fails(2, &["-o out.partial.jsonl --resume"]);
    scratch.score("in -o out.partial.jsonl --resume").ends(0, &["resuming after 1 request"]);
    assert_eq!(waiting(), expected);
    scratch
        .score("in --format csv -o out")
        .ends(0, &["replaces the results that an earlier one left"]);
    assert_eq!(files(&scratch), ["in", "model", "out"]);
}

#[test]
fn table_that_cannot_be_written_says_where_the_results_are() {
    let scratch = Scratch::new();
    let keys = (0..16_384).map(|key| (key.to_string(), json!(0)));
    let record = Value::from_iter(keys.chain([("correct".into(), json!(true))]));
    scratch.write("in", record.to_string());
    let phrases = ["limit of 16384 columns", "the finished results are in out.partial.jsonl"];
    run(&scratch, "label in --format csv -o out").fails(1, &phrases);
    assert_eq!(records(&scratch.read("out.partial.jsonl")), [record]);
    assert_eq!(files(&scratch), ["in", "model", "out.partial.jsonl", "out.partial.jsonl.resume"]);
}
