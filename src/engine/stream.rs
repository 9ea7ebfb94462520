//! Gathers requests into batches, and keeps one batch running while the next one fills.

use std::sync::Arc;

use super::Engine;
use crate::decoder::Running;
use crate::error::{Error, Result};
use crate::plan::batching::BatchSize;
use crate::plan::{Plan, Sequences, Tuning};
use crate::readout::Readout;
use crate::recorder::PassOutput;
use crate::scores::Scores;
use crate::sequence::Encoded;
use crate::spec::{Device, Spec};
use crate::statistic::Perturb;

/// Requests that failed count towards a batch too, so that their results are not held back.
const MOST_REQUESTS: usize = 4096;

#[derive(Default)]
struct Batch {
    requests: Vec<Encoded>,
    /// For each request that was pushed, why it is not among `requests`.
    refusals: Vec<Option<Error>>,
    tally: BatchSize,
}

/// A pass under way, and its plan. A batch without rows has none.
type Started<'a> = Option<(Arc<Plan>, Running<'a>)>;

/// Results come out in the order in which requests went in.
pub(crate) struct Stream<'a> {
    engine: &'a Engine,
    readout: Readout<'a>,
    tuning: Tuning,
    /// The rows at which the filling batch is full.
    limit: usize,
    filling: Batch,
    running: Option<(Batch, Result<Started<'a>>)>,
}

impl<'a> Stream<'a> {
    pub(super) fn new(engine: &'a Engine, spec: &Spec) -> Result<Self> {
        spec.probe.iter().try_for_each(|probe| engine.check_probe(probe))?;
        let mut readout = Readout::new(spec, engine.layer_count(), engine.description.width)?;
        readout.encoder = Some(&engine.encoder);
        let spec = &readout.spec;
        if spec.needs_head() || spec.perturb == Some(Perturb::Model) {
            engine.load_head()?;
        }
        let (tuning, filling) = (engine.pass.tuning(), Batch::default());
        Ok(Self { engine, readout, tuning, limit: tuning.batch_rows, filling, running: None })
    }

    /// Starts with small batches, for someone who is waiting for the first result.
    pub fn eager(self) -> Self {
        Self { limit: self.limit.div_ceil(8), ..self }
    }

    /// Takes a request, and returns whatever results are ready.
    pub fn push(&mut self, request: Result<Encoded>) -> Vec<Result<Scores>> {
        let batch = &mut self.filling;
        batch.refusals.push(request.as_ref().err().cloned());
        if let Ok(request) = request {
            batch.tally.add(&request, &self.readout.wanted);
            batch.requests.push(request);
        }
        if !batch.tally.reaches(self.limit) && batch.refusals.len() < MOST_REQUESTS {
            return Vec::new();
        }
        self.limit = self.tuning.batch_rows.min(2 * self.limit);
        // The CPU has finished a batch when it has started it.
        if self.engine.device == Device::Cpu { self.flush() } else { self.advance() }
    }

    /// Returns all remaining results.
    pub fn flush(&mut self) -> Vec<Result<Scores>> {
        let mut results = self.advance();
        results.extend(self.advance());
        results
    }

    /// Starts the filling batch, and then waits for the one before it.
    fn advance(&mut self) -> Vec<Result<Scores>> {
        let batch = std::mem::take(&mut self.filling);
        let started = self.start(&batch.requests, self.tuning);
        let Some((batch, started)) = self.running.replace((batch, started)) else {
            return Vec::new();
        };
        let mut scored = self.finish(&batch.requests, started, false).into_iter();
        let merge = |refusal: Option<Error>| refusal.map(Err).or_else(|| scored.next());
        batch.refusals.into_iter().filter_map(merge).collect()
    }

    fn start(&self, requests: &[Encoded], tuning: Tuning) -> Result<Started<'a>> {
        // Even with requests, as when each response whose log-probability is wanted is empty.
        if Sequences::new(requests, &self.readout.wanted).keys().next().is_none() {
            return Ok(None);
        }
        let plan = self.engine.plan(requests, &self.readout.wanted, tuning);
        Ok(Some((plan.clone(), self.engine.pass.start(plan)?)))
    }

    /// A batch that ran out of memory runs again in halves, down to one request in small chunks.
    fn finish(
        &self,
        requests: &[Encoded],
        started: Result<Started>,
        last_try: bool,
    ) -> Vec<Result<Scores>> {
        let read = |started: Started| {
            let Some((plan, wait)) = started else {
                return Ok(self.readout.batch(requests, &[], PassOutput::default()));
            };
            Ok(self.readout.batch(requests, &plan.tapped_vectors, wait()?))
        };
        match started.and_then(read) {
            Ok(scores) => scores.into_iter().map(Ok).collect(),
            Err(Error::OutOfMemory(cause)) if last_try => vec![Err(Error::OutOfMemory(format!(
                "the request does not fit on {} even alone ({cause}): shorten it, or take the \
                 statistics over the response only",
                self.engine.device
            )))],
            Err(Error::OutOfMemory(_)) => {
                let alone = requests.len() == 1;
                let tuning = if alone { self.tuning.frugal() } else { self.tuning };
                let again = |half| {
                    self.engine.pass.release();
                    self.finish(half, self.start(half, tuning), alone)
                };
                requests.chunks(requests.len().div_ceil(2)).flat_map(again).collect()
            }
            Err(error) => vec![Err(error); requests.len()],
        }
    }
}
