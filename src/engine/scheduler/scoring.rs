//! Gathers the requests to be scored into batches. A step runs one of them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Ticket;
use crate::decoder::Running;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::plan::batching::BatchSize;
use crate::plan::{Plan, Sequences, Tuning};
use crate::readout::Readout;
use crate::recorder::PassOutput;
use crate::scores::Scores;
use crate::sequence::Encoded;
use crate::spec::Spec;

/// Requests with one spec.
struct Batch<'e> {
    readout: Arc<Readout<'e>>,
    requests: Vec<Encoded>,
    /// The ticket of each, unless it was cancelled after its pass had started.
    tickets: Vec<Option<Ticket>>,
    size: BatchSize,
    is_full: bool,
}

/// A pass under way, and its plan. A batch without rows has none.
type Started<'e> = Option<(Arc<Plan>, Running<'e>)>;

/// A batch whose pass has been queued, or has failed to start.
pub(super) struct Step<'e>(Batch<'e>, Result<Started<'e>>);

pub(super) struct Scoring<'e> {
    engine: &'e Engine,
    tuning: Tuning,
    /// The rows at which the next batch is full.
    limit: usize,
    waiting: VecDeque<Batch<'e>>,
    under_way: Option<Step<'e>>,
}

impl<'e> Scoring<'e> {
    pub fn new(engine: &'e Engine, tuning: Tuning) -> Self {
        Self { engine, tuning, limit: tuning.batch_rows, waiting: VecDeque::new(), under_way: None }
    }

    /// Batches then start at an eighth of their size, and double.
    #[cfg(feature = "cli")]
    pub fn start_small(&mut self) {
        self.limit = self.limit.div_ceil(8);
    }

    /// The readout of a batch that a request with this spec can join.
    pub fn readout_for(&self, spec: &Spec) -> Option<Arc<Readout<'e>>> {
        let mut open = self.waiting.iter().filter(|batch| !batch.is_full);
        open.find(|batch| batch.readout.asked_spec() == spec).map(|batch| batch.readout.clone())
    }

    pub fn push(&mut self, ticket: Ticket, request: Encoded, readout: &Arc<Readout<'e>>) {
        let is_open =
            |batch: &Batch| !batch.is_full && std::ptr::addr_eq(&*batch.readout, &**readout);
        let at = self.waiting.iter().position(is_open).unwrap_or_else(|| {
            let (requests, tickets, size) = Default::default();
            let readout = readout.clone();
            self.waiting.push_back(Batch { readout, requests, tickets, size, is_full: false });
            self.waiting.len() - 1
        });
        let batch = &mut self.waiting[at];
        batch.size.add(&request, &readout.wanted);
        batch.requests.push(request);
        batch.tickets.push(Some(ticket));
        if batch.size.reaches(self.limit) {
            batch.is_full = true;
            self.limit = self.tuning.batch_rows.min(2 * self.limit);
        }
    }

    pub fn has_full_batch(&self) -> bool {
        self.waiting.front().is_some_and(|batch| batch.is_full)
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.under_way.is_none()
    }

    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        let place = |batch: &Batch| batch.tickets.iter().position(|&it| it == Some(ticket));
        if let Some(Step(batch, _)) = &mut self.under_way
            && let Some(at) = place(batch)
        {
            batch.tickets[at] = None;
            return true;
        }
        let found = self.waiting.iter_mut().find_map(|batch| Some((place(batch)?, batch)));
        let Some((at, batch)) = found else { return false };
        batch.requests.remove(at);
        batch.tickets.remove(at);
        self.waiting.retain(|batch| !batch.requests.is_empty());
        true
    }

    /// Starts the oldest batch, and returns the step to wait for: that one or the one before.
    pub fn start(&mut self) -> Option<Step<'e>> {
        let step = self.waiting.pop_front().map(|batch| {
            let started = self.start_pass(&batch.requests, &batch.readout, self.tuning);
            Step(batch, started)
        });
        if self.tuning.runs_ahead { std::mem::replace(&mut self.under_way, step) } else { step }
    }

    /// Waits for a step. `make_room` is called before the last try at a request that does not fit.
    pub fn finish(
        &self,
        step: Option<Step<'e>>,
        make_room: &mut dyn FnMut(),
    ) -> Vec<(Ticket, Result<Scores>)> {
        let Some(Step(batch, started)) = step else { return Vec::new() };
        let results = self.read(&batch.requests, &batch.readout, started, false, make_room);
        batch
            .tickets
            .into_iter()
            .zip(results)
            .filter_map(|(it, result)| Some((it?, result)))
            .collect()
    }

    fn start_pass(
        &self,
        requests: &[Encoded],
        readout: &Readout,
        tuning: Tuning,
    ) -> Result<Started<'e>> {
        // Requests can have no rows, as when each response whose log-probability is wanted is empty.
        if Sequences::new(requests, &readout.wanted).keys(&readout.wanted).next().is_none() {
            return Ok(None);
        }
        let plan = self.engine.plan(requests, &readout.wanted, tuning);
        Ok(Some((plan.clone(), self.engine.pass.start(plan)?)))
    }

    /// A batch that ran out of memory runs again in halves, down to one request in small chunks.
    fn read(
        &self,
        requests: &[Encoded],
        readout: &Readout,
        started: Result<Started>,
        is_last_try: bool,
        make_room: &mut dyn FnMut(),
    ) -> Vec<Result<Scores>> {
        let wait = |started: Started| {
            let Some((plan, wait)) = started else {
                return Ok(readout.batch(requests, &[], PassOutput::default()));
            };
            Ok(readout.batch(requests, &plan.tapped_vectors, wait()?))
        };
        match started.and_then(wait) {
            Ok(scores) => scores.into_iter().map(Ok).collect(),
            Err(Error::OutOfMemory(cause)) if is_last_try => {
                vec![Err(Error::OutOfMemory(format!(
                    "the request does not fit on {} even alone ({cause}): shorten it, or take the \
                 statistics over the response only",
                    self.engine.device
                )))]
            }
            Err(Error::OutOfMemory(_)) => {
                let alone = requests.len() == 1;
                let tuning = if alone { self.tuning.frugal() } else { self.tuning };
                if alone {
                    make_room();
                }
                let again = |half| {
                    self.engine.pass.release();
                    self.read(
                        half,
                        readout,
                        self.start_pass(half, readout, tuning),
                        alone,
                        make_room,
                    )
                };
                requests.chunks(requests.len().div_ceil(2)).flat_map(again).collect()
            }
            Err(error) => vec![Err(error); requests.len()],
        }
    }
}
