//! One record of an input, with its place there and what is wrong with it.

use std::fmt::Display;

use crate::Record;

/// One record of an input has at most this many bytes.
pub(crate) const RECORD_BYTES: usize = 16 << 20;

/// An entry is one record of the input, with its place there.
pub struct Entry {
    /// The records are numbered from 1.
    pub number: usize,
    /// The record starts on this line of the input. In Parquet, a row counts as a line.
    pub line: usize,
    pub bytes: usize,
    /// This has its keys, as far as they could be read.
    pub record: Record,
    /// This says why it could not be read to its end.
    pub fault: Option<String>,
}

/// Gives the fault of a record whose bytes are too many, or are no text.
pub(crate) fn unreadable(bytes: &[u8]) -> Option<String> {
    if bytes.len() > RECORD_BYTES {
        let limit = RECORD_BYTES >> 20;
        return Some(format!("the record is past the limit of {limit} MiB: shorten it"));
    }
    let byte = bytes[str::from_utf8(bytes).err()?.valid_up_to()];
    Some(format!("the byte {byte:#04X} is not UTF-8: save the file as UTF-8"))
}

impl Entry {
    /// Parses one record of JSON. Empty bytes stand for the missing end of an array.
    pub fn new(number: usize, line: usize, bytes: &[u8]) -> Self {
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let (record, syntax) = Record::read(text);
        let fault = if bytes.is_empty() {
            Some("the array has no closing ]: the input may be cut short".into())
        } else {
            unreadable(bytes).or(syntax.err())
        };
        Self { number, line, bytes: bytes.len(), record, fault }
    }

    /// Gives the record if all of it could be read, and otherwise the fault.
    pub fn whole(&self) -> Result<&Record, String> {
        self.fault.clone().map_or(Ok(&self.record), Err)
    }

    /// Puts the entry's line before a message, as every kind of output does.
    pub fn located(&self, message: impl Display) -> String {
        format!("line {}: {message}", self.line)
    }
}
