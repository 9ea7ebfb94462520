//! Notices a response that copies a passage, which has the reference whatever was asked.

use std::collections::HashMap;

use super::question::statements;
use super::sentences::sentences;
use crate::terms::{Term, terms};

/// This many terms in a row, if a passage has them too, are copied.
const RUN: usize = 5;
/// A passage of one sentence is an answer in itself, unless it has this many terms.
const LONG_SENTENCE: usize = 25;

/// A copy is a response that repeats three of the passages' sentences, or most of one passage.
pub(super) struct Copy {
    /// These are the response's other sentences.
    pub own_words: String,
    /// This many terms were copied.
    pub length: usize,
}

fn texts(terms: Vec<Term>) -> impl Iterator<Item = String> {
    terms.into_iter().map(|term| term.text)
}

impl Copy {
    pub fn find<'a>(response: &str, passages: impl Iterator<Item = &'a str>) -> Option<Self> {
        let (sentences, mut said, mut ranges) = (sentences(response), Vec::new(), Vec::new());
        for sentence in &sentences {
            let start = said.len();
            said.extend(texts(terms(sentence)));
            ranges.push(start..said.len());
        }
        if said.len() < RUN || sentences.len() == 1 && said.len() < LONG_SENTENCE {
            return None;
        }
        let read = |text| (texts(terms(text)).collect(), terms(&statements(text)).len());
        let passages: Vec<(Vec<_>, _)> = passages.map(read).collect();
        // A passage may be in the prompt too. Each run counts for the shortest text that has it.
        let mut shortest: HashMap<&[String], usize> = HashMap::new();
        for (passage, own_length) in &passages {
            for run in passage.windows(RUN) {
                let length = shortest.entry(run).or_insert(usize::MAX);
                *length = *own_length.min(length);
            }
        }
        let mut source_lengths = vec![None; said.len()];
        for (at, run) in said.windows(RUN).enumerate() {
            if let Some(&length) = shortest.get(run) {
                source_lengths[at..at + RUN].fill(Some(length));
            }
        }

        let mut copy = Self { own_words: String::new(), length: 0 };
        let (mut count, mut source_length) = (0, 0);
        for (sentence, range) in sentences.into_iter().zip(ranges) {
            let copied = source_lengths[range.clone()].iter().flatten();
            if 3 * copied.clone().count() < 2 * range.len() {
                copy.own_words += sentence;
                continue;
            }
            // The items of a list are no sentences.
            count += usize::from(range.len() >= 3);
            copy.length += copied.clone().count();
            source_length = copied.fold(source_length, |most, &length| length.max(most));
        }
        let is_copy = match count {
            0 | 1 => copy.length >= LONG_SENTENCE && 5 * copy.length >= 4 * source_length,
            2 => 2 * copy.length >= source_length,
            _ => true,
        };
        is_copy.then_some(copy)
    }
}
