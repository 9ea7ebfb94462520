//! Reads the body of a request within the limits, and writes that of a response.

use std::convert::Infallible;
use std::pin::pin;

use bytes::Bytes;
use futures_util::{StreamExt, future, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use hyper::StatusCode;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::Limits;
use crate::failure::{Failure, Result};
use crate::model::Object;

pub(crate) type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

pub(crate) const EVENT_STREAM: &str = "text/event-stream";
/// The data of a stream's last event.
pub(crate) const DONE: &str = "[DONE]";
/// A parsed value takes about a hundred bytes, however short its text is.
const MOST_VALUES: usize = 50_000;

/// Reads a whole body, less any byte order mark.
pub(crate) async fn read(body: &mut Incoming, limits: Limits) -> Result<Bytes> {
    let too_large = || Failure::too_large(format!("the body is past {} bytes", limits.body));
    if body.size_hint().lower() > limits.body as u64 {
        return Err(too_large());
    }
    match timeout(limits.patience, Limited::new(body, limits.body).collect()).await {
        Ok(Ok(whole)) => {
            let bytes = whole.to_bytes();
            Ok(bytes.slice_ref(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)))
        }
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(Failure::invalid("the body was cut short")),
        Err(_) => {
            let message = format!("the body did not arrive within {:?}", limits.patience);
            Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message))
        }
    }
}

/// Discards what is still coming of a refused body. Most clients read no response while they send,
/// and would see only a broken connection.
pub(crate) fn discard(mut body: Incoming, limits: Limits) {
    if !body.is_end_stream() {
        let reading = async move { while let Some(Ok(_)) = body.frame().await {} };
        tokio::spawn(timeout(limits.patience, reading));
    }
}

pub(crate) fn parse<'a, T: serde::Deserialize<'a>>(body: &'a [u8], expected: &str) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| {
        let cause = if error.is_data() { String::new() } else { format!(": {error}") };
        Failure::invalid(format!("the body is not {expected}{cause}"))
    })
}

fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(entries) => entries.values().map(count_values).sum(),
        _ => 0,
    }
}

/// Parses the body of a chat completion, which is kept for as long as its answer takes.
pub(crate) fn parse_chat(body: &[u8]) -> Result<Object> {
    let object: Object = parse(body, "a JSON object")?;
    if object.values().map(count_values).sum::<usize>() > MOST_VALUES {
        return Err(Failure::too_large(format!(
            "the body has more than {MOST_VALUES} JSON values"
        )));
    }
    Ok(object)
}

pub(crate) fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("all keys are strings")
}

pub(crate) fn whole(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).boxed_unsync());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn json(body: impl Into<Bytes>) -> Response {
    whole("application/json", body)
}

/// Sends server-sent events. It waits while the client is behind.
pub(crate) struct Events(mpsc::Sender<Bytes>);

impl Events {
    pub async fn send_whole(&self, event: Bytes) {
        // If the client has left, the writer is about to be dropped.
        let _ = self.0.send(event).await;
    }

    pub async fn send(&self, data: impl Serialize) {
        let event = format!("data: {}\n\n", text(&data));
        self.send_whole(event.into()).await;
    }

    pub async fn finish(&self) {
        self.send_whole(format!("data: {DONE}\n\n").into()).await;
    }
}

/// Responds with the events that `write` sends. A failure of it becomes the last event, and it is
/// dropped as soon as the client leaves.
pub(crate) fn events<F>(write: impl FnOnce(Events) -> F) -> Response
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(16);
    let (writing, events) = (write(Events(sender.clone())), Events(sender));
    tokio::spawn(async move {
        let writing = async {
            if let Err(failure) = writing.await {
                events.send(failure.json()).await;
            }
        };
        future::select(pin!(writing), pin!(events.0.closed())).await;
    });
    let frames = stream::poll_fn(move |it| receiver.poll_recv(it)).map(|it| Ok(Frame::data(it)));
    let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
    let headers = [(CONTENT_TYPE, EVENT_STREAM), (CACHE_CONTROL, "no-cache")];
    response.headers_mut().extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
    response
}
