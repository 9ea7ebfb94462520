//! A client of the scheduler that scores requests with one spec, in full batches and in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Engine;
use super::scheduler::{Event, Scheduler, Ticket};
use crate::error::Result;
use crate::readout::Readout;
use crate::scores::Scores;
use crate::sequence::Encoded;
use crate::spec::Spec;

/// A batch also ends after so many requests, so that the results of refused ones are not held back.
const MOST_REQUESTS: usize = 4096;

pub(crate) struct Stream<'e> {
    scheduler: Scheduler<'e>,
    readout: Arc<Readout<'e>>,
    /// For each request whose result is still due, its ticket or why it has none.
    due: VecDeque<Result<Ticket>>,
    ready: BTreeMap<Ticket, Result<Scores>>,
    /// The requests that were pushed since the last step.
    pushed: usize,
}

impl<'e> Stream<'e> {
    pub(super) fn new(engine: &'e Engine, spec: &Spec) -> Result<Self> {
        let (readout, (due, ready)) = (Arc::new(engine.readout(spec)?), Default::default());
        Ok(Self { scheduler: engine.scheduler(), readout, due, ready, pushed: 0 })
    }

    /// Starts with small batches, for someone who is waiting for the first result.
    #[cfg(feature = "cli")]
    pub fn eager(mut self) -> Self {
        self.scheduler.start_small();
        self
    }

    /// Takes a request, and returns whatever results are ready.
    pub fn push(&mut self, request: Result<Encoded>) -> Vec<Result<Scores>> {
        self.due.push_back(request.map(|it| self.scheduler.submit_encoded(it, &self.readout)));
        self.pushed += 1;
        if !self.scheduler.has_full_batch() && self.pushed < MOST_REQUESTS {
            return Vec::new();
        }
        self.step();
        self.take_ready()
    }

    /// Returns all remaining results.
    pub fn flush(&mut self) -> Vec<Result<Scores>> {
        while !self.scheduler.is_idle() {
            self.step();
        }
        self.take_ready()
    }

    fn step(&mut self) {
        self.pushed = 0;
        self.ready.extend(self.scheduler.step().into_iter().filter_map(|event| match event {
            Event::Scored { ticket, scores } => Some((ticket, Ok(*scores))),
            Event::Failed { ticket, error } => Some((ticket, Err(error))),
            _ => None,
        }));
    }

    fn take_ready(&mut self) -> Vec<Result<Scores>> {
        let next = || {
            let result = match self.due.front()? {
                Ok(ticket) => self.ready.remove(ticket)?,
                Err(refusal) => Err(refusal.clone()),
            };
            self.due.pop_front();
            Some(result)
        };
        std::iter::from_fn(next).collect()
    }
}
