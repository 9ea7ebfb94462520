//! Continuous batching. A step has a row for each answer under way, and the prompts of as many
//! waiting questions as the KV cache has room for.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use super::budget::Sizes;
use super::draft::{Claim, Draft};
use super::job::Progress;
use super::risk::{Assessment, Finished};
use super::{Event, Job, Ticket};
use crate::decoder::{Running, Steps};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::plan::{Slots, Tuning};
use crate::recorder::PassOutput;

/// After a shortage of memory, the usual limits return when so many steps have had none.
const STEPS_TO_RECOVER: usize = 256;

/// A step whose passes have been queued, or have failed to start.
pub(super) struct Step<'e> {
    passes: Result<Vec<Running<'e>>>,
    /// A job that has ended or been cancelled since is no longer running, and its claim is ignored.
    jobs: Vec<(Ticket, Claim)>,
    assessments: Vec<(Assessment<'e>, Claim)>,
}

pub(super) struct Decoding<'e> {
    engine: &'e Engine,
    usual: Tuning,
    /// It is smaller than the usual one for a while after a step has run out of memory.
    tuning: Tuning,
    /// The steps that have succeeded since the last one that failed.
    good_steps: usize,
    waiting: BTreeMap<Ticket, Job<'e>>,
    /// The cache keeps room for the tokens that each of them has reserved.
    running: BTreeMap<Ticket, Job<'e>>,
    assessments: BTreeMap<Ticket, Assessment<'e>>,
    under_way: Option<Step<'e>>,
    slots: Slots,
    /// For each block whose states are cached, the first step that did so.
    cached_states: BTreeMap<usize, u64>,
    /// It owns the cache's memory on the device.
    pub(super) steps: Steps<'e>,
}

impl<'e> Decoding<'e> {
    pub fn new(engine: &'e Engine, tuning: Tuning) -> Self {
        let (waiting, running, assessments, cached_states) = Default::default();
        Self {
            engine,
            usual: tuning,
            tuning,
            good_steps: 0,
            waiting,
            running,
            assessments,
            under_way: None,
            slots: Slots::new(),
            cached_states,
            steps: engine.pass.steps(),
        }
    }

    pub fn push(&mut self, ticket: Ticket, job: Job<'e>) {
        if self.is_idle() {
            self.tuning = self.usual;
        }
        self.waiting.insert(ticket, job);
    }

    pub fn assess(&mut self, assessment: Assessment<'e>) {
        self.assessments.insert(assessment.finished.ticket, assessment);
    }

    /// Lets go of a job's slots.
    pub fn release(&mut self, job: &mut Job) {
        self.slots.release(take(&mut job.path));
    }

    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        let queued = self.under_way.as_mut().and_then(|step| {
            let found = step.assessments.extract_if(.., |(it, _)| it.finished.ticket == ticket);
            found.last().map(|(assessment, _)| assessment)
        });
        let assessment = queued.or_else(|| self.assessments.remove(&ticket));
        let job = self.waiting.remove(&ticket).or_else(|| self.running.remove(&ticket));
        job.or(assessment.map(|it| it.finished.job)).map(|mut job| self.release(&mut job)).is_some()
    }

    pub fn is_idle(&self) -> bool {
        let has_jobs = !(self.waiting.is_empty() && self.running.is_empty());
        !has_jobs && self.assessments.is_empty() && self.under_way.is_none()
    }

    fn sizes(&self) -> Sizes {
        Sizes::of(&self.engine.description, self.cached_states.len())
    }

    /// Starts a step, and returns the one to wait for: that one or the one before.
    pub fn start(&mut self) -> Option<Step<'e>> {
        if self.is_idle() {
            return None;
        }
        if self.good_steps >= STEPS_TO_RECOVER {
            self.tuning = self.usual;
        }
        // After a failure the cache is in no known state, so nothing is built on it.
        let has_failed = self.under_way.as_ref().is_some_and(|step| step.passes.is_err());
        let step = if has_failed { None } else { self.start_step() };
        if self.tuning.runs_ahead { replace(&mut self.under_way, step) } else { step }
    }

    fn start_step(&mut self) -> Option<Step<'e>> {
        let (tuning, room) = (self.tuning, self.sizes().room(self.tuning.key_budget));
        let mut draft = Draft::new(&mut self.slots, &mut self.cached_states, room);
        let mut jobs: Vec<_> = (self.running.iter_mut())
            .filter_map(|(&ticket, job)| Some((ticket, draft.add_job(job)?)))
            .collect();
        // A request that is alone is let in even if it needs more than the budget.
        let fits = |draft: &Draft, cost: usize, others: usize| {
            let has_room = draft.slots.in_use() + draft.promised + cost <= room.slots;
            others == 0
                || (has_room && others < tuning.answers && draft.slots.rows() < tuning.batch_rows)
        };
        // An assessment has few rows or none, so it takes an answer's place only if memory is short.
        let is_short = tuning != self.usual;
        let mut assessments = Vec::new();
        while let Some(first) = self.assessments.first_entry() {
            let cost = draft.assessment_cost(first.get());
            let others = if is_short { jobs.len() } else { jobs.len().min(1) } + assessments.len();
            if cost > 0 && !fits(&draft, cost, others) || is_short && others >= tuning.answers {
                break;
            }
            let mut assessment = first.remove();
            let claim = draft.add_assessment(&mut assessment);
            assessments.push((assessment, claim));
        }
        while let Some(first) = self.waiting.first_entry().filter(|_| self.assessments.is_empty()) {
            let cost = draft.job_cost(first.get());
            let others = self.running.len() + if is_short { assessments.len() } else { 0 };
            if !fits(&draft, cost, others) || self.running.len() >= room.answers().max(1) {
                break;
            }
            let (ticket, mut job) = first.remove_entry();
            jobs.extend(draft.add_job(&mut job).map(|claim| (ticket, claim)));
            self.running.insert(ticket, job);
        }
        if jobs.is_empty() && assessments.is_empty() {
            return None;
        }
        let ends = self.running.values().filter_map(|job| job.path.last().copied());
        let passes =
            draft.into_plans(self.engine, tuning, ends).into_iter().map(&mut self.steps).collect();
        Some(Step { passes, jobs, assessments })
    }

    /// Waits for a step and hands out its numbers. It returns the answers that now wait for their
    /// probe, which still hold their slots.
    pub fn finish(&mut self, step: Option<Step<'e>>, events: &mut Vec<Event>) -> Vec<Finished<'e>> {
        let Some(Step { passes, jobs, assessments }) = step else { return Vec::new() };
        let wait = |passes: Vec<Running>| passes.into_iter().map(|wait| wait()).collect();
        let outputs: Vec<PassOutput> = match passes.and_then(wait) {
            Ok(outputs) => outputs,
            Err(error) => {
                let assessed = assessments.iter().map(|(it, _)| it.finished.ticket);
                let members = jobs.iter().map(|(ticket, _)| *ticket).chain(assessed).collect();
                assessments.into_iter().for_each(|(it, _)| self.assess(it));
                self.recover(error, members, events);
                return Vec::new();
            }
        };
        self.good_steps += 1;
        let predictions = &outputs[0].predictions;
        let logits =
            |claim: &Claim| claim.logits.clone().map(|(pass, at)| &outputs[pass].logits[at]);
        for (assessment, claim) in assessments {
            let logits = logits(&claim).expect("an assessment has a probe");
            assessment.conclude(logits, &predictions[claim.predictions], events);
        }

        let mut ended = Vec::new();
        for (ticket, claim) in jobs {
            let Some(mut job) = self.running.remove(&ticket) else { continue };
            let own = &predictions[claim.predictions.clone()];
            job.awaited -= 1;
            if let Some(&slot) = job.path.get(job.tokens.len()) {
                self.slots.resolve(slot, own[0].token);
            }
            match job.advance(ticket, logits(&claim), own, events) {
                Ok(Progress::GoesOn) => _ = self.running.insert(ticket, job),
                Ok(Progress::NeedsRoom) => self.wait_again(ticket, job),
                Ok(_) if job.options.answer_readout.is_some() && job.answer.text.is_some() => {
                    ended.push(Finished { ticket, job })
                }
                result => {
                    self.release(&mut job);
                    events.push(match result {
                        Ok(_) => Event::Answered { ticket, answer: job.answer.into() },
                        Err(error) => Event::Failed { ticket, error },
                    });
                }
            }
        }
        ended
    }

    /// Sends a job back to be let in anew. The cache usually still has its tokens by then.
    fn wait_again(&mut self, ticket: Ticket, mut job: Job<'e>) {
        self.release(&mut job);
        job.awaited = 0;
        self.under_way.iter_mut().for_each(|step| step.jobs.retain(|(it, _)| *it != ticket));
        self.waiting.insert(ticket, job);
    }

    /// Starts over with an empty cache. A job keeps its tokens, and so loses only time.
    pub fn restart(&mut self) {
        let abandoned = self.under_way.take().into_iter().flat_map(|step| step.assessments);
        abandoned.for_each(|(it, _)| self.assess(it));
        self.waiting.append(&mut self.running);
        let assessed = self.assessments.values_mut().map(|it| &mut it.finished.job);
        for job in self.waiting.values_mut().chain(assessed) {
            (job.path, job.awaited) = Default::default();
        }
        self.cached_states.clear();
        (self.slots, self.steps) = (Slots::new(), self.engine.pass.steps());
        self.engine.pass.release();
    }

    /// After a step that ran out of memory, the next has half its members, down to one in small
    /// chunks. Any other error ends the step's members.
    fn recover(&mut self, error: Error, members: Vec<Ticket>, events: &mut Vec<Event>) {
        let (tuning, cache_bytes) = (self.tuning, self.sizes().bytes(self.slots.capacity()));
        let least = Tuning { answers: 1, key_budget: 0, ..tuning.frugal() };
        self.restart();
        self.good_steps = 0;
        let error = match error {
            Error::OutOfMemory(_) if members.len() > 1 => {
                let key_budget = tuning.key_budget.min(cache_bytes) / 2;
                self.tuning = Tuning { answers: members.len() / 2, key_budget, ..tuning };
                return;
            }
            Error::OutOfMemory(_) if tuning != least => {
                self.tuning = least;
                return;
            }
            Error::OutOfMemory(cause) => Error::OutOfMemory(format!(
                "the question does not fit on {} even alone ({cause}): shorten it, or its answer",
                self.engine.device()
            )),
            other => other,
        };
        // The others need not pay for that one.
        self.tuning = self.usual;
        for ticket in members {
            if let Some(assessment) = self.assessments.remove(&ticket) {
                assessment.finished.conclude(Err(error.clone()), events);
            } else if self.waiting.remove(&ticket).is_some() {
                events.push(Event::Failed { ticket, error: error.clone() });
            }
        }
    }
}
