//! One JSON object of an input, with its values as they were written.

use std::fmt;

use indexmap::IndexMap;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::excerpt;

const EXAMPLE: &str = r#"{"prompt": "...", "response": "..."}"#;

/// Every complaint about the syntax of an object begins with these words.
pub const BROKEN_JSON: &str = "broken JSON";

/// Under this key a record names the key that holds its passages. `--context` sets it, and results
/// copy it, so the next command needs no option.
pub const CONTEXT_KEY: &str = "context_key";

/// A value has at most so many lists and objects inside each other. Results repeat their record's
/// values, and the parsers of Python and Rust give up on a whole file for one that is too deep.
pub(crate) const DEEPEST: usize = 100;
/// Python refuses to read a longer integer.
const MOST_DIGITS: usize = 4300;

/// A record holds an object's keys in their order. The values stay JSON text, so that `2.50` keeps
/// its zero and a 20-digit id its digits.
#[derive(Clone, Debug, Default)]
pub struct Record(IndexMap<String, Box<RawValue>>);

impl Record {
    /// Gives the keys as far as they can be read, and what stopped the reading. A value that is
    /// past a limit is left out.
    pub fn read(json: &str) -> (Self, Result<(), String>) {
        let mut record = Self::default();
        let json = json.trim_start_matches('\u{feff}').trim_ascii_end();
        if !json.trim_ascii_start().starts_with('{') {
            let message = format!(
                "a request is a JSON object such as {EXAMPLE}, but this is {:?}",
                excerpt(json)
            );
            return (record, Err(message));
        }
        let mut parser = serde_json::Deserializer::from_str(json);
        let syntax = parser.deserialize_map(&mut record).and_then(|()| parser.end());
        let mut fault = syntax.err().map(|error| broken_json(json, &error));
        record.retain(|key, json| {
            let Some(excess) = excess(json) else { return true };
            fault.get_or_insert(format!("{:?} {excess}", excerpt(key)));
            false
        });
        (record, fault.map_or(Ok(()), Err))
    }

    pub fn all_entries(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|(key, value)| (key.as_str(), &**value))
    }

    /// Gives the index of a key among all the keys.
    pub fn position(&self, key: &str) -> Option<usize> {
        self.0.get_index_of(key)
    }

    /// Gives a key this value, and adds it after the others if it is new.
    pub fn set(&mut self, key: &str, value: impl serde::Serialize) {
        let json = serde_json::value::to_raw_value(&value).expect("maps have strings for keys");
        self.0.insert(key.into(), json);
    }

    pub fn remove(&mut self, key: &str) {
        self.0.shift_remove(key);
    }

    /// Keeps the keys for whose name and JSON text `keep` holds.
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&str, &str) -> bool) {
        self.0.retain(|key, value| keep(key, value.get()));
    }

    /// Gives a key's JSON text. Null counts as absent, because tables write it for an empty cell.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.get()).filter(|json| *json != "null")
    }
}

impl<'de> Visitor<'de> for &mut Record {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            let value = RawValue::from_string(compact(value.get()));
            self.0.insert(key, value.map_err(serde::de::Error::custom)?);
        }
        Ok(())
    }
}

/// Makes a function that takes each byte of valid JSON in turn, and says whether it is in a string.
fn string_tracker() -> impl FnMut(u8) -> bool {
    let (mut in_string, mut escaped) = (false, false);
    move |byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string
    }
}

/// Removes the white space between the tokens of valid JSON, so that it fits on one line.
pub(crate) fn compact(json: &str) -> String {
    let (mut in_string, mut bytes) = (string_tracker(), Vec::from(json));
    bytes.retain(|&byte| in_string(byte) || !byte.is_ascii_whitespace());
    String::from_utf8(bytes).expect("only ASCII was removed")
}

/// Says which limit a value of valid JSON is past.
pub(crate) fn excess(json: &str) -> Option<String> {
    if json.starts_with('"') {
        return None;
    }
    let (mut in_string, mut depth, mut digits) = (string_tracker(), 0, 0);
    for byte in json.bytes().filter(|&byte| !in_string(byte)) {
        depth = depth + usize::from(b"[{".contains(&byte)) - usize::from(b"]}".contains(&byte));
        digits = if byte.is_ascii_digit() { digits + 1 } else { 0 };
        if depth > DEEPEST {
            return Some(format!("is nested past the limit of {DEEPEST} levels: flatten it"));
        }
        if digits > MOST_DIGITS {
            return Some(format!("has a number past the limit of {MOST_DIGITS} digits: quote it"));
        }
    }
    None
}

/// Gives serde's message without its position, which counts from a value's start, not the file's.
pub(crate) fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause).to_owned()
}

fn broken_json(json: &str, error: &serde_json::Error) -> String {
    if error.is_eof() {
        return format!("{BROKEN_JSON}, cut short: close its strings and brackets");
    }
    let line = json.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let rest = (0..error.column()).rev().find_map(|at| line.get(at..)).unwrap_or(line);
    let cure = match rest.chars().next() {
        Some('N' | 'I' | 'T' | 'F') => "JSON has null, true and false, and no NaN or Infinity",
        Some('\'' | '“' | '”') => "JSON takes straight double quotes",
        _ => "write each request with a JSON library, one on a line",
    };
    format!("{BROKEN_JSON} at {:?} ({}): {cure}", excerpt(rest), cause(error))
}
