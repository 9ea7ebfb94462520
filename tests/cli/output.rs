//! Where results go: what `-o` never destroys, and outputs that fail.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;

use crate::harness::*;

#[test]
fn file_gets_what_standard_output_gets_in_place_of_its_old_contents() {
    let scratch = Scratch::new();
    let expected = scratch.score_file(requests(2), "").ends(0, &["scored 2 requests"]);
    scratch.write("out", "old\n".repeat(10_000));
    assert_eq!(scratch.score("in -o out").succeeds(), "");
    assert_eq!(scratch.read("out"), expected);
    assert_eq!(scratch.score("in -o -").succeeds(), expected);
    assert_eq!(scratch.score("in -o /dev/stdout").succeeds(), expected);
}

#[test]
fn output_never_destroys_an_input_under_any_name() {
    let (scratch, input) = (Scratch::new(), requests(1));
    scratch.write("in", &input);
    symlink("in", scratch.path("soft")).unwrap();
    for link in ["hard", "out.resume"] {
        fs::hard_link(scratch.path("in"), scratch.path(link)).unwrap();
    }
    let refusal = ["would overwrite the input"];
    for output in ["in", "model/../in", "soft", "hard", "out", "in --resume"] {
        scratch.score(&format!("in -o {output}")).fails(2, &refusal);
    }
    scratch.score("--template in -o soft").fails(2, &refusal);
    let open = || File::options().read(true).append(true).open(scratch.path("in")).unwrap();
    Run::of(scratch.score_command("-o in").stdin(open())).fails(2, &refusal);
    Run::of(scratch.score_command("in").stdout(open())).fails(2, &refusal);
    assert_eq!(scratch.read("in"), input);
}

#[test]
fn run_that_fails_to_start_keeps_an_earlier_result() {
    let scratch = Scratch::new();
    scratch.score_file(requests(2), "-o out").succeeds();
    scratch.write("table.csv", "q,a\n");
    let state = || ["out", "out.resume"].map(|name| scratch.read(name));
    let earlier = state();
    for (words, status) in [
        ("absent", 1),
        ("table.csv", 1),
        ("in --model absent", 1),
        ("in --device cuda:999", 1),
        ("in --template absent", 1),
        ("in --layers 3", 2),
    ] {
        scratch.score(&format!("{words} -o out")).fails(status, &["error"]);
        assert_eq!(state(), earlier, "{words}");
    }
    // A pipe is first read when the output is already open.
    let mut live = Live::start(scratch.score_command("-o out --precision fast"));
    live.send("PK\x03\x04");
    live.wait().fails(1, &["ZIP file"]);
    assert_eq!(state(), earlier);
}

#[test]
fn model_that_can_score_nothing_keeps_an_earlier_result() {
    let scratch = Scratch::new();
    scratch.score_file(requests(2), "-o out").succeeds();
    let earlier = scratch.read("out");
    fs::remove_file(scratch.path("model/chat_template.jinja")).unwrap();
    scratch.score("in -o out").fails(1, &["no chat template", "out is kept"]);
    assert_eq!(scratch.read("out"), earlier);
    // Where nothing is lost, the errors are the results.
    scratch.score("in -o new").ends(1, &["scored 0 of 2"]);
    assert_eq!(records(&scratch.read("new")).len(), 2);
}

#[test]
fn output_that_cannot_exist_is_refused_before_a_model_is_looked_for() {
    let scratch = Scratch::new();
    for (output, cure) in [("new/out", "make its directory"), ("model", "name a file")] {
        let run = scratch.score(&format!("--model absent -o {output}"));
        run.fails(1, &[&format!("cannot write {output}"), cure]);
    }
}

#[test]
fn second_run_cannot_write_into_the_firsts_file() {
    let scratch = Scratch::new();
    scratch.write("out", "");
    let mut first = Live::start(scratch.score_command("-o out"));
    first.send(requests(1));
    wait_until(|| scratch.read("out").ends_with('\n'));
    for words in ["-o out", "-o out --resume"] {
        scratch.score_file(requests(2), words).fails(1, &["another run is writing it"]);
    }
    first.close_input().wait().succeeds();
    assert_eq!(records(&scratch.read("out")).len(), 1);
}

#[test]
fn closed_pipe_ends_quietly() {
    let scratch = Scratch::new();
    // More than a pipe holds, in case another test's child has the reading end for a moment.
    scratch.write("in", format!(r#"{{"tokens": [1], "note": "{}"}}"#, "a".repeat(1 << 20)));
    let (_, writer) = io::pipe().unwrap();
    let run = Run::of(scratch.score_command("in").stdout(writer));
    assert_eq!((run.status, &*run.stderr), (Some(0), ""));
}

#[test]
fn closed_stderr_costs_no_result() {
    let scratch = Scratch::new();
    let expected = scratch.score_file(requests(1), "").succeeds();
    let (_, writer) = io::pipe().unwrap();
    assert_eq!(Run::of(scratch.score_command("in").stderr(writer)).succeeds(), expected);
}

#[test]
fn full_disk_ends_loudly_even_while_the_input_is_idle() {
    let scratch = Scratch::new();
    let mut live = Live::start(scratch.score_command("-o /dev/full"));
    live.send(requests(1));
    live.wait().fails(1, &["cannot write /dev/full", "No space left"]);

    scratch.write("in", requests(1));
    let full = File::options().write(true).open("/dev/full").unwrap();
    let run = Run::of(scratch.score_command("in").stdout(full));
    run.fails(1, &["cannot write the results", "No space left"]);
}
