//! Turns the events of one answer into the pieces of a chat completion's choice.

use gramlens_server::{Chat, Ending, Object, Outlet, Piece};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::driver::Client;
use super::transcript::Transcript;
use super::{failure, object};
use crate::engine::{Engine, Event, Prompt};
use crate::generation::{Answer, AnsweredBy, FinishReason, Generation};
use crate::warning::Warning;

/// Makes a token's entry among the `logprobs`.
fn entry(text: &str, log_prob: f32) -> Value {
    json!({"token": text, "logprob": log_prob, "bytes": text.as_bytes()})
}

pub(super) struct Choice {
    engine: &'static Engine,
    outlet: Outlet<Piece>,
    prompt_tokens: usize,
    is_streamed: bool,
    has_log_probs: bool,
    has_probe: bool,
    /// A question probe's risk is known before the answer.
    tells_risk_early: bool,
    is_routed: bool,
    transcript: Transcript,
    /// So many tokens have come as events.
    told: usize,
    /// The next piece takes these along.
    waiting: Piece,
}

impl Choice {
    pub fn new(
        engine: &'static Engine,
        generation: &Generation,
        chat: &Chat,
        prompt: Prompt,
        outlet: Outlet<Piece>,
    ) -> Self {
        Self {
            engine,
            outlet,
            prompt_tokens: prompt.tokens,
            is_streamed: chat.is_streamed,
            has_log_probs: chat.log_probs.is_some(),
            has_probe: generation.probe.is_some(),
            tells_risk_early: generation.probe.as_ref().is_some_and(|it| !it.reads_answer()),
            is_routed: generation.max_risk.is_some(),
            transcript: Transcript::new(prompt.opened, chat.stop.clone()),
            told: 0,
            waiting: Piece::default(),
        }
    }

    /// Notes a token's entry of `logprobs`. The token that ends the turn has none, as at OpenAI.
    fn note_log_prob(&mut self, token: u32, text: &str, log_prob: f32, likeliest: &[(u32, f32)]) {
        if !self.has_log_probs || self.engine.stops().is_ok_and(|stops| stops.contains(&token)) {
            return;
        }
        let other = |&(other, log_prob): &(u32, f32)| match other == token {
            true => entry(text, log_prob),
            // At the start of a text, a tokenizer may drop a token's leading space.
            false => entry(&self.engine.encoder.token_texts(&[other, other])[1], log_prob),
        };
        let mut own = entry(text, log_prob);
        own["top_logprobs"] = likeliest.iter().map(other).collect();
        self.waiting.log_probs.extend(to_raw_value(&own));
    }

    /// Sends what has been settled since the last piece, if anything has.
    fn send_news(&mut self) {
        let (delta, risks) = self.transcript.news();
        if !risks.is_empty() {
            self.waiting.gramlens.insert("token_risks".into(), json!(risks));
        } else if delta.is_empty() {
            return;
        }
        self.outlet.send(Ok(Piece { delta, ..std::mem::take(&mut self.waiting) }));
    }

    fn gramlens(&self, answer: &Answer) -> Object {
        let mut all = Object::new();
        let mut add =
            |key: &str, value: Option<Value>| all.extend(value.map(|it| (key.into(), it)));
        add("risk", self.has_probe.then(|| json!(answer.risk())));
        add("seen_in_training", self.has_probe.then(|| answer.seen_in_training().into()));
        add("token_risks", answer.token_risks().map(|it| json!(it)));
        add("sentence_risks", answer.sentence_risks().map(|it| json!(it)));
        add("answered_by", self.is_routed.then(|| json!(answer.answered_by())));
        add("warnings", Some(json!(answer.warnings())));
        all
    }

    fn last_piece(&mut self, mut answer: Answer) -> Piece {
        let mut speller = self.engine.encoder.speller();
        let tokens = if self.has_log_probs { &answer.tokens[..] } else { &[] };
        for (at, &token) in tokens.iter().enumerate() {
            let text = speller.spell(token);
            if at >= self.told {
                let likeliest = answer.likeliest.get(at).map_or(&[][..], Vec::as_slice);
                self.note_log_prob(token, &text, answer.log_probs[at], likeliest);
            }
        }
        let is_given = answer.answered_by() == AnsweredBy::Model;
        let (delta, is_faithful) = self.transcript.finish(answer.reasoning(), answer.text());
        if is_given && !is_faithful {
            let message = "the stream had text that is no part of the answer, such as reasoning \
                           without an opening tag, and the risks' offsets do not count it";
            answer.warnings.push(Warning::new("stream_differs", message));
        }
        let mut message = object(json!({"content": answer.text(), "refusal": null}));
        message.extend(answer.reasoning().map(|it| ("reasoning_content".into(), it.into())));
        let is_cut_off = answer.finish_reason() == FinishReason::Length;
        let ending = Ending {
            message: is_given.then_some(message),
            finish_reason: if is_cut_off { "length" } else { "stop" }.into(),
            prompt_tokens: self.prompt_tokens as u64,
            completion_tokens: answer.tokens.len() as u64,
        };
        let log_probs = std::mem::take(&mut self.waiting.log_probs);
        Piece { delta, log_probs, gramlens: self.gramlens(&answer), ending: Some(ending) }
    }
}

impl Client for Choice {
    fn has_left(&self) -> bool {
        self.outlet.is_closed()
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Answered { answer, .. } => {
                let last = self.last_piece(*answer);
                self.outlet.send(Ok(last));
            }
            Event::Failed { error, .. } => self.outlet.send(Err(failure(error))),
            Event::Token { token, log_prob, text, likeliest, .. } => {
                self.told += 1;
                self.note_log_prob(token, &text, log_prob, &likeliest);
                if self.is_streamed {
                    self.transcript.add_token(&text);
                    self.send_news();
                }
            }
            _ if !self.is_streamed => {}
            // It goes out with the next token, which the same step gives.
            Event::TokenRisk { index, risk, .. } => self.transcript.add_risk(index, risk),
            Event::Risk { risk, .. } if self.tells_risk_early => {
                self.waiting.gramlens.insert("risk".into(), risk.into());
            }
            _ => {}
        }
    }
}
