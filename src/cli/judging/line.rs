//! A record as it is written.

use serde::Serialize;
use serde_json::value::RawValue;

use crate::study::judge::{Judge, Label};

/// The start of a JSON object on one line.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Line(String);

impl Line {
    /// Those that [`label`](Self::label) writes.
    pub const LABEL_KEYS: [&str; 4] = ["correct", "labelled_by", "unlabelled", "judge_error"];

    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        let [key, value] = [serde_json::to_string(key), serde_json::to_string(&value)]
            .map(|json| json.expect("maps have strings for keys"));
        self.0.extend([if self.0.is_empty() { "" } else { "," }, &key, ":", &value]);
        self
    }

    /// Leaves the key out if there is no value.
    pub fn with_some(self, key: &str, value: Option<impl Serialize>) -> Self {
        value.into_iter().fold(self, |line, value| line.with(key, value))
    }

    /// Copies values as they were written.
    pub fn with_all<'a>(self, entries: impl Iterator<Item = (&'a str, &'a RawValue)>) -> Self {
        entries.fold(self, |line, (key, value)| line.with(key, value))
    }

    pub fn label(self, label: Label, judge: &Judge) -> Self {
        match label {
            Label::Correct(correct) => {
                self.with("correct", correct).with("labelled_by", judge.name())
            }
            Label::Undecided(reason) => self.with("unlabelled", reason),
            Label::Failed(error) => self.with("judge_error", error),
        }
    }

    pub fn end(self) -> String {
        format!("{{{}}}\n", self.0)
    }
}
