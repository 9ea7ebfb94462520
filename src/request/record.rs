//! The ways in which the commands read a request from a record.

use gramlens_records::input::Entry;
use serde_json::value::RawValue;

use super::{Record, Request, keys, parse};
use crate::error::{Error, Result};

/// Reads the request that a [`Record`] holds. The record's own crate knows nothing of requests.
pub(crate) trait RequestRecord {
    /// Reads a request whose response may be missing, and in which a bare `question` may stand for
    /// the prompt. Without a response, or as a list, `answer` is a reference and is not read.
    fn open_request(&self) -> Result<Request>;

    /// Reads an [open request](Self::open_request) without `answer`, which may be a list of
    /// references, and without its `alternatives`.
    fn exchange(&self) -> Result<Request>;

    /// Gives the `question` without the passages or options that its message may add.
    fn bare_question(&self, request: &Request) -> String;

    /// Gives all keys and values but the results of an earlier run of `score`.
    fn entries(&self) -> impl Iterator<Item = (&str, &RawValue)>;
}

impl RequestRecord for Record {
    fn open_request(&self) -> Result<Request> {
        parse::read_request(self, true).map_err(Error::Request)
    }

    fn exchange(&self) -> Result<Request> {
        let mut record = self.clone();
        record.remove("answer");
        record.remove("alternatives");
        record.open_request()
    }

    fn bare_question(&self, request: &Request) -> String {
        let question = self.text("question").ok().flatten();
        question.map_or_else(|| request.question_alone(), |it| request.without_passages(it))
    }

    fn entries(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        keys::without_results(self)
    }
}

impl Request {
    /// Reads an input's entry. If it [is open](RequestRecord::open_request), it needs no response.
    pub(crate) fn from_entry(entry: &Entry, is_open: bool) -> Result<Self> {
        entry
            .whole()
            .and_then(|record| parse::read_request(record, is_open))
            .map_err(Error::Request)
    }
}
