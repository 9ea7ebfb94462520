//! The judge's threads, which finish the records of `generate` and `label`.

use std::ops::ControlFlow;
use std::sync::mpsc::Sender;
use std::thread::Scope;

use gramlens_judge::{Case, Judge, Label};
use gramlens_records::choice::{MOST_OPTIONS, option_index};
use gramlens_records::ordered::Place;
use gramlens_records::{Line, Record, text_of};

use crate::engine::Pace;
use crate::request::Request;

/// Gives the texts that a response may have copied: the record's passages, and every message but
/// the assistant's, since a passage may stand in any of them.
pub(crate) fn passages(record: &Record, request: &Request) -> Vec<String> {
    let messages = request.conversation().unwrap_or_default().iter();
    let texts = messages.filter(|message| message["role"] != "assistant").map(text_of);
    record.passages().unwrap_or_default().into_iter().chain(texts).collect()
}

/// Gives a record's options. MMLU and its kin have them under `choices`, without which a reference
/// that is a letter or an index would be taken for the answer's text.
pub(crate) fn options(record: &Record, references: &[String]) -> Result<Vec<String>, String> {
    let (options, choices) = (record.options()?, record.texts("choices", "").unwrap_or_default());
    let count = choices.len();
    let is_place = |text: &String| {
        option_index(text, count).is_some() || text.parse().is_ok_and(|it: usize| it <= count)
    };
    let are_needed = options.is_empty() && count <= MOST_OPTIONS && references.iter().all(is_place);
    Ok(if are_needed { choices } else { options })
}

/// This record lacks only its label.
pub(super) struct Unjudged {
    pub case: Case,
    pub line: Line,
    pub place: Place,
}

/// Starts the judge's threads, which label the records that are sent to them and fill their places.
///
/// If the judge's server is given up, the output ends before the first record that it failed. The
/// caller must therefore [check](Judge::check) the judge at the end.
pub(super) fn serve<'scope>(
    scope: &'scope Scope<'scope, '_>,
    judge: &'scope Judge,
    label: fn(&Judge, &[Case]) -> Vec<Label>,
) -> Sender<Unjudged> {
    let pace = Pace { threads: judge.threads(), batch: judge.batch() };
    pace.serve(scope, move |batch: Vec<Unjudged>| {
        let (cases, records): (Vec<_>, Vec<_>) =
            batch.into_iter().map(|it| (it.case, (it.line, it.place))).unzip();
        let mut labelled = records.into_iter().zip(label(judge, &cases));
        labelled.try_for_each(|((line, place), label)| match label {
            Label::Failed(_) if judge.check().is_err() => ControlFlow::Break(()),
            label => place.fill(judge.mark(line, label).end()),
        })
    })
}
