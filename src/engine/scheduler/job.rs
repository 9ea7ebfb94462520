//! One answer in the making: what it needs of the next step, and what it makes of the result.

use std::hash::Hasher;
use std::sync::Arc;

use super::reply::{Reply, Stage};
use super::{Event, Options, Ticket};
use crate::backend::{Prediction, split_mix};
use crate::error::{Error, Result};
use crate::generation::{Answer, AnsweredBy, FinishReason};
use crate::plan::Query;
use crate::readout::calibrated;
use crate::request::Request;
use crate::sequence::Probed;
use crate::warning::Warning;

const SHORT_ANSWER_TOKENS: usize = 32;
const ANSWER_TOKENS: usize = 256;
const REASONING_TOKENS: usize = 4096;
/// The cache keeps room for so many of an answer's tokens at a time. Most answers are far shorter
/// than they may be, and would otherwise keep others out.
const RESERVED_TOKENS: usize = 256;

/// This is what a token means for its job.
pub(super) enum Progress {
    GoesOn,
    /// The job needs more of the cache than it was let in with.
    NeedsRoom,
    Ended,
}

pub(in crate::engine) struct Job<'e> {
    pub(super) options: Arc<Options<'e>>,
    /// The prompt, and then the tokens that have come back from the device.
    pub(super) tokens: Vec<u32>,
    /// What the model said of each of those that it generated.
    pub(super) predictions: Vec<Prediction>,
    /// The slots that it holds in the KV cache, by position.
    pub(super) path: Vec<u32>,
    /// The most tokens that may still come back.
    left: usize,
    /// The cache has room for so many of those.
    pub(super) reserved: usize,
    /// How many of those have been asked for by steps that are under way.
    pub(super) awaited: usize,
    /// The index of the last of them among its step's predictions.
    pub(super) last_query: u32,
    /// What a question probe reads of the prompt, until it has given its risk.
    pub(super) probed: Option<Probed>,
    pub(super) answer: Answer,
    pub(super) reply: Reply<'e>,
    /// The last token is a part of the answer's text, and not of any reasoning.
    is_in_answer: bool,
    /// The answer may have so many tokens after any reasoning.
    answer_tokens: usize,
    /// The rank of a greedy answer's first token.
    first_rank: u32,
    seed: u64,
}

impl<'e> Job<'e> {
    /// Tokenizes a question. `sample` tells its samples apart.
    pub fn new(options: &Arc<Options<'e>>, question: &Request, sample: u64) -> Result<Self> {
        let (engine, generation) = (options.engine, &options.generation);
        if question.response_text().is_some() {
            return Err(Error::Request(
                "the conversation already ends with the assistant's message: leave that out".into(),
            ));
        }
        let asked = options.put(question);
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
        let may_reason = asked.conversation().is_some() && !generation.endless;
        let reply = Reply::new(&engine.encoder, tokens, is_short, may_reason)?;
        let mut hasher = fnv::FnvHasher::with_key(split_mix(generation.seed, sample));
        tokens.iter().for_each(|token| hasher.write(&token.to_le_bytes()));
        let mut job = Self {
            options: options.clone(),
            probed: options.question_probe().map(|probe| engine.probed_in(&prompt, &asked, probe)),
            tokens: prompt.tokens,
            predictions: Vec::new(),
            path: Vec::new(),
            left: 0,
            reserved: 0,
            awaited: 0,
            last_query: 0,
            reply,
            is_in_answer: false,
            answer_tokens: generation.max_tokens.unwrap_or(most),
            first_rank: 0,
            seed: hasher.finish(),
            answer: Answer {
                text: None,
                reasoning: None,
                tokens: Vec::new(),
                log_probs: Vec::new(),
                likeliest: Vec::new(),
                finish_reason: FinishReason::Length,
                answered_by: AnsweredBy::Model,
                risk: None,
                spans: None,
                seen_in_training: false,
                fallback_error: None,
                warnings: engine.encoder.prompt_warnings(&asked),
                asked,
            },
        };
        job.set_budget();
        job.reserve();
        Ok(job)
    }

    /// The room ends where the sequence becomes long, because it then needs a new path.
    fn reserve(&mut self) {
        let long_after = self.options.engine.description.long_after;
        let until_long = long_after.and_then(|most| Some(most.checked_sub(self.tokens.len())? + 1));
        self.reserved = self.left.min(RESERVED_TOKENS).min(until_long.unwrap_or(usize::MAX));
    }

    fn reasoning_tokens(&self) -> usize {
        self.options.generation.max_reasoning_tokens.unwrap_or(REASONING_TOKENS)
    }

    /// Sets how many tokens may follow, at the start of the reasoning or of the answer.
    fn set_budget(&mut self) {
        let reasoning = if self.reply.is_reasoning() { self.reasoning_tokens() } else { 0 };
        let room = self.options.engine.description.max_tokens - self.tokens.len();
        let allowed = self.options.generation.max_total_tokens - self.predictions.len();
        self.left = reasoning.saturating_add(self.answer_tokens).min(room).min(allowed);
        self.reserved = self.reserved.min(self.left);
    }

    /// Makes it start with the token of this rank, and have at most so many.
    pub fn branching(self, first_rank: u32, tokens: usize) -> Self {
        let (left, reserved) = (self.left.min(tokens), self.reserved.min(tokens));
        Self { first_rank, left, reserved, ..self }
    }

    /// The most slots that its path will have before it needs more room. The last token needs none.
    pub(super) fn longest_path(&self) -> usize {
        self.tokens.len() + self.reserved - 1
    }

    /// The queries for its next token, which follows this row, and for the likeliest ones there.
    pub(super) fn queries(&self, row: u32) -> impl Iterator<Item = Query> {
        let ranks = 0..self.options.generation.likeliest as u32;
        [self.query(row)].into_iter().chain(ranks.map(move |rank| Query::ranked(row, rank)))
    }

    fn query(&self, row: u32) -> Query {
        let (generation, index) = (&self.options.generation, self.predictions.len() + self.awaited);
        if generation.temperature == 0.0 {
            return Query::ranked(row, if index == 0 { self.first_rank } else { 0 });
        }
        let seed = split_mix(self.seed, index as u64);
        Query::sampled(row, generation.temperature, generation.top_p, seed)
    }

    /// Tells the risk of the last token, if that is a part of the answer and may be shown.
    pub(super) fn tell_token_risk(&self, ticket: Ticket, logit: f32, events: &mut Vec<Event>) {
        if let Some(probe) = self.options.streamed_probe().filter(|_| self.is_in_answer)
            && let Some(risk) = calibrated(probe.settings().calibration, logit.into())
        {
            events.push(Event::TokenRisk { ticket, index: self.predictions.len() - 1, risk });
        }
    }

    /// Takes in what its [queries](Self::queries) gave, and the logits of a question probe or of the token before.
    pub(super) fn advance(
        &mut self,
        ticket: Ticket,
        logits: Option<&[f32]>,
        predictions: &[Prediction],
        events: &mut Vec<Event>,
    ) -> Result<Progress> {
        logits.iter().for_each(|logits| self.tell_token_risk(ticket, logits[0], events));
        let Self { options, answer, .. } = self;
        if let (Some(probe), Some(probed), Some(logits)) =
            (options.question_probe(), self.probed.take(), logits)
        {
            let verdict = probed.verdict(probe, logits, 0.0, &mut answer.warnings);
            options.apply_verdict(ticket, answer, verdict, events);
            if answer.answered_by == AnsweredBy::Nobody {
                return Ok(Progress::Ended);
            }
        }
        let next @ Prediction { token, log_prob, .. } = predictions[0];
        if !log_prob.is_finite() {
            return Err(Error::Request(
                "an activation is not finite, so there is no next token".into(),
            ));
        }

        self.tokens.push(token);
        self.predictions.push(next);
        (self.left, self.reserved) = (self.left - 1, self.reserved - 1);
        answer.tokens.push(token);
        answer.log_probs.push(log_prob);
        let likeliest = Vec::from_iter(predictions[1..].iter().map(|it| (it.token, it.log_prob)));
        answer.likeliest.extend((!likeliest.is_empty()).then(|| likeliest.clone()));

        let (encoder, is_stop) = (&options.engine.encoder, options.stops.contains(&token));
        let text = if is_stop { String::new() } else { self.reply.spell(token) };
        let has_stopped = self.reply.has_stopped(&options.generation.stop, text.len());
        let event = Event::Token { ticket, token, log_prob, text, likeliest };
        events.extend(options.shows_tokens().then_some(event));

        let count = answer.tokens.len() - usize::from(is_stop);
        let was_reasoning = self.reply.is_reasoning();
        self.reply.follow(encoder, &answer.tokens[..count])?;
        let ends_line = self.reply.has_ended_line(encoder, &answer.tokens[..count])?;
        let is_reasoning = self.reply.is_reasoning();
        self.is_in_answer = !is_stop && !was_reasoning && self.reply.stage == Stage::Answering;
        if (is_stop || ends_line || has_stopped) && !options.generation.endless {
            (answer.finish_reason, self.left) = (FinishReason::Stop, 0);
        } else if is_reasoning && count >= self.reasoning_tokens() {
            self.left = 0;
        } else if is_reasoning != was_reasoning {
            self.set_budget();
        }
        match self.left {
            0 => self.end(count).map(|()| Progress::Ended),
            _ if self.reserved == 0 || is_reasoning && !was_reasoning => {
                self.reserve();
                Ok(Progress::NeedsRoom)
            }
            _ => Ok(Progress::GoesOn),
        }
    }

    /// Makes the answer's text of its first `count` tokens.
    fn end(&mut self, count: usize) -> Result<()> {
        let Self { options, answer, reply, .. } = self;
        [answer.reasoning, answer.text] = reply.finish(
            &options.engine.encoder,
            &answer.tokens[..count],
            &options.generation.stop,
        )?;
        if answer.text.is_none() {
            let cure = match answer.finish_reason {
                _ if count >= options.generation.max_total_tokens => ": allow more tokens",
                FinishReason::Length => ": raise --max-reasoning-tokens, if the model has the room",
                _ => "",
            };
            let message = format!(
                "the model was still reasoning after {count} tokens, so there is no answer{cure}"
            );
            answer.warnings.push(Warning::new("unfinished_reasoning", message));
            let has_been_read = options.generation.is_live && options.shows_tokens();
            if options.generation.max_risk.is_some() && !has_been_read {
                answer.withhold();
            }
        }
        Ok(())
    }
}
