//! `bench` and `selftest`. No test here depends on how long anything takes.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Run, Scratch, assert_has, lines, records};

const QUICK: &str = "--device cpu --seconds 0";

fn simulated(words: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu-sim/run"));
    command.arg(env!("CARGO_BIN_EXE_gramlens")).args(words.split_whitespace());
    command
}

fn report(scratch: &Scratch, words: &str) -> Value {
    records(&Run::of(&mut scratch.command(&format!("bench {QUICK} --json {words}"))).succeeds())
        .remove(0)
}

#[test]
fn bench_counts_rows_and_operations() {
    let scratch = Scratch::new();
    let request = |last| json!({"tokens": [1, 2, 3, last], "variants": [[1, 2, 9, last]]});
    scratch.write("in", lines([request(4), request(5)]));
    let report = report(&scratch, "--model model in --layers 1");
    assert_eq!([&report["requests"], &report["tokens"], &report["rows"]], [2, 16, 8]);
    // Two blocks of width 72, with 6 + 2 + 2 heads of 16 and 100 gated units.
    let weights = 2 * 72 * (10 * 16 + 6 * 16 + 3 * 100);
    let rate = |key: &str| report[key].as_f64().unwrap();
    let per_request = rate("flops_per_second") / rate("requests_per_second");
    assert_eq!(per_request.round(), f64::from(2 * weights * 8 / 2));
    assert_eq!(report["batch"]["stage_seconds"].as_object().unwrap().len(), 10);
}

#[test]
fn bench_counts_each_probes_operations_against_a_tokens() {
    let scratch = Scratch::new();
    scratch.write("in", lines([json!({"prompt": "Why?"}), json!({"tokens": [5, 6]})]));
    let report = report(&scratch, "--model model in --generate --new-tokens 3");
    assert_eq!([&report["questions"], &report["new_tokens"]], [2, 3]);
    let token = 2 * (3 * 72 * (10 * 16 + 6 * 16 + 3 * 100) + 72 * 320);
    assert_eq!(report["token_flops"], f64::from(token));
    let [linear, mlp, transformer] = [0, 1, 2].map(|at| &report["probes"][at]);
    let pooling = 72 * linear["tokens"].as_i64().unwrap() as i32;
    assert_eq!(linear["share_of_token_flops"], f64::from(2 * 72 + pooling) / f64::from(token));
    assert_eq!(mlp["flops"], f64::from(2 * (72 * 256 + 2 * 256 * 256 + 256) + pooling));
    assert_eq!(transformer["architecture"], "transformer");
}

#[test]
fn bench_writes_the_random_requests_that_it_times() {
    let scratch = Scratch::new();
    let write = "bench --shape tiny --device cpu --requests 32 --write-requests in";
    Run::of(&mut scratch.command(write)).succeeds();
    let [random, read] =
        ["--requests 32", "in"].map(|it| report(&scratch, &format!("--shape tiny {it}")));
    assert_eq!((&random["rows"], &read["tokens"]), (&read["rows"], &json!(32 * 7 * 63)));
    assert!((1900..=1916).contains(&read["rows"].as_u64().unwrap()));
}

#[test]
fn bench_names_what_it_cannot_time() {
    let scratch = Scratch::new();
    let run = |words| Run::of(&mut scratch.command(&format!("bench {QUICK} {words}")));
    run("").fails(2, &["--model"]);
    run("--model model --shape tiny").fails(2, &["--shape"]);
    run("--eigenvalues 9 --layers 1").fails(2, &["--layers"]);
    run("--model model --write-requests out").fails(2, &["--write-requests"]);
    run("--shape huge").fails(1, &["llama-3.1-8b"]);
    scratch.write("in", "\n");
    run("--shape tiny in").fails(1, &["no requests"]);
    scratch.write("in", "{\"tokens\": [1]}\n{\"tokens\": [320]}\n");
    run("--shape tiny in").fails(1, &["line 2", "vocabulary"]);
    assert_has(&run("--eigenvalues 9 --matrices 3").succeeds(), &["matrices a second"]);
}

#[test]
fn selftest_runs_the_chosen_checks_and_refuses_an_empty_choice() {
    let scratch = Scratch::new();
    let run = |filter| Run::of(&mut scratch.command(&format!("selftest --device cpu {filter}")));
    assert_has(&run("linear/one-row").succeeds(), &["portable", "cpu/exact/", "cpu/fast/"]);
    run("nothing").fails(2, &["no check"]);
    let cuda = Run::of(&mut simulated("selftest --device cuda ptx/")).succeeds();
    assert_has(&cuda, &["cuda/exact/ptx/mma_f64", "checks passed"]);
}

#[test]
fn auto_takes_a_usable_gpu_and_says_why_it_passes_over_another() {
    let scratch = Scratch::new();
    scratch.write("in", "{\"tokens\": [1, 2, 3]}\n");
    let run = |chip| {
        let mut command = simulated("score --model model in");
        Run::of(command.current_dir(scratch.path("")).env("GPU_SIM_CHIP", chip))
    };
    run("sm_90").ends(0, &["running on cuda:0 ("]);
    run("sm_75").ends(0, &["running on cpu (", "compute capability 7.5"]);
}
