//! The answer that a short response gives: the letter of a multiple choice, or its first line.

use std::sync::LazyLock;

use regex::Regex;

/// The options of a multiple choice are lettered from A to Z.
pub(crate) const MOST_OPTIONS: usize = 26;

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants")
}

/// Gives the chosen letter, or else the first line without its full stop.
pub fn short_answer(response: &str, options: usize) -> Option<&str> {
    let first_line = || Some(response.lines().next()?.trim_end().trim_end_matches('.'));
    chosen_letter(response, options).or_else(first_line).filter(|it| !it.trim().is_empty())
}

/// Gives the index of the option that a letter names.
pub fn option_index(letter: &str, options: usize) -> Option<usize> {
    let &[letter] = letter.as_bytes() else { return None };
    (b'A'..=b'Z').take(options).position(|each| each == letter.to_ascii_uppercase())
}

/// Gives the letter that a response chooses, as it is written there: that of its last "answer is
/// X", or else its leading one.
pub fn chosen_letter(response: &str, options: usize) -> Option<&str> {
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
