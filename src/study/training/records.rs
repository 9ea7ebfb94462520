//! The labelled records of a file, and an account of the others.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use anyhow::{Result, anyhow, ensure};
use fnv::FnvBuildHasher;
use gramlens_fit::train::{FOLDS, check_calibration_labels, check_groups, check_labels, tokens};
use gramlens_records::input::{Entry, Input};
use gramlens_records::whole_file::WholeFile;

use crate::error::Error;
use crate::pipeline::warnings::WarningCounts;
use crate::request::{Body, Opening, Record, Request, RequestRecord};
use crate::study::grouping::{Grouping, Ties};
use crate::study::labels::{LeftOut, is_correct, response_length, wrong_spans};
use crate::study::spool::Spool;
use crate::text::Encoder;

/// A wrong answer is left out of a token probe's training for this reason, if it does not say where.
pub(crate) const NO_SPANS: &str = "no_spans";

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

/// This is what the labels are for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    AnswerProbe,
    TokenProbe,
    /// They calibrate a probe that has been trained.
    Calibration,
}

pub(crate) struct Labelled {
    /// This is its place among all records, from 0.
    pub index: usize,
    pub line: usize,
    /// This is its index in the spool.
    spooled: usize,
    pub wrong: bool,
    ties: Ties,
    /// These are the controls: its tokens, once the model has run, and its response's characters.
    pub token_count: Option<usize>,
    pub response_length: Option<usize>,
}

/// The records' texts wait on disk, so memory holds only a few numbers for each.
pub(crate) struct Records {
    pub labelled: Vec<Labelled>,
    /// This counts all records, labelled or not.
    pub count: usize,
    pub left_out: LeftOut,
    /// This is the complaint about the first label that could not be read.
    unread_label: Option<String>,
    /// This is told of the first record with an error, and is then taken.
    tell: Option<fn(String)>,
    purpose: Purpose,
    spool: Rc<Spool>,
}

impl Records {
    /// Reads all records, and keeps the labelled ones beside `output`. `tell` gets a message about the
    /// first one that has an error, now or later.
    pub fn read(
        mut input: Input,
        (needs, purpose): (Needs, Purpose),
        output: &WholeFile,
        tell: fn(String),
    ) -> Result<Self> {
        let (labelled, count, left_out, unread_label) = Default::default();
        let spool = Rc::new(Spool::beside(output)?);
        let mut records =
            Self { labelled, count, left_out, unread_label, tell: Some(tell), purpose, spool };
        let mut warnings = WarningCounts::default();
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
            let read =
                if is_by("none") { Ok(Err("declined")) } else { read(&entry, needs, purpose) };
            match read {
                Ok(Ok((request, correct))) => {
                    if let Some(request) = request {
                        warnings.add(request.warnings.iter().map(|it| (it.code(), it.message())));
                    }
                    records.add(&entry, !correct)?;
                }
                Ok(Err(reason)) => records.left_out.add(reason),
                Err(error) => records.fail(entry.line, error),
            }
        }
        ensure!(records.count > 0, "the input has no records");
        records.check()?;
        warnings.lines().for_each(tell);
        Ok(records)
    }

    fn add(&mut self, entry: &Entry, wrong: bool) -> Result<()> {
        let spool = Rc::get_mut(&mut self.spool).expect("nothing reads the spool before its end");
        self.labelled.push(Labelled {
            index: entry.number - 1,
            line: entry.line,
            spooled: spool.add(entry)?,
            wrong,
            ties: Ties::of(&entry.record),
            token_count: None,
            response_length: response_length(&entry.record),
        });
        Ok(())
    }

    /// Reads again the records that are labelled now, in their order.
    pub fn reread(&self) -> impl Iterator<Item = Result<Record>> + use<> {
        let indices = Vec::from_iter(self.labelled.iter().map(|record| record.spooled));
        let spool = self.spool.clone();
        indices.into_iter().map(move |index| Ok(spool.get(index)?.1))
    }

    /// Reads their requests again. Only a record whose states are in a file may have none.
    pub fn requests(&self) -> impl Iterator<Item = Result<Option<Request>>> + use<> {
        self.reread().map(|record| Ok(record?.open_request().ok()))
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
        let checked = match self.purpose {
            Purpose::AnswerProbe => {
                check_labels(&wrong, &questions).and_then(|()| check_groups(&wrong, &groups, FOLDS))
            }
            Purpose::TokenProbe => tokens::check_labels(&wrong, &questions, &groups),
            Purpose::Calibration => check_calibration_labels(&wrong, &questions),
        };
        checked.map_err(|error| match (&self.unread_label, self.left_out.total()) {
            (Some(cause), _) => {
                anyhow!("too few labels could be read ({}): {cause}", self.left_out)
            }
            (None, 0) => error,
            _ => anyhow!("{error} ({})", self.left_out),
        })
    }

    /// Returns what more than half of the records' requests have.
    fn commonest<T: Hash>(&self, value: impl Fn(&Request) -> Option<T>) -> Result<Option<T>> {
        // Only hashes are kept, as each record may have a long opening of its own.
        let mut counts = HashMap::<u64, usize>::new();
        for request in self.requests() {
            let Some(value) = request?.as_ref().and_then(&value) else { continue };
            let count = counts.entry(FnvBuildHasher::default().hash_one(&value)).or_default();
            *count += 1;
            if 2 * *count > self.labelled.len() {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// Returns the usual opening. A bare question has the one that `encoder` gives it.
    pub fn opening(&self, encoder: Option<&Encoder>) -> Result<Option<Opening>> {
        self.commonest(|request| match request.body {
            Body::Question(_) => Some(encoder?.short_opening(request)),
            _ => request.as_generated().opening(),
        })
    }

    /// Returns the usual key of the passages.
    pub fn context(&self) -> Result<Option<String>> {
        self.commonest(|it| it.context_key.clone().filter(|_| !it.passages.is_empty()))
    }
}

/// This is what reading a record gives, or the reason for leaving it out.
type Kept<T> = Result<T, &'static str>;

/// Reads whether the answer is right, for a token probe.
fn has_no_spans(record: &Record) -> Result<Kept<bool>, Error> {
    match (is_correct(record)?, wrong_spans(record)?) {
        (None, _) => Ok(Err("unlabelled")),
        (Some(false), None) => Ok(Err(NO_SPANS)),
        (Some(correct), Some(spans)) if correct != spans.is_empty() => {
            Err(Error::Request(format!(
                r#""correct" is {correct}, but "wrong_spans" is {}: remove the one that is mistaken"#,
                if correct { "not empty" } else { "empty" }
            )))
        }
        (Some(correct), _) => Ok(Ok(correct)),
    }
}

/// Returns the record's request, and whether its answer is right.
fn read(
    entry: &Entry,
    needs: Needs,
    purpose: Purpose,
) -> Result<Kept<(Option<Request>, bool)>, Error> {
    let Entry { record, fault, .. } = entry;
    fault.clone().map(Error::Request).map_or(Ok(()), Err)?;
    if record.get("error").is_some_and(|error| !matches!(error, r#""""# | "false")) {
        return Err(Error::Request(r#"it has an "error" from an earlier run"#.into()));
    }
    let label = match purpose {
        Purpose::TokenProbe => has_no_spans(record)?,
        _ => is_correct(record)?.ok_or("unlabelled"),
    };
    let correct = match label {
        Ok(correct) => correct,
        Err(reason) => return Ok(Err(reason)),
    };
    let request = match record.open_request() {
        Err(_) if needs == Needs::Nothing => None,
        request => Some(request?),
    };
    if matches!(needs, Needs::Response | Needs::Answer)
        && !request.as_ref().is_some_and(Request::is_answered)
    {
        let or = if purpose == Purpose::AnswerProbe { ", or pass --span question" } else { "" };
        return Err(Error::Request(format!(r#"there is no response to read: add "response"{or}"#)));
    }
    Ok(Ok((request, correct)))
}
