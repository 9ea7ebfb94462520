//! A client of the scheduler that answers a list of questions, and the loading of what that needs.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::Engine;
use super::scheduler::{Event, Scheduler, Ticket};
use crate::checkpoint::{head_tensors, stop_tokens};
use crate::error::{Error, Result};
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

    /// As [`Scheduler::answer_all`], on a scheduler of its own.
    pub(crate) fn decode(
        &self,
        questions: &[(&Request, u64)],
        generation: &Generation,
        deliver: Deliver,
    ) -> Result<()> {
        self.scheduler().answer_all(questions, generation, deliver)
    }

    pub(crate) fn stops(&self) -> Result<&[u32]> {
        if let Some(stops) = self.stops.get() {
            return Ok(stops);
        }
        let mut stops = self.files.as_ref().map(stop_tokens).transpose()?.unwrap_or_default();
        stops.extend(self.encoder.stop_tokens());
        Ok(self.stops.get_or_init(|| stops))
    }

    pub(crate) fn load_head(&self) -> Result<()> {
        if self.pass.has_head() {
            return Ok(());
        }
        let tensors =
            self.files.as_ref().map(|files| head_tensors(files, &self.description)).transpose()?;
        self.pass.load_head(&self.description, tensors.as_ref().map(|(it, name)| (&**it, *name)))
    }
}

impl Scheduler<'_> {
    /// Answers questions on a scheduler that has no other requests. Each question comes with its
    /// sample's number. Answers are delivered as they end, in any order. Without questions it only
    /// checks the options and loads the head.
    pub(crate) fn answer_all(
        &mut self,
        questions: &[(&Request, u64)],
        generation: &Generation,
        deliver: Deliver,
    ) -> Result<()> {
        let tickets = self.submit_questions(questions, generation)?;
        self.deliver_all(tickets, deliver)
    }

    /// Steps until each of these requests has been delivered, or until `deliver` or an error that
    /// concerns more than one request stops the rest.
    pub(super) fn deliver_all(
        &mut self,
        tickets: Vec<Result<Ticket>>,
        deliver: Deliver,
    ) -> Result<()> {
        let (mut open, mut ended) = (BTreeMap::new(), Vec::new());
        for (index, ticket) in tickets.into_iter().enumerate() {
            match ticket {
                Ok(ticket) => _ = open.insert(ticket, index),
                Err(refusal) => ended.push((index, Err(refusal))),
            }
        }
        let stopped = loop {
            let flow = ended.drain(..).try_for_each(|(index, answer)| match answer {
                Ok(_) | Err(Error::Request(_) | Error::OutOfMemory(_)) => {
                    deliver(index, answer).map_break(Ok)
                }
                Err(error) => ControlFlow::Break(Err(error)),
            });
            if flow.is_break() || self.is_idle() {
                break flow.break_value();
            }
            ended.extend(self.step().into_iter().filter_map(|event| match event {
                Event::Answered { ticket, answer } => Some((open.remove(&ticket)?, Ok(*answer))),
                Event::Failed { ticket, error } => Some((open.remove(&ticket)?, Err(error))),
                _ => None,
            }));
        };
        open.into_keys().for_each(|ticket| _ = self.cancel(ticket));
        stopped.unwrap_or(Ok(()))
    }
}
