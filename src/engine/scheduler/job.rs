//! One answer in the making: what it needs of the next step, and what it makes of the result.

use std::hash::Hasher;
use std::sync::Arc;

use super::{Event, Options, Ticket};
use crate::backend::{Prediction, split_mix};
use crate::error::{Error, Result};
use crate::generation::{Answer, AnsweredBy, FinishReason};
use crate::plan::Query;
use crate::request::Request;
use crate::sequence::Probed;

const SHORT_ANSWER_TOKENS: usize = 32;
const ANSWER_TOKENS: usize = 256;

pub(in crate::engine) struct Job<'e> {
    pub(super) options: Arc<Options<'e>>,
    /// The prompt, and then the tokens that have come back from the device.
    pub(super) tokens: Vec<u32>,
    /// What the model said of each of those that it generated.
    pub(super) predictions: Vec<Prediction>,
    /// The slots that it holds in the KV cache, by position.
    pub(super) path: Vec<u32>,
    /// The most tokens that may still come back.
    pub(super) left: usize,
    /// How many of those have been asked for by steps that are under way.
    pub(super) awaited: usize,
    /// The index of the last of them among its step's predictions.
    pub(super) last_query: u32,
    /// What a question probe reads of the prompt, until it has given its risk.
    pub(super) probed: Option<Probed>,
    pub(super) answer: Answer,
    /// Whether the answer ends with its first line.
    is_short: bool,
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
        let mut hasher = fnv::FnvHasher::with_key(split_mix(generation.seed, sample));
        tokens.iter().for_each(|token| hasher.write(&token.to_le_bytes()));
        Ok(Self {
            options: options.clone(),
            probed: options.question_probe().map(|probe| engine.probed_in(&prompt, &asked, probe)),
            tokens: prompt.tokens,
            predictions: Vec::new(),
            path: Vec::new(),
            left: generation.max_tokens.unwrap_or(most).min(room),
            awaited: 0,
            last_query: 0,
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

    /// Makes it start with the token of this rank, and have at most so many.
    pub fn branching(self, first_rank: u32, tokens: usize) -> Self {
        Self { first_rank, left: self.left.min(tokens), ..self }
    }

    /// The most slots that its path will have. The last token of an answer needs none.
    pub(super) fn longest_path(&self) -> usize {
        self.tokens.len() + self.left - 1
    }

    /// The query for its next token, which follows this row.
    pub(super) fn query(&self, row: u32) -> Query {
        let (generation, index) = (&self.options.generation, self.predictions.len() + self.awaited);
        if generation.temperature == 0.0 {
            return Query::ranked(row, if index == 0 { self.first_rank } else { 0 });
        }
        let seed = split_mix(self.seed, index as u64);
        Query::sampled(row, generation.temperature, generation.top_p, seed)
    }

    /// Takes in a question probe's logit, if there is one, and the next token. It says whether the
    /// answer has ended.
    pub(super) fn advance(
        &mut self,
        ticket: Ticket,
        logit: Option<f32>,
        next: Prediction,
        events: &mut Vec<Event>,
    ) -> Result<bool> {
        let Self { options, answer, .. } = self;
        if let (Some(probe), Some(probed), Some(logit)) =
            (options.question_probe(), self.probed.take(), logit)
        {
            let verdict = probed.verdict(probe, logit, 0.0, &mut answer.warnings);
            options.apply_verdict(ticket, answer, verdict, events);
            if answer.answered_by == AnsweredBy::Nobody {
                return Ok(true);
            }
        }
        let Prediction { token, log_prob, .. } = next;
        if !log_prob.is_finite() {
            return Err(Error::Request(
                "an activation is not finite, so there is no next token".into(),
            ));
        }

        self.tokens.push(token);
        self.predictions.push(next);
        self.left -= 1;
        answer.tokens.push(token);
        answer.log_probs.push(log_prob);
        events.extend(options.shows_tokens().then_some(Event::Token { ticket, token, log_prob }));

        let (encoder, is_stop) = (&options.engine.encoder, options.stops.contains(&token));
        let said = &answer.tokens[..answer.tokens.len() - usize::from(is_stop)];
        let ends_line = self.is_short
            && encoder.decode(&[token])?.contains('\n')
            && encoder.decode(said)?.trim_start().contains('\n');
        if (is_stop || ends_line) && !options.generation.endless {
            (answer.finish_reason, self.left) = (FinishReason::Stop, 0);
        }
        if self.left > 0 {
            return Ok(false);
        }
        let text = encoder.decode(said)?;
        let text =
            if self.is_short { text.trim().lines().next().unwrap_or_default() } else { &text };
        answer.text = Some(text.trim().into());
        Ok(true)
    }
}
