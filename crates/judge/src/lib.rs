//! Decides whether a response is right, by its words or by asking a language model, and calls the
//! models that stand behind a URL. A model that runs here comes in as a [`ChatModel`].
//!
//! This crate is a part of `gramlens` and has no stable API: any release may change it.

mod chat;
mod completion;
mod endpoint;
mod judge;
pub mod locate;
mod matching;
mod options;
mod quotation;
mod references;
mod retry;
mod spans;
mod terms;
mod verdict;

pub use chat::ChatModel;
pub use endpoint::Endpoint;
pub use judge::{Against, Case, Judge, LABEL_KEYS, Label};
pub use retry::Outage;
pub use terms::normalized;

fn compiled(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).expect("the patterns are constants")
}
