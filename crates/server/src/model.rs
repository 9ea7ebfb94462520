//! What the server asks of a language model, and the form in which answers come back.

use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, StreamExt};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::chat::Chat;
use crate::failure::{Failure, Result};

/// A JSON object.
pub type Object = serde_json::Map<String, Value>;

/// A model checks and tokenizes a request on the calling thread, and then works on it elsewhere.
/// `statistics` is the `gramlens` object of a request, or null.
pub trait Model: Send + Sync {
    /// Refuses statistics that the model cannot give, and says whether any are asked for.
    fn check(&self, statistics: &Value, with_risk: bool) -> Result<bool>;

    /// Starts to write the choices with these indices.
    fn answer(&self, chat: &Chat, choices: Vec<(usize, Outlet<Piece>)>) -> Result<()>;

    /// Starts to make the `gramlens` object of a logged `request` and `response`.
    fn assess(&self, log: &str, statistics: &Value, with_risk: bool, outlet: Outlet<Object>);

    /// Starts to score a record as `gramlens score` does. Records are numbered from 1.
    fn score(&self, number: usize, record: &str, outlet: Outlet<Scored>);
}

/// A piece is what is new of one choice. Without a stream, only the last one counts.
#[derive(Default)]
pub struct Piece {
    pub delta: Object,
    /// These are the entries of `logprobs.content`, which as trees would take twenty times the memory.
    pub log_probs: Vec<Box<RawValue>>,
    pub gramlens: Object,
    /// Only a choice's last piece has one.
    pub ending: Option<Ending>,
}

#[derive(Default)]
pub struct Ending {
    /// This is the whole message, or `None` if it is withheld for its risk.
    pub message: Option<Object>,
    pub finish_reason: String,
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
}

/// One result of `gramlens score`.
pub struct Scored {
    pub json: String,
    pub risk: Option<f64>,
    /// The result has this error in place of scores.
    pub error: Option<String>,
}

/// An outlet leads to whoever waits for a result. Sending never waits.
pub struct Outlet<T>(UnboundedSender<Result<T>>);

impl<T> Outlet<T> {
    pub fn send(&self, result: Result<T>) {
        // Nobody may be left to hear it.
        let _ = self.0.send(result);
    }

    /// Says whether the client has left, so that the work can be dropped.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

/// The other end of an [`Outlet`].
pub(crate) struct Inlet<T>(UnboundedReceiver<Result<T>>);

pub(crate) fn channel<T>() -> (Outlet<T>, Inlet<T>) {
    let (sender, receiver) = unbounded_channel();
    (Outlet(sender), Inlet(receiver))
}

impl<T> Inlet<T> {
    fn poll(&mut self, context: &mut Context) -> Poll<Result<T>> {
        let dropped = || Err(Failure::internal("the model has failed on this request"));
        self.0.poll_recv(context).map(|result| result.unwrap_or_else(dropped))
    }

    pub async fn receive(&mut self) -> Result<T> {
        std::future::poll_fn(|context| self.poll(context)).await
    }
}

/// The pieces of one choice. The last item is a piece with an ending, or a failure.
pub(crate) type Pieces = BoxStream<'static, Result<Piece>>;

/// Makes the pieces of a choice by calling `next` on a source, until one of them is the last.
pub(crate) fn pieces<S: Send + 'static, F: Future<Output = (Result<Piece>, S)> + Send + 'static>(
    source: S,
    next: fn(S) -> F,
) -> Pieces {
    let step = move |source: Option<S>| async move {
        let (piece, source) = next(source?).await;
        let goes_on = piece.as_ref().is_ok_and(|piece| piece.ending.is_none());
        Some((piece, goes_on.then_some(source)))
    };
    stream::unfold(Some(source), step).boxed()
}

impl Inlet<Piece> {
    pub fn into_pieces(self) -> Pieces {
        pieces(self, |mut inlet| async move { (inlet.receive().await, inlet) })
    }
}
