//! The user's own values for right and wrong.

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::{Record, Usage, excerpt};

/// A remark names so many of the values that mean neither.
const NAMED_VALUES: usize = 8;

/// These are the values that mean right and wrong, with an account of the others that occurred.
#[derive(Clone)]
pub(crate) struct LabelValues {
    right: Vec<String>,
    wrong: Vec<String>,
    other_count: usize,
    /// The first few other values are counted one by one.
    others: IndexMap<String, usize>,
}

/// Gives the form in which values are compared: without letter case, spaces or pandas' `.0`.
fn plain(value: &str) -> String {
    let value = value.trim().to_lowercase();
    let whole = value.strip_suffix(".0").filter(|digits| digits.parse::<i64>().is_ok());
    whole.unwrap_or(&value).into()
}

impl LabelValues {
    pub fn new(right: &[String], wrong: &[String]) -> Result<Self, Usage> {
        let [right, wrong] = [right, wrong].map(|values| {
            let mut values: Vec<_> = values.iter().map(|value| plain(value)).collect();
            values.sort();
            values
        });
        if right.iter().chain(&wrong).any(String::is_empty) {
            return Err(Usage("--right and --wrong take no empty value: it is no label".into()));
        }
        if let Some(both) = right.iter().find(|value| wrong.contains(value)) {
            return Err(Usage(format!("{both:?} is both --right and --wrong: take it out of one")));
        }
        Ok(Self { right, wrong, other_count: 0, others: IndexMap::new() })
    }

    pub fn settings(&self) -> [(&'static str, Value); 2] {
        [("right", json!(self.right)), ("wrong", json!(self.wrong))]
    }

    /// Makes the record's `correct` true or false, or takes it out.
    pub fn apply(&mut self, record: &mut Record) {
        let Some(json) = record.get("correct") else { return };
        let value = serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
        let plain = plain(&value);
        let is_right = self.right.contains(&plain);
        if is_right || self.wrong.contains(&plain) {
            return record.set("correct", is_right);
        }
        record.remove("correct");
        if !plain.is_empty() {
            self.other_count += 1;
            let value = excerpt(value.trim());
            if self.others.len() < NAMED_VALUES || self.others.contains_key(&value) {
                *self.others.entry(value).or_default() += 1;
            }
        }
    }

    /// Tells of the other values, which stood under the key `name`.
    pub fn remark(&self, name: &str) -> Option<String> {
        let mut values: Vec<_> =
            self.others.iter().map(|(value, count)| format!("{value:?} ({count})")).collect();
        if self.others.values().sum::<usize>() < self.other_count {
            values.push("and more".into());
        }
        (self.other_count > 0).then(|| {
            format!(
                "no label from {name:?} for {} of the records, as neither --right nor --wrong has {}",
                self.other_count,
                values.join(", ")
            )
        })
    }
}
