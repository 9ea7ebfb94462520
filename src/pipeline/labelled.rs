//! Counts the labelled records that `generate` and `label` write, and reads them back to resume.

use anyhow::Result;
use gramlens_records::Record;
use gramlens_records::input::{Entry, Input};
use gramlens_records::results::Results;
use gramlens_records::resume::{Begun, Walk};
use gramlens_records::spans::SPANS_KEY;
use serde_json::Value;

use super::warnings::WarningCounts;

/// These keys tell of trouble, and the words describe their records. The gravest is last.
pub(crate) const TROUBLES: [(&str, &str); 4] = [
    ("unlabelled", "that could not be judged"),
    ("judge_error", "where the judge failed"),
    ("fallback_error", "where the fallback failed"),
    ("error", "with an error"),
];

/// Counts what an output's records say, whichever run wrote them.
#[derive(Default)]
pub(crate) struct LabelCounts {
    pub records: usize,
    pub right: usize,
    pub wrong: usize,
    /// So many were answered by the model, by the fallback and by nobody.
    pub answered: [usize; 3],
    /// Each of the [`TROUBLES`] that has occurred has its count and its first message here.
    pub troubles: [Option<(usize, String)>; 4],
    pub warnings: WarningCounts,
}

impl LabelCounts {
    pub fn add(&mut self, record: &Record) {
        let text = |key| serde_json::from_str::<String>(record.get(key)?).ok();
        // Spans alone are a label too.
        let spans = || Some(record.get(SPANS_KEY).filter(|json| json.starts_with('['))? == "[]");
        let correct = record.flag("correct").ok().flatten().or_else(spans);
        self.records += 1;
        self.right += usize::from(correct == Some(true));
        self.wrong += usize::from(correct == Some(false));
        let warnings: Vec<Value> = record.value("warnings", "").ok().flatten().unwrap_or_default();
        let texts =
            warnings.iter().filter_map(|it| it["code"].as_str().zip(it["message"].as_str()));
        self.warnings.add(texts);
        let answered_by = text("answered_by");
        for (count, name) in self.answered.iter_mut().zip(["model", "fallback", "none"]) {
            *count += usize::from(answered_by.as_deref() == Some(name));
        }
        for (trouble, (key, _)) in self.troubles.iter_mut().zip(TROUBLES) {
            if let Some(message) = text(key) {
                trouble.get_or_insert((0, message)).0 += 1;
            }
        }
    }
}

/// Such a job writes labelled records, the same number for each entry of its input.
pub(crate) trait LabelJob {
    fn records_per_entry(&self) -> u64;

    /// Says whether an earlier run wrote `record` as the one with this number among the entry's.
    fn is_record_of(&self, entry: &Entry, number: u64, record: &Record) -> bool;

    /// Reads `input` past the entries whose records `results` has, and counts those records.
    fn resume(
        &self,
        results: &mut Results,
        input: &mut Input,
    ) -> Result<(LabelCounts, Option<Begun>)> {
        let mut counts = LabelCounts::default();
        let walk = Walk {
            lines_per_entry: self.records_per_entry(),
            too_long: "it has more records than the input",
            keep: &mut |entry, number, line| {
                let (record, syntax) = Record::read(line.text);
                counts.add(&record);
                syntax.is_ok() && self.is_record_of(entry, number, &record)
            },
            // A judge or a fallback need not repeat itself, and asking it again may cost money.
            redo: None,
        };
        let begun = results.resume(input, walk)?;
        Ok((counts, begun))
    }
}
