//! Continuous batching. A step is one plan: a row for each answer under way, and the prompts of as
//! many waiting questions as there is room for.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::Deliver;
use super::job::{Asking, Job};
use crate::checkpoint::Description;
use crate::decoder::Steps;
use crate::error::{Error, Result};
use crate::plan::{Dimensions, Plan, Readings, Store, Tuning, Wanted, common_prefix};
use crate::recorder::PassOutput;

struct Scheduler<'a> {
    asking: &'a Asking<'a>,
    tuning: Tuning,
    wanted: Wanted,
    /// Those that hold slots are at the front.
    waiting: VecDeque<Job>,
    /// The store keeps their future slots free, so none of them ever has to wait.
    running: Vec<Job>,
    store: Store,
    steps: Steps<'a>,
}

/// Enough for the largest jobs to run side by side, if the budget allows that.
fn capacity(jobs: &VecDeque<Job>, model: &Description, tuning: Tuning) -> usize {
    let common = jobs.iter().map(|job| common_prefix(&job.tokens, &jobs[0].tokens).min(job.read()));
    let common = common.min().unwrap_or(0);
    let mut needs: Vec<_> = jobs.iter().map(|job| job.tokens.len() + job.left - common).collect();
    needs.sort_unstable_by(|a, b| b.cmp(a));
    // On no backend does an entry take more than four bytes.
    let head = model.head_width.next_power_of_two().max(32) * size_of::<f32>();
    let affordable = tuning.key_budget / (model.blocks.len() * 2 * model.kv_heads * head);
    affordable.min(common + needs.iter().take(tuning.answers).sum::<usize>())
}

pub(super) fn run(asking: &Asking, jobs: Vec<Job>, deliver: Deliver) -> Result<()> {
    let (engine, waiting) = (asking.engine, VecDeque::from(jobs));
    let (probe, tuning) = (asking.generation.probe.clone(), engine.pass.tuning());
    let mut scheduler = Scheduler {
        asking,
        tuning,
        wanted: Wanted { probe, head: Some(engine.layer_count()), ..Wanted::default() },
        store: Store::new(capacity(&waiting, &engine.description, tuning)),
        waiting,
        running: Vec::new(),
        steps: engine.pass.steps(),
    };
    while !(scheduler.waiting.is_empty() && scheduler.running.is_empty()) {
        let plan = scheduler.plan();
        let flow = match (scheduler.steps)(plan) {
            Ok(output) => scheduler.hand_out(output, deliver),
            Err(Error::OutOfMemory(cause)) => scheduler.shrink(&cause, deliver),
            Err(error) => return Err(error),
        };
        if flow.is_break() {
            break;
        }
    }
    Ok(())
}

impl Scheduler<'_> {
    /// Starts over with an empty store. A job keeps its tokens, and so loses only time.
    fn restart(&mut self, capacity: usize) {
        self.running.drain(..).rev().for_each(|job| self.waiting.push_front(job));
        self.waiting.iter_mut().for_each(|job| job.path.clear());
        (self.store, self.steps) = (Store::new(capacity), self.asking.engine.pass.steps());
    }

    fn plan(&mut self) -> Arc<Plan> {
        let need = |store: &Store, job: &Job| {
            store.cost(&job.tokens, &job.path, job.read()) + job.future()
        };
        if let (true, Some(first)) = (self.running.is_empty(), self.waiting.front())
            && need(&self.store, first) > self.store.free()
        {
            self.restart(self.store.capacity().max(first.tokens.len() + first.future()));
        }

        let (mut readings, mut promised) = (Readings::default(), 0);
        for at in 0.. {
            if at == self.running.len() {
                let is_full =
                    at >= self.tuning.answers || self.store.rows() >= self.tuning.batch_rows;
                let fits = |job: &mut Job| need(&self.store, job) + promised <= self.store.free();
                let Some(job) = self.waiting.pop_front_if(|job| !is_full && fits(job)) else {
                    break;
                };
                self.running.push(job);
            }
            let (read, job) = (self.running[at].read(), &mut self.running[at]);
            let rows = self.store.extend(&job.tokens, &mut job.path, read);
            promised += job.future();
            if job.left > 0 {
                readings.queries.push(self.asking.query(job, rows[rows.len() - 1]));
            }
            if job.probed.is_some() {
                readings.probed.push(rows);
            }
        }
        let dimensions = Dimensions::of(&self.asking.engine.description);
        Arc::new(Plan::of(&self.store.take_rows(), readings, dimensions, &self.wanted, self.tuning))
    }

    fn hand_out(&mut self, output: PassOutput, deliver: Deliver) -> ControlFlow<()> {
        let (mut logits, mut predictions) =
            (output.logits.into_iter(), output.predictions.into_iter());
        for mut job in std::mem::take(&mut self.running) {
            let logit = job.probed.as_ref().and_then(|_| logits.next());
            let next = if job.left > 0 { predictions.next() } else { None };
            match self.asking.advance(&mut job, logit, next) {
                Ok(false) if job.left > 0 => self.running.push(job),
                // Only the probe is left, which keeps the keys of the tokens before its span.
                Ok(false) => {
                    let kept = self.store.agreement(&job.tokens, &job.path).min(job.read());
                    self.store.truncate(&mut job.path, kept);
                    self.waiting.push_front(job);
                }
                done => {
                    self.store.truncate(&mut job.path, 0);
                    deliver(job.index, done.map(|_| job.into_answer()))?;
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// After a step that ran out of memory: half the jobs, down to one in small chunks.
    fn shrink(&mut self, cause: &str, deliver: Deliver) -> ControlFlow<()> {
        let engine = self.asking.engine;
        let (jobs, frugal) = (self.running.len(), self.tuning.frugal());
        let least = self.running[0].tokens.len() + self.running[0].future();
        let is_least = jobs == 1 && self.tuning == frugal && self.store.capacity() <= least;
        self.restart(self.store.capacity() / 2);
        engine.pass.release();
        self.tuning = match jobs {
            1 => frugal,
            _ => Tuning { answers: jobs / 2, ..self.tuning },
        };
        let Some(job) = self.waiting.pop_front_if(|_| is_least) else {
            return ControlFlow::Continue(());
        };
        // The others need not pay for that one.
        self.tuning = engine.pass.tuning();
        self.restart(capacity(&self.waiting, &engine.description, self.tuning));
        let message = format!(
            "the question does not fit on {} even alone ({cause}): shorten it, or its answer",
            engine.device()
        );
        deliver(job.index, Err(Error::OutOfMemory(message)))
    }
}
