//! `gramlens study geometry`.

use serde_json::Value;

use crate::harness::{Run, Scratch, assert_has, records};

fn study(scratch: &Scratch, words: &str) -> Run {
    Run::of(&mut scratch.command(&format!("study geometry -m model --device cpu {words}")))
}

/// A model of one block, since the requests are long in a tokenizer of bytes.
fn shallow() -> Scratch {
    let scratch = Scratch::new();
    scratch.configure("num_hidden_layers", 1);
    scratch
}

/// By the definition: the share of pairs in which the faulty response is higher.
fn auroc(scores: &[Value], fault: &str, level: u64, value: impl Fn(&Value) -> f64) -> f64 {
    let of = |name: &str, level: u64| {
        let wanted = scores.iter().filter(|it| it["type"] == name && it["level"] == level);
        Vec::from_iter(wanted.map(&value))
    };
    let (rights, faulty) = (of("right", 0), of(fault, level));
    let wins = |high: &f64| {
        rights.iter().map(|low| f64::from(high > low) + f64::from(high >= low)).sum::<f64>()
    };
    faulty.iter().map(wins).sum::<f64>() / (2 * rights.len() * faulty.len()) as f64
}

#[test]
fn study_writes_its_files_and_a_killed_run_ends_the_same() {
    let scratch = shallow();
    let table = study(&scratch, "-o runs/a --limit 1").ends(0, &["scoring 57 requests"]);
    assert_has(&table, &["held out", "normalized.attention_score", "0.89 (31)", "length"]);
    let names = ["scores.jsonl", "results.csv", "summary.csv", "report.html", "auroc.svg"];
    let read = || names.map(|name| scratch.read(&format!("runs/a/{name}")));
    let files = read();
    let [lines, results, summary, page, chart] = &files;

    let scores = records(lines);
    for it in &scores {
        let is_normalized = it["type"] == "right" || it["type"] == "incorrectness";
        assert_eq!(it["normalized"].is_object(), is_normalized);
        // The template closes each turn with it.
        assert!(!it["response"].as_str().unwrap().contains("</s>"));
    }
    assert!(results.starts_with("domain,type,level,statistic,layer,auroc\n"));
    for (fault, statistic, layer, pointer, sign) in [
        ("incorrectness", "normalized.matrix_entropy", "0", "/normalized/matrix_entropy/0", 1.0),
        ("irrelevance", "attention_score", "0", "/attention_score/0", 1.0),
        ("incompleteness", "length", "", "/token_count", 1.0),
        ("repetition_control", "log_prob.mean", "", "/log_prob/mean", -1.0),
    ] {
        let value = |it: &Value| sign * it.pointer(pointer).unwrap().as_f64().unwrap();
        let row =
            format!("\nall,{fault},2,{statistic},{layer},{}", auroc(&scores, fault, 2, value));
        assert_has(results, &[&format!("{row}\n")]);
        assert_has(summary, &[&format!("{row},")]);
    }
    assert_has(page, &["The geometry study on model", "1 in history", "3 in all", "<svg"]);
    assert_has(chart, &["normalized.matrix_entropy", "raw matrix_entropy"]);

    let kept: usize = lines.split_inclusive('\n').take(54).map(str::len).sum();
    scratch.write("runs/a/scores.jsonl", &lines[..kept + 40]);
    scratch.write("runs/a/results.csv", "");
    for (words, cause) in [
        ("--limit 1 --seed 1", "another --seed"),
        ("--limit 2", "--limit"),
        ("--limit 1 --precision exact", "--precision fast, not exact"),
    ] {
        study(&scratch, &format!("-o runs/a {words}")).fails(1, &[cause, "with another -o"]);
    }
    assert_eq!(study(&scratch, "-o runs/a --limit 1").ends(0, &["54 requests, with 3"]), table);
    assert!(read() == files);
}

#[test]
fn cut_response_ends_with_the_end_of_text_token_where_the_template_adds_none() {
    let scratch = shallow();
    // Too few for any request, so that none takes time.
    scratch.configure("max_position_embeddings", 32);
    study(&scratch, "-o out --limit 1 --template none").fails(1, &["scored 0 of 57", "32 tokens"]);
    for request in records(&scratch.read("out/requests.jsonl")) {
        let is_ended = request["response"].as_str().unwrap().ends_with("</s>");
        assert_eq!(is_ended, request["type"] == "incompleteness");
    }
}

#[test]
fn study_refuses_before_scoring_what_would_fail_after_it_or_destroy_a_file() {
    let scratch = shallow();
    scratch.write("requests.jsonl", "mine");
    study(&scratch, "-o .").fails(1, &["holds other requests"]);
    study(&scratch, "-o requests.jsonl").fails(1, &["name a directory"]);
    assert_eq!(scratch.read("requests.jsonl"), "mine");
    std::fs::create_dir_all(scratch.path("out/report.html")).unwrap();
    study(&scratch, "-o out").fails(1, &["report.html: it is a directory"]);
    study(&scratch, "-o out --limit 0").fails(2, &["--limit"]);
}
