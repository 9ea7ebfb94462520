//! Writes a record, one key after another.

use serde::Serialize;
use serde_json::value::RawValue;

/// A line is a JSON object without line breaks, to which keys can still be added.
#[derive(Clone, Default, PartialEq)]
pub struct Line(String);

impl Line {
    /// Adds a key after the others.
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

    /// Closes the object and ends the line.
    pub fn end(self) -> String {
        format!("{{{}}}\n", self.0)
    }
}
