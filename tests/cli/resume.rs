//! `-o FILE --resume`.

use std::fs;

use crate::harness::*;

/// Five records in `in`, of which the second is broken, and their results in `out`.
fn finished() -> (Scratch, String) {
    let scratch = Scratch::new();
    let input = requests(4).replacen('\n', "\n{\"id\": \"é\", \"prompt\": \"cut\n\n", 1);
    scratch.score_file(input, "-o out").ends(1, &["scored 4 of 5"]);
    let whole = scratch.read("out");
    (scratch, whole)
}

/// Where each line ends.
fn line_ends(text: &str) -> Vec<usize> {
    text.match_indices('\n').map(|(at, _)| at + 1).collect()
}

#[test]
fn killed_run_continues_to_the_same_bytes() {
    let (scratch, input) = (Scratch::new(), requests(10));
    let whole = scratch.score_file(&input, "").succeeds();
    scratch.write("out", "");
    let mut live = Live::start(scratch.score_command("-o out"));
    live.send(&input[..line_ends(&input)[2]]);
    wait_until(|| fs::metadata(scratch.path("out")).unwrap().len() > 0);
    live.send(&input[line_ends(&input)[2]..line_ends(&input)[8]]);
    drop(live);
    scratch.score("in -o out --resume").ends(0, &["resuming after"]);
    assert_eq!(scratch.read("out"), whole);
}

#[test]
fn file_cut_anywhere_continues_to_the_same_bytes() {
    let (scratch, whole) = finished();
    let ends = line_ends(&whole);
    let inside_a_character = ends[2] + whole[ends[2]..].find('😀').unwrap() + 1;
    for (cut, kept) in [
        (0, 0),
        (9, 0),
        (ends[0] - 1, 0),
        (ends[0], 1),
        (ends[1], 2),
        (inside_a_character, 3),
        (ends[4], 5),
    ] {
        scratch.write("out", &whole.as_bytes()[..cut]);
        // An earlier error still counts, as in an unbroken run.
        let phrases = [&*format!("resuming after {kept} request"), "scored 4 of 5"];
        scratch.score("in -o out --resume").ends(1, &phrases);
        assert_eq!(scratch.read("out"), whole, "cut at {cut}");
    }
}

#[test]
fn finished_requests_are_not_scored_again() {
    let scratch = Scratch::new();
    let whole = scratch.score_file(requests(3), "").succeeds();
    scratch.score_file(requests(2), "-o out --resume").ends(0, &["resuming after 0"]);
    let mark = |text: &str| text.replacen(r#""token_count":"#, r#""token_count":99"#, 2);
    scratch.write("out", mark(&scratch.read("out")));
    // The input may have grown, and may come from a pipe.
    let mut live = Live::start(scratch.score_command("-o out --resume"));
    live.send(requests(3));
    live.close_input().wait().ends(0, &["resuming after 2", "scored 1 request "]);
    assert_eq!(scratch.read("out"), mark(&whole));
}

#[test]
fn changed_input_is_refused() {
    let (scratch, whole) = finished();
    let (input, part) = (scratch.read("in"), &whole[..line_ends(&whole)[2] + 9]);
    scratch.write("out", part);
    for (changed, phrase) in [
        (input.replace("× 21", "× 12"), "its line 3 is not the result for line 4"),
        (input.replacen(r#","answer":40"#, "", 1), "its line 1 is not"),
        (input.replacen('}', r#","label":1}"#, 1), "its line 1 is not"),
        (input.replace("\"cut", "\"a\", \"response\": \"b\"}"), "its line 2 is not"),
        (requests(1), "more results than the input has requests"),
    ] {
        let run = scratch.score_file(changed, "-o out --resume");
        run.fails(1, &["cannot resume out", phrase, "without --resume"]);
        assert_eq!(scratch.read("out"), part);
    }
}

#[test]
fn changed_model_or_options_are_refused_with_or_without_the_settings_file() {
    let (scratch, whole) = finished();
    let part = &whole[..line_ends(&whole)[1] + 9];
    scratch.write("out", part);
    scratch.add_model("other", "qwen3");
    for has_settings in [true, false] {
        for (words, phrase) in [
            ("--model other", "another model"),
            ("--template none", "another model, tokenizer or template"),
            ("--precision fast", "--precision exact, not fast"),
            ("--statistics hidden_score", "attention_score, not hidden_score"),
            ("--layers 0,2", "--layers unset, not 0,2"),
            ("--span response", "--span all, not response"),
            ("--ridge 0.5", "--ridge 0.0, not 0.5"),
        ] {
            let phrase = if has_settings { phrase } else { "does not repeat its last scores" };
            scratch.score(&format!("in -o out --resume {words}")).fails(1, &[phrase]);
            assert_eq!(scratch.read("out"), part);
        }
        assert_eq!(fs::remove_file(scratch.path("out.resume")).is_ok(), has_settings);
    }
    scratch.score("in -o out --resume").ends(1, &["resuming after 2"]);
    assert_eq!(scratch.read("out"), whole);
    assert!(scratch.path("out.resume").exists());
}

#[test]
fn model_is_known_by_its_contents_not_its_name() {
    let (scratch, _) = finished();
    scratch.add_model("copy", "llama");
    scratch.score("in -o out --resume --model copy").ends(1, &["resuming after 5"]);

    let mut weights = fs::read(scratch.path("copy/model.safetensors")).unwrap();
    *weights.last_mut().unwrap() ^= 1;
    scratch.write("copy/model.safetensors", weights);
    scratch.score("in -o out --resume --model copy").fails(1, &["another model"]);

    scratch.configure("rms_norm_eps", 0.5);
    scratch.score("in -o out --resume").fails(1, &["another model"]);
}

#[test]
fn file_that_holds_no_results_is_left_alone() {
    let scratch = Scratch::new();
    for contents in ["notes", "notes\n", &requests(1)] {
        scratch.write("out", contents);
        scratch.score_file(requests(2), "-o out --resume").fails(1, &["cannot resume out"]);
        assert_eq!(scratch.read("out"), contents);
    }
}

#[test]
fn settings_of_the_first_version_are_still_read() {
    let (scratch, _) = finished();
    let settings = scratch.read("out.resume");
    let model = &records(&settings)[0]["model"];
    let first = format!(
        r#"{{"version":1,"model":{model},"device":"cpu","precision":"exact","statistics":
        ["hidden_score","matrix_entropy","attention_score"],"layers":null,"span":"all","ridge":0.0}}"#
    );
    for (settings, phrase) in [
        (first.clone(), "resuming after 5"),
        (first.replace("cpu", "cuda"), "--device cuda, not cpu"),
        (first.replace(r#""version":1"#, r#""version":999"#), "a later version"),
    ] {
        scratch.write("out.resume", settings);
        scratch.score("in -o out --resume").ends(1, &[phrase]);
    }
}
