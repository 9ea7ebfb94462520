//! The JSON records that gramlens reads and writes, and the pipeline that carries them in order
//! from an input to a results file that a later run can resume. Nothing here knows of a model.
//!
//! This crate is a part of `gramlens` and has no stable API: any release may change it.
//!
//! A mistake in one record is a `String` for the user, and the run goes on. An `anyhow::Error`
//! ends the run.

pub mod choice;
#[cfg(feature = "files")]
pub mod input;
#[cfg(feature = "files")]
mod labels;
mod line;
pub mod literal;
#[cfg(feature = "files")]
pub mod mapping;
mod message;
#[cfg(feature = "files")]
pub mod ordered;
pub mod reasoning;
mod record;
#[cfg(feature = "files")]
pub mod results;
#[cfg(feature = "files")]
mod results_file;
#[cfg(feature = "files")]
pub mod resume;
#[cfg(feature = "files")]
mod roles;
#[cfg(feature = "files")]
mod settings;
pub mod spans;
#[cfg(feature = "files")]
mod table;
#[cfg(feature = "files")]
mod table_output;
pub mod values;
#[cfg(feature = "files")]
pub mod whole_file;

pub use line::Line;
pub use message::{Message, message, text_of};
pub use record::{BROKEN_JSON, CONTEXT_KEY, Record};

/// This error is a mistake in the command line that its parser cannot see.
#[cfg(feature = "files")]
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Gives the start of a user's text, short enough to quote in a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.to_owned(),
    }
}
