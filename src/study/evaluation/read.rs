//! Keeps of each record only its label, its question and its numbers.

use anyhow::{Context, Result, bail};
use gramlens_fit::auroc::Questions;
use gramlens_fit::detectors::Column;
use gramlens_fit::metrics::Answers;
use gramlens_fit::routing::Route;
use gramlens_records::input::{Entry, Input};

use super::spool::Spool;
use crate::error::Error;
use crate::study::columns::Columns;
use crate::study::labels::{LeftOut, answered_by, flag, group};

pub(crate) enum Records {
    Labelled(Labelled),
    /// A router wrote the records. Each says who answered, and whether the answer was right.
    Routed(Vec<(Route, Option<bool>)>, Questions),
}

pub(crate) struct Labelled {
    pub answers: Answers,
    /// There is a column for each of the detectors that some answer has.
    pub columns: Vec<Column>,
}

#[derive(PartialEq, Eq, Hash)]
enum Question {
    Named(String),
    /// A record that names none is a question of its own.
    Alone(usize),
}

#[derive(Default)]
struct Reader {
    left_out: LeftOut,
    is_routed: bool,
    routed: Vec<((Route, Option<bool>), Question)>,
    /// This says of each answer whether it is wrong, and to which question it belongs.
    labelled: Vec<(bool, Question)>,
    columns: Columns,
}

impl Reader {
    fn add(&mut self, Entry { number, record, fault, .. }: &Entry) -> Result<(), Error> {
        fault.clone().map(Error::Request).map_or(Ok(()), Err)?;
        let answered_by = answered_by(record)?;
        self.is_routed |= answered_by.is_some();
        // A question that went unanswered lowers the coverage, whatever the cause.
        let is_unanswered = answered_by == Some(Route::Nobody);
        let has_error = record.get("error").is_some_and(|json| !matches!(json, r#""""# | "false"));
        if has_error && !is_unanswered {
            self.left_out.add("error");
            return Ok(());
        }
        if flag(record, "seen_in_training")? == Some(true) {
            self.left_out.add("seen_in_training");
            return Ok(());
        }
        let correct = flag(record, "correct")?;
        if correct.is_none() && !is_unanswered {
            self.left_out.add("unlabelled");
        }
        let question = || group(record).map_or(Question::Alone(*number), Question::Named);
        if let Some(answered_by) = answered_by {
            self.routed.push(((answered_by, correct), question()));
        } else if let Some(correct) = correct {
            let index = self.labelled.len();
            self.columns.add(index, record)?;
            self.labelled.push((!correct, question()));
        }
        Ok(())
    }
}

fn by_question<T>(records: Vec<(T, Question)>) -> (Vec<T>, Questions) {
    let (values, questions): (_, Vec<_>) = records.into_iter().unzip();
    (values, Questions::new(questions))
}

/// Reads the input, and counts the records that are left out. It fails unless one at least remains.
/// The labelled ones also go to `spool`.
pub(crate) fn read(mut input: Input, mut spool: Option<&mut Spool>) -> Result<(Records, LeftOut)> {
    let mut reader = Reader::default();
    while let Some(entry) = input.next_entry()? {
        let count = reader.labelled.len();
        reader.add(&entry).with_context(|| format!("line {}", entry.line))?;
        if let Some(spool) = spool.as_mut().filter(|_| reader.labelled.len() > count) {
            spool.add(&entry)?;
        }
    }
    let Reader { mut left_out, is_routed, routed, mut labelled, columns } = reader;
    if is_routed {
        labelled.drain(..).for_each(|_| left_out.add("not_routed"));
    }
    if !routed.is_empty() {
        let (routed, questions) = by_question(routed);
        return Ok((Records::Routed(routed, questions), left_out));
    }
    if left_out.total() == 0 && labelled.is_empty() {
        bail!("the input has no records: give it the results of `gramlens score`");
    }
    if labelled.is_empty() {
        bail!(
            "no record is left to evaluate ({left_out}). A record needs \"correct\", which \
             `gramlens label` adds, no \"error\", and a question that the probe was not trained on"
        );
    }
    let columns = columns.finish();
    let (wrong, questions) = by_question(labelled);
    Ok((Records::Labelled(Labelled { answers: Answers { wrong, questions }, columns }), left_out))
}
