//! From a record's keys to a request.

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::opening::{MOST_OPTIONS, with_options};
use super::record::cause;
use super::{Body, Record, Request, chat, excerpt, keys};
use crate::error::{Error, Result};
use crate::warning::Warning;

impl Record {
    /// The request that these keys make.
    pub fn request(&self) -> Result<Request> {
        self.read_request(false)
    }

    /// The same, but the response may be missing, and a bare `question` may stand for the prompt.
    /// Without a response, or as a list, `answer` is a reference and is not read.
    pub fn open_request(&self) -> Result<Request> {
        self.read_request(true)
    }

    /// The same, without `answer`, which may be a list of references, and its `alternatives`.
    pub fn exchange(&self) -> Result<Request> {
        let mut record = self.clone();
        record.remove("answer");
        record.remove("alternatives");
        record.open_request()
    }

    /// The `question` without the passages or options that its message may add.
    pub fn bare_question(&self, request: &Request) -> String {
        self.text("question").ok().flatten().or_else(|| request.question_text()).unwrap_or_default()
    }

    /// The options of a multiple choice; none for any other question.
    pub fn options(&self) -> Result<Vec<String>> {
        let options = self.texts("options", "an option")?;
        if options.len() > MOST_OPTIONS {
            let count = options.len();
            return Err(Error::Request(format!(
                "{count} options are past the limit of {MOST_OPTIONS}: give fewer"
            )));
        }
        Ok(options)
    }

    fn read_request(&self, is_open: bool) -> Result<Request> {
        // API logs use the same key for a count, which is then only copied.
        let is_count = |json: &str| !json.starts_with('[');
        let has_text = ["prompt", "messages", "request"].iter().any(|key| self.get(key).is_some())
            || is_open && self.get("question").is_some();
        match self.get("tokens") {
            Some(json) if !(has_text && is_count(json)) => self.token_request(json),
            _ => self.text_request(is_open),
        }
    }

    fn token_request(&self, tokens: &str) -> Result<Request> {
        // pandas writes 7.0 in a column that has empty cells.
        let start = self.get("response_start").map(|json| json.strip_suffix(".0").unwrap_or(json));
        let start = start.map(|json| typed("response_start", json, "an index into the tokens"));
        Ok(Request {
            variants: self.value("variants", "a list of lists of token ids")?.unwrap_or_default(),
            response_start: start.transpose()?,
            warnings: keys::misspelt(self, &keys::TOKEN_OPTIONS),
            ..Request::of(Body::Tokens(typed("tokens", tokens, "a list of token ids")?))
        })
    }

    fn text_request(&self, is_open: bool) -> Result<Request> {
        let mut warnings = keys::misspelt(self, &keys::TEXT_OPTIONS);
        let call = self.get("request").filter(|json| json.starts_with('{'));
        let call = call.map(|json| typed("request", json, "an object")).transpose()?;
        let call = call.map(chat::unwrap_body).unwrap_or_default();
        let alternatives = self.texts("alternatives", "an alternative")?;
        let mut request = Request::of(self.conversation(&call, is_open, &mut warnings)?);
        let is_list = self.get("answer").is_some_and(|json| json.starts_with('['));
        if !is_open || request.response_text().is_some() && !is_list {
            request.answer =
                self.get("answer").map(|json| text(r#""answer""#, json)).transpose()?;
            request.alternatives = alternatives;
        }
        Ok(Request {
            tools: self.value_or_logged(&call, "tools", "a list of JSON schemas")?,
            template_variables: self
                .value_or_logged(&call, "chat_template_kwargs", "an object")?
                .unwrap_or_default(),
            // Read only so that the encoder can say that they have no effect here.
            variants: self.value("variants", "").ok().flatten().unwrap_or_default(),
            warnings,
            ..request
        })
    }

    fn conversation(
        &self,
        call: &Value,
        is_open: bool,
        warnings: &mut Vec<Warning>,
    ) -> Result<Body> {
        let listed = self.value_or_logged(call, "messages", "a list of messages")?;
        let mut messages = listed.map(chat::read_messages).transpose()?.unwrap_or_default();
        let mut body: fn(_) -> _ = Body::Messages;
        if messages.is_empty() {
            let prompt = match (self.get("prompt"), self.get("question")) {
                (Some(prompt), _) if is_open || self.get("response").is_some() => {
                    text(r#""prompt""#, prompt)?
                }
                (None, Some(question)) if is_open => {
                    body = Body::Question;
                    with_options(&text(r#""question""#, question)?, &self.options()?)
                }
                _ if self.get("messages").is_some() => {
                    return Err(Error::Request(r#""messages" is empty"#.into()));
                }
                _ => return Err(keys::nothing_to_score(self, is_open)),
            };
            messages.push(chat::message("user".into(), prompt));
        }
        // Beside a conversation that already ends in a response, text under "response" is a copy.
        let answered = messages.last().is_some_and(|last| last["role"] == "assistant");
        match (self.get("response"), self.get("choices")) {
            (Some(json), _) if json.starts_with('{') => {
                messages.push(chat::read_reply(typed("response", json, "an object")?, warnings)?);
            }
            _ if answered => {}
            (Some(json), _) => {
                messages.push(chat::message("assistant".into(), text(r#""response""#, json)?));
            }
            (None, Some(json)) if json.starts_with("[{") => {
                let choices: Value = typed("choices", json, "a list")?;
                messages.push(chat::read_reply(json!({ "choices": choices }), warnings)?);
            }
            _ => warnings.extend(keys::misspelt(self, &["response"])),
        }
        Ok(body(messages))
    }

    /// A list of strings or numbers, each of which is a `member`.
    pub fn texts(&self, key: &str, member: &str) -> Result<Vec<String>> {
        let list: Option<Vec<Box<RawValue>>> = self.value(key, "a list of strings or numbers")?;
        list.iter().flatten().map(|json| text(member, json.get())).collect()
    }

    /// A string or a number.
    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key).map(|json| text(&format!("{key:?}"), json)).transpose()
    }

    /// A string or a number, or a list of them.
    pub fn one_or_more_texts(&self, key: &str) -> Result<Vec<String>> {
        if self.get(key).is_some_and(|json| json.starts_with('[')) {
            return self.texts(key, &format!("each member of {key:?}"));
        }
        Ok(Vec::from_iter(self.text(key)?))
    }

    fn value<T: DeserializeOwned>(&self, key: &str, expected: &str) -> Result<Option<T>> {
        self.get(key).map(|json| typed(key, json, expected)).transpose()
    }

    /// A key of the record itself or else of the API call that it logs.
    fn value_or_logged<T: DeserializeOwned>(
        &self,
        call: &Value,
        key: &str,
        expected: &str,
    ) -> Result<Option<T>> {
        match self.get(key) {
            Some(json) => typed(key, json, expected),
            None => typed(key, &call[key].to_string(), expected),
        }
    }
}

fn typed<T: DeserializeOwned>(key: &str, json: &str, expected: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        Error::Request(format!("{key:?} must be {expected} ({})", excerpt(&cause(&error))))
    })
}

/// A string's text, or a number as it was written.
fn text(name: &str, json: &str) -> Result<String> {
    match json.as_bytes().first() {
        Some(b'-' | b'0'..=b'9') => Ok(json.to_owned()),
        Some(b'"') => serde_json::from_str(json).map_err(|_| {
            Error::Request(format!(
                "{name} holds half of a \\u surrogate pair, as when an emoji is cut in two: \
                 remove it"
            ))
        }),
        _ => Err(Error::Request(format!(
            "{name} must be one string or number, not {}",
            excerpt(json)
        ))),
    }
}
