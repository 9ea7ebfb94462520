//! What a user asks to have scored, and how it is read from JSON.

mod chat;
mod keys;
mod opening;
mod parse;
mod record;

use serde_json::{Map, Value};

pub(crate) use chat::{Message, message, text_of};
#[cfg(feature = "python")]
pub(crate) use keys::read_keys;
pub(crate) use opening::Opening;
#[cfg(feature = "cli")]
pub(crate) use record::BROKEN_JSON;
pub(crate) use record::Record;

use crate::error::Result;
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
    /// The byte of the response at which the answer stands, if that is known.
    pub(crate) answer_start: Option<usize>,
    pub(crate) alternatives: Vec<String>,
    /// Of a multiple choice that is to be answered.
    pub(crate) options: usize,
    pub(crate) tools: Option<Vec<Value>>,
    pub(crate) template_variables: Map<String, Value>,
    pub(crate) variants: Vec<Vec<u32>>,
    pub(crate) response_start: Option<usize>,
    /// Keys for its result, which say what was found for it: its answer, or alternatives.
    pub(crate) notes: Map<String, Value>,
    /// What was odd about its JSON.
    pub(crate) warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    Messages(Vec<Message>),
    /// The user's message and perhaps its response, which still need their [`Opening`].
    Question(Vec<Message>),
    Tokens(Vec<u32>),
}

impl Request {
    fn of(body: Body) -> Self {
        Self {
            body,
            answer: None,
            answer_start: None,
            notes: Map::new(),
            alternatives: Vec::new(),
            options: 0,
            tools: None,
            template_variables: Map::new(),
            variants: Vec::new(),
            response_start: None,
            warnings: Vec::new(),
        }
    }

    /// A user's prompt and the assistant's response to it.
    pub fn new(prompt: impl Into<String>, response: impl Into<String>) -> Self {
        Self::messages([("user", prompt.into()), ("assistant", response.into())])
    }

    /// A bare question, to be answered or to be judged by a question probe. It is put after an
    /// instruction and examples: the probe's, or else ones that ask for a short answer.
    pub fn question(text: impl Into<String>) -> Self {
        Self::of(Body::Question(vec![chat::message("user".into(), text.into())]))
    }

    /// A conversation as pairs of role and text. The last message is the response, or the
    /// user's if the response is still to come.
    /// Messages with more to them, such as tool calls, come in by [`from_json`](Self::from_json).
    pub fn messages(
        messages: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let messages =
            messages.into_iter().map(|(role, text)| chat::message(role.into(), text.into()));
        Self::of(Body::Messages(messages.collect()))
    }

    /// Token ids, which are scored as they are.
    pub fn tokens(tokens: impl IntoIterator<Item = u32>) -> Self {
        Self::of(Body::Tokens(tokens.into_iter().collect()))
    }

    /// Reads one JSON object, in any form that `gramlens score` reads.
    ///
    /// # Errors
    ///
    /// [`Error::Request`](crate::Error::Request) if it is no request.
    pub fn from_json(json: &str) -> Result<Self> {
        let (record, syntax) = Record::read(json);
        syntax?;
        record.request()
    }

    /// The text to verify. Each variant replaces its last whole occurrence in the response.
    #[must_use]
    pub fn answer(self, answer: impl Into<String>) -> Self {
        Self { answer: Some(answer.into()), ..self }
    }

    /// What to put in the answer's place. The default for a number is six nearby numbers.
    #[must_use]
    pub fn alternatives(self, alternatives: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { alternatives: alternatives.into_iter().map(Into::into).collect(), ..self }
    }

    /// The JSON schemas of the tools that the model was offered, for the chat template.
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

    /// With [`tokens`](Self::tokens): the perturbed sequences, whole.
    #[must_use]
    pub fn variants(
        self,
        variants: impl IntoIterator<Item = impl IntoIterator<Item = u32>>,
    ) -> Self {
        Self { variants: variants.into_iter().map(Vec::from_iter).collect(), ..self }
    }

    /// With [`tokens`](Self::tokens): the index at which the response begins.
    #[must_use]
    pub fn response_start(self, index: usize) -> Self {
        Self { response_start: Some(index), ..self }
    }
}

/// The start of a user's text, short enough for a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
pub(crate) mod tests;
