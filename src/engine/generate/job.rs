//! One answer in the making: what it needs of the next step, and what it makes of the result.

use std::hash::Hasher;

use crate::backend::{Prediction, split_mix};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::generation::{Answer, AnsweredBy, FinishReason, Generation};
use crate::plan::Query;
use crate::probe::Probe;
use crate::request::{Body, Opening, Request};
use crate::scores::Verdict;
use crate::sequence::Probed;
use crate::text::{locate_answer, short_answer};
use crate::warning::Warning;

const SHORT_ANSWER_TOKENS: usize = 32;
const ANSWER_TOKENS: usize = 256;

/// What all the questions of a call have in common.
pub(super) struct Asking<'a> {
    pub engine: &'a Engine,
    pub generation: &'a Generation,
    /// Of a bare question.
    opening: Opening,
    stops: &'a [u32],
}

pub(super) struct Job {
    pub index: usize,
    /// The sequence that the next step is to reach the end of.
    pub tokens: Vec<u32>,
    /// The slots that it holds, which are those of a prefix of `tokens`.
    pub path: Vec<u32>,
    /// The most tokens that it may still generate.
    pub left: usize,
    /// If the next step is to run the probe. Its sequence has the same tokens.
    pub probed: Option<Probed>,
    /// The answer ends with its first line.
    is_short: bool,
    /// Of a greedy answer's first token.
    first_rank: u32,
    seed: u64,
    answer: Answer,
}

impl Job {
    /// The first position whose state the next step reads.
    pub fn read(&self) -> usize {
        self.probed.as_ref().map_or(self.tokens.len() - 1, |probed| probed.sequence.span.start)
    }

    /// The slots that it will take in later steps. The last token of an answer needs none.
    pub fn future(&self) -> usize {
        self.left.saturating_sub(1)
    }

    /// Makes it start with the token of this rank, and have at most so many.
    pub fn branching(self, first_rank: u32, tokens: usize) -> Self {
        Self { first_rank, left: self.left.min(tokens), ..self }
    }

    pub fn into_answer(self) -> Answer {
        self.answer
    }
}

impl Answer {
    /// From its text and not from the generated tokens, so that scoring its record gives its risk.
    pub(super) fn to_score(&self) -> Request {
        let text = self.text().unwrap_or_default();
        let Body::Tokens(prompt) = &self.asked.body else {
            let own =
                short_answer(text, self.asked.options).filter(|it| locate_answer(it, text).is_ok());
            return Request { answer: own.map(String::from), ..self.asked.answered(text) };
        };
        let prompt = &prompt[..self.asked.response_start.unwrap_or(prompt.len())];
        let said = self.tokens.len() - usize::from(self.finish_reason == FinishReason::Stop);
        Request::tokens([prompt, &self.tokens[..said]].concat()).response_start(prompt.len())
    }

    /// The probe cannot read it, as when it ends at the model's limit.
    pub(super) fn lack_risk(&mut self, cause: &Error, generation: &Generation) {
        self.warnings
            .push(Warning::new("no_risk", format!("the probe cannot read the answer: {cause}")));
        self.is_withheld_by(Verdict { risk: None, seen_in_training: false }, generation);
    }

    /// Takes a probe's verdict, and gives up its text if the risk is too high.
    pub(super) fn is_withheld_by(&mut self, verdict: Verdict, generation: &Generation) -> bool {
        (self.risk, self.seen_in_training) = (verdict.risk, verdict.seen_in_training);
        let is_risky = generation.max_risk.is_some_and(|most| self.risk.is_none_or(|it| it > most));
        if is_risky {
            (self.text, self.tokens, self.log_probs) = Default::default();
            (self.finish_reason, self.answered_by) = (FinishReason::Risk, AnsweredBy::Nobody);
        }
        is_risky
    }
}

impl<'a> Asking<'a> {
    pub fn new(engine: &'a Engine, generation: &'a Generation, stops: &'a [u32]) -> Self {
        let opening = match &generation.system {
            Some(text) => Opening::system(text),
            None => engine.opening(generation.probe.as_ref()),
        };
        Self { engine, generation, opening, stops }
    }

    /// The question as the model is given it.
    fn put(&self, question: &Request) -> Request {
        let mut asked = question.opened(&self.opening);
        if let Body::Messages(messages) = &mut asked.body {
            let own = Opening::system(self.generation.system.as_deref().unwrap_or_default());
            if messages.first().is_some_and(|first| first["role"] != "system") {
                messages.splice(..0, own.messages.iter().cloned());
            }
        }
        self.engine.encoder.fold_system(asked.as_generated())
    }

    pub fn job(&self, index: usize, question: &Request, sample: u64) -> Result<Job> {
        let Self { engine, generation, .. } = *self;
        if question.response_text().is_some() {
            return Err(Error::Request(
                "the conversation already ends with the assistant's message: leave that out".into(),
            ));
        }
        let asked = self.put(question);
        let prompt = engine.encoder.prompt(&asked)?;
        let tokens = &prompt.tokens;
        let room = engine.description.max_tokens - tokens.len();
        if room == 0 {
            return Err(Error::Request(format!(
                "the prompt has {} tokens, which leaves no room for an answer: shorten it",
                tokens.len()
            )));
        }
        let is_short = asked.opening().is_some_and(|opening| opening.is_short());
        let most = if is_short { SHORT_ANSWER_TOKENS } else { ANSWER_TOKENS };
        let probe = generation.probe.as_ref().filter(|probe| !probe.reads_answer());
        let mut hasher = fnv::FnvHasher::with_key(split_mix(generation.seed, sample));
        tokens.iter().for_each(|token| hasher.write(&token.to_le_bytes()));
        Ok(Job {
            index,
            probed: probe.map(|probe| engine.probed_in(&prompt, &asked, probe)),
            tokens: prompt.tokens,
            path: Vec::new(),
            left: generation.max_tokens.unwrap_or(most).min(room),
            is_short,
            first_rank: 0,
            seed: hasher.finish(),
            answer: Answer {
                text: None,
                tokens: Vec::new(),
                log_probs: Vec::new(),
                finish_reason: FinishReason::Length,
                answered_by: AnsweredBy::Model,
                risk: None,
                seen_in_training: false,
                fallback_error: None,
                warnings: engine.encoder.prompt_warnings(&asked),
                asked,
            },
        })
    }

    /// For the job's next token, after this row.
    pub fn query(&self, job: &Job, row: u32) -> Query {
        let Generation { temperature, top_p, .. } = *self.generation;
        if temperature == 0.0 {
            return Query::ranked(
                row,
                if job.answer.tokens.is_empty() { job.first_rank } else { 0 },
            );
        }
        Query::sampled(row, temperature, top_p, split_mix(job.seed, job.answer.tokens.len() as u64))
    }

    /// Takes in what a step gave for a job, and says whether the job is done.
    pub fn advance(
        &self,
        job: &mut Job,
        logit: Option<f32>,
        next: Option<Prediction>,
    ) -> Result<bool> {
        let Self { engine, generation, .. } = *self;
        let answer = &mut job.answer;
        if let (Some(probe), Some(probed), Some(logit)) =
            (&generation.probe, job.probed.take(), logit)
        {
            let verdict = probed.verdict(probe, logit, 0.0, &mut answer.warnings);
            if answer.is_withheld_by(verdict, generation) {
                return Ok(true);
            }
        }
        let Some(Prediction { token, log_prob, .. }) = next else { return Ok(true) };
        if !log_prob.is_finite() {
            return Err(Error::Request(
                "an activation is not finite, so there is no next token".into(),
            ));
        }

        answer.tokens.push(token);
        answer.log_probs.push(log_prob);
        job.left -= 1;
        let is_stop = self.stops.contains(&token);
        let said = &answer.tokens[..answer.tokens.len() - usize::from(is_stop)];
        let ends_line = job.is_short
            && engine.encoder.decode(&[token])?.contains('\n')
            && engine.encoder.decode(said)?.trim_start().contains('\n');
        if (is_stop || ends_line) && !generation.endless {
            (answer.finish_reason, job.left) = (FinishReason::Stop, 0);
        }
        if job.left > 0 {
            job.tokens.push(token);
            return Ok(false);
        }

        let text = engine.encoder.decode(said)?;
        let text =
            if job.is_short { text.trim().lines().next().unwrap_or_default() } else { &text };
        answer.text = Some(text.trim().into());
        // A combined risk takes a whole pass, which comes after the job.
        let is_alone = |probe: &&Probe| probe.reads_answer() && probe.combination().is_none();
        let Some(probe) = generation.probe.as_ref().filter(is_alone) else { return Ok(true) };
        let probed = match engine.probed(&answer.to_score(), probe) {
            Ok(probed) => probed,
            Err(cause) => {
                answer.lack_risk(&cause, generation);
                return Ok(true);
            }
        };
        job.tokens.clone_from(&probed.sequence.tokens);
        job.probed = Some(probed);
        Ok(false)
    }
}
