//! Finds which options of a multiple choice a reference or a response names.

use std::sync::LazyLock;

use gramlens_records::choice::{chosen_letter, option_index};
use gramlens_records::excerpt;
use regex::Regex;

use crate::compiled;
use crate::matching::Conclusion;
use crate::terms::{plain, terms};

/// These are the options of a multiple choice, lettered from A.
pub(crate) struct Options<'a> {
    texts: Vec<&'a str>,
    /// These are their [`spellings`].
    spellings: Vec<[String; 3]>,
}

/// Gives a text's spellings, from the one that tells most texts apart to the one that tells least.
fn spellings(text: &str) -> [String; 3] {
    let text = text.trim();
    let words = terms(text).into_iter().map(|term| term.text + " ").collect();
    [text.into(), plain(text).trim_end_matches('.').into(), words]
}

fn letter(index: usize) -> char {
    ('A'..='Z').nth(index).unwrap_or('?')
}

impl<'a> Options<'a> {
    pub fn new(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let texts: Vec<_> = texts.into_iter().collect();
        Self { spellings: texts.iter().map(|text| spellings(text)).collect(), texts }
    }

    /// Finds the last options that a prompt letters itself, as in "A. Lima B. Quito".
    pub fn within(prompt: &'a str) -> Option<Self> {
        static MARK: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?:^|\s)\(?([A-Z])[.):] "));
        let mut marks: Vec<regex::Match<'_>> = Vec::new();
        let mut last_list = Vec::new();
        for found in MARK.captures_iter(prompt) {
            match option_index(&found[1], 26)? {
                0 if marks.len() >= 2 => {
                    last_list = std::mem::replace(&mut marks, vec![found.get(0)?])
                }
                0 => marks = vec![found.get(0)?],
                index if index == marks.len() => marks.push(found.get(0)?),
                _ => {}
            }
        }
        let marks = [marks, last_list].into_iter().find(|marks| marks.len() >= 2)?;
        let ends = marks.iter().skip(1).map(|next| next.start()).chain([prompt.len()]);
        let texts = marks.iter().zip(ends).map(|(mark, end)| &prompt[mark.end()..end]);
        Some(Self::new(texts.map(|text| text.lines().next().unwrap_or_default())))
    }

    /// Writes an option with its letter.
    pub fn lettered(&self, index: usize) -> String {
        format!("{}. {}", letter(index), self.texts[index])
    }

    /// Lists the options that have this text, in the closest spelling in which any has it.
    fn with_text(&self, text: &str) -> Vec<usize> {
        let wanted = spellings(text);
        let in_spelling = |kind: usize| {
            let is_same = |&index: &usize| self.spellings[index][kind] == wanted[kind];
            Vec::from_iter((0..self.texts.len()).filter(is_same))
        };
        let kinds = (0..wanted.len()).filter(|&kind| !wanted[kind].is_empty());
        kinds.map(in_spelling).find(|found| !found.is_empty()).unwrap_or_default()
    }

    /// Lists the options that a reference names by their letter or text. The error says why it may
    /// mean more than one.
    pub fn named_by(&self, reference: &str) -> Result<Vec<usize>, String> {
        let (reference, count) = (reference.trim(), self.texts.len());
        let by_letter = |text| option_index(text, count);
        let with_text = self.with_text(reference);
        if let Some(index) = by_letter(reference.trim_matches(['(', ')', '.'])) {
            return match self.texts.iter().position(|text| text.trim() == reference) {
                Some(other) if self.texts[index].trim() != reference => Err(format!(
                    "the reference {reference:?} is an option's letter, and the text of option {}: \
                     write the right option's letter in brackets, as in \"(A)\"",
                    letter(other)
                )),
                _ => Ok(vec![index]),
            };
        }
        let index = reference.strip_suffix(".0").unwrap_or(reference).parse::<usize>().ok();
        match (index, &with_text[..]) {
            (Some(index), []) if index <= count => Err(format!(
                "the reference {reference:?} is no option, and an index may count from 0 or \
                 from 1: give the right option's letter"
            )),
            (Some(index), [other, ..]) if index < count && !with_text.contains(&index) => {
                Err(format!(
                    "the reference {reference:?} may be an index or the text of option {}: give \
                     the right option's letter",
                    letter(*other)
                ))
            }
            (_, []) => Ok(Vec::from_iter(self.lettered_text(reference))),
            _ => Ok(with_text),
        }
    }

    /// Reads a letter that is followed by its own option's text or by nothing, as in "B. Quito".
    fn lettered_text(&self, reference: &str) -> Option<usize> {
        let letter = chosen_letter(reference, self.texts.len())?;
        let (index, rest) =
            (option_index(letter, self.texts.len())?, reference.rsplit_once(letter)?.1);
        let is_own = |text| self.with_text(text).contains(&index);
        (!rest.contains(char::is_alphanumeric) || is_own(reference.split_once(letter)?.1))
            .then_some(index)
    }

    /// Lists the options that the references name. The error says why there are none to go by.
    pub fn right(&self, references: &[String]) -> Result<Vec<usize>, String> {
        let named: Result<Vec<_>, _> = references.iter().map(|it| self.named_by(it)).collect();
        Some(named?.concat()).filter(|right| !right.is_empty()).ok_or_else(|| {
            let reference = excerpt(&references[0]);
            format!("the reference {reference:?} is no option: give the right option's letter")
        })
    }

    /// Gives the option that a response chooses, by its letter, or with its text and nothing else.
    pub fn chosen(&self, response: &str) -> Option<usize> {
        let count = self.texts.len();
        let by_letter = chosen_letter(response, count).and_then(|it| option_index(it, count));
        let by_text = |text| Some(self.with_text(text)).filter(|it| it.len() == 1).map(|it| it[0]);
        match Conclusion::of(response) {
            // A letter further up does not stand for a box that has something else, or two letters.
            Some(last) if last.is_marked && last.text.contains("\\boxed") => None,
            Some(last) if chosen_letter(last.text, count).is_none() => {
                by_text(last.text).or(by_letter.filter(|_| !last.is_marked))
            }
            _ => by_letter.or_else(|| by_text(response)),
        }
    }
}
