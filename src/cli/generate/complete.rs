//! Generation for a command that goes on to study the answers.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use gramlens_judge::Judge;
use gramlens_records::input::Input;
use gramlens_records::results::{Results, Settings};

use crate::cli::judging::{LabelledOutput, sum_up};
use crate::cli::tell;
use crate::engine::Engine;
use crate::generation::Generation;
use crate::pipeline::generate::{Generator, Sampler};
use crate::spec::Precision;

/// Writes the files that `gramlens generate --resume` would.
pub(in crate::cli) struct Answering {
    pub engine: Arc<Engine>,
    pub judge: Arc<Judge>,
    pub precision: Precision,
}

impl Answering {
    /// Gives greedy answers to those of the `count` questions that the file has none for, and the
    /// exit status.
    pub fn greedily(&self, path: &Path, input: Input, count: usize) -> Result<u8> {
        self.complete(path, input, count, Generation::default(), 1, self.judge.clone())
    }

    /// Draws `samples` answers to each question. Nothing reads their labels, so no model judges them.
    pub fn by_sampling(
        &self,
        path: &Path,
        input: Input,
        count: usize,
        samples: u64,
        seed: u64,
    ) -> Result<u8> {
        let generation = Generation::default().temperature(1.0).seed(seed);
        self.complete(path, input, count, generation, samples, Judge::Match.into())
    }

    fn complete(
        &self,
        path: &Path,
        mut input: Input,
        count: usize,
        generation: Generation,
        samples: u64,
        judge: Arc<Judge>,
    ) -> Result<u8> {
        let sampler = Sampler { engine: self.engine.clone(), generation, samples };
        sampler.check()?;
        let generator = Generator { sampler, fallback: None, judge };
        let settings = Settings { afresh: "with another -o", ..generator.settings(self.precision) };
        let results = Results::open(Some(path), true, settings.reading(&input), tell)?;
        let mut output = LabelledOutput::new(results);
        let begun = output.resume(&generator, &mut input)?;
        output.count_up_to(count * samples as usize);
        generator.run(begun, input, &mut |line| output.write(line))?;
        Ok(sum_up(&output.finish()?))
    }
}
