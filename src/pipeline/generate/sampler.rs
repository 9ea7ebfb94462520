//! Expands questions into their samples, and has the model answer them.

use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;

use gramlens_records::input::Entry;

use super::Question;
use crate::engine::{Engine, Scheduler};
use crate::error::{Error, Result};
use crate::generation::{Answer, Generation};

/// Several samples are meant to differ, while a single answer is greedy.
pub(crate) fn default_temperature(samples: u64) -> f32 {
    if samples > 1 { 1.0 } else { 0.0 }
}

/// A sample is one of the answers to a question. Each gets a record of its own.
#[derive(Clone)]
pub(crate) struct Sample {
    pub question: Arc<Question>,
    /// A question's samples are numbered from 0.
    pub number: u64,
}

/// A sampler holds a model and the options by which it answers.
#[derive(Clone)]
pub(crate) struct Sampler {
    pub engine: Arc<Engine>,
    pub generation: Generation,
    /// Each question gets this many samples.
    pub samples: u64,
}

impl Sampler {
    /// Refuses a model that cannot read text and a probe that is not the model's.
    pub fn check(&self) -> Result<()> {
        if let Some(refusal) = self.engine.encoder.text_refusal() {
            return Err(Error::Model(refusal.to_string()));
        }
        self.engine.generate(&[], &self.generation).map(drop)
    }

    pub fn question(&self, entry: &Entry) -> Question {
        Question::new(entry, self.generation.probe.as_ref())
    }

    /// Lists the questions' samples in the order of their records, less the first question's first
    /// `done`.
    pub fn expand(&self, questions: Vec<Question>, mut done: u64) -> Vec<Sample> {
        let samples_of = |question: Arc<Question>| {
            let numbers = mem::take(&mut done)..self.samples;
            numbers.map(move |number| Sample { question: question.clone(), number })
        };
        questions.into_iter().map(Arc::new).flat_map(samples_of).collect()
    }

    /// Gives `deliver` each sample's index with its answer, in any order, until `deliver` breaks.
    /// The samples of a question that could not be read get that error. `scheduler` is the engine's,
    /// and keeps its KV cache from one call to the next.
    pub fn answer(
        &self,
        scheduler: &mut Scheduler,
        samples: &[Sample],
        deliver: &mut dyn FnMut(usize, Result<Answer>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let (mut asked, mut indices) = (Vec::new(), Vec::new());
        let mut flow = samples.iter().enumerate().try_for_each(|(index, sample)| {
            match &sample.question.task {
                Ok(task) => asked.push((&task.request, sample.number)),
                Err(error) => return deliver(index, Err(error.clone())),
            }
            indices.push(index);
            ControlFlow::Continue(())
        });
        if flow.is_continue() {
            scheduler.answer_all(&asked, &self.generation, &mut |at, answer| {
                flow = deliver(indices[at], answer);
                flow
            })?;
        }
        Ok(flow)
    }
}
