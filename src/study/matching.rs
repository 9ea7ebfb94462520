//! The default judge: words against references, and the letter of a multiple choice.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants")
}

/// The words of a text, without case, accents, punctuation and articles, one space apart.
pub(crate) fn normalized(text: &str) -> String {
    // A minus sign and a decimal point are no punctuation: 1.5 is not 15.
    static DROPPED: LazyLock<Regex> = LazyLock::new(|| {
        compiled(r"((?:^|\s)-\d+(?:\.\d+)?|\d+\.\d)|[[:punct:]\p{P}\p{Cf}\u{300}-\u{36f}]")
    });
    // By way of capitals, so that ß is ss.
    let folded = text.nfkd().collect::<String>().to_uppercase().to_lowercase().replace('−', "-");
    let plain = DROPPED.replace_all(&folded, "$1");
    let words = plain.split_whitespace().filter(|word| !["a", "an", "the"].contains(word));
    // pandas writes 7.0 for 7.
    words.map(|word| word.trim_end_matches(".0")).collect::<Vec<_>>().join(" ")
}

/// Whether the response has one of the references.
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
        } else {
            response_words == words
                || response_words.contains(&words) && !question_words.contains(&words)
        }
    })
}

/// Whether `part` occurs as it is, and not inside a word.
fn stands_in(part: &str, text: &str) -> bool {
    text.match_indices(part).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + part.len()..].starts_with(char::is_alphanumeric)
    })
}

/// The index of the option that a letter names.
pub(crate) fn option_index(letter: &str, options: usize) -> Option<usize> {
    let &[letter] = letter.as_bytes() else { return None };
    (b'A'..=b'Z').take(options).position(|each| each == letter.to_ascii_uppercase())
}

/// The letter that a response chooses, as it is written there: that of its last "answer is X", or
/// else its leading one.
pub(crate) fn chosen_letter(response: &str, options: usize) -> Option<&str> {
    static ANNOUNCED: LazyLock<Regex> =
        LazyLock::new(|| compiled(r"(?i)\banswer\**(?:\s+is\b|\s*:)[\s:*]*(?:option\s+)?"));
    // What follows tells a letter from a word, as in "A cat", "I think" or "A.D. 79".
    static LETTER: LazyLock<Regex> = LazyLock::new(|| {
        compiled(
            r#"(?x) ^ [\s*_`"'(\[]* ([A-Za-z]) (?:
                [*_`"')\].,:;!]+ (?:\s|$) | [\x20\t]* (?:[\r\n]|$) | \s+ (?:[-–—]\s|\()
                | \s+ (?:because|since|is\ (?:the\ )?(?:correct|right|answer))\b
            )"#,
        )
    });
    static SEVERAL: LazyLock<Regex> = LazyLock::new(|| {
        compiled(
            r"^\W*[A-Z][*)]*,\s*(?:(?:or|and)\s+)?[*(]*[A-HJ-Z]\b|^\W*[A-Z][*)]+\s+(?:or|and)\s",
        )
    });

    let announced = ANNOUNCED.find_iter(response).map(|found| found.end());
    let letters = [0].into_iter().chain(announced).filter_map(|start| {
        let rest = &response[start..];
        Some(LETTER.captures(rest).filter(|_| !SEVERAL.is_match(rest))?.get(1)?.as_str())
    });
    letters.last().filter(|letter| option_index(letter, options).is_some())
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

    #[test]
    fn choice_is_a_leading_or_announced_letter_and_no_word() {
        for (letter, responses) in [
            ("A", &["A", "A.", "A. A cat", "(A) 12", "**A**", "A\nIt purrs.", "A - cats"][..]),
            ("B", &["The answer is B", "I think the answer is (B).", "Answer: B", "B, I think"]),
            ("C", &["A cat purrs, so the answer is C because", "A. No: the answer is **C**"]),
            ("I", &["I", "I. Nine", "I is correct", "The answer is option I."]),
            ("d", &["d", "d) four"]),
        ] {
            for response in responses {
                assert_eq!(chosen_letter(response, 10), Some(letter), "{response:?}");
            }
        }
        for response in [
            "A cat",
            "I think so",
            "I'm not sure",
            "I don't know",
            "A.D. 79",
            "e.g. cats",
            "B-cells",
            "E = mc²",
            "The answer is a cat",
            "The answer is Berlin",
            "A, B and C",
            "The answer is (A) or (B)",
            "K",
            "",
        ] {
            assert_eq!(chosen_letter(response, 10), None, "{response:?}");
        }
    }
}
