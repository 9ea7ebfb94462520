//! Finds the place that a judge has quoted, though it may have changed white space, quotation marks,
//! letter case or Markdown's emphasis.

use std::ops::Range;

use gramlens_records::excerpt;
use gramlens_records::spans::occurrences;
use unicode_normalization::UnicodeNormalization;

/// A judge gives these for each wrong part of a response.
#[derive(Debug, Default, PartialEq, serde::Deserialize)]
pub(crate) struct Quotation {
    #[serde(alias = "quote", alias = "text")]
    pub words: String,
    /// This longer quotation tells which occurrence of the words is meant.
    #[serde(rename = "in")]
    pub within: Option<String>,
    /// The words are wrong wherever they occur.
    pub everywhere: Option<bool>,
}

/// This is a text in the form in which quotations are compared.
pub(crate) struct Quotable<'a> {
    original: &'a str,
    loose: String,
    /// Each byte of `loose` comes from the character that starts at this byte of `original`.
    sources: Vec<usize>,
}

impl<'a> Quotable<'a> {
    pub fn new(original: &'a str) -> Self {
        let (mut loose, mut sources) = (String::new(), Vec::new());
        for (at, character) in original.char_indices() {
            for part in character.nfkd().flat_map(char::to_lowercase) {
                match part {
                    '*' | '`' | '\u{200b}' | '\u{feff}' => {}
                    '‘' | '’' | '‚' | '"' | '“' | '”' | '„' | '«' | '»' => {
                        loose.push('\'')
                    }
                    '‐' | '‒' | '–' | '—' | '−' => loose.push('-'),
                    _ if !part.is_whitespace() => loose.push(part),
                    _ if loose.ends_with(' ') => {}
                    _ => loose.push(' '),
                }
            }
            sources.resize(loose.len(), at);
        }
        Self { original, loose, sources }
    }

    /// Gives the bytes that a quotation means, or says why that is not certain.
    pub fn find(&self, quotation: &Quotation) -> Result<Vec<Range<usize>>, String> {
        let Quotation { words, within, everywhere } = quotation;
        let fault = |fault| format!("the judge quoted {:?}, which {fault}", excerpt(words));
        let mut places = self.places(words);
        if places.is_empty() {
            return Err(fault("is not in the response"));
        }
        if places.len() > 1 && *everywhere != Some(true) {
            match within.as_ref().filter(|within| !within.trim().is_empty() && *within != words) {
                Some(within) => {
                    let wider = self.places(within);
                    places.retain(|place| {
                        let before = &wider[..wider.partition_point(|it| it.start <= place.start)];
                        before.last().is_some_and(|it| place.end <= it.end)
                    });
                }
                None => places.retain(|place| self.original[place.clone()] == *words),
            }
            if places.len() != 1 {
                return Err(fault("is in the response more than once, and did not say where"));
            }
        }
        Ok(places)
    }

    /// Lists the places of the first spelling of `words` that has any.
    fn places(&self, words: &str) -> Vec<Range<usize>> {
        // The prompt has escapes, which a judge may escape once more.
        let unescaped: String = serde_json::from_str(&format!("\"{words}\"")).unwrap_or_default();
        let [words, unescaped] = [words, &unescaped].map(|it| Quotable::new(it).loose);
        let bare = words.trim_start_matches([' ', '\'']).trim_end_matches([' ', '\'', '.', ',']);
        let spellings = [words.trim(), unescaped.trim(), bare].into_iter();
        let mut all = spellings.filter(|it| !it.is_empty()).map(|it| self.whole_occurrences(it));
        all.find(|places| !places.is_empty()).unwrap_or_default()
    }

    fn whole_occurrences(&self, words: &str) -> Vec<Range<usize>> {
        let places = occurrences(&self.loose, words).map(|at| at..at + words.len());
        let whole = places.filter(|it| self.is_boundary(it.start) && self.is_boundary(it.end));
        let in_original = |place: Range<usize>| {
            let last = self.sources[place.end - 1];
            self.sources[place.start]..self.original.ceil_char_boundary(last + 1)
        };
        whole.map(in_original).collect()
    }

    /// `18` is not in `1821`, nor `one` in `stone`. Many other scripts have no spaces between words.
    fn is_boundary(&self, at: usize) -> bool {
        let bytes = self.loose.as_bytes();
        let Some((before, after)) = bytes[..at].last().zip(bytes.get(at)) else { return true };
        let are_apart = self.original[..self.sources[at]].ends_with(['*', '`']);
        let are_both = |is_kind: fn(&u8) -> bool| !are_apart && is_kind(before) && is_kind(after);
        let is_in_character = self.sources[at - 1] == self.sources[at];
        !(is_in_character || are_both(u8::is_ascii_digit) || are_both(u8::is_ascii_alphabetic))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Gives the response with brackets around what the quotation means.
    fn marked(response: &str, quotation: Value) -> Result<String, String> {
        let places = Quotable::new(response).find(&serde_json::from_value(quotation).unwrap())?;
        let mut marked = response.to_owned();
        for place in places.iter().rev() {
            marked.insert(place.end, ']');
            marked.insert(place.start, '[');
        }
        Ok(marked)
    }

    #[test]
    fn quotation_is_found_as_judges_change_it() {
        for (words, expected) in [
            ("Peru's \"old\" port", "It is [Peru’s “old”\r\n  port]."),
            ("in lima - 1535", "Founded [in **Lima** – 1535]."),
            ("Café", "A [Cafe\u{301}] 🙂"),
            ("“Quito.”", "[Quito], I think"),
            (r"a \u003c b", "So [a < b]."),
            ("18", "In 1821 it had [18]km."),
            ("3", "So 2*[3] is 23."),
            ("one", "A stone, or [one]."),
            ("US", "Tell us of the [US]."),
            ("基多", "首都是[基多]。"),
        ] {
            let response = expected.replace(['[', ']'], "");
            assert_eq!(marked(&response, json!({"words": words})).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn repeated_words_need_their_place() {
        let response = "Born in 1821, she died in 1821.";
        let with = |key: &str, value: Value| marked(response, json!({"words": "1821", key: value}));
        assert_eq!(with("in", json!("died in 1821")).unwrap(), "Born in 1821, she died in [1821].");
        assert_eq!(with("everywhere", json!(true)).unwrap(), "Born in [1821], she died in [1821].");
        for within in [json!(null), json!("in 1821"), json!("she died"), json!("wed in 1821")] {
            assert!(with("in", within).unwrap_err().contains("more than once"));
        }
    }

    #[test]
    fn part_of_a_word_and_nothing_at_all_are_absent() {
        for words in ["182", "Peru", "", " ", "**"] {
            let error = marked("**Perú**, 1821", json!({"words": words})).unwrap_err();
            assert!(error.contains("is not in the response"), "{words:?}: {error}");
        }
    }
}
