//! Calls to the upstream or the fallback. Each has a thread of its own, which waits for the reply.

use std::io::{self, BufRead, BufReader, Read};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use gramlens_http::{Address, api_key};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Request, StatusCode};
use tokio::sync::{mpsc, oneshot};
use ureq::Agent;

use crate::body::EVENT_STREAM;
use crate::failure::{Failure, Result};
use crate::shared::Place;

const REPLY_BYTES: u64 = 64 << 20;

/// A remote is another OpenAI-compatible server.
pub struct Remote {
    /// Messages call it by this, and never by its URL.
    role: &'static str,
    agent: Agent,
    address: Address,
    authorization: Option<HeaderValue>,
}

pub(crate) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub is_stream: bool,
    /// A part is one event of a stream, or else the whole body.
    parts: mpsc::Receiver<Result<Bytes>>,
}

impl Reply {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.parts.recv().await.transpose()
    }

    /// Gives the body of a reply that is no stream.
    pub async fn whole(&mut self) -> Result<Bytes> {
        Ok(self.next().await?.unwrap_or_default())
    }
}

/// Gives the data of a server-sent event.
pub(crate) fn data_of(event: &[u8]) -> String {
    let text = String::from_utf8_lossy(event);
    Vec::from_iter(text.lines().filter_map(|it| it.strip_prefix("data:")).map(str::trim)).join("\n")
}

/// Reads up to the blank line after an event, or else to the end.
fn read_part(reader: &mut impl BufRead, is_stream: bool) -> io::Result<Vec<u8>> {
    let mut part = Vec::new();
    loop {
        let start = part.len();
        let count = reader.read_until(b'\n', &mut part)?;
        if count == 0 || is_stream && matches!(&part[start..], b"\n" | b"\r\n") {
            return Ok(part);
        }
    }
}

/// The error's own text may quote the URL, with its credentials.
fn broken(role: &str, error: ureq::Error) -> Failure {
    match error {
        ureq::Error::Timeout(_) => {
            let message = format!("the {role} took longer than the server's --timeout");
            Failure::new(StatusCode::GATEWAY_TIMEOUT, "gateway_timeout", message)
        }
        ureq::Error::BodyExceedsLimit(_) => {
            Failure::of_remote(format!("the {role}'s reply is past {} MiB", REPLY_BYTES >> 20))
        }
        other => {
            let cause = other.into_io().kind();
            Failure::of_remote(format!("the connection to the {role} failed ({cause})"))
        }
    }
}

fn pass_on(role: &str, body: impl Read, is_stream: bool, parts: &mpsc::Sender<Result<Bytes>>) {
    let mut reader = BufReader::new(body);
    loop {
        let part = match read_part(&mut reader, is_stream) {
            Ok(part) if part.is_empty() => return,
            part => part.map(Bytes::from).map_err(|error| broken(role, error.into())),
        };
        // Returning closes the connection, which tells the remote that the client has left.
        let has_failed = part.is_err();
        if parts.blocking_send(part).is_err() || has_failed {
            return;
        }
    }
}

impl Remote {
    /// `url` is a base URL or the full one. The key is in the first of `key_variables` that is set.
    pub fn new(
        role: &'static str,
        url: &str,
        key_variables: &[&str],
        timeout: Duration,
    ) -> Result<Self, String> {
        let address = Address::parse(url).ok_or("give a URL such as http://localhost:8000/v1")?;
        let authorization = address.authorization(api_key(key_variables)?.as_deref());
        let authorization = authorization.and_then(|it| it.try_into().ok());
        Ok(Self { role, agent: address.agent(timeout), address, authorization })
    }

    /// Says whether the operator has given it credentials, which take the place of a client's.
    pub(crate) fn has_credentials(&self) -> bool {
        self.authorization.is_some()
    }

    /// Posts a chat completion's body. Without one, it asks for the list of models. The call keeps
    /// its place in the queue for as long as its thread lives.
    pub(crate) async fn call(
        &self,
        mut headers: HeaderMap,
        body: Option<Bytes>,
        place: Place,
    ) -> Result<Reply> {
        headers.extend(self.authorization.clone().map(|it| (AUTHORIZATION, it)));
        let mut request = Request::new(());
        *request.uri_mut() = self.address.models_uri();
        if body.is_some() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            (*request.method_mut(), *request.uri_mut()) =
                (hyper::Method::POST, self.address.uri.clone());
        }
        *request.headers_mut() = headers;

        let (role, agent, (head, replied)) = (self.role, self.agent.clone(), oneshot::channel());
        let work = move || {
            let _held = place;
            let response = match body {
                Some(body) => agent.run(request.map(|()| &body[..])),
                None => agent.run(request),
            };
            let (parts, body) = match response {
                Ok(response) => response.into_parts(),
                Err(error) => return drop(head.send(Err(broken(role, error)))),
            };
            let is_stream = parts.status.is_success() && body.mime_type() == Some(EVENT_STREAM);
            let (sender, receiver) = mpsc::channel(16);
            let reply =
                Reply { status: parts.status, headers: parts.headers, is_stream, parts: receiver };
            if head.send(Ok(reply)).is_ok() {
                pass_on(
                    role,
                    body.into_with_config().limit(REPLY_BYTES).reader(),
                    is_stream,
                    &sender,
                );
            }
        };
        thread::Builder::new().spawn(work).map_err(Failure::busy)?;
        replied.await.map_err(Failure::internal)?
    }
}
