//! A client for an OpenAI-compatible chat endpoint. No message of it holds a secret.

use std::io::Read;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use gramlens_http::{Address, api_key};
use gramlens_records::{Message, message};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use regex::Regex;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::StatusCode;
use ureq::http::header::{AUTHORIZATION, RETRY_AFTER};

use crate::completion;
use crate::retry::{Failure, Kind, Outage, Retries};

const REPLY_BYTES: usize = 1 << 20;
/// These statuses say that a server has too many calls.
const BUSY: [u16; 3] = [429, 503, 529];
/// A reply that has the status 200 and is no completion fails only its conversation. After so many
/// in a row, the server counts as broken.
const MOST_FALSE_SUCCESSES: usize = 8;
/// Any working server answers this, at next to no cost.
const CONTROL: &str = "Reply with one word: yes.";

const SHARED_KEY: &str = "OPENAI_API_KEY";

/// An endpoint is a model behind a URL. It waits out faults that may pass, and gives up a server
/// that stays away.
pub struct Endpoint {
    agent: Agent,
    address: Address,
    model: Option<String>,
    timeout: Duration,
    key: Option<String>,
    key_variable: &'static str,
    /// Some reasoning models refuse any temperature.
    takes_temperature: AtomicBool,
    /// This counts the latest replies in a row that had the status 200 and were no completion.
    false_successes: AtomicUsize,
    retries: Retries,
}

impl Endpoint {
    /// `url` is a base URL or the full one. The key is in `key_variable`, or else the shared one.
    /// `timeout` bounds a call, and the wait for a server that fails, of which `warn` is told.
    pub fn new(
        url: &str,
        model: Option<String>,
        key_variable: &'static str,
        timeout: Duration,
        warn: fn(&str),
    ) -> Result<Self, String> {
        let address = Address::parse(url).ok_or("give a URL such as http://localhost:8000/v1")?;
        Ok(Self {
            agent: address.agent(timeout),
            retries: Retries::new(address.origin.clone(), timeout, warn),
            address,
            model,
            timeout,
            key: api_key(&[key_variable, SHARED_KEY])?,
            key_variable,
            takes_temperature: true.into(),
            false_successes: 0.into(),
        })
    }

    /// Gives the model's name, or else the URL's scheme, host and port.
    pub fn name(&self) -> &str {
        self.model.as_deref().unwrap_or(&self.address.origin)
    }

    /// Asks for the assistant's next message, which may begin with reasoning. An error is this
    /// conversation's own, unless [`check`](Self::check) fails afterwards.
    pub fn reply(&self, messages: &[Message]) -> Result<String, String> {
        let control = || self.attempt(&[message("user".into(), CONTROL.into())]);
        self.retries.call(&|| self.attempt(messages), &control)
    }

    /// Fails once the server has been given up.
    pub fn check(&self) -> Result<(), Outage> {
        self.retries.check()
    }

    fn attempt(&self, messages: &[Message]) -> Result<String, Failure> {
        let mut call = json!({"messages": messages});
        if let Some(model) = &self.model {
            call["model"] = model.as_str().into();
        }
        let is_greedy = self.takes_temperature.load(Ordering::Relaxed);
        if is_greedy {
            call["temperature"] = 0.into();
        }
        let (status, retry_after, body) = self.post(&call)?;
        if status.is_success() {
            return self.content(&body).map_err(|failure| Failure { retry_after, ..failure });
        }
        let said = self.said(&body);
        let cause = format!("HTTP {status}{said}");
        let failure = match status.as_u16() {
            400 if is_greedy && said.contains("temperature") => {
                self.takes_temperature.store(false, Ordering::Relaxed);
                return self.attempt(messages);
            }
            // Such a body may quote a part of the key.
            401 | 403 => Kind::Denied.because(format!(
                "HTTP {status}: put a key that it accepts in {} or {SHARED_KEY}",
                self.key_variable
            )),
            402 | 407 => Kind::Denied.because(cause),
            300..400 | 404 | 405 | 410 => {
                Kind::Denied.because(format!("{cause}; check the URL and the model's name"))
            }
            code if BUSY.contains(&code) => Kind::Busy.because(cause),
            408 | 500.. => Kind::Broken.because(cause),
            _ => Kind::Single.because(cause),
        };
        Err(Failure { retry_after, ..failure })
    }

    /// Gives the status, the time to wait if the server names one, and the body.
    fn post(&self, call: &Value) -> Result<(StatusCode, Option<Duration>, Vec<u8>), Failure> {
        let broken = |error: ureq::Error| {
            let cause = if matches!(error, ureq::Error::Timeout(_)) {
                format!("timed out after {} s", self.timeout.as_secs_f64())
            } else {
                let cause = self.without_secrets(&error.into_io().to_string());
                format!("the connection failed ({cause})")
            };
            Kind::Broken.because(cause)
        };
        let mut request = self.agent.post(&self.address.uri).content_type("application/json");
        if let Some(authorization) = self.address.authorization(self.key.as_deref()) {
            request = request.header(AUTHORIZATION, authorization);
        }
        let response = request.send(call.to_string()).map_err(broken)?;
        let (status, wait) = (response.status(), response.headers().get(RETRY_AFTER));
        let wait = wait.and_then(|header| retry_after(header.to_str().ok()?, Timestamp::now()));
        let mut body = Vec::new();
        let reader = response.into_body().into_reader();
        let read = reader.take(REPLY_BYTES as u64 + 1).read_to_end(&mut body);
        read.map_err(|error| broken(error.into()))?;
        Ok((status, wait, body))
    }

    /// Reads the body of a reply whose status says that all went well.
    fn content(&self, body: &[u8]) -> Result<String, Failure> {
        if body.len() > REPLY_BYTES {
            let limit = REPLY_BYTES >> 20;
            return Err(Kind::Single.because(format!("the reply is past the limit of {limit} MiB")));
        }
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        let (choice, error) = (&reply["choices"][0], completion::error(&reply));
        if error.is_none() && choice["message"].is_object() {
            self.false_successes.store(0, Ordering::Relaxed);
            return completion::answer(choice).map_err(|cause| Kind::Single.because(cause));
        }
        // A gateway sends its status before the model replies, and the model's as a code.
        let code = error.and_then(completion::status);
        let kind = if code.is_some_and(|code| BUSY.contains(&code)) {
            Kind::Busy
        } else if self.false_successes.fetch_add(1, Ordering::Relaxed) < MOST_FALSE_SUCCESSES {
            Kind::Single
        } else {
            Kind::Broken
        };
        let what = if error.is_some() { "an error" } else { "no chat completion" };
        Err(kind.because(format!("the reply is {what}{}", self.said(body))))
    }

    /// Gives the gist of a body, to end a message with.
    fn said(&self, body: &[u8]) -> String {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let message =
            completion::error(&json).and_then(|it| it["message"].as_str().or(it.as_str()));
        let text = self.without_secrets(message.unwrap_or(&String::from_utf8_lossy(body)));
        let gist: String = text.trim().chars().take(200).collect();
        if gist.is_empty() { gist } else { format!(": {gist:?}") }
    }

    fn without_secrets(&self, text: &str) -> String {
        static BASIC: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\bBasic [A-Za-z0-9+/=]{4,}").expect("the pattern is a constant")
        });
        let secrets = self.key.clone().into_iter().chain(self.address.secrets());
        // A shorter one is a placeholder, whose letters occur in any text.
        let secrets = secrets.filter(|secret| secret.len() >= 4);
        secrets
            .fold(BASIC.replace_all(text, "…").into(), |text, secret| text.replace(&secret, "…"))
    }
}

/// Reads a `Retry-After` header, which has seconds or a date.
fn retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    match header.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            let date = DateTimeParser::new().parse_timestamp(header).ok()?;
            date.duration_since(now).try_into().ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_to_come() {
        let now = "2015-10-21T07:27:30Z".parse().unwrap();
        for (header, seconds) in [
            ("1.5", Some(1.5)),
            ("Wed, 21 Oct 2015 07:28:00 GMT", Some(30.0)),
            ("Wed, 21 Oct 2015 07:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(header, now).map(|it| it.as_secs_f64()), seconds, "{header}");
        }
    }
}
