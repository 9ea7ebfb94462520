//! The labelled records of a file, and an account of the others.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;

use anyhow::{Result, anyhow, ensure};
use gramlens_fit::train::{FOLDS, check_groups, check_labels};
use gramlens_records::input::{Entry, Input};

use crate::error::Error;
use crate::pipeline::warnings::WarningCounts;
use crate::request::{Body, Opening, Request, RequestRecord};
use crate::study::grouping::{Grouping, Ties};
use crate::study::labels::{LeftOut, flag, response_length};
use crate::text::Encoder;

/// This is what a record must have beside its label.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Needs {
    /// It needs nothing more, as its states are in a file.
    Nothing,
    Question,
    Response,
    /// It needs a response, and the statistics also read its `answer` if it has one.
    Answer,
}

pub(crate) struct Labelled {
    /// This is its place among all records, from 0.
    pub index: usize,
    pub line: usize,
    pub request: Option<Request>,
    pub wrong: bool,
    ties: Ties,
    /// These are the controls: its tokens, once the model has run, and its response's characters.
    pub token_count: Option<usize>,
    pub response_length: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Records {
    pub labelled: Vec<Labelled>,
    /// This counts all records, labelled or not.
    pub count: usize,
    pub left_out: LeftOut,
    /// This is the complaint about the first label that could not be read.
    unread_label: Option<String>,
    /// This is told of the first record with an error, and is then taken.
    tell: Option<fn(String)>,
}

impl Records {
    /// Reads all records. `tell` gets a message about the first one that has an error, now or later.
    pub fn read(mut input: Input, needs: Needs, tell: fn(String)) -> Result<Self> {
        let mut records = Self { tell: Some(tell), ..Self::default() };
        while let Some(mut entry) = input.next_entry()? {
            // States have no variants, and a question set keeps its references under "answer".
            if needs != Needs::Answer {
                entry.record.remove("answer");
            }
            records.count += 1;
            let is_by = |name: &str| {
                let by = entry.record.get("answered_by").unwrap_or_default();
                by.trim_matches('"').trim().eq_ignore_ascii_case(name)
            };
            ensure!(
                !is_by("fallback"),
                "line {}: a fallback gave this answer, so its label says nothing of this model: \
                 train on answers that were generated without --fallback",
                entry.line
            );
            if let Err(cause) = entry.record.flag("correct") {
                records.unread_label.get_or_insert_with(|| entry.located(cause));
            }
            let read = if is_by("none") { Ok(Err("declined")) } else { read(&entry, needs) };
            match read {
                Ok(Ok(labelled)) => records.labelled.push(labelled),
                Ok(Err(reason)) => records.left_out.add(reason),
                Err(error) => records.fail(entry.line, error),
            }
        }
        ensure!(records.count > 0, "the input has no records");
        records.check()?;
        records.warning_counts().lines().for_each(tell);
        Ok(records)
    }

    fn warning_counts(&self) -> WarningCounts {
        let mut counts = WarningCounts::default();
        for request in self.labelled.iter().filter_map(|record| record.request.as_ref()) {
            counts.add(request.warnings.iter().map(|it| (it.code(), it.message())));
        }
        counts
    }

    /// Leaves a record out for an error, and tells the first.
    pub fn fail(&mut self, line: usize, error: impl Display) {
        self.left_out.add("error");
        if let Some(tell) = self.tell.take() {
            tell(format!("the first record with an error is on line {line}: {error}"));
        }
    }

    pub fn wrong(&self) -> Vec<bool> {
        self.labelled.iter().map(|record| record.wrong).collect()
    }

    pub fn grouping(&self) -> Grouping {
        Grouping::new(&Vec::from_iter(self.labelled.iter().map(|record| &record.ties)))
    }

    pub fn check(&self) -> Result<()> {
        let (wrong, Grouping { questions, groups }) = (self.wrong(), self.grouping());
        let checked = check_labels(&wrong, &questions);
        checked.and_then(|()| check_groups(&wrong, &groups, FOLDS)).map_err(|error| {
            match (&self.unread_label, self.left_out.total()) {
                (Some(cause), _) => {
                    anyhow!("too few labels could be read ({}): {cause}", self.left_out)
                }
                (None, 0) => error,
                _ => anyhow!("{error} ({})", self.left_out),
            }
        })
    }

    /// Returns what more than half of the records' requests have.
    fn commonest<T: Hash + Eq>(&self, value: impl Fn(&Request) -> Option<T>) -> Option<T> {
        let mut counts = HashMap::<_, usize>::new();
        for value in self.labelled.iter().filter_map(|record| value(record.request.as_ref()?)) {
            *counts.entry(value).or_default() += 1;
        }
        counts.into_iter().find(|(_, count)| 2 * count > self.labelled.len()).map(|it| it.0)
    }

    /// Returns the usual opening. A bare question has the one that `encoder` gives it.
    pub fn opening(&self, encoder: Option<&Encoder>) -> Option<Opening> {
        self.commonest(|request| match request.body {
            Body::Question(_) => Some(encoder?.short_opening(request)),
            _ => request.as_generated().opening(),
        })
    }

    /// Returns the usual key of the passages.
    pub fn context(&self) -> Option<String> {
        self.commonest(|it| it.context_key.clone().filter(|_| !it.passages.is_empty()))
    }
}

/// Returns the record, or the reason for leaving it out.
fn read(entry: &Entry, needs: Needs) -> Result<Result<Labelled, &'static str>, Error> {
    let Entry { number, line, record, fault, .. } = entry;
    fault.clone().map(Error::Request).map_or(Ok(()), Err)?;
    if record.get("error").is_some_and(|error| !matches!(error, r#""""# | "false")) {
        return Err(Error::Request(r#"it has an "error" from an earlier run"#.into()));
    }
    let Some(correct) = flag(record, "correct")? else { return Ok(Err("unlabelled")) };
    let request = match record.open_request() {
        Err(_) if needs == Needs::Nothing => None,
        request => Some(request?),
    };
    if matches!(needs, Needs::Response | Needs::Answer)
        && !request.as_ref().is_some_and(Request::is_answered)
    {
        return Err(Error::Request(
            r#"there is no response to read: add "response", or pass --span question"#.into(),
        ));
    }
    Ok(Ok(Labelled {
        index: number - 1,
        line: *line,
        request,
        wrong: !correct,
        ties: Ties::of(record),
        token_count: None,
        response_length: response_length(record),
    }))
}
