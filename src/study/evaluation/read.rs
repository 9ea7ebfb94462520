//! Keeps of each record only its label, its question and its numbers.

use anyhow::{Context, Result, bail};
use gramlens_fit::detectors::{Column, RESPONSE_LENGTH};
use gramlens_fit::routing::Route;
use gramlens_records::input::{Entry, Input};

use crate::error::Error;
use crate::study::columns::Columns;
use crate::study::grouping::{Grouping, Ties};
use crate::study::labels::{LeftOut, answered_by, flag, is_correct, response_length};
use crate::study::spool::Spool;

pub(crate) enum Records {
    Labelled(Labelled),
    /// A router wrote the records. Each says who answered, and whether the answer was right.
    Routed(Vec<(Route, Option<bool>)>, Grouping),
}

pub(crate) struct Labelled {
    pub wrong: Vec<bool>,
    pub grouping: Grouping,
    /// There is a column for each of the detectors that some answer has.
    pub columns: Vec<Column>,
}

#[derive(Default)]
struct Reader {
    left_out: LeftOut,
    is_routed: bool,
    routed: Vec<((Route, Option<bool>), Ties)>,
    /// This says of each answer whether it is wrong, and what ties it to others.
    labelled: Vec<(bool, Ties)>,
    response_lengths: Vec<Option<usize>>,
    columns: Columns,
}

impl Reader {
    fn add(&mut self, Entry { record, fault, .. }: &Entry) -> Result<(), Error> {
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
        // A label that cannot be read ends the run, but faulty spans are only their record's error.
        flag(record, "correct")?;
        let Ok(correct) = is_correct(record) else {
            self.left_out.add("error");
            return Ok(());
        };
        if correct.is_none() && !is_unanswered {
            self.left_out.add("unlabelled");
        }
        if let Some(answered_by) = answered_by {
            self.routed.push(((answered_by, correct), Ties::of(record)));
        } else if let Some(correct) = correct {
            let index = self.labelled.len();
            self.columns.add(index, record)?;
            self.labelled.push((!correct, Ties::of(record)));
            self.response_lengths.push(response_length(record));
        }
        Ok(())
    }
}

fn grouped<T>(records: Vec<(T, Ties)>) -> (Vec<T>, Grouping) {
    let (values, ties): (_, Vec<_>) = records.into_iter().unzip();
    (values, Grouping::new(&Vec::from_iter(&ties)))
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
    let Reader { mut left_out, is_routed, routed, mut labelled, response_lengths, columns } =
        reader;
    if is_routed {
        labelled.drain(..).for_each(|_| left_out.add("not_routed"));
    }
    if !routed.is_empty() {
        let (routed, grouping) = grouped(routed);
        return Ok((Records::Routed(routed, grouping), left_out));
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
    let (mut columns, mut lengths) = (columns.finish(), Column::new(&RESPONSE_LENGTH));
    for (index, length) in response_lengths.into_iter().enumerate() {
        length.into_iter().for_each(|length| lengths.push(index, vec![Some(length as f64)]));
    }
    // Without any score there is nothing for a control to stand beside.
    if !columns.is_empty() && lengths.count() > 0 {
        columns.push(lengths);
    }
    let (wrong, grouping) = grouped(labelled);
    Ok((Records::Labelled(Labelled { wrong, grouping, columns }), left_out))
}
