//! Continuing a results file.
//!
//! Results repeat their requests' keys, so the file itself says which input it came from. What it
//! cannot say, the model and the options, is in a small file beside it. If that is lost, an
//! earlier result that comes out the same again is proof enough.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::output::{ResultsFile, head, json_line};
use super::{Outcome, Tally, located};
use crate::cli::input::{Entry, Input};
use crate::cli::terminal;
use crate::engine::Engine;
use crate::request::BROKEN_JSON;
use crate::spec::{Device, Precision, Span, Spec};

/// Of the settings file. Raise it when a key changes its meaning, and go on reading the old ones.
const VERSION: u32 = 1;

/// All that shapes a result besides its request. Each key but `version` is named for its option.
pub(super) struct Settings(Value);

/// Beside the file itself, by whichever link it is reached.
pub(super) fn settings_path(results: &Path) -> PathBuf {
    let mut path = fs::canonicalize(results).unwrap_or_else(|_| results.into()).into_os_string();
    path.push(".resume");
    path.into()
}

impl Settings {
    pub fn new(engine: &Engine, precision: Precision, spec: &Spec) -> Self {
        Self(json!({
            "version": VERSION,
            "model": engine.fingerprint(),
            "device": if engine.device() == Device::Cpu { "cpu" } else { "cuda" },
            "precision": precision.to_string(),
            "statistics": spec.statistics.iter().map(|each| each.name()).collect::<Vec<_>>(),
            "layers": spec.layers,
            "span": if spec.span == Span::All { "all" } else { "response" },
            "ridge": spec.ridge,
        }))
    }

    /// A failure here costs the run only its means to resume.
    pub fn save_beside(&self, results: &Path) {
        let path = settings_path(results);
        // Removed first, so that an earlier run's settings do not outlive a failed write.
        let _ = fs::remove_file(&path);
        if let Err(error) = fs::write(&path, format!("{}\n", self.0)) {
            let path = path.display();
            terminal::say(format_args!("cannot write {path}, which --resume needs: {error}"));
        }
    }

    fn check_against(&self, earlier: &Value) -> Result<()> {
        let mut settings = self.0.as_object().into_iter().flatten();
        match settings.find(|(key, value)| earlier[key] != **value) {
            None => Ok(()),
            Some((key, _)) if key == "version" => bail!("a later version of gramlens wrote it"),
            Some((key, _)) if key == "model" => {
                bail!("it was scored with another model, tokenizer or template")
            }
            Some((key, value)) => {
                bail!("it was scored with --{key} {}, not {}", shown(&earlier[key]), shown(value))
            }
        }
    }
}

fn shown(setting: &Value) -> String {
    match setting {
        Value::Null => "unset".into(),
        _ => setting.to_string().replace(['"', '[', ']'], ""),
    }
}

/// Reads past the requests that the file has results for, and marks those results to be kept.
/// The file is left as it is.
pub(super) fn skip_finished(
    results: &mut ResultsFile,
    input: &mut Input,
    engine: &Engine,
    spec: &Spec,
) -> Result<Tally> {
    let kept = verified(results, input, engine, spec).map_err(|cause| {
        let path = results.path.display();
        anyhow!(
            "cannot resume {path}: {cause:#}. Run as before, or without --resume to start again"
        )
    })?;
    results.cut = Some(kept.length);
    Ok(kept.tally)
}

/// The whole lines of a results file.
#[derive(Default)]
struct Kept {
    tally: Tally,
    length: u64,
    /// The last request that has scores, and its line.
    witness: Option<(Entry, Vec<u8>)>,
}

fn verified(
    results: &ResultsFile,
    input: &mut Input,
    engine: &Engine,
    spec: &Spec,
) -> Result<Kept> {
    if results.file.metadata()?.len() == 0 {
        return Ok(Kept::default());
    }
    let path = settings_path(&results.path);
    let earlier = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
    if let Some(earlier) = &earlier {
        results.settings.check_against(earlier)?;
    }
    let mut kept = skip(BufReader::new(&results.file), input)?;
    let is_repeated = |(entry, line): (Entry, Vec<u8>)| {
        let scores = entry.request().and_then(|request| engine.score(&request, spec));
        json_line(&Outcome { entry, scores }).as_bytes() == line
    };
    ensure!(
        earlier.is_some() || kept.witness.take().is_some_and(is_repeated),
        "{} is missing, and this model with these options does not repeat its last scores",
        path.display()
    );
    Ok(kept)
}

fn skip(mut results: impl BufRead, input: &mut Input) -> Result<Kept> {
    #[derive(serde::Deserialize)]
    struct Earlier {
        error: Option<String>,
    }

    let mut kept = Kept::default();
    loop {
        let mut line = Vec::new();
        results.read_until(b'\n', &mut line)?;
        // A line without its end was being written when the run was killed.
        if !line.ends_with(b"\n") {
            return Ok(kept);
        }
        let number = kept.tally.results + 1;
        let Earlier { error } =
            serde_json::from_slice(&line).map_err(|_| anyhow!("its line {number} is damaged"))?;
        let entry =
            input.next_entry()?.context("it has more results than the input has requests")?;
        ensure!(
            is_result_of(&entry, &line, error.as_deref()),
            "its line {number} is not the result for line {} of this input",
            entry.line
        );
        kept.length += line.len() as u64;
        if error.is_none() {
            kept.witness = Some((entry, line));
        }
        kept.tally.add(error);
    }
}

fn is_result_of(entry: &Entry, line: &[u8], error: Option<&str>) -> bool {
    let first_key = if error.is_some() { r#""error":"# } else { r#""token_count":"# };
    // A broken record has more to it than the keys that could be read: its error stands for that.
    let same_fault = match (&entry.fault, error) {
        (Some(fault), _) => error == Some(&located(entry, fault)),
        (None, Some(error)) => (error.strip_prefix(&located(entry, "")))
            .is_some_and(|cause| !cause.starts_with(BROKEN_JSON)),
        (None, None) => true,
    };
    same_fault && line.starts_with((head(entry) + first_key).as_bytes())
}
