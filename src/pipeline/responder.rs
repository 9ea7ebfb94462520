//! A second language model, here or behind a URL: a judge, a fallback or a locator.

use std::ops::ControlFlow;

use gramlens_judge::{ChatModel, Endpoint, Outage};

use crate::engine::Engine;
use crate::error::Error;
use crate::generation::{Answer, FinishReason, Generation};
use crate::request::{Body, Message, Request};

/// Gives an answer's text, without its reasoning.
fn text_of(answer: Answer) -> Result<String, Error> {
    answer.text.ok_or_else(|| Error::Request("its reasoning never ended".into()))
}

fn whole_text_of(answer: Answer) -> Result<String, Error> {
    if answer.text.is_some() && answer.finish_reason == FinishReason::Length {
        return Err(Error::Request("its reply was cut off at its most tokens".into()));
    }
    text_of(answer)
}

fn requests(conversations: Vec<Vec<Message>>) -> Vec<Request> {
    conversations.into_iter().map(Body::Messages).map(Request::of).collect()
}

pub(crate) enum Responder {
    Local(Box<Engine>),
    Remote(Box<Endpoint>),
}

impl Responder {
    /// Replies as [`ChatModel::chat`] does, but a local model also gets each request's tools and
    /// template variables.
    pub fn reply(
        &self,
        asked: &[&Request],
        max_tokens: Option<usize>,
    ) -> Vec<Result<String, String>> {
        self.reply_with(asked, max_tokens, text_of)
    }

    /// `text_of` reads a local model's answers.
    fn reply_with(
        &self,
        asked: &[&Request],
        max_tokens: Option<usize>,
        text_of: fn(Answer) -> Result<String, Error>,
    ) -> Vec<Result<String, String>> {
        match self {
            Self::Remote(endpoint) => asked
                .iter()
                .map(|it| endpoint.reply(it.conversation().unwrap_or_default()))
                .collect(),
            Self::Local(engine) => {
                let questions: Vec<_> = asked.iter().map(|&request| (request, 0)).collect();
                let generation = Generation { max_tokens, ..Generation::default() };
                let mut answers = vec![None; asked.len()];
                let ended = engine.decode(&questions, &generation, &mut |index, answer| {
                    answers[index] = Some(answer.and_then(text_of));
                    ControlFlow::Continue(())
                });
                let unfinished = ended.map(|()| String::new());
                let answers =
                    answers.into_iter().map(|it| it.unwrap_or_else(|| unfinished.clone()));
                answers.map(|it| it.map_err(|error| format!("{}: {error}", engine.name))).collect()
            }
        }
    }
}

impl ChatModel for Responder {
    fn name(&self) -> String {
        match self {
            Self::Local(engine) => engine.name.clone(),
            Self::Remote(endpoint) => endpoint.name().into(),
        }
    }

    fn fingerprint(&self) -> String {
        match self {
            Self::Local(engine) => engine.fingerprint(),
            Self::Remote(_) => self.name(),
        }
    }

    fn threads(&self) -> usize {
        if matches!(self, Self::Local(_)) { 1 } else { 4 }
    }

    fn batch(&self) -> usize {
        if matches!(self, Self::Local(_)) { 256 } else { 1 }
    }

    fn chat(
        &self,
        conversations: Vec<Vec<Message>>,
        max_tokens: usize,
    ) -> Vec<Result<String, String>> {
        self.reply(&Vec::from_iter(&requests(conversations)), Some(max_tokens))
    }

    fn chat_to_the_end(
        &self,
        conversations: Vec<Vec<Message>>,
        max_tokens: usize,
    ) -> Vec<Result<String, String>> {
        self.reply_with(&Vec::from_iter(&requests(conversations)), Some(max_tokens), whole_text_of)
    }

    fn check(&self) -> Result<(), Outage> {
        if let Self::Remote(endpoint) = self { endpoint.check() } else { Ok(()) }
    }
}
