//! What the user says about an input's keys: which plays which role, and what its labels mean.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::labels::LabelValues;
use crate::{CONTEXT_KEY, Record, Usage, excerpt, roles};

/// A key that has to give up its name gets this before it.
const DISPLACED: &str = "original_";

/// A mapping turns a record as the user has it into one with the keys that gramlens reads.
#[derive(Clone, Default)]
pub struct Mapping {
    /// Each role here is played by the key with this name.
    names: BTreeMap<&'static str, String>,
    context: Option<String>,
    labels: Option<LabelValues>,
}

impl Mapping {
    /// Lets the key `name` play a role, and no longer the one that its own name would give it.
    pub fn key(mut self, role: &str, name: &str) -> Result<Self, Usage> {
        let Some((role, _)) = roles::all().find(|(it, _)| it.eq_ignore_ascii_case(role)) else {
            let cure = match roles::shape(name) {
                Some(_) => format!("the role comes first, as in --key {name}={role}"),
                None => format!("choose among {}", roles::offered()),
            };
            return Err(Usage(format!("--key: {role:?} is no role: {cure}")));
        };
        match self.names.insert(role, name.into()) {
            Some(other) if other != name => {
                Err(Usage(format!("--key gives {role:?} to both {other:?} and {name:?}: keep one")))
            }
            _ => Ok(self),
        }
    }

    /// Names the key that holds the passages, as it is called after the mapping.
    pub fn context(self, context: Option<String>) -> Self {
        Self { context, ..self }
    }

    /// Says which values of `correct` mean right and which wrong. Any other is then no label.
    pub fn labels(self, right: &[String], wrong: &[String]) -> Result<Self, Usage> {
        Ok(Self { labels: Some(LabelValues::new(right, wrong)?), ..self })
    }

    /// Lists the keys that the input must have.
    pub(crate) fn needed(&self) -> Vec<String> {
        let label = self.labels.as_ref().map(|_| self.name_of("correct"));
        let mut names: Vec<_> = self.names.values().map(String::as_str).chain(label).collect();
        names.sort_unstable();
        names.dedup();
        names.into_iter().map(String::from).collect()
    }

    /// Lists the keys that the options name.
    pub(crate) fn named(&self) -> impl Iterator<Item = &str> {
        self.names.values().chain(&self.context).map(String::as_str)
    }

    /// Says whether the user has said which key plays `role`.
    pub(crate) fn has_chosen(&self, role: &str) -> bool {
        self.names.contains_key(role)
    }

    /// Gives the input's own name for a role.
    fn name_of<'a>(&'a self, role: &'a str) -> &'a str {
        self.names.get(role).map_or(role, String::as_str)
    }

    /// Says that no record has the key `name`, and which keys there are.
    pub(crate) fn lacks(&self, input: &str, name: &str, keys: &[String]) -> String {
        let keys: Vec<_> = keys.iter().take(24).map(|key| format!("{:?}", excerpt(key))).collect();
        let cure = match self.names.iter().find(|(_, it)| *it == name) {
            Some((role, _)) => format!("which --key {role}={name} names"),
            None => "for --right and --wrong to read (name it with --key correct=NAME)".into(),
        };
        format!("{input} has no {name:?}, {cure}; it has {}", keys.join(", "))
    }

    /// Gives the options as a results file's settings keep them. One that is not set has no key.
    pub(crate) fn settings(&self) -> Vec<(&'static str, Value)> {
        let keys: Vec<_> = self.names.iter().map(|(role, name)| format!("{role}={name}")).collect();
        let keys = (!keys.is_empty()).then(|| ("key", json!(keys)));
        let context = self.context.as_ref().map(|key| ("context", json!(key)));
        let labels = self.labels.iter().flat_map(LabelValues::settings);
        keys.into_iter().chain(context).chain(labels).collect()
    }

    pub(crate) fn apply(&mut self, record: &mut Record) {
        if !self.names.is_empty() || self.labels.is_some() {
            *record = self.renamed(record);
        }
        if let Some(labels) = &mut self.labels {
            labels.apply(record);
        }
        if let Some(key) = &self.context {
            record.set(CONTEXT_KEY, key);
        }
    }

    /// Tells of the values that were neither right nor wrong, if there were any.
    pub(crate) fn remark(&self) -> Option<String> {
        self.labels.as_ref()?.remark(self.name_of("correct"))
    }

    /// Gives each key its new name, in its old place.
    fn renamed(&self, record: &Record) -> Record {
        let mut renamed = Record::default();
        let label = self.name_of("correct");
        for (key, value) in record.all_entries() {
            let mut new_roles = self.names.iter().filter(|(_, name)| *name == key).peekable();
            let is_moved = new_roles.peek().is_some();
            // The label becomes true or false, so the user's own word for it stays beside it.
            let is_translated = self.labels.is_some() && key == label;
            // An earlier judge did not make a label that comes from another key.
            let is_taken =
                self.names.contains_key(key) || key == "labelled_by" && label != "correct";
            if is_translated && roles::shape(key).is_some() || is_taken && !is_moved {
                renamed.set(&displaced(key, record), value);
            } else if is_translated || !is_moved {
                renamed.set(key, value);
            }
            new_roles.for_each(|(role, _)| renamed.set(role, value));
            if is_translated {
                renamed.set("correct", value);
            }
        }
        renamed
    }
}

/// Gives a key a name that the record does not have yet.
fn displaced(key: &str, record: &Record) -> String {
    let mut name = format!("{DISPLACED}{key}");
    while record.position(&name).is_some() {
        name.insert_str(0, DISPLACED);
    }
    name
}
