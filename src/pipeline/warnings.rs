//! Sums up the warnings which say that the model did not get what the user meant it to get, or that
//! the probe was trained on another copy of it. Within thousands of records, nobody would see them.

use std::collections::BTreeMap;

const TOLD: [&str; 5] =
    ["quantised_copy", "unseen_passages", "no_passages", "text_left_out", "unfinished_reasoning"];

/// This has, for each such code, how many records have it and its first message.
#[derive(Default)]
pub(crate) struct WarningCounts(BTreeMap<&'static str, (usize, String)>);

impl WarningCounts {
    /// Adds one record's warnings, each as its code and its message.
    pub fn add<'a>(&mut self, warnings: impl Iterator<Item = (&'a str, &'a str)> + Clone) {
        for code in TOLD {
            if let Some((_, message)) = warnings.clone().find(|(other, _)| *other == code) {
                self.0.entry(code).or_insert_with(|| (0, message.into())).0 += 1;
            }
        }
    }

    /// Gives a line for people about each code.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.values().map(|(count, message)| {
            format!("warning for {count} record{}: {message}", if *count == 1 { "" } else { "s" })
        })
    }
}
