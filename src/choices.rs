//! The words by which the command, the server, Python and C all name an option's values.

use serde_json::Value;

use crate::error::{Error, Result};
use crate::spec::{Precision, Span, Spec};
use crate::statistic::{Perturb, Statistic};

pub(crate) const PRECISIONS: [(&str, Precision); 2] =
    [("exact", Precision::Exact), ("fast", Precision::Fast)];
pub(crate) const SPANS: [(&str, Span); 2] = [("all", Span::All), ("response", Span::Response)];
pub(crate) const PERTURBS: [(&str, Perturb); 2] =
    [("numbers", Perturb::Numbers), ("model", Perturb::Model)];

/// Finds a choice by its name, in any letter case.
pub(crate) fn one_of<T: Copy>(option: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    choice.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        Error::Spec(format!("{option} cannot be {word:?}: choose from {}", names.join(", ")))
    })
}

pub(crate) fn statistic(name: &str) -> Result<Statistic> {
    let all = Statistic::GEOMETRIC.into_iter().chain(Statistic::OTHERS);
    one_of("a statistic", name, &Vec::from_iter(all.map(|it| (it.name(), it))))
}

fn typed<'a, T: serde::Deserialize<'a>>(name: &str, value: &'a Value, expected: &str) -> Result<T> {
    T::deserialize(value).map_err(|_| Error::Spec(format!("{name} must be {expected}")))
}

impl Precision {
    /// No part of the API.
    #[doc(hidden)]
    pub fn named(word: &str) -> Result<Self> {
        one_of("precision", word, &PRECISIONS)
    }
}

impl Spec {
    /// Applies a JSON object of options, or null. No part of the API.
    #[doc(hidden)]
    pub fn with_json(mut self, options: &Value) -> Result<Self> {
        if !(options.is_object() || options.is_null()) {
            let example = r#"{"statistics": ["hidden_score"], "layers": [14]}"#;
            return Err(Error::Spec(format!("the options must be an object such as {example}")));
        }
        let given = options.as_object().into_iter().flatten();
        for (name, value) in given.filter(|(_, value)| !value.is_null()) {
            self = match name.as_str() {
                "statistics" => {
                    let names: Vec<&str> = typed(name, value, "a list of names")?;
                    self.statistics(names.into_iter().map(statistic).collect::<Result<Vec<_>>>()?)
                }
                "layers" => self.layers(typed::<Vec<_>>(name, value, "a list of layers from 0")?),
                "span" => self.span(one_of(name, typed(name, value, "a string")?, &SPANS)?),
                "ridge" => self.ridge(typed(name, value, "a number")?),
                "perturb" => {
                    self.perturb(one_of(name, typed(name, value, "a string")?, &PERTURBS)?)
                }
                _ => {
                    return Err(Error::Spec(format!(
                        "there is no option {name:?}: use statistics, layers, span, ridge or perturb"
                    )));
                }
            };
        }
        Ok(self)
    }
}
