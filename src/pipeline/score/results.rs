//! Scores as JSON Lines: writing them, counting them, and reading them back to resume.

use anyhow::Result;
use gramlens_judge::ChatModel;
use gramlens_records::BROKEN_JSON;
use gramlens_records::input::{Entry, Input};
use gramlens_records::results::{Results, Settings};
use gramlens_records::resume::{EarlierLine, Walk};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Scorer;
use crate::error::Error;
use crate::pipeline::device_kind;
use crate::pipeline::warnings::WarningCounts;
use crate::request::RequestRecord;
use crate::scores::Scores;
use crate::spec::{Precision, Span};

/// An outcome is an entry with its scores, or with the reason that it has none.
pub(crate) struct Outcome {
    pub entry: Entry,
    pub scores: Result<Scores, Error>,
}

impl Outcome {
    /// Writes the result as one line of JSON.
    pub fn line(&self) -> String {
        let own = match &self.scores {
            Ok(scores) => json!(scores),
            Err(error) => json!({"error": self.entry.located(error)}),
        };
        format!("{}{}\n", head(&self.entry), &own.to_string()["{".len()..])
    }
}

/// Writes the start of a result: its id and its request's keys, up to the comma before its own.
fn head(entry: &Entry) -> String {
    let id = entry.record.entries().find(|(key, _)| *key == "id");
    let id = id.map_or_else(|| entry.number.to_string(), |(_, id)| id.to_string());
    let others = entry.record.entries().filter(|(key, _)| *key != "id");
    let others: String =
        others.map(|(key, value)| format!("{}:{value},", Value::from(key))).collect();
    format!(r#"{{"id":{id},{others}"#)
}

/// Counts the results of an output, whichever run wrote them.
#[derive(Default)]
pub(crate) struct ScoreCounts {
    pub results: usize,
    pub errors: usize,
    pub first_error: Option<String>,
    /// So many of this run's requests are unlike the probe's training, and this is how the first is.
    pub unlike: Option<(usize, String)>,
    pub warnings: WarningCounts,
}

impl ScoreCounts {
    pub fn add(&mut self, Outcome { entry, scores }: &Outcome) {
        self.add_line(scores.as_ref().err().map(|error| entry.located(error)));
        let mut warnings = scores.iter().flat_map(Scores::warnings);
        self.warnings.add(warnings.clone().map(|it| (it.code(), it.message())));
        if let Some(first) = warnings.find(|it| it.is_unlike_training) {
            self.unlike.get_or_insert_with(|| (0, entry.located(first.message()))).0 += 1;
        }
    }

    fn add_line(&mut self, error: Option<String>) {
        self.results += 1;
        self.errors += usize::from(error.is_some());
        self.first_error = self.first_error.take().or(error);
    }
}

impl Scorer {
    pub fn settings(&self, precision: Precision) -> Settings {
        let Self { engine, spec, locator } = self;
        let mut options = json!({
            "version": 1,
            "model": engine.fingerprint(),
            "device": device_kind(engine),
            "precision": precision.to_string(),
            "statistics": spec.statistics.iter().map(|each| each.name()).collect::<Vec<_>>(),
            "layers": spec.layers,
            "span": if spec.span == Span::All { "all" } else { "response" },
            "ridge": spec.ridge,
        });
        if let Some(probe) = &spec.probe {
            let digest: String =
                Sha256::digest(probe.to_bytes()).iter().map(|it| format!("{it:02x}")).collect();
            options["probe"] = digest.into();
        }
        if let Some(perturb) = spec.perturb {
            options["perturb"] = json!(perturb);
        }
        if let Some(locator) = locator {
            options["locate"] = locator.fingerprint().into();
        }
        Settings::new("scored", options)
    }

    /// Reads `input` past the requests that `results` has lines for, and counts those lines.
    pub fn resume(&self, results: &mut Results, input: &mut Input) -> Result<ScoreCounts> {
        let mut counts = ScoreCounts::default();
        let walk = Walk {
            lines_per_entry: 1,
            too_long: "it has more results than the input has requests",
            keep: &mut |entry, _, line| {
                self.prepare(entry);
                counts.add_line(line.error.clone());
                is_result_of(entry, line)
            },
            redo: Some(&|entry| {
                let scores = self.request(&entry).and_then(|it| self.engine.score(&it, &self.spec));
                Outcome { entry, scores }.line()
            }),
        };
        results.resume(input, walk)?;
        Ok(counts)
    }
}

fn is_result_of(entry: &Entry, line: &EarlierLine<'_>) -> bool {
    let error = line.error.as_deref();
    let first_key = if error.is_some() { r#""error":"# } else { r#""token_count":"# };
    // A broken record has more to it than the keys that could be read: its error stands for that.
    let same_fault = match (&entry.fault, error) {
        (Some(fault), _) => error == Some(&entry.located(fault)),
        (None, Some(error)) => (error.strip_prefix(&entry.located("")))
            .is_some_and(|cause| !cause.starts_with(BROKEN_JSON)),
        (None, None) => true,
    };
    same_fault && line.text.starts_with(&(head(entry) + first_key))
}
