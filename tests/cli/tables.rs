//! CSV, TSV, Parquet and gzip as people have them. `label` shows what was read, since it copies a
//! record that has a label.

use std::fs::{self, File};
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::harness::*;

const CLEAN: &str =
    "id,prompt,response,correct\n007,Où?,\"a, \"\"b\"\"\nc\",true\n2.50,Hi, [1] x,false\n";

fn clean_records() -> [Value; 2] {
    [
        json!({"id": "007", "prompt": "Où?", "response": "a, \"b\"\nc", "correct": true}),
        json!({"id": "2.50", "prompt": "Hi", "response": " [1] x", "correct": false}),
    ]
}

/// Runs `label` on a file with this name and these contents.
pub fn label(name: &str, contents: impl AsRef<[u8]>, words: &str) -> Run {
    let scratch = Scratch::new();
    scratch.write(name, contents);
    Run::of(&mut scratch.command(&format!("label {name} {words}")))
}

fn read(contents: impl AsRef<[u8]>) -> Vec<Value> {
    records(&label("in", contents, "").succeeds())
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Changes the separators and the ends of the rows, and nothing in a quoted cell.
fn saved_with(separator: &str, row_end: &str) -> String {
    let parts = CLEAN.split('"').enumerate().map(|(at, part)| match at % 2 {
        0 => part.replace(',', separator).replace('\n', row_end),
        _ => part.into(),
    });
    parts.collect::<Vec<_>>().join("\"")
}

#[test]
fn table_as_spreadsheets_save_it_gives_the_clean_records() {
    let utf16 = format!("\u{feff}{}", saved_with("\t", "\r\n"));
    let (header, _) = CLEAN.split_once('\n').unwrap();
    let indexed = format!(",{}", CLEAN.replace("\n007", "\n0,007").replace("\n2.50", "\n1,2.50"));
    let variants: [(&str, Vec<u8>); 18] = [
        ("clean", CLEAN.into()),
        ("semicolons", saved_with(";", "\r\n").into()),
        ("bars, CR", saved_with("|", "\r").into()),
        ("sep=", format!("sep=^\r\n{}", saved_with("^", "\r\n")).into()),
        ("byte order mark", format!("\u{feff}{CLEAN}").into()),
        ("UTF-16", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("blank rows", format!("\n,,,\n{}", saved_with(",", "\n\n,,,\n  \n")).into()),
        ("title", format!("Answers, by model;;;\nID;12\n;;;\n{}", saved_with(";", "\n")).into()),
        (
            "title that is a role",
            format!("\"Prompt\n{CLEAN}").replacen('\n', "\nPrompt\n", 1).into(),
        ),
        (
            "header's spelling",
            CLEAN.replace(header, "ID , Prompt,\"RESPONSE\u{a0}\",Correct").into(),
        ),
        ("empty columns", saved_with(",", ",,\n").into()),
        ("index", indexed.clone().into()),
        ("index that was read and saved", format!("Unnamed: 0{indexed}").into()),
        ("Markdown", format!("```csv\n{CLEAN}```\n").into()),
        ("no last line end", CLEAN.trim_end().into()),
        ("joined files", CLEAN.replace("\n2.50", &format!("\n\u{feff}{header}\n2.50")).into()),
        ("gzip in two members", [gzip(&CLEAN[..30]), gzip(&CLEAN[30..])].concat()),
        ("gzip of JSON Lines", gzip(lines(clean_records()))),
    ];
    for (name, bytes) in variants {
        assert_eq!(records(&label("in", bytes, "").stdout), clean_records(), "{name}");
    }
}

#[test]
fn contents_and_not_the_name_tell_json_from_a_table() {
    for contents in [lines(clean_records()), format!("[Draft]\n{CLEAN}")] {
        assert_eq!(records(&label("in.csv", contents, "").succeeds()), clean_records());
    }
}

#[test]
fn spaces_after_every_separator_are_no_part_of_the_cells() {
    let expected = json!({"prompt": "Hi", "response": "a, b", "correct": true});
    for row in ["Hi, \"a, b\", yes", "Hi,\"a, b\", yes"] {
        assert_eq!(read(format!("prompt, response, correct\n{row}\n"))[0], expected);
    }
    for table in ["correct, note\n1,\" a\"\n", "\"correct\",\"note\"\n1, a\n"] {
        assert_eq!(read(table)[0]["note"], " a");
    }
}

#[test]
fn every_format_can_come_from_a_pipe() {
    let scratch = Scratch::new();
    let parquet = fs::read(data("tables/zstd.parquet")).unwrap();
    for bytes in [CLEAN.into(), gzip(CLEAN), gzip(lines(clean_records())), parquet] {
        let expected = label("in", &bytes, "").succeeds();
        let mut live = Live::start(scratch.command("label"));
        live.send(&bytes);
        assert_eq!(live.close_input().wait().succeeds(), expected);
        scratch.write("in", bytes);
        let file = File::open(scratch.path("in")).unwrap();
        assert_eq!(Run::of(scratch.command("label").stdin(file)).succeeds(), expected);
    }
}

#[test]
fn gzip_that_is_cut_short_fails() {
    let bytes = gzip(CLEAN);
    label("in", &bytes[..bytes.len() - 4], "").ends(1, &["cannot read in", "cut short"]);
}

#[test]
fn cell_is_text_unless_its_role_calls_for_more() {
    for (key, cell, expected) in [
        ("response", r#"{"role": "assistant"}"#, json!(r#"{"role": "assistant"}"#)),
        (
            "response",
            r#"{"choices": [{"message": {"role": "assistant"}}]}"#,
            json!({"choices": [{"message": {"role": "assistant"}}]}),
        ),
        ("output", r#"[{"name": "a"}]"#, json!(r#"[{"name": "a"}]"#)),
        ("response", "['a']", json!("['a']")),
        ("response", "NA", json!("NA")),
        ("response", "'=1", json!("'=1")),
        ("note", "[1]", json!("[1]")),
        ("answer", "[1, 2]", json!("[1, 2]")),
        ("references", "['a' 'b']", json!(["a", "b"])),
        ("options", "['a', 2]", json!(["a", 2])),
        ("options", "a or b", json!("a or b")),
        (
            "messages",
            "[{'role': 'user', 'content': None}]",
            json!([{"role": "user", "content": null}]),
        ),
        ("log_prob", r#"{"mean": -1.5}"#, json!({"mean": -1.5})),
        ("hidden_score", "[1.5 nan]", json!([1.5, null])),
        ("risk", "0,25", json!(0.25)),
        ("risk", "2,5E-01", json!(0.25)),
        ("risk", "25 %", json!("25 %")),
        ("risk", "#N/A", Value::Null),
        ("token_count", "1.024", json!(1024)),
        ("response_start", "7.0", json!(7)),
        ("question_id", "", Value::Null),
        ("seen_in_training", "FALSE", json!(false)),
    ] {
        let table = format!("prompt;{key};correct\nHi;\"{}\";1\n", cell.replace('"', "\"\""));
        assert_eq!(read(table)[0][key], expected, "{key}: {cell}");
    }
}

#[test]
fn empty_response_is_an_answer_only_in_a_row_that_was_answered() {
    let results = read("question,response,references,correct\nWho?,,Ann,\nWho?,,Ann,0\n");
    assert_eq!(results[0].get("response"), None);
    assert_has(results[0]["unlabelled"].as_str().unwrap(), &[r#"line 2: there is no "response""#]);
    assert_eq!(results[1]["response"], "");
}

#[test]
fn empty_response_of_a_model_that_was_stopped_is_not_judged() {
    let header = "question,response,references,finish_reason,reasoning_content";
    for (end, expected) in [
        ("stop,", json!(false)),
        ("length,", Value::Null),
        ("risk,", Value::Null),
        ("stop,Hm", Value::Null),
    ] {
        let run = label("in", format!("{header}\nWho?,,Ann,{end}\n"), "");
        assert_eq!(records(&run.stdout)[0]["correct"], expected, "{end}");
    }
}

#[test]
fn table_in_a_cell_is_not_taken_for_the_header() {
    let markdown = "Fill in:\n| Input | Output | Answer |\n| 1 | 2 | 3 |";
    for (text, quote) in [(markdown, "\""), ("Is it; input; output; error", "")] {
        let table = format!("label,note\n1,{quote}{text}{quote}\n0,b\n");
        let expected = [(true, text), (false, "b")]
            .map(|(correct, note)| json!({"correct": correct, "note": note}));
        assert_eq!(records(&label("in", table, "--key correct=label").succeeds()), expected);
    }
}

#[test]
fn list_of_messages_as_a_prompt_is_not_taken_for_text() {
    let table = "prompt,response,references\n\"[{'role': 'user', 'content': 'Who?'}]\",Ann,Ann\n";
    label("in", table, "").ends(1, &[r#""prompt" must be one string"#]);
    label("in", table, "--key messages=prompt").ends(0, &["1 right"]);
}

#[test]
fn broken_row_is_named_by_its_line_and_loses_no_other() {
    for (row, cause) in [
        (&b"2,\"open,1"[..], "a quote in a cell is not closed"),
        (b"2,\"a \"b\" c\",1", "double each quote"),
        (b"2,a, b,1", "the row has 4 cells, and the header 3"),
        (b"2,caf\xe9,1", "0xE9 is not UTF-8"),
    ] {
        let table = [b"id,note,correct\n1,\"a\nb\",1\n", row, b"\n3,c,1\n4,\"d\",1\n"].concat();
        let results = records(&label("in", table, "").ends(1, &[]));
        assert_has(results[1]["error"].as_str().unwrap(), &["line 4: ", cause]);
        assert_eq!([0, 2, 3].map(|at| &results[at]["note"]), ["a\nb", "c", "d"]);
    }
}

#[test]
fn doubtful_row_is_read_and_told_of() {
    for (table, note, remark) in [
        ("correct,note,more\n1,a\n", "a", "line 2: a row has too few cells"),
        ("correct\tnote\n1\t\"a\" b\n", "\"a\" b", "line 2: quotes that do not pair up"),
        (
            "correct,note\n1,\"a\n0,5\"\n",
            "a\n0,5",
            "line 2: each line of this row looks like a row",
        ),
        ("Monday\ncorrect,note\n1,a\n", "a", "line 1: what stands above the header is not read"),
    ] {
        assert_eq!(records(&label("in", table, "").ends(0, &[remark]))[0]["note"], note);
    }
}

#[test]
fn columns_of_one_name_are_all_kept_and_never_guessed_between() {
    let table = "note,note,,correct,correct\na,b,c,1,1\na,b,c,1,0\n";
    let results = records(&label("in", table, "").ends(1, &["two columns are named \"correct\""]));
    let first =
        json!({"note": "a", "note.1": "b", "column_3": "c", "correct": true, "correct.1": "1"});
    assert_eq!(results[0], first);
    label("in", table, "--key correct=correct.1").ends(0, &["1 right, 1 wrong"]);
}

/// `tests/oracle/make_tables.py` has written these with pyarrow.
#[test]
fn parquet_gives_its_values_as_json() {
    let expected = [
        json!({
            "id": 1,
            "response": "[\"007\"]",
            "correct": true,
            "messages": [{"role": "user", "content": "Où?"}, {"role": "assistant", "content": null, "name": "a"}],
            "options": ["a", "b"],
            "variants": [[1, 2], []],
            "risk": 0.1,
            "when": "2024-02-29T12:30:00.000000001",
            "since": "1969-12-31T23:59:59Z",
            "day": "9999-12-31",
            "price": -0.05,
            "counts": {"7": 1},
            "image": "ff00",
        }),
        json!({"id": 2, "response": "", "correct": false, "messages": []}),
        json!({"id": 3, "correct": true, "variants": [null], "risk": "inf"}),
    ];
    for codec in ["snappy", "zstd", "gzip"] {
        assert_eq!(read(fs::read(data(&format!("tables/{codec}.parquet"))).unwrap()), expected);
    }
    let brotli = fs::read(data("tables/brotli.parquet")).unwrap();
    label("in", brotli, "").fails(1, &["compressed with Brotli: save it with snappy"]);
}

#[test]
fn damaged_parquet_is_no_crash() {
    let whole = fs::read(data("tables/snappy.parquet")).unwrap();
    let (rng, mut refused) = (&mut fastrand::Rng::with_seed(0), 0);
    for _ in 0..40 {
        let (mut bytes, at) = (whole.clone(), rng.usize(4..whole.len() - 8));
        rng.fill(&mut bytes[at..at + 2]);
        let run = label("in", bytes, "");
        assert!(matches!(run.status, Some(0 | 1)) && !run.stderr.contains("panicked"), "{run:?}");
        refused += usize::from(run.stderr.contains("Parquet is damaged"));
    }
    assert!(refused > 0);
}
