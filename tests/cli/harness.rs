//! A scratch directory with a tiny chat model, and ways to run the command in it.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

pub const STATISTICS: [&str; 3] = ["hidden_score", "matrix_entropy", "attention_score"];

/// A wait this long is a hang, however busy the machine.
const PATIENCE: Duration = Duration::from_secs(600);

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

pub fn read_data(name: &str) -> String {
    fs::read_to_string(data(name)).unwrap()
}

pub fn records(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

pub fn lines(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

/// So many distinct requests as JSON Lines, with text beyond ASCII and six variants each.
pub fn requests(count: usize) -> String {
    lines((20..20 + count).map(|number| {
        let (prompt, answer) = (format!("Où: 2 × {number} 😀?"), 2 * number);
        json!({"prompt": prompt, "response": format!("It is {answer}."), "answer": answer})
    }))
}

#[track_caller]
pub fn assert_has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

/// The raw values against the oracle's, within the tolerance of `exact`.
#[track_caller]
pub fn assert_matches_oracle(results: &[Value], expected: &str) {
    let tolerances: Value =
        serde_json::from_str(include_str!("../oracle/tolerances.json")).unwrap();
    let tolerance = tolerances["exact"]["raw worst"].as_f64().unwrap();
    let expected = records(&read_data(expected));
    assert_eq!(results.len(), expected.len());
    for (got, want) in results.iter().zip(&expected) {
        let id = &want["id"];
        assert_eq!((&got["id"], &got["token_count"]), (id, &want["token_count"]));
        for name in STATISTICS {
            let [got, want] = [got, want].map(|result| result[name].as_array().unwrap());
            let is_near = |(got, want): (&Value, &Value)| match (got.as_f64(), want.as_f64()) {
                (Some(got), Some(want)) => (got - want).abs() <= tolerance,
                _ => got == want,
            };
            let agrees = got.len() == want.len() && got.iter().zip(want).all(is_near);
            assert!(agrees, "{name} of {id} is {got:?}, not {want:?}");
        }
    }
}

pub struct Scratch(TempDir);

impl Scratch {
    /// Its `model` is the tiny Llama: 3 blocks, 320 token ids, at most 1,024 tokens.
    pub fn new() -> Self {
        let scratch = Self(TempDir::new().unwrap());
        scratch.add_model("model", "llama");
        scratch
    }

    /// Copies a tiny checkpoint, and gives it a byte-level tokenizer and a chat template.
    pub fn add_model(&self, name: &str, checkpoint: &str) {
        let folder = self.path(name);
        fs::create_dir_all(&folder).unwrap();
        for (from, to) in [
            (&*format!("models/{checkpoint}/config.json"), "config.json"),
            (&*format!("models/{checkpoint}/model.safetensors"), "model.safetensors"),
            ("text/bytes.tokenizer.json", "tokenizer.json"),
            ("text/turns.jinja", "chat_template.jinja"),
        ] {
            fs::write(folder.join(to), fs::read(data(from)).unwrap()).unwrap();
        }
        let settings =
            json!({"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "GPT2Tokenizer"});
        fs::write(folder.join("tokenizer_config.json"), settings.to_string()).unwrap();
    }

    /// Sets a key of `model`'s config.
    pub fn configure(&self, key: &str, value: impl Into<Value>) {
        let mut config: Value = serde_json::from_str(&self.read("model/config.json")).unwrap();
        config[key] = value.into();
        self.write("model/config.json", config.to_string());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `gramlens` with these words, in this directory, offline and with a cache of its own.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gramlens"));
        command.args(words.split_whitespace()).current_dir(self.0.path());
        command.env("HF_HUB_OFFLINE", "1").env("HF_HOME", self.path("home"));
        command.env("HF_HUB_CACHE", self.path("cache")).env_remove("HF_TOKEN");
        command.stdin(Stdio::null());
        command
    }

    /// `gramlens score`, of `model` and on the CPU unless the words say otherwise.
    pub fn score_command(&self, words: &str) -> Command {
        let mut command = self.command(&format!("score {words}"));
        for (option, default) in [("--model", "model"), ("--device", "cpu")] {
            if !words.contains(option) {
                command.args([option, default]);
            }
        }
        command
    }

    pub fn score(&self, words: &str) -> Run {
        Run::of(&mut self.score_command(words))
    }

    /// Scores `input` from the file `in`.
    pub fn score_file(&self, input: impl AsRef<[u8]>, words: &str) -> Run {
        self.write("in", input);
        self.score(&format!("in {words}"))
    }
}

/// A command that has ended.
#[derive(Debug)]
#[must_use]
pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }

    /// Asserts the exit status and that stderr has these phrases, and gives stdout.
    #[track_caller]
    pub fn ends(self, status: i32, phrases: &[&str]) -> String {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert_has(&self.stderr, phrases);
        self.stdout
    }

    #[track_caller]
    pub fn succeeds(self) -> String {
        self.ends(0, &[])
    }

    /// It stopped with a message, and without a result.
    #[track_caller]
    pub fn fails(self, status: i32, phrases: &[&str]) {
        assert_eq!(self.ends(status, phrases), "");
    }
}

/// A running command whose input stays open. Dropping it kills the command.
pub struct Live {
    child: Child,
    lines: Receiver<String>,
}

impl Live {
    pub fn start(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (stdout, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(|| {
            BufReader::new(stdout).lines().try_for_each(move |it| sender.send(it.ok()?).ok())
        });
        Self { child, lines }
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    /// The next line of output, with its end.
    pub fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("no result came") + "\n"
    }

    /// The most resident memory that it has had so far, in bytes.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        1024 * peak.trim_end_matches("kB").trim().parse::<u64>().unwrap()
    }

    pub fn close_input(mut self) -> Self {
        self.child.stdin = None;
        self
    }

    /// Waits for it to end by itself.
    pub fn wait(mut self) -> Run {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        Run {
            status: self.child.wait().unwrap().code(),
            stdout: self.lines.iter().map(|line| line + "\n").collect(),
            stderr: io::read_to_string(self.child.stderr.take().unwrap()).unwrap(),
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}
