//! Reads a list or an object that has become text, as in a cell of CSV.
//!
//! It may be JSON, or what Python prints: `['a', "it's"]`, or NumPy's `['a' 'b']` without commas.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::record::{DEEPEST, compact, excess};

/// Gives the list or the object as JSON, or `None` if the whole text is not one.
pub fn to_json(text: &str) -> Option<String> {
    let text = Some(text.trim()).filter(|text| text.starts_with(['[', '{', '(']))?;
    if serde_json::from_str::<IgnoredAny>(text).is_ok() {
        return Some(compact(text)).filter(|json| excess(json).is_none());
    }
    let mut python = Python { rest: text };
    python.value(1).filter(|json| python.rest.is_empty() && excess(json).is_none())
}

/// Gives a finite number as JSON: as it was written, if JSON allows that.
pub(crate) fn number(text: &str) -> Option<String> {
    let value = text.parse().ok().filter(|value: &f64| value.is_finite())?;
    let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
    Some(if is_json { text.into() } else { Value::from(value).to_string() })
}

/// This parser of Python's literals gives each one as JSON.
struct Python<'a> {
    rest: &'a str,
}

impl Python<'_> {
    /// Passes over white space, and then over `token` if that is next.
    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn value(&mut self, depth: usize) -> Option<String> {
        if depth > DEEPEST {
            return None;
        }
        for (open, close) in [("[", "]"), ("(", ")")] {
            if self.take(open) {
                return Some(format!("[{}]", self.members(close, |it| it.value(depth + 1))?));
            }
        }
        if self.take("{") {
            return Some(format!("{{{}}}", self.members("}", |it| it.pair(depth + 1))?));
        }
        if self.rest.starts_with(['\'', '"']) {
            return self.string();
        }
        let is_end = |c: char| !c.is_ascii_alphanumeric() && !"_.+-".contains(c);
        let (word, rest) = self.rest.split_at(self.rest.find(is_end).unwrap_or(self.rest.len()));
        self.rest = rest;
        match word {
            "True" | "true" | "np.True_" => Some("true".into()),
            "False" | "false" | "np.False_" => Some("false".into()),
            "None" | "null" | "nan" | "NaN" => Some("null".into()),
            _ if word == "array" || word.starts_with("np.") => self.wrapped(depth + 1),
            _ => number(word),
        }
    }

    /// Reads up to the closing bracket.
    fn members(
        &mut self,
        close: &str,
        member: impl Fn(&mut Self) -> Option<String>,
    ) -> Option<String> {
        let mut members = Vec::new();
        while !self.take(close) {
            members.push(member(self)?);
            // What only touches the last member, as in `'it''s'`, is no further one.
            let is_apart = self.rest.starts_with(char::is_whitespace);
            if !self.take(",") && !is_apart && !self.rest.starts_with(close) {
                return None;
            }
        }
        Some(members.join(","))
    }

    fn pair(&mut self, depth: usize) -> Option<String> {
        let key = self.value(depth).filter(|key| key.starts_with('"') && self.take(":"))?;
        Some(format!("{key}:{}", self.value(depth)?))
    }

    /// Reads the value in `np.str_('a')` or `array(['a'], dtype=object)`, after the name.
    fn wrapped(&mut self, depth: usize) -> Option<String> {
        let value = self.take("(").then(|| self.value(depth))??;
        let (options, rest) = self.rest.split_once(')')?;
        self.rest = rest;
        (options.is_empty() || options.contains("dtype=")).then_some(value)
    }

    fn string(&mut self) -> Option<String> {
        let mut chars = self.rest.chars();
        let (quote, mut text) = (chars.next()?, String::new());
        loop {
            text.push(match chars.next()? {
                c if c == quote => break,
                '\\' => match chars.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'x' => code_point(&mut chars, 2)?,
                    'u' => code_point(&mut chars, 4)?,
                    'U' => code_point(&mut chars, 8)?,
                    c @ ('\\' | '\'' | '"') => c,
                    _ => return None,
                },
                c => c,
            });
        }
        self.rest = chars.as_str();
        Some(Value::from(text).to_string())
    }
}

fn code_point(chars: &mut std::str::Chars<'_>, digits: usize) -> Option<char> {
    let hex: String = chars.take(digits).collect();
    char::from_u32(u32::from_str_radix(&hex, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_python_prints_is_read_as_json() {
        for (text, json) in [
            (r#" [ "a b", 2.50 ] "#, r#"["a b",2.50]"#),
            (r#"['a, b', "it's", 'x\'"\n\xa0']"#, "[\"a, b\",\"it's\",\"x'\\\"\\n\u{a0}\"]"),
            ("['a' 'b'\n 'c']", r#"["a","b","c"]"#),
            ("[ 1.  -2.5e-01  nan]", "[1.0,-2.5e-01,null]"),
            ("[{'a': None, 'b': (True,)}]", r#"[{"a":null,"b":[true]}]"#),
            ("{'a': array(['b'], dtype=object), 'c': np.str_('d')}", r#"{"a":["b"],"c":"d"}"#),
        ] {
            assert_eq!(to_json(text).as_deref(), Some(json), "{text}");
        }
    }

    #[test]
    fn text_that_only_begins_like_a_list_is_none() {
        let deep = ["[", "]"].map(|bracket| bracket.repeat(100_000)).concat();
        for text in
            ["7", "'a'", "[1] Lima", "[a, b]", "['a', 'b'", "[1 2 ... 9]", "['it''s']", &deep]
        {
            assert_eq!(to_json(text), None, "{text}");
        }
        assert_eq!(to_json(&deep.replace("[]", "['a']")), None);
    }
}
