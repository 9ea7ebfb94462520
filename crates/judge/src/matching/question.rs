//! Finds the question proper in a prompt that may also hold passages and instructions.

use std::sync::LazyLock;

use regex::Regex;

use super::sentences::sentences;
use crate::compiled;
use crate::terms::{Term, terms};

/// A longer sentence than this, in words, may have a passage in it.
const LONGEST_QUESTION: usize = 40;
/// This takes its place where no question mark shows the sentence's end.
const LONGEST_WITHOUT_MARK: usize = 16;

/// This is the part of a prompt that asks.
pub(super) struct Question {
    pub terms: Vec<Term>,
    /// No passage can be among the terms.
    pub is_certain: bool,
}

impl Question {
    pub fn within(prompt: &str) -> Self {
        static HEADING: LazyLock<Regex> = LazyLock::new(|| {
            compiled(
                r"(?xim) (?-u:\b) (?:question|query|q) \**: | <question> | ^\#+\x20question
                | (?:问题|質問) [:：]",
            )
        });
        static OTHER_HEADING: LazyLock<Regex> = LazyLock::new(|| {
            compiled(r"(?i)(?-u:\b)(?:context|passage|text|document|source|answer)s?\**:|</\w+>")
        });
        let headings: Vec<_> = HEADING.find_iter(prompt).map(|found| found.end()).collect();
        let text =
            OTHER_HEADING.replace_all(&prompt[headings.last().copied().unwrap_or(0)..], "\n");
        let mut all = sentences(&text);
        all.retain(|sentence| sentence.contains(char::is_alphanumeric));

        let mut asking: Vec<_> = (0..all.len()).filter(|&at| asks(all[at])).collect();
        // A question stands before or after its passage, so one in the middle is the passage's own.
        let is_outer = |at: &usize| *at < 2 || at + 3 > all.len();
        if asking.iter().any(is_outer) {
            asking.retain(is_outer);
        }
        if asking.is_empty() && (all.len() == 1 || !headings.is_empty() && !all.is_empty()) {
            asking.push(0);
        }
        let is_certain = headings.len() <= 1
            && matches!(asking[..], [only] if is_question_alone(all[only], all.len()));
        let text: Vec<_> = asking.into_iter().map(|at| all[at]).collect();
        Self { terms: terms(&text.join("\n")), is_certain }
    }
}

/// Gives a prompt without the sentences that ask.
pub(super) fn statements(prompt: &str) -> String {
    sentences(prompt).into_iter().filter(|sentence| !asks(sentence)).collect()
}

fn has_mark(sentence: &str) -> bool {
    sentence.trim_end().trim_end_matches(['"', '”', '\'', '*', ')']).ends_with(['?', '？', '؟'])
}

fn has_full_stop(sentence: &str) -> bool {
    sentence.trim_end().trim_end_matches(['"', '”', ')']).ends_with(['.', '。', ']'])
}

fn begins_as_question(sentence: &str) -> bool {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        compiled(
            r"(?xi) ^\W* (?: (?:in|on|at|to|of|by|for|from)\s )? (?:
                what|who|whom|whose|which|why|how|name|tell\sme
                | (?: (?:when|where)\s )? (?: is|are|was|were|do|does|did|has|have )
            ) [\s']",
        )
    });
    START.is_match(sentence)
}

/// Says whether a sentence asks, or briefly lists the answers to choose from.
fn asks(sentence: &str) -> bool {
    let words: Vec<_> = sentence.split_whitespace().collect();
    let lists_answers = words.contains(&"or") && words.len() <= 6;
    let has_question_word = words.iter().any(|word| ["what", "who", "which", "how"].contains(word));
    let asks_without_mark = if has_full_stop(sentence) {
        begins_as_question(sentence) && words.len() <= LONGEST_WITHOUT_MARK
    } else {
        begins_as_question(sentence) || has_question_word && words.len() <= LONGEST_WITHOUT_MARK
    };
    has_mark(sentence) || asks_without_mark || lists_answers
}

/// Says whether a sentence, which is one of `count`, cannot have a passage run into it.
fn is_question_alone(sentence: &str, count: usize) -> bool {
    let words = sentence.split_whitespace().count();
    if has_mark(sentence) {
        words <= if begins_as_question(sentence) { LONGEST_QUESTION } else { LONGEST_WITHOUT_MARK }
    } else {
        count == 1 && words <= LONGEST_WITHOUT_MARK && !has_full_stop(sentence)
    }
}
