//! Files and pipes as people have them, and requests that are wrong.

use std::fs::File;

use serde_json::{Value, json};

use crate::harness::*;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn encoding_and_layout_change_nothing() {
    let (scratch, plain) = (Scratch::new(), requests(3));
    let expected = scratch.score_file(&plain, "").succeeds();
    assert_eq!(expected.lines().count(), 3);
    let (marked, array) = (format!("\u{feff}{plain}"), Value::from(records(&plain)));
    for (name, bytes) in [
        ("byte order mark", marked.clone().into_bytes()),
        ("a mark on each line", plain.replace('{', "\u{feff}{").into()),
        ("UTF-16LE, CRLF", utf16(&marked.replace('\n', "\r\n"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(&marked, u16::to_be_bytes)),
        ("CRLF", plain.replace('\n', "\r\n").into()),
        ("CR", plain.replace('\n', "\r").into()),
        ("blank lines", format!("\n{}", plain.replace('\n', "\n \t\n\n")).into()),
        ("no last line end", plain.trim_end().into()),
        ("array", array.to_string().into()),
        ("laid-out array", format!("\u{feff}{array:#}\r\n").into()),
        (
            "laid-out objects",
            records(&plain).iter().flat_map(|it| format!("{it:#}\n").into_bytes()).collect(),
        ),
    ] {
        assert_eq!(scratch.score_file(bytes, "").stdout, expected, "{name}");
    }
}

#[test]
fn standard_input_gives_what_a_file_gives() {
    let scratch = Scratch::new();
    let expected = scratch.score_file(requests(3), "").succeeds();
    for words in ["", "-", "/dev/stdin"] {
        let file = File::open(scratch.path("in")).unwrap();
        assert_eq!(Run::of(scratch.score_command(words).stdin(file)).succeeds(), expected);
    }
}

#[test]
fn each_result_comes_out_of_a_pipe_without_more_input() {
    let (scratch, plain) = (Scratch::new(), requests(3));
    let expected = scratch.score_file(&plain, "").succeeds();
    let framings: [fn(usize, &str) -> Vec<u8>; 3] = [
        |_, line| format!("{line}\n").into(),
        |at, line| format!("{}{line}", if at == 0 { "[" } else { "," }).into(),
        |_, line| utf16(&format!("\u{feff}{line}\r\n"), u16::to_le_bytes),
    ];
    for frame in framings {
        let mut live = Live::start(scratch.score_command(""));
        for (at, (line, result)) in plain.lines().zip(expected.split_inclusive('\n')).enumerate() {
            live.send(frame(at, line));
            assert_eq!(live.line(), result);
        }
    }
}

#[test]
fn error_comes_out_of_a_pipe_without_more_input() {
    let scratch = Scratch::new();
    let mut live = Live::start(scratch.score_command(""));
    live.send("{\"id\": 7, \"prompt\": \"cut\n");
    assert_has(&live.line(), &[r#"{"id":7,"error":"line 1: broken JSON"#]);
    live.close_input().wait().ends(1, &["scored 0 of 1 request"]);
}

#[test]
fn empty_input_has_no_results() {
    let scratch = Scratch::new();
    for input in ["", "\n\n", "\u{feff}", "[]"] {
        assert_eq!(scratch.score_file(input, "").ends(0, &["scored 0 requests"]), "");
    }
}

#[test]
fn other_formats_are_named_before_a_model_is_looked_for() {
    let scratch = Scratch::new();
    for (name, bytes, phrase) in [
        ("in.CSV", b"q,a\nHi,Hello\n".to_vec(), r#"first row is ["q", "a"]"#),
        ("in", utf16(&requests(1), u16::to_le_bytes), "UTF-16 without a byte order mark"),
        ("in", utf16("prompt,response", u16::to_be_bytes), "UTF-16 without a byte order mark"),
        ("in", b"\x1f\x8b\x08\0".to_vec(), "gzip is damaged or cut short"),
        ("in", b"(\xb5/\xfd\0".to_vec(), "decompress it first"),
        ("in", b"PK\x03\x04".to_vec(), "is an Excel or ZIP file"),
        ("in", b"PAR1\x15\x04".to_vec(), "Parquet is damaged, cut short"),
    ] {
        scratch.write(name, bytes);
        scratch.score(&format!("{name} --model absent")).fails(1, &[name, phrase]);
    }
    scratch.score("absent.jsonl").fails(1, &["cannot read absent.jsonl"]);
    scratch.score("model").fails(1, &["model is a directory"]);
}

#[test]
fn each_row_of_csv_comes_out_of_a_pipe_without_more_input() {
    let scratch = Scratch::new();
    let mut live = Live::start(scratch.score_command(""));
    live.send("prompt,response\r\nHi,\"Hello,\nyou\"\r\nWho");
    assert_has(&live.line(), &[r#"{"id":1,"prompt":"Hi","response":"Hello,\nyou","token_count""#]);
    live.send("?,Me\r\n");
    assert_has(&live.line(), &[r#"{"id":2,"prompt":"Who?","response":"Me","token_count""#]);
}

#[test]
fn value_past_a_limit_is_refused_and_not_copied() {
    let nested = |depth| ["[", "]"].map(|bracket| bracket.repeat(depth)).concat();
    let values = [nested(100), nested(101), nested(100_000), "9".repeat(4301)];
    let input = values.map(|it| format!("{{\"note\": {it}, \"tokens\": [1, 2]}}\n")).concat();
    let results = records(&Scratch::new().score_file(input, "").ends(1, &["scored 1 of 4"]));
    assert_eq!(results[0]["note"].to_string(), nested(100));
    for (result, limit) in results[1..].iter().zip(["100 levels", "100 levels", "4300 digits"]) {
        assert_has(result["error"].as_str().unwrap(), &["\"note\"", limit]);
        assert_eq!((result.get("note"), &result["tokens"]), (None, &json!([1, 2])));
    }
}

#[test]
fn bad_request_is_named_in_its_place_and_loses_no_other() {
    let mistakes: [(&[u8], &str); 10] = [
        (br#"{"label": 1, "prompt": "a", "response": "cut"#, "broken JSON, cut short"),
        (br#"{"label": 1, 'prompt': 'a'}"#, "double quotes"),
        (b"{\"label\": 1, \"prompt\": \"caf\xe9\"}", "0xE9 is not UTF-8"),
        (br#"{"label": 1, "Prompt": "a", "response": "b"}"#, r#"rename "Prompt" to "prompt""#),
        (br#"{"label": 1, "prompt": "a", "respone": "b"}"#, r#"rename "respone" to "response""#),
        (
            br#"{"label": 1, "prompt": "a", "response": "2438", "answer": 2439}"#,
            r#""2439" does not occur"#,
        ),
        (br#"{"label": 1, "tokens": [1, 320]}"#, "outside this model's vocabulary of 320"),
        (br#"{"label": 1, "tokens": []}"#, "the sequence is empty"),
        (br#"{"label": 1, "messages": []}"#, "is empty"),
        (br#"{"label": 1, "messages": [{"role": "tool", "content": "5"}]}"#, "cannot speak first"),
    ];
    let (scratch, good) = (Scratch::new(), requests(mistakes.len()));
    let expected = records(&scratch.score_file(&good, "").succeeds());
    let pairs = mistakes.iter().zip(good.lines());
    let input =
        pairs.flat_map(|((bad, _), good)| [bad, &b"\n\n"[..], good.as_bytes(), b"\n"].concat());
    let run = scratch.score_file(input.collect::<Vec<_>>(), "");
    let results = records(&run.ends(1, &["scored 10 of 20 requests; first error: line 1: broken"]));
    assert_eq!(results.len(), 20);
    for (at, (pair, mut expected)) in results.chunks(2).zip(expected).enumerate() {
        let error = pair[0]["error"].as_str().unwrap();
        assert_has(error, &[&format!("line {}: ", 3 * at + 1), mistakes[at].1]);
        assert_eq!([&pair[0]["id"], &pair[0]["label"]], [2 * at + 1, 1]);
        expected["id"] = json!(2 * at + 2);
        assert_eq!(pair[1], expected);
    }
}

#[test]
fn array_that_is_cut_short_keeps_its_results_and_fails() {
    let run = Scratch::new().score_file("[{\"tokens\": [1, 2]},\n", "");
    let results = records(&run.ends(1, &["line 2: the array has no closing ]"]));
    assert_eq!(results[0]["token_count"], 2);
}

/// Logged calls, parts, null content, tools, template syntax and spelt-out special tokens.
#[test]
fn chat_logs_score_as_the_token_ids_that_transformers_gives() {
    let scratch = Scratch::new();
    let is_ours = |case: &Value| {
        case["copy"]["chat_template.jinja"] == "turns.jinja"
            && case["write"]["tokenizer_config.json"]["tokenizer_class"] == "GPT2Tokenizer"
    };
    let case = records(&read_data("text/cases.jsonl")).into_iter().find(is_ours).unwrap();
    let as_tokens = lines(case["expected"].as_array().unwrap().iter().map(|expected| {
        let sequences = expected["tokens"].as_array().map_or(&[][..], Vec::as_slice);
        json!({"tokens": sequences.first(), "variants": sequences.get(1..)})
    }));
    // The template refuses the last conversation.
    let [by_text, by_tokens] = [read_data("text/requests.jsonl"), as_tokens]
        .map(|input| records(&scratch.score_file(input, "").ends(1, &["scored 13 of 14"])));
    for (text, tokens) in by_text.iter().zip(&by_tokens) {
        for key in STATISTICS.into_iter().chain(["token_count", "normalized"]) {
            assert_eq!(text[key], tokens[key], "{key} of {}", text["id"]);
        }
        let is_warned = text["warnings"].to_string().contains("special_token_in_text");
        assert_eq!(is_warned, text["id"] == "special token");
    }
}
