//! `gramlens study probes`. The tests make the labels, and so know the figures.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::harness::{Live, Run, Scratch, assert_has, lines, records, wait_until};
use crate::server::{Call, Server, completion, http};

/// `model` and `other` repeat their prompt's last token, which is their sign here. `noisy` has
/// short answers that differ from sample to sample.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    for (name, checkpoint, sign) in
        [("model", "qwen3", '='), ("other", "qwen3", '+'), ("noisy", "gemma3-text", '=')]
    {
        scratch.add_model(name, checkpoint);
        // Without the opening, which is hundreds of tokens in a tokenizer of bytes.
        let template = "{% for it in messages[-1 if add_generation_prompt else -2:] %}\
                        {{ it.content }}{{ 'SIGN' if it.role == 'user' else '</s>' }}{% endfor %}";
        let template = template.replace("SIGN", &sign.to_string());
        scratch.write(&format!("{name}/chat_template.jinja"), template);
    }
    let stops = json!({"eos_token_id": Vec::from_iter((0..320).step_by(7))});
    scratch.write("noisy/generation_config.json", stops.to_string());
    scratch
}

/// The even questions say "easy" and the odd ones "hard". Where `model` is right, `other` is wrong.
fn set(numbers: Range<usize>, is_right: fn(usize) -> bool) -> String {
    lines(numbers.map(|at| {
        let question = format!("{} {at}", ["easy", "hard"][at % 2]);
        json!({"question": question, "answer": if is_right(at) { "=" } else { "+" }.repeat(32)})
    }))
}

fn is_easy(number: usize) -> bool {
    number.is_multiple_of(2)
}

fn command(scratch: &Scratch, words: &str) -> Command {
    scratch.keyless_command(&format!("study probes --device cpu {words}"))
}

fn study(scratch: &Scratch, words: &str) -> Run {
    Run::of(&mut command(scratch, words))
}

/// The value, and the count of answers, in the row that starts so.
#[track_caller]
fn figure(results: &str, start: &str) -> (f64, usize) {
    let row = results.lines().find_map(|row| row.strip_prefix(&format!("{start},")));
    let cells: Vec<_> = row.unwrap_or_else(|| panic!("{start} in {results}")).split(',').collect();
    (cells[0].parse().unwrap(), cells[3].parse().unwrap())
}

#[test]
fn whole_study_gives_the_figures_that_its_labels_were_made_for() {
    let scratch = scratch();
    // Nothing can be learned of the first set, so its networks stop early. Four questions are in both.
    scratch.write("a.jsonl", set(10..34, |at| at % 8 >= 4));
    scratch.write("b.jsonl", set(30..54, is_easy));
    let words = "-m model -m other --fallback other --held-out 20 -o runs/1 a.jsonl b.jsonl";
    let table = study(&scratch, words).ends(0, &["of disk", "the report is runs/1/report.html"]);
    assert_has(&table, &["combined risk", "HaloScope", "EigenScore", "1.000 [1.000, 1.000]"]);

    let results = scratch.read("runs/1/results.csv");
    for (start, value, answers) in [
        ("labels,b,,,right", 12.0, 24),
        ("main,b,combined risk,,auroc", 1.0, 24),
        ("main,b,question probe,,auroc", 1.0, 24),
        ("main,b,bag of words,,auroc", 1.0, 24),
        // All samples are alike.
        ("main,b,semantic entropy,,auroc", 0.5, 20),
        ("main,b,EigenScore,,combined_lead", 0.5, 20),
        ("held_out,b,answer probe,,auroc", 1.0, 20),
        ("rejection,b,combined risk,0.5,accuracy", 1.0, 24),
        ("routing,b,question probe,0,accuracy", 0.5, 20),
        ("routing,b,question probe,0.5,accuracy", 1.0, 20),
        ("routing,b,question probe,0.8,accuracy", 0.7, 20),
        ("fallback,b,,,accuracy", 0.5, 20),
        ("transfer,b,answer probe,b,auroc", 1.0, 24),
        ("model,a,,model,accuracy", 0.5, 20),
        ("model,a,,other,accuracy", 0.5, 20),
    ] {
        assert_eq!(figure(&results, start), (value, answers), "{start}");
    }
    for (start, answers) in [
        ("transfer,b,answer probe,a,auroc", 20),
        ("transfer,a,answer probe,b,auroc", 20),
        ("transfer,a,answer probe,all sets,auroc", 24),
        ("model,a,combined risk,other,auroc", 20),
        ("layer,a,question probe,1,auroc", 24),
        ("fraction,a,answer probe,0.25,auroc", 24),
        ("pooling,a,mlp,pca,auroc", 24),
        ("architecture,a,transformer,1 x 64,lead_over_linear", 5),
    ] {
        assert_eq!(figure(&results, start).1, answers, "{start}");
    }
    // Ten samples cost ten answers, less the prompt that they share.
    let [greedy, sampling, combined] = ["the greedy answer itself", "EigenScore", "combined risk"]
        .map(|method| figure(&results, &format!("held_out,b,{method},,flops")).0);
    assert!((7.0 * greedy..10.0 * greedy).contains(&sampling) && combined < greedy);

    let page = scratch.read("runs/1/report.html");
    assert_has(&page, &["The probe study on model", "Routing to a larger model", "By layer: a"]);
    assert!(!page.contains("has not ended") && !page.contains("NaN"));
    // The second model has answered as the fallback.
    assert!(!scratch.path("runs/1/a.model-2.jsonl").exists());

    assert_eq!(study(&scratch, words).succeeds(), table);
    assert_eq!(scratch.read("runs/1/results.csv"), results);
}

/// As the fallback it says "Lima", which it judges right. It also takes any answer to an easy
/// question for right, and any two for the same.
fn reply(call: &Call) -> String {
    completion(match call.text() {
        _ if call.body["model"] == "big" => "Lima",
        text if text.contains("easy") || text.contains(r#"Response: "Lima""#) => "yes",
        _ => "no",
    })
}

#[test]
fn run_with_a_judge_and_a_fallback_behind_a_url_ends_the_same_after_kills() {
    let scratch = scratch();
    // The first set is too small for the slow ablations.
    scratch.write("few", set(0..2, is_easy));
    scratch.write("b", set(30..54, is_easy));
    let stall = Arc::new(Mutex::new(None::<fn(&Call) -> bool>));
    let server = Server::start({
        let stall = stall.clone();
        move |call| (!stall.lock().unwrap().is_some_and(|at| at(call))).then(|| reply(call))
    });
    let words = |folder| {
        let url = &server.url;
        format!(
            "-m noisy few b -o {folder} --held-out 4 --judge {url} --fallback {url} --fallback-model big"
        )
    };
    let table = study(&scratch, &words("whole")).succeeds();
    let results = scratch.read("whole/results.csv");
    for (start, value, answers) in [
        ("labels,b,,,right", 12.0, 24),
        ("main,b,bag of words,,auroc", 1.0, 24),
        ("main,b,semantic entropy,,auroc", 1.0, 4),
        ("routing,b,perplexity,0,accuracy", 0.5, 4),
        ("routing,b,perplexity,1,accuracy", 1.0, 4),
    ] {
        assert_eq!(figure(&results, start), (value, answers), "{start}");
    }
    // Its cost is unknown.
    assert!(!results.contains("routing,b,perplexity,1,flops"));
    assert_has(
        &scratch.read("whole/report.html"),
        &["model-labelled", "share sent to the fallback"],
    );

    // Among the answers, the samples' clusters, and the fallback's answers.
    let stops: [fn(&Call) -> bool; 3] = [
        |call| call.text().contains("easy 46"),
        |call| call.text().contains("First answer") && call.text().contains("easy 32"),
        |call| call.body["model"] == "big" && call.text() == "hard 33",
    ];
    for is_stop in stops {
        *stall.lock().unwrap() = Some(is_stop);
        let (before, _killed) =
            (server.calls().len(), Live::start(command(&scratch, &words("cut"))));
        wait_until(|| server.calls()[before..].iter().any(is_stop));
    }
    assert_has(&scratch.read("cut/report.html"), &["The main table", "has not ended"]);
    // Some of each kind of piece are damaged.
    let kept = fs::read_dir(scratch.path("cut/kept")).unwrap().map(|it| it.unwrap().path());
    for path in BTreeSet::from_iter(kept).iter().step_by(2) {
        let bytes = fs::read(path).unwrap();
        fs::write(path, &bytes[..bytes.len().saturating_sub(1)]).unwrap();
    }
    *stall.lock().unwrap() = None;
    assert_eq!(study(&scratch, &words("cut")).ends(0, &["after 24 records"]), table);
    assert_eq!(scratch.read("cut/results.csv"), results);

    let calls = server.calls().len();
    assert_eq!(study(&scratch, &words("cut")).succeeds(), table);
    assert_eq!(server.calls().len(), calls);
}

#[test]
fn failures_of_the_judge_are_told_with_their_cure() {
    let scratch = scratch();
    scratch.write("a", set(0..4, is_easy));
    let with = |fails: &'static str, folder: &str| {
        let server = Server::start(move |call| match call.text().contains(fails) {
            true => Some(http("400 Bad Request", "{}")),
            false => Some(reply(call)),
        });
        study(&scratch, &format!("-m noisy a -o {folder} --judge {} --judge-model j", server.url))
    };
    with("Question", "none").fails(1, &["nothing to study", "delete none/a.answers.jsonl"]);
    with("hard 3", "some").ends(1, &["delete some/a.answers.jsonl"]);
    assert_has(&scratch.read("some/report.html"), &["1 of 4 questions could not be judged"]);
    assert_eq!(figure(&scratch.read("some/results.csv"), "labels,a,,,unlabelled"), (1.0, 4));

    fs::remove_file(scratch.path("some/a.answers.jsonl")).unwrap();
    with("no question", "some").succeeds();
    assert_eq!(figure(&scratch.read("some/results.csv"), "labels,a,,,unlabelled"), (0.0, 4));
}

#[test]
fn study_stops_without_its_fallback_and_goes_on_without_one_refused_question() {
    let scratch = scratch();
    scratch.write("a", set(0..4, is_easy));
    let with = |answer: fn(&Call) -> String| {
        let server = Server::start(move |call| Some(answer(call)));
        let words = format!("--fallback {} --fallback-model big", server.url);
        study(&scratch, &format!("-m model a -o out --held-out 2 {words}"))
    };
    with(|_| http("402 No credit", "")).fails(1, &["refuses all calls", "the same command again"]);
    with(|call| if call.text().contains("hard 1") { http("400 Bad", "") } else { reply(call) })
        .ends(1, &["1 questions of a are not routed; the fallback failed", "the report is"]);
    with(reply).succeeds();
}

#[test]
fn set_with_one_class_gets_its_counts_and_the_reasons_for_having_no_figures() {
    let scratch = scratch();
    scratch.write("a", set(0..30, |_| false));
    let words = "-m model -m other --fallback other a -o out --limit 5";
    let said = ["every answer is wrong", "Nothing is routed in a", "1 questions of --held-out"];
    assert_has(&study(&scratch, words).ends(0, &said), &["there is no AUROC"]);
    assert_has(&scratch.read("out/report.html"), &said);
    let results = scratch.read("out/results.csv");
    assert_eq!(figure(&results, "labels,a,,,wrong"), (5.0, 5));
    assert_eq!(figure(&results, "fallback,a,,,accuracy"), (1.0, 1));
    assert!(!results.contains("auroc"), "{results}");

    study(&scratch, &words.replace('5', "4")).fails(1, &["more records than", "another -o"]);
    study(&scratch, &format!("{words} --seed 1")).fails(1, &["--seed 0, not 1", "another -o"]);
    study(&scratch, &words.replace('5', "6")).ends(0, &["after 5 records"]);
    assert_eq!(records(&scratch.read("out/a.answers.jsonl")).len(), 6);
}

#[test]
fn name_of_a_set_stays_text() {
    let scratch = scratch();
    for name in ["<script>.jsonl", "=1.jsonl", "a,\"b\u{1b}.jsonl"] {
        scratch.write(name, set(0..2, is_easy));
    }
    let run = study(&scratch, "-m model -o out <script>.jsonl =1.jsonl a,\"b\u{1b}.jsonl");
    assert!(!run.stderr.contains('\u{1b}'));
    assert_has(&run.succeeds(), &["<script>", "=1", "a,\"b\\u{1b}"]);
    let page = scratch.read("out/report.html");
    assert!(page.contains("Accuracy of the rest: &lt;script&gt;") && !page.contains("<script"));
    let rows =
        ["\nmain,<script>,length,", "\nmain,'=1,length,", "\nmain,\"a,\"\"b\u{1b}\",length,"];
    assert_has(&scratch.read("out/results.csv"), &rows);
}

#[test]
fn mistakes_are_refused_before_any_answer() {
    let scratch = scratch();
    for name in ["a.jsonl", "A.json", "results.csv", "a.answers.jsonl"] {
        scratch.write(name, set(0..2, is_easy));
    }
    scratch.write("empty", "");
    scratch.write("broken", set(0..2, is_easy) + "{\"question\": ");
    scratch.write("bare", r#"{"question": "Who?"}"#);
    for (words, status, phrase) in [
        ("-o out", 2, "<SET>"),
        ("a.jsonl", 2, "--output"),
        ("a.jsonl -o out --limit 0", 2, "--limit"),
        ("a.jsonl -o out --fallback-model big", 2, "--fallback"),
        ("- -o out", 2, "regular file"),
        ("a.jsonl A.json -o out", 2, "two sets have the name A"),
        ("results.csv -o .", 2, "would overwrite the input"),
        ("a.jsonl a.answers.jsonl -o .", 2, "would overwrite the input"),
        ("a.jsonl -o empty", 1, "name a directory"),
        ("a.jsonl missing -o out", 1, "missing"),
        ("a.jsonl empty -o out", 1, "empty: it has no questions"),
        ("a.jsonl broken -o out", 1, "broken: line 3"),
        ("a.jsonl bare -o out", 1, r#"add "answer""#),
        ("a.jsonl -o out --fallback ./nowhere", 1, "--fallback"),
        ("a.jsonl -o out -m ./nowhere", 1, "nowhere"),
    ] {
        study(&scratch, &format!("-m model {words}")).fails(status, &[phrase]);
        assert!(!scratch.path("out/a.answers.jsonl").exists(), "{words}");
    }
    assert_eq!(scratch.read("results.csv"), set(0..2, is_easy));
}
