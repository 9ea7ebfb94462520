//! A [`Generation`] that has been checked against an engine. Many questions share one.

use std::sync::Arc;

use super::{Event, Ticket};
use crate::engine::Engine;
use crate::error::Result;
use crate::generation::{Answer, FinishReason, Generation};
use crate::probe::Probe;
use crate::readout::Readout;
use crate::request::{Body, Opening, Request};
use crate::scores::Verdict;
use crate::spec::Spec;

pub(in crate::engine) struct Options<'e> {
    pub engine: &'e Engine,
    pub generation: Generation,
    /// The tokens that end an answer.
    pub stops: &'e [u32],
    /// With an answer probe: how `score` would get its risk from a finished answer.
    pub answer_readout: Option<Arc<Readout<'e>>>,
}

impl<'e> Options<'e> {
    pub fn new(engine: &'e Engine, generation: &Generation) -> Result<Self> {
        generation.check()?;
        generation.probe.iter().try_for_each(|probe| engine.check_probe(probe))?;
        engine.load_head()?;
        let readout = |probe| engine.readout(&Spec::default().statistics([]).probe(probe));
        let answer_probe = generation.probe.as_ref().filter(|probe| probe.reads_answer());
        Ok(Self {
            engine,
            generation: generation.clone(),
            stops: engine.stops()?,
            answer_readout: answer_probe.map(readout).transpose()?.map(Arc::new),
        })
    }

    /// Whether a sequence of so many tokens takes the model's long RoPE.
    pub fn is_long(&self, tokens: usize) -> bool {
        self.engine.description.long_after.is_some_and(|most| tokens > most)
    }

    pub fn question_probe(&self) -> Option<&Probe> {
        self.generation.probe.as_ref().filter(|probe| !probe.reads_answer())
    }

    /// The token probe, if there is one and its risks can be told as the tokens come.
    pub fn streamed_probe(&self) -> Option<&Probe> {
        self.generation.probe.as_ref().filter(|probe| probe.is_per_token() && self.shows_tokens())
    }

    /// Whether tokens can be shown as they come, because nothing will withhold the answer later.
    pub fn shows_tokens(&self) -> bool {
        self.generation.max_risk.is_none() || self.answer_readout.is_none()
    }

    /// The question as the model is given it.
    pub fn put(&self, question: &Request) -> Request {
        let Generation { system, probe, .. } = &self.generation;
        let mut asked = match (system, &question.body) {
            (None, Body::Question(_)) => {
                question.opened(&self.engine.opening(question, probe.as_ref()))
            }
            _ => question.opened(&Opening::system(system.as_deref().unwrap_or_default())),
        };
        if let Body::Messages(messages) = &mut asked.body {
            let own = Opening::system(system.as_deref().unwrap_or_default());
            if messages
                .first()
                .is_some_and(|first| first["role"] != "system" && first["role"] != "developer")
            {
                messages.splice(..0, own.messages.iter().cloned());
            }
        }
        self.engine.encoder.fold_system(asked.as_generated())
    }

    /// Gives an answer its risk. If that is too high or unknown, the answer loses its text and its
    /// tokens, and is then nobody's.
    pub fn apply_verdict(
        &self,
        ticket: Ticket,
        answer: &mut Answer,
        Verdict { risk, spans, seen_in_training }: Verdict,
        events: &mut Vec<Event>,
    ) {
        (answer.risk, answer.spans, answer.seen_in_training) = (risk, spans, seen_in_training);
        events.extend(risk.map(|risk| Event::Risk { ticket, risk }));
        if self.generation.max_risk.is_some_and(|most| risk.is_none_or(|risk| risk > most)) {
            answer.withhold();
            answer.finish_reason = FinishReason::Risk;
        }
    }
}
