//! Reads a record's values as texts, lists and other types, and says what is wrong with them.

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::choice::MOST_OPTIONS;
use crate::record::cause;
use crate::{CONTEXT_KEY, Record, excerpt};

/// Data sets keep their passages under these keys.
pub const PASSAGE_KEYS: [&str; 3] = ["context", "passage", "knowledge"];

const LABEL_CURE: &str = ": say what its values mean with --right and --wrong";

impl Record {
    /// Reads a string, or a number as it was written.
    pub fn text(&self, key: &str) -> Result<Option<String>, String> {
        self.get(key).map(|json| text(&format!("{key:?}"), json)).transpose()
    }

    /// Reads a list of strings or numbers. An error calls one of them a `member`.
    pub fn texts(&self, key: &str, member: &str) -> Result<Vec<String>, String> {
        let list: Option<Vec<Box<RawValue>>> = self.value(key, "a list of strings or numbers")?;
        list.iter().flatten().map(|json| text(member, json.get())).collect()
    }

    /// Reads a string or a number, or a list of them.
    pub fn one_or_more_texts(&self, key: &str) -> Result<Vec<String>, String> {
        if self.get(key).is_some_and(|json| json.starts_with('[')) {
            return self.texts(key, &format!("each member of {key:?}"));
        }
        Ok(Vec::from_iter(self.text(key)?))
    }

    /// Reads the passages under the key that [`CONTEXT_KEY`] names, or else under the first of the
    /// [usual keys](PASSAGE_KEYS) that has any. Blank ones are left out.
    pub fn passages(&self) -> Result<Vec<String>, String> {
        let named = self.text(CONTEXT_KEY)?.filter(|key| !key.is_empty());
        for key in named.as_deref().map_or(PASSAGE_KEYS.into(), |key| vec![key]) {
            let mut passages = self.one_or_more_texts(key)?;
            // A table's cell has a list as text, and a probe names its key only after the reading.
            if let [cell] = &passages[..]
                && let Some(json) = crate::literal::to_json(cell)
                && let Ok(list) = serde_json::from_str(&json)
            {
                passages = list;
            }
            passages.retain(|text| !text.trim().is_empty());
            if !passages.is_empty() {
                return Ok(passages);
            }
        }
        Ok(Vec::new())
    }

    /// Reads true or false, yes or no, or 1 or 0, also as a string or as pandas' `1.0`.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, String> {
        let Some(json) = self.get(key) else { return Ok(None) };
        match json.trim_matches('"').trim() {
            "" => Ok(None),
            word => truth(word).map(Some).ok_or_else(|| {
                let cure = if key == "correct" { LABEL_CURE } else { "" };
                format!("{key:?} must be true, false, 1 or 0, not {}{cure}", excerpt(json))
            }),
        }
    }

    /// Reads the options of a multiple choice. Any other question has none.
    pub fn options(&self) -> Result<Vec<String>, String> {
        let options = self.texts("options", "an option")?;
        if options.len() > MOST_OPTIONS {
            let count = options.len();
            return Err(format!(
                "{count} options are past the limit of {MOST_OPTIONS}: give fewer"
            ));
        }
        Ok(options)
    }

    /// Reads a value of any type. An error says that it must be what is `expected`.
    pub fn value<T: DeserializeOwned>(
        &self,
        key: &str,
        expected: &str,
    ) -> Result<Option<T>, String> {
        self.get(key).map(|json| typed(key, json, expected)).transpose()
    }
}

/// Reads a word for true or false.
pub(crate) fn truth(word: &str) -> Option<bool> {
    match word.trim().to_lowercase().as_str() {
        "true" | "yes" | "1" | "1.0" | "1,0" => Some(true),
        "false" | "no" | "0" | "0.0" | "0,0" => Some(false),
        _ => None,
    }
}

/// Parses the JSON text of `key`. An error says that it must be what is `expected`.
pub fn typed<T: DeserializeOwned>(key: &str, json: &str, expected: &str) -> Result<T, String> {
    serde_json::from_str(json)
        .map_err(|error| format!("{key:?} must be {expected} ({})", excerpt(&cause(&error))))
}

/// Gives a string's text, or a number as it was written. An error calls the value `name`.
pub fn text(name: &str, json: &str) -> Result<String, String> {
    match json.as_bytes().first() {
        Some(b'-' | b'0'..=b'9') => Ok(json.to_owned()),
        Some(b'"') => serde_json::from_str(json).map_err(|_| {
            format!(
                "{name} holds half of a \\u surrogate pair, as when an emoji is cut in two: \
                 remove it"
            )
        }),
        _ => Err(format!("{name} must be one string or number, not {}", excerpt(json))),
    }
}
