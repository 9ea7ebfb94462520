//! One step of decoding while it is put together: its rows, and what is to be read of them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::Job;
use super::risk::Assessment;
use crate::engine::Engine;
use crate::plan::{
    Dimensions, Needs, PREDICTED, Plan, Query, Readings, Room, Rows, Slots, Tuning, Wanted,
};
use crate::probe::Probe;
use crate::sequence::Sequence;

/// Where a step leaves one request's numbers.
pub(super) struct Claim {
    /// Its predictions, among those of the step's first pass.
    pub predictions: Range<usize>,
    /// The pass that has its probe's logits, and their indices there.
    pub logits: Option<(usize, Range<usize>)>,
}

/// What one probe reads in a step.
struct ProbeReadings {
    probe: Probe,
    /// These are the slots of each span.
    spans: Vec<Vec<u32>>,
    logit_count: usize,
}

pub(super) struct Draft<'a> {
    pub slots: &'a mut Slots,
    /// For each block whose states are cached, the first step that did so.
    cached_states: &'a mut BTreeMap<usize, u64>,
    number: u64,
    queries: Vec<Query>,
    probes: Vec<ProbeReadings>,
    /// Paths that are needed only until the step has been planned.
    borrowed: Vec<Vec<u32>>,
    /// The slots that its jobs may take in later steps.
    pub promised: usize,
}

impl<'a> Draft<'a> {
    pub fn new(
        slots: &'a mut Slots,
        cached_states: &'a mut BTreeMap<usize, u64>,
        room: Room,
    ) -> Self {
        let (number, (queries, probes, borrowed)) = (slots.begin_step(room), Default::default());
        Self { slots, cached_states, number, queries, probes, borrowed, promised: 0 }
    }

    /// What a probe needs to read a span. Its blocks' states are cached from now on.
    fn probe_needs(&mut self, probe: &Probe, states_from: usize) -> Needs {
        let since = |block| *self.cached_states.entry(block).or_insert(self.number);
        let states_since = probe.settings().blocks().map(since).fold(0, u64::max);
        Needs { states_from, states_since, ..Needs::KEYS }
    }

    /// What a job needs of its prompt and of any tokens that it has.
    fn job_needs(&mut self, job: &Job) -> Needs {
        // An answer probe's span is not known yet, but the states of its rows must be cached.
        let states_from = job.probed.as_ref().map_or(usize::MAX, |it| it.sequence.span.start);
        let probe = job.options.generation.probe.as_ref();
        let needs = probe.map_or(Needs::KEYS, |probe| self.probe_needs(probe, states_from));
        let is_long = job.options.is_long(job.tokens.len());
        Needs { rows_from: job.tokens.len() - 1, is_long, ..needs }
    }

    /// The slots that a waiting job would bring into use, now and later.
    pub fn job_cost(&mut self, job: &Job) -> usize {
        let needs = self.job_needs(job);
        self.slots.cost(&job.tokens, needs) + job.longest_path() - job.tokens.len()
    }

    /// Adds the rows for a job's next token, unless it has asked for all that it has room for.
    pub fn add_job(&mut self, job: &mut Job) -> Option<Claim> {
        if job.awaited == job.reserved {
            return None;
        }
        let is_ahead = job.awaited > 0;
        job.tokens.extend(is_ahead.then_some(PREDICTED | job.last_query));
        let needs = self.job_needs(job);
        self.slots.extend(&job.tokens, &mut job.path, needs);
        job.tokens.pop_if(|_| is_ahead);
        self.promised += job.longest_path() - job.path.len();

        let (index, row) = (self.queries.len(), self.slots.row_of(job.path[job.path.len() - 1]));
        self.queries.extend(job.queries(row));
        (job.awaited, job.last_query) = (job.awaited + 1, index as u32);
        let probed = job.options.question_probe().zip(job.probed.as_ref()).filter(|_| !is_ahead);
        let question = probed.map(|(probe, it)| (probe, it.sequence.span.clone()));
        // The row that predicts the next token is that of the last one, which a token probe reads.
        let has_token = is_ahead || !job.predictions.is_empty();
        let last = job.path.len() - 1..job.path.len();
        let token = job.options.streamed_probe().filter(|_| has_token).map(|probe| (probe, last));
        let logits = question.or(token).map(|(probe, span)| self.add_span(probe, &job.path[span]));
        Some(Claim { predictions: index..self.queries.len(), logits })
    }

    /// The sequences that an assessment needs in the cache: first the probe's, and then each one that
    /// has log-probabilities left to compute, with the tokens that those are of.
    fn branches<'s>(&mut self, assessment: &'s Assessment) -> Vec<(&'s [u32], Needs, &'s [u32])> {
        let Sequence { tokens, span } = assessment.probed();
        let is_long = assessment.finished.job.options.is_long(tokens.len());
        let needs = Needs { is_long, ..self.probe_needs(assessment.probe(), span.start) };
        let predicted = assessment.predicted().filter_map(|(sequence, is_long, known)| {
            let Sequence { tokens, span } = sequence;
            let unknown = span.start + known.len()..span.end;
            let needs = Needs { rows_from: unknown.start - 1, is_long, ..Needs::KEYS };
            (!unknown.is_empty()).then(|| (&tokens[..span.end - 1], needs, &tokens[unknown]))
        });
        [(&tokens[..], needs, &[][..])].into_iter().chain(predicted).collect()
    }

    /// The most slots that an assessment would bring into use.
    pub fn assessment_cost(&mut self, assessment: &Assessment) -> usize {
        let (branches, path) = (self.branches(assessment), &assessment.finished.job.path);
        let new = |&(tokens, needs, _): &(&[u32], _, _)| {
            tokens.len() - self.slots.agreement(tokens, path, needs)
        };
        branches.iter().map(new).sum()
    }

    /// Adds what generation has not computed of an answer's risk. The answer then holds no slots.
    pub fn add_assessment(&mut self, assessment: &mut Assessment) -> Claim {
        let own = std::mem::take(&mut assessment.finished.job.path);
        let (first_query, first_path) = (self.queries.len(), self.borrowed.len());
        for (tokens, needs, unknown) in self.branches(assessment) {
            let shared = self.slots.agreement(tokens, &own, needs);
            let mut path = self.slots.fork(&own[..shared]);
            self.slots.extend(tokens, &mut path, needs);
            let rows = path[path.len() - unknown.len()..].iter().map(|&it| self.slots.row_of(it));
            self.queries.extend(rows.zip(unknown).map(|(row, &token)| Query::given(row, token)));
            self.borrowed.push(path);
        }
        self.borrowed.push(own);
        let span = self.borrowed[first_path][assessment.probed().span.clone()].to_vec();
        let logits = Some(self.add_span(assessment.probe(), &span));
        Claim { predictions: first_query..self.queries.len(), logits }
    }

    fn add_span(&mut self, probe: &Probe, slots: &[u32]) -> (usize, Range<usize>) {
        let known = self.probes.iter().position(|other| Arc::ptr_eq(&other.probe.0, &probe.0));
        let pass = known.unwrap_or_else(|| {
            self.probes.push(ProbeReadings {
                probe: probe.clone(),
                spans: Vec::new(),
                logit_count: 0,
            });
            self.probes.len() - 1
        });
        let ProbeReadings { spans, logit_count, .. } = &mut self.probes[pass];
        let first = *logit_count;
        spans.push(slots.into());
        *logit_count += probe.settings().logit_count(slots.len());
        (pass, first..*logit_count)
    }

    /// The step's passes. The first has all its rows, and one probe. Each further probe has a pass
    /// without rows, which only reads the cached states. `ends` are the last slots of the answers
    /// under way.
    pub fn into_plans(
        self,
        engine: &Engine,
        tuning: Tuning,
        ends: impl Iterator<Item = u32>,
    ) -> Vec<Plan> {
        let Self { slots, cached_states, queries, probes, borrowed, promised, .. } = self;
        let rows = slots.end_step(promised, ends);
        // A device runs its passes in order, so a later one may already take these slots.
        borrowed.into_iter().for_each(|path| slots.release(path));
        let plan = |rows: &Rows, queries, probe: Option<ProbeReadings>| {
            let (probe, probed) = probe.map(|it| (it.probe, it.spans)).unzip();
            let cached_states = cached_states.keys().copied().collect();
            let head = Some(engine.layer_count());
            let wanted = Wanted { probe, head, cached_states, ..Wanted::default() };
            let wanted = wanted.on(&engine.description);
            let readings =
                Readings { queries, probed: probed.unwrap_or_default(), ..Readings::default() };
            Plan::of(rows, readings, Dimensions::of(&engine.description), &wanted, tuning)
        };
        let (mut probes, no_rows) = (probes.into_iter(), Rows::new(slots.capacity().slots));
        let first = plan(&rows, queries, probes.next());
        [first].into_iter().chain(probes.map(|it| plan(&no_rows, Vec::new(), Some(it)))).collect()
    }
}
