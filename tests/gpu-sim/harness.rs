//! Runs part of a test on the simulator. Include it with `#[path]`.
//!
//! The loader reads its search path only when a process starts, and a fault ends the process. So
//! the test starts itself again under `run`, and there executes just that part.

use std::process::Command;
use std::{env, fs, process, thread};

const INSIDE: &str = "GPU_SIM_HARNESS";
const FINISHED: &str = "gpu-sim: the test's body finished";

/// What became of a test's body.
pub struct Outcome {
    /// Whether the body ran to its end, and the process then succeeded.
    pub finished: bool,
    /// All that the process printed.
    pub output: String,
}

/// Runs `body` on the simulator with these variables set. A test can call this once.
pub fn simulate(variables: &[(&str, &str)], body: impl FnOnce()) -> Outcome {
    simulate_under(&["run"], variables, body)
}

/// The same under any script of `tests/gpu-sim`, which is the first word. Its options follow.
pub fn simulate_under(words: &[&str], variables: &[(&str, &str)], body: impl FnOnce()) -> Outcome {
    if env::var_os(INSIDE).is_some() {
        body();
        eprintln!("{FINISHED}");
        process::exit(0);
    }
    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    let result = Command::new(format!("{}/tests/gpu-sim/{}", env!("CARGO_MANIFEST_DIR"), words[0]))
        .args(&words[1..])
        .arg(env::current_exe().unwrap())
        .args([&test, "--exact", "--include-ignored", "--nocapture"])
        .env(INSIDE, "1")
        .envs(variables.iter().copied())
        .output()
        .expect("the script starts");
    let output = String::from_utf8_lossy(&[result.stdout, result.stderr].concat()).into_owned();
    Outcome { finished: result.status.success() && output.contains(FINISHED), output }
}

/// Runs `body`, which must succeed, and returns the file that `variable` asks the simulator for.
pub fn simulate_and_read(variable: &str, body: impl FnOnce()) -> String {
    simulate_and_read_with(&[], variable, body)
}

/// The same with further variables set.
pub fn simulate_and_read_with(
    variables: &[(&str, &str)],
    variable: &str,
    body: impl FnOnce(),
) -> String {
    // Not in the inner process, which exits without removing it.
    let file = env::var_os(INSIDE).is_none().then(|| tempfile::NamedTempFile::new().unwrap());
    let path = file.as_ref().map_or("", |file| file.path().to_str().unwrap());
    simulate(&[variables, &[(variable, path)]].concat(), body).assert_finished();
    fs::read_to_string(path).unwrap()
}

impl Outcome {
    #[track_caller]
    pub fn assert_finished(&self) {
        assert!(self.finished, "on the simulator:\n{}", self.output);
    }

    /// Asserts that the run failed with a fault whose report has all these parts.
    #[track_caller]
    pub fn assert_fault(&self, kind: &str, details: &[&str]) {
        let output = &self.output;
        assert!(!self.finished, "no fault was found:\n{output}");
        for part in [&*format!("gpu-sim: {kind}: ")].iter().chain(details) {
            assert!(output.contains(part), "{part:?} is not in:\n{output}");
        }
    }
}
