//! An OpenAI-compatible HTTP server that adds a risk to each answer. The language model comes in as
//! a [`Model`]. Nothing here logs a user's text or a key.
//!
//! This crate is a part of `gramlens` and has no stable API: any release may change it.

mod answering;
mod body;
mod chat;
mod completion;
mod failure;
mod listening;
mod metrics;
mod model;
mod remote;
mod router;
mod routes;
mod scoring;
mod shared;
mod upstream;

use std::sync::Arc;
use std::time::Duration;

pub use self::chat::Chat;
pub use self::failure::Failure;
pub use self::model::{Ending, Model, Object, Outlet, Piece, Scored};
pub use self::remote::Remote;

/// A server holds all that shapes its responses.
pub struct Server {
    /// Clients know the model by this name.
    pub name: String,
    pub model: Arc<dyn Model>,
    /// The answers come from here, if not from the model.
    pub upstream: Option<Remote>,
    /// An upstream's answers above this risk are withheld. The model withholds its own.
    pub max_risk: Option<f64>,
    pub fallback: Option<Fallback>,
    /// Clients must send this key.
    pub key: Option<String>,
    pub limits: Limits,
    /// This gets a line for the operator.
    pub tell: fn(&str),
}

/// A fallback answers in place of a withheld answer.
pub enum Fallback {
    Local(Arc<dyn Model>),
    /// The name is that of the model to ask for, in place of the client's.
    Remote(Box<Remote>, Option<String>),
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// A request's body has at most so many bytes.
    pub body: usize,
    /// At most so many choices and records wait or are under way.
    pub queue: u32,
    /// A client has so long to send its headers, as long for its body, and as long to take any more
    /// of a response.
    pub patience: Duration,
}
