//! Generation for a command that goes on to study the answers.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};

use super::pipeline::Pipeline;
use super::question::Question;
use super::settings;
use crate::cli::input::Input;
use crate::cli::judging::Report;
use crate::cli::results::{Results, Settings};
use crate::engine::Engine;
use crate::generation::Generation;
use crate::request::Request;
use crate::spec::Precision;
use crate::study::judge::Judge;

/// All questions of a set. Refuses one that could not be answered, or whose answers not be judged.
pub(in crate::cli) fn questions(mut input: Input) -> Result<Vec<Request>> {
    let (mut requests, mut has_references) = (Vec::new(), false);
    while let Some(entry) = input.next_entry()? {
        let task = Question::new(&entry).task.map_err(|it| anyhow!("line {}: {it}", entry.line))?;
        has_references |= task.references().is_some();
        requests.push(task.request);
    }
    ensure!(!requests.is_empty(), "it has no questions");
    ensure!(has_references, r#"no question has a right answer to judge by: add "answer""#);
    Ok(requests)
}

/// Writes the files that `gramlens generate --resume` would.
pub(in crate::cli) struct Answering {
    pub engine: Arc<Engine>,
    pub judge: Arc<Judge>,
    pub precision: Precision,
}

impl Answering {
    /// Gives greedy answers to the questions that the file has none for, and the exit status.
    pub fn greedily(&self, path: &Path, input: Input) -> Result<u8> {
        self.complete(path, input, Generation::default(), 1, self.judge.clone())
    }

    /// The same with so many samples of each. Nothing reads their labels, so no model judges them.
    pub fn by_sampling(&self, path: &Path, input: Input, samples: u64, seed: u64) -> Result<u8> {
        let generation = Generation::default().temperature(1.0).seed(seed);
        self.complete(path, input, generation, samples, Judge::Match.into())
    }

    fn complete(
        &self,
        path: &Path,
        mut input: Input,
        generation: Generation,
        samples: u64,
        judge: Arc<Judge>,
    ) -> Result<u8> {
        if let Some(refusal) = self.engine.encoder.text_refusal() {
            bail!("{refusal}");
        }
        let engine = self.engine.clone();
        let pipeline = Pipeline { engine, generation, samples, fallback: None, judge };
        let settings =
            Settings { afresh: "with another -o", ..settings(&pipeline, self.precision) };
        let mut report = Report::new(Results::open(Some(path), true, settings)?);
        let begun = report.resume(&mut input, samples, |entry, sample, record| {
            Question::new(entry).has_record(sample, record)
        })?;
        pipeline.run(begun, input, &mut report)?;
        Ok(report.finish()?.say())
    }
}
