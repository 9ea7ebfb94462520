//! What the reader of each format does, and the reader of JSON.

use std::io::BufRead;

use anyhow::{Context, Result};

use super::Entry;
use super::split::Splitter;
use crate::Record;
use crate::mapping::Mapping;

/// An origin is what a source needs to know beside its bytes.
pub(crate) struct Origin {
    /// Messages call the input by this name.
    pub name: String,
    pub mapping: Mapping,
    /// This passes a remark on to the user.
    pub tell: fn(&str),
}

impl Origin {
    /// Gives the words that an error of reading begins with.
    pub fn complaint(&self) -> String {
        format!("cannot read {}", self.name)
    }

    /// Hands `take` the next bytes that have arrived. At the end of the input there are none.
    pub fn next_bytes<T>(
        &self,
        text: &mut dyn BufRead,
        take: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let bytes = text.fill_buf().with_context(|| self.complaint())?;
        let (length, taken) = (bytes.len(), take(bytes));
        text.consume(length);
        Ok(taken)
    }
}

/// A source reads the entries of one format. The input numbers them.
pub(crate) trait Source: Send {
    /// Adds the entries that one read completes, which may be none, and says whether more can come.
    fn read(&mut self, origin: &Origin, entries: &mut Vec<Entry>) -> Result<bool>;

    /// Completes a record after the mapping, when the roles of its keys are known.
    fn finish(&self, _: &mut Record) {}
}

/// This reads JSON Lines, or one JSON array.
pub(super) struct Json {
    pub text: Box<dyn BufRead + Send>,
    pub splitter: Splitter,
}

impl Source for Json {
    fn read(&mut self, origin: &Origin, entries: &mut Vec<Entry>) -> Result<bool> {
        origin.next_bytes(&mut self.text, |bytes| {
            let pieces = match bytes {
                [] => Vec::from_iter(self.splitter.finish()),
                _ => self.splitter.feed(bytes),
            };
            entries.extend(pieces.iter().map(|piece| Entry::new(0, piece.line, &piece.bytes)));
            !bytes.is_empty()
        })
    }
}
