//! Questions in, answers out: decoding with a KV cache, through the same pass that scores.

mod alternatives;
mod combined;
mod job;
mod schedule;

use std::ops::ControlFlow;

use rayon::prelude::*;

use self::job::Asking;
use super::Engine;
use crate::checkpoint::{head_tensors, stop_tokens};
use crate::error::Result;
use crate::generation::{Answer, Generation};
use crate::request::Request;

/// Takes a question's index and what became of it, and may stop the run.
pub(crate) type Deliver<'a> = &'a mut dyn FnMut(usize, Result<Answer>) -> ControlFlow<()>;

impl Engine {
    /// Answers any number of questions, side by side. The answers are in the order of the questions,
    /// and one that fails loses no other. The first call loads the model's head.
    ///
    /// ```no_run
    /// use gramlens::{Engine, Generation, Probe, Request};
    ///
    /// let engine = Engine::builder("HuggingFaceTB/SmolLM2-135M-Instruct").load()?;
    /// let generation = Generation::default().probe(&Probe::load("probe.safetensors")?);
    /// for answer in engine.generate(&[Request::question("Who wrote Emma?")], &generation)? {
    ///     let answer = answer?;
    ///     println!("{:?}, with a risk of {:?}", answer.text(), answer.risk());
    /// }
    /// # Ok::<(), gramlens::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// A question fails with [`Error::Request`](crate::Error::Request) or
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory). Any other error fails the whole call.
    pub fn generate(
        &self,
        questions: &[Request],
        generation: &Generation,
    ) -> Result<Vec<Result<Answer>>> {
        let questions: Vec<_> = questions.iter().map(|question| (question, 0)).collect();
        let mut answers = Vec::new();
        self.decode(&questions, generation, &mut |index, answer| {
            answers.push((index, answer));
            ControlFlow::Continue(())
        })?;
        answers.sort_by_key(|(index, _)| *index);
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }

    /// Each question comes with its sample's number. Answers are delivered as they end, in any
    /// order. Without questions it only checks the options and loads the head.
    pub(crate) fn decode(
        &self,
        questions: &[(&Request, u64)],
        generation: &Generation,
        deliver: Deliver,
    ) -> Result<()> {
        let asking = self.asking(generation)?;
        let prepare = |(index, &(question, sample))| asking.job(index, question, sample);
        let prepared: Vec<_> = questions.par_iter().enumerate().map(prepare).collect();
        let mut jobs = Vec::new();
        for (index, job) in prepared.into_iter().enumerate() {
            match job {
                Ok(job) => jobs.push(job),
                Err(error) => {
                    if deliver(index, Err(error)).is_break() {
                        return Ok(());
                    }
                }
            }
        }
        match generation.probe.as_ref().filter(|probe| probe.combination().is_some()) {
            Some(probe) => combined::run(&asking, jobs, probe, deliver),
            None => schedule::run(&asking, jobs, deliver),
        }
    }

    fn asking<'a>(&'a self, generation: &'a Generation) -> Result<Asking<'a>> {
        generation.check()?;
        generation.probe.iter().try_for_each(|probe| self.check_probe(probe))?;
        self.load_head()?;
        Ok(Asking::new(self, generation, self.stops()?))
    }

    fn stops(&self) -> Result<&[u32]> {
        if let Some(stops) = self.stops.get() {
            return Ok(stops);
        }
        let mut stops = self.files.as_ref().map(stop_tokens).transpose()?.unwrap_or_default();
        stops.extend(self.encoder.end_of_text().map(|(token, _)| token));
        Ok(self.stops.get_or_init(|| stops))
    }

    pub(crate) fn load_head(&self) -> Result<()> {
        if self.pass.has_head() {
            return Ok(());
        }
        let tensors = self.files.as_ref().map(head_tensors).transpose()?;
        self.pass.load_head(&self.description, tensors.as_ref().map(|(it, name)| (it, *name)))
    }
}
