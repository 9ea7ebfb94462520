//! Values written as Python writes them. Chat templates were made for it, and the model saw that.

use std::fmt::Write;

use minijinja::value::{Value, ValueKind};
use minijinja::{Error, ErrorKind};

/// Does what Python's `str.isspace` does, which also counts the four separator controls.
pub(super) fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

/// Writes a value as Python's `str(value)` does.
pub(super) fn str(value: &Value) -> String {
    match value.as_str() {
        Some(text) => text.to_owned(),
        None => repr(value),
    }
}

fn items(value: &Value) -> impl Iterator<Item = Value> {
    value.try_iter().into_iter().flatten()
}

fn entries(map: &Value) -> impl Iterator<Item = (Value, Value)> {
    items(map).map(|key| (key.clone(), map.get_item(&key).unwrap_or_default()))
}

fn repr(value: &Value) -> String {
    match value.kind() {
        ValueKind::String => string_repr(value.as_str().unwrap_or_default()),
        ValueKind::Number if !value.is_integer() => {
            f64::try_from(value.clone()).map_or_else(|_| value.to_string(), float_repr)
        }
        ValueKind::Seq | ValueKind::Iterable => {
            format!("[{}]", items(value).map(|item| repr(&item)).collect::<Vec<_>>().join(", "))
        }
        ValueKind::Map => {
            let entry = |(key, item)| format!("{}: {}", repr(&key), repr(&item));
            format!("{{{}}}", entries(value).map(entry).collect::<Vec<_>>().join(", "))
        }
        _ => value.to_string(),
    }
}

/// Writes a float as Python does. Rust turns to exponents where Python does, but writes `1e-7` for
/// its `1e-07`.
fn float_repr(number: f64) -> String {
    let text = format!("{number:?}");
    let Some((mantissa, exponent)) = text.split_once('e') else { return text };
    let (sign, digits) = exponent.strip_prefix('-').map_or(('+', exponent), |digits| ('-', digits));
    format!("{mantissa}e{sign}{digits:0>2}")
}

fn string_repr(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut out = String::from(quote);
    for c in text.chars() {
        // Both languages call the same categories unprintable. Rust also escapes a combining mark,
        // but only at the start of a string.
        let unprintable = || format!(" {c}").escape_debug().count() > 3;
        let _ = match c {
            '\\' | '\n' | '\r' | '\t' => write!(out, "{}", c.escape_default()),
            _ if c == quote => write!(out, "\\{c}"),
            '\0'..='\u{ff}' if c == '\0' || unprintable() => write!(out, "\\x{:02x}", c as u32),
            '\0'..='\u{ffff}' if unprintable() => write!(out, "\\u{:04x}", c as u32),
            _ if unprintable() => write!(out, "\\U{:08x}", c as u32),
            _ => write!(out, "{c}"),
        };
    }
    out.push(quote);
    out
}

/// The options of `json.dumps`.
pub(super) struct Json {
    pub ensure_ascii: bool,
    pub indent: Option<String>,
    pub item_separator: String,
    pub key_separator: String,
    pub sort_keys: bool,
}

impl Json {
    pub fn dumps(&self, value: &Value, depth: usize) -> Result<String, Error> {
        Ok(match value.kind() {
            ValueKind::None => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number => repr(value),
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => {
                self.join('[', items(value).map(|item| self.dumps(&item, depth + 1)), ']', depth)?
            }
            ValueKind::Map => {
                let mut entries: Vec<_> = entries(value).collect();
                if self.sort_keys {
                    entries.sort_by(|(a, _), (b, _)| a.cmp(b));
                }
                let entry = |(key, item): (Value, Value)| {
                    Ok(self.string(&str(&key))
                        + &self.key_separator
                        + &self.dumps(&item, depth + 1)?)
                };
                self.join('{', entries.into_iter().map(entry), '}', depth)?
            }
            kind => {
                let message = format!("a value that is {kind} cannot be written as JSON");
                return Err(Error::new(ErrorKind::InvalidOperation, message));
            }
        })
    }

    fn join(
        &self,
        open: char,
        items: impl Iterator<Item = Result<String, Error>>,
        close: char,
        depth: usize,
    ) -> Result<String, Error> {
        let items = items.collect::<Result<Vec<_>, _>>()?;
        let line = |depth| match &self.indent {
            Some(indent) if !items.is_empty() => format!("\n{}", indent.repeat(depth)),
            _ => String::new(),
        };
        let (inner, outer) = (line(depth + 1), line(depth));
        let items = items.join(&format!("{}{inner}", self.item_separator));
        Ok(format!("{open}{inner}{items}{outer}{close}"))
    }

    fn string(&self, text: &str) -> String {
        let json = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return json;
        }
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        json.encode_utf16().map(escape).collect()
    }
}
