//! A client for an OpenAI-compatible chat endpoint. No message of it holds a secret.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use gramlens_records::{Message, text_of};
use regex::Regex;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::header::{AUTHORIZATION, RETRY_AFTER};
use ureq::http::{HeaderValue, StatusCode};

use crate::address::Address;

const RETRIES: u32 = 3;
/// The wait doubles with each retry.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const REPLY_BYTES: usize = 1 << 20;
/// After so many calls in a row that the server failed, there are no retries.
const DOUBTFUL: usize = 4;
/// After so many, calls fail without being made, until a `REST` after the last.
const DOWN: usize = 16;
const REST: Duration = Duration::from_secs(30);

const SHARED_KEY: &str = "OPENAI_API_KEY";

/// An endpoint is a model behind a URL. It retries faults that may pass, and stops asking a server
/// that is down.
pub struct Endpoint {
    agent: Agent,
    address: Address,
    model: Option<String>,
    timeout: Duration,
    key: Option<String>,
    key_variable: &'static str,
    /// Some reasoning models refuse any temperature.
    takes_temperature: AtomicBool,
    outage: Mutex<Option<Outage>>,
}

/// An outage counts the calls that the server has failed since its last reply.
#[derive(Clone)]
struct Outage {
    calls: usize,
    last: Instant,
    cause: String,
}

enum Failure {
    /// It may pass, perhaps after a time that the server has named.
    Passing(String, Option<Duration>),
    /// Any call would fail so.
    Lasting(String),
    /// The server is at work, but not on this conversation.
    Single(String),
}

impl Endpoint {
    /// `url` is a base URL or the full one. The key is in `key_variable`, or else the shared one.
    pub fn new(
        url: &str,
        model: Option<String>,
        key_variable: &'static str,
        timeout: Duration,
    ) -> Result<Self, String> {
        let address = Address::parse(url).ok_or("give a URL such as http://localhost:8000/v1")?;
        let key = env::var(key_variable).or_else(|_| env::var(SHARED_KEY)).unwrap_or_default();
        let key = Some(key.trim().to_owned()).filter(|key| !key.is_empty());
        if key.as_ref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err(format!("the key in {key_variable} or {SHARED_KEY} is not one line"));
        }
        // These settings follow no redirect, which would take users' text to a place that they have
        // not named. The timeout covers a whole call, so it also ends a body that trickles in.
        let mut config = gramlens_http::config(&address.uri).timeout_global(Some(timeout));
        if address.is_loopback() {
            config = config.proxy(None);
        }
        Ok(Self {
            agent: config.build().into(),
            address,
            model,
            timeout,
            key,
            key_variable,
            takes_temperature: true.into(),
            outage: Mutex::default(),
        })
    }

    /// Gives the model's name, or else the URL's scheme, host and port.
    pub fn name(&self) -> &str {
        self.model.as_deref().unwrap_or(&self.address.origin)
    }

    /// Asks for the assistant's next message.
    pub fn reply(&self, messages: &[Message]) -> Result<String, String> {
        let outage = || self.outage.lock().unwrap_or_else(PoisonError::into_inner);
        let so_far = outage().clone();
        let retries = match so_far {
            Some(Outage { calls: DOWN.., last, cause }) if last.elapsed() < REST => {
                return Err(format!("not asked, as {DOWN} calls in a row have failed: {cause}"));
            }
            Some(Outage { calls: DOUBTFUL.., .. }) => 0,
            _ => RETRIES,
        };
        let mut result = self.attempt(messages);
        for retry in 0..retries {
            let Err(Failure::Passing(_, named)) = result else { break };
            let wait = named.unwrap_or(FIRST_WAIT * (1 << retry));
            thread::sleep(wait.min(LONGEST_WAIT).min(self.timeout));
            result = self.attempt(messages);
        }
        let mut outage = outage();
        let calls = outage.take().map_or(1, |outage| outage.calls + 1);
        let located = |cause| format!("{}: {cause}", self.address.origin);
        result.map_err(|failure| match failure {
            Failure::Single(cause) => located(cause),
            Failure::Passing(cause, _) | Failure::Lasting(cause) => {
                *outage =
                    Some(Outage { calls, last: Instant::now(), cause: located(cause.clone()) });
                located(cause)
            }
        })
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
        let (status, wait, body) = self.post(&call)?;
        if status.is_success() {
            return self.content(&body).map_err(Failure::Single);
        }
        let said = self.said(&body);
        let cause = format!("HTTP {status}{said}");
        Err(match status.as_u16() {
            400 if is_greedy && said.contains("temperature") => {
                self.takes_temperature.store(false, Ordering::Relaxed);
                return self.attempt(messages);
            }
            // Such a body may quote a part of the key.
            401 | 403 => Failure::Lasting(format!(
                "HTTP {status}: put a key that it accepts in {} or {SHARED_KEY}",
                self.key_variable
            )),
            300..400 | 404 | 405 => {
                Failure::Lasting(format!("{cause}; check the URL and the model's name"))
            }
            408 | 429 | 500.. => Failure::Passing(cause, wait),
            _ => Failure::Single(cause),
        })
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
            Failure::Passing(cause, None)
        };
        let mut request = self.agent.post(&self.address.uri).content_type("application/json");
        let bearer = || self.key.as_ref().map(|key| format!("Bearer {key}"));
        if let Some(authorization) = self.address.basic_authorization().or_else(bearer) {
            request = request.header(AUTHORIZATION, authorization);
        }
        let response = request.send(call.to_string()).map_err(broken)?;
        let (status, wait) = (response.status(), response.headers().get(RETRY_AFTER));
        let wait = wait.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let mut body = Vec::new();
        let reader = response.into_body().into_reader();
        let read = reader.take(REPLY_BYTES as u64 + 1).read_to_end(&mut body);
        read.map_err(|error| broken(error.into()))?;
        Ok((status, wait.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()), body))
    }

    fn content(&self, body: &[u8]) -> Result<String, String> {
        if body.len() > REPLY_BYTES {
            return Err(format!("the reply is past the limit of {} MiB", REPLY_BYTES >> 20));
        }
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = reply["choices"][0]["message"].as_object();
        let text = message.map(text_of);
        let text =
            text.ok_or_else(|| format!("the reply is no chat completion{}", self.said(body)))?;
        if reply["choices"][0]["finish_reason"] == "length" {
            return Err("the server cut the reply off at its most tokens".into());
        }
        // Some servers leave a model's reasoning in its message.
        let answer = match text.trim_start().strip_prefix("<think>") {
            Some(thought) => thought.split_once("</think>").unwrap_or_default().1,
            None => &text,
        };
        if answer.trim().is_empty() {
            Err("the reply has no text".into())
        } else {
            Ok(answer.into())
        }
    }

    /// Gives the gist of a body, to end a message with.
    fn said(&self, body: &[u8]) -> String {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = json["error"]["message"].as_str();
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
