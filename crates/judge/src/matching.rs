//! The default judge: a response's words against references.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

/// Gives the words of a text, without case, accents, punctuation and articles, one space apart.
pub fn normalized(text: &str) -> String {
    // These signs are no punctuation: -1.5 is not 15, 1/2 is not 12, and C++ is not C#.
    static DROPPED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?x) ( (?:^|\s)[-.]\d+(?:\.\d+)? | \d+[./]\d | \b[a-z](?:\+\+|\#) )
            | [[:punct:]\p{P}\p{Cf}\u{300}-\u{36f}]",
        )
        .expect("the pattern is a constant")
    });
    // It goes by way of capitals, so that ß is ss.
    let folded = text.nfkd().collect::<String>().to_uppercase().to_lowercase().replace('−', "-");
    let plain = DROPPED.replace_all(&folded, "$1");
    let words = plain.split_whitespace().filter(|word| !["a", "an", "the"].contains(word));
    // pandas writes 7.0 for 7.
    words.map(|word| word.trim_end_matches(".0")).collect::<Vec<_>>().join(" ")
}

/// Says whether the response has one of the references.
pub(crate) fn has_reference(question: &str, response: &str, references: &[String]) -> bool {
    let [question_words, response_words] =
        [question, response].map(|text| format!(" {} ", normalized(text)));
    references.iter().any(|reference| {
        let words = format!(" {} ", normalized(reference));
        // Echoing the question is no answer, so a reference that it has must be all of the answer.
        if words.trim().is_empty() {
            let reference = reference.trim();
            let is_all =
                [response.trim(), response.trim().trim_end_matches('.')].contains(&reference);
            is_all || stands_in(reference, response) && !stands_in(reference, question)
        } else if reference.ends_with(" A")
            && !stands_in(&reference.to_lowercase(), &response.to_lowercase())
        {
            // That is no article: vitamin A is not vitamin C.
            false
        } else {
            response_words == words
                || response_words.contains(&words) && !question_words.contains(&words)
        }
    })
}

/// Says whether `part` occurs as it is, and not inside a word.
fn stands_in(part: &str, text: &str) -> bool {
    text.match_indices(part).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + part.len()..].starts_with(char::is_alphanumeric)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reference_counts_as_whole_words_whatever_its_case_accents_and_punctuation() {
        for (response, reference, expected) in [
            ("It was padme AMIDALA.", "Padmé Amidala", true),
            ("Beatles", "The Beatles", true),
            ("on 14\u{a0}December, 1972", "14 December 1972", true),
            ("the US", "U.S.", true),
            ("“O’Neill”", "O'Neill", true),
            ("Hauptstrasse", "Hauptstraße", true),
            ("1,000", "1000", true),
            ("It is −1.5.", "-1.5", true),
            ("In 1535.", "1535.0", true),
            ("Romania", "Oman", false),
            ("York, New", "New York", false),
            ("19720", "1972", false),
            ("1.5", "15", false),
            ("-5", "5", false),
            (".5", "5", false),
            ("12", "1/2", false),
            ("C#", "C++", false),
            ("In C++.", "C++", true),
            ("Vitamin C", "Vitamin A", false),
            ("It is vitamin A.", "Vitamin A", true),
            ("", "Paris", false),
            // Nothing would be left of these references.
            ("Type A+.", "A+", true),
            ("A-", "A+", false),
            ("AA+", "A+", false),
            ("a dog", "The The", false),
            ("", "*", false),
        ] {
            let found = has_reference("Which?", response, &[reference.into()]);
            assert_eq!(found, expected, "{reference:?} in {response:?}");
        }
    }

    #[test]
    fn reference_in_the_question_must_be_the_whole_answer() {
        let judged = |question, response, reference: &str| {
            has_reference(question, response, &[reference.into()])
        };
        assert!(judged("Is Oslo or Bern larger?", "Oslo.", "Oslo"));
        assert!(!judged("Is Oslo or Bern larger?", "Bern is larger than Oslo", "Oslo"));
        assert!(judged("Is A+ or B+ more common?", "A+.", "A+"));
        assert!(!judged("Is A+ or B+ more common?", "B+, not A+", "A+"));
    }
}
