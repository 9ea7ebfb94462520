//! What a user asks to have scored, and how it is read from JSON.

mod conversation;
mod identity;
mod keys;
mod logs;
mod opening;
mod parse;
mod passages;
#[cfg(feature = "cli")]
mod record;

use serde_json::{Map, Value};

pub(crate) use gramlens_records::{Message, Record, excerpt, message, text_of};
#[cfg(feature = "cli")]
pub(crate) use identity::{read_id, text_hash};
#[cfg(feature = "cli")]
pub(crate) use keys::has_conversation;
#[cfg(feature = "python")]
pub(crate) use keys::{optional_keys, read_keys};
pub(crate) use opening::Opening;
#[cfg(feature = "cli")]
pub(crate) use record::RequestRecord;

use crate::error::{Error, Result};
use crate::warning::Warning;

/// One conversation or token sequence to score, with the variants to compare it against.
///
/// Nothing is checked until it is scored.
///
/// ```
/// use gramlens::Request;
///
/// let built = Request::new("What is 46 x 53?", "It is 2438.").answer("2438");
/// let json = r#"{"prompt": "What is 46 x 53?", "response": "It is 2438.", "answer": 2438}"#;
/// assert_eq!(Request::from_json(json)?, built);
/// # Ok::<(), gramlens::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub(crate) body: Body,
    pub(crate) answer: Option<String>,
    /// The answer starts at this byte of the response, if that is known.
    pub(crate) answer_start: Option<usize>,
    pub(crate) alternatives: Vec<String>,
    /// A multiple choice that is to be answered has this many options.
    pub(crate) options: usize,
    /// These are the record's passages, all of which the conversation has.
    pub(crate) passages: Vec<String>,
    /// The record named this key as the one that holds its passages.
    pub(crate) context_key: Option<String>,
    pub(crate) question_id: Option<String>,
    pub(crate) tools: Option<Vec<Value>>,
    pub(crate) template_variables: Map<String, Value>,
    pub(crate) variants: Vec<Vec<u32>>,
    pub(crate) response_start: Option<usize>,
    /// These keys go into its result, and say what was found for it: its answer, or alternatives.
    pub(crate) notes: Map<String, Value>,
    /// These say what was odd about its JSON.
    pub(crate) warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    Messages(Vec<Message>),
    /// The user's message, and perhaps its response, still need their [`Opening`].
    Question(Vec<Message>),
    Tokens(Vec<u32>),
}

impl Request {
    /// Makes a request that has nothing but its body.
    pub(crate) fn of(body: Body) -> Self {
        Self {
            body,
            answer: None,
            answer_start: None,
            notes: Map::new(),
            alternatives: Vec::new(),
            options: 0,
            passages: Vec::new(),
            context_key: None,
            question_id: None,
            tools: None,
            template_variables: Map::new(),
            variants: Vec::new(),
            response_start: None,
            warnings: Vec::new(),
        }
    }

    /// Makes a request of a user's prompt and the assistant's response to it.
    pub fn new(prompt: impl Into<String>, response: impl Into<String>) -> Self {
        Self::messages([("user", prompt.into()), ("assistant", response.into())])
    }

    /// Makes a bare question, to be answered or to be judged by a question probe. It is put after an
    /// instruction and examples: the probe's, or else ones that ask for a short answer.
    pub fn question(text: impl Into<String>) -> Self {
        Self::of(Body::Question(vec![message("user".into(), text.into())]))
    }

    /// Makes a conversation from pairs of role and text. The last message is the response, or the
    /// user's if the response is still to come.
    /// Messages with more to them, such as tool calls, come in by [`from_json`](Self::from_json).
    pub fn messages(
        messages: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let messages = messages.into_iter().map(|(role, text)| message(role.into(), text.into()));
        Self::of(Body::Messages(messages.collect()))
    }

    /// Makes a request of token ids, which are scored as they are.
    pub fn tokens(tokens: impl IntoIterator<Item = u32>) -> Self {
        Self::of(Body::Tokens(tokens.into_iter().collect()))
    }

    /// Reads one JSON object, in any form that `gramlens score` reads.
    ///
    /// # Errors
    ///
    /// [`Error::Request`] if it is no request.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::read_json(json, false)
    }

    /// With `is_open`, the response may be missing, and a bare `question` will do. No part of the
    /// API.
    #[doc(hidden)]
    pub fn read_json(json: &str, is_open: bool) -> Result<Self> {
        let (record, syntax) = Record::read(json);
        syntax.and_then(|()| parse::read_request(&record, is_open)).map_err(Error::Request)
    }

    /// Sets the text to verify. Each variant replaces its last whole occurrence in the response.
    #[must_use]
    pub fn answer(self, answer: impl Into<String>) -> Self {
        Self { answer: Some(answer.into()), ..self }
    }

    /// Sets what to put in the answer's place. The default for a number is six nearby numbers.
    #[must_use]
    pub fn alternatives(self, alternatives: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { alternatives: alternatives.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the JSON schemas of the tools that the model was offered, for the chat template.
    #[must_use]
    pub fn tools(self, tools: impl IntoIterator<Item = Value>) -> Self {
        Self { tools: Some(tools.into_iter().collect()), ..self }
    }

    /// Sets a variable of the chat template, as an entry of `chat_template_kwargs` does.
    #[must_use]
    pub fn template_variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.template_variables.insert(name.into(), value.into());
        self
    }

    /// Sets the perturbed sequences, each whole, for a request of [`tokens`](Self::tokens).
    #[must_use]
    pub fn variants(
        self,
        variants: impl IntoIterator<Item = impl IntoIterator<Item = u32>>,
    ) -> Self {
        Self { variants: variants.into_iter().map(Vec::from_iter).collect(), ..self }
    }

    /// Sets the index at which the response begins, for a request of [`tokens`](Self::tokens).
    #[must_use]
    pub fn response_start(self, index: usize) -> Self {
        Self { response_start: Some(index), ..self }
    }
}

#[cfg(test)]
pub(crate) mod tests;
