//! The answer that a short response gives: the letter of a multiple choice, or its first line.

use std::sync::LazyLock;

use regex::Regex;

use crate::reasoning;

/// The options of a multiple choice are lettered from A to Z.
pub const MOST_OPTIONS: usize = 26;

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants")
}

/// Gives the chosen letter, or else the first line without its full stop. Reasoning is passed over.
pub fn short_answer(response: &str, options: usize) -> Option<&str> {
    let response = reasoning::split(response).answer?;
    let first_line = || Some(response.lines().next()?.trim_end().trim_end_matches('.'));
    chosen_letter(response, options).or_else(first_line).filter(|it| !it.trim().is_empty())
}

/// Gives the index of the option that a letter names.
pub fn option_index(letter: &str, options: usize) -> Option<usize> {
    let &[letter] = letter.as_bytes() else { return None };
    (b'A'..=b'Z').take(options).position(|each| each == letter.to_ascii_uppercase())
}

/// Gives the letter that a response chooses, as it is written there: the last one that it boxes or
/// announces, as in "the answer is X", or else its leading one.
pub fn chosen_letter(response: &str, options: usize) -> Option<&str> {
    static ANNOUNCED: LazyLock<Regex> = LazyLock::new(|| {
        compiled(
            r"(?xi) (?: \b answer | \b (?:correct|right|best|final|my) \s (?:option|choice) )
                    \** (?: \s+ (?:is|would\sbe|must\sbe) \b | \s* [:=] | \s+ [-–—] ) [\s:*]*
                | \b (?:I|we) \s (?:would\s)? (?:choose|pick|select) \s
                | \\ (?:boxed|fbox) \x20? \{ | <answer> | 答案 [是为]? [:：]? | 答えは",
        )
    });
    // This has a letter in bold as all of the last line.
    static LAST_LINE: LazyLock<Regex> =
        LazyLock::new(|| compiled(r"\n\s*\*\*\(?([A-Z])[).]*\*\*\.?\s*$"));
    // A response that goes through the options begins with A whichever it chooses.
    static REVIEW: LazyLock<Regex> =
        LazyLock::new(|| compiled(r"^\W*A[*.):]+ +\S(?s:.*)\n\W*B[*.):]+ "));

    let leading = letter_at(response).filter(|_| !REVIEW.is_match(response));
    let announced = ANNOUNCED.find_iter(response).filter_map(|it| letter_at(&response[it.end()..]));
    let last_line = || Some(LAST_LINE.captures(response)?.get(1)?.as_str());
    let letter = announced.last().or_else(last_line).or(leading);
    letter.filter(|letter| option_index(letter, options).is_some())
}

/// Gives the one letter with which a text begins, through Markdown and LaTeX.
fn letter_at(text: &str) -> Option<&str> {
    // What follows tells a letter from a word, as in "A cat", "I think" or "A.D. 79".
    static LETTER: LazyLock<Regex> = LazyLock::new(|| {
        compiled(
            r#"(?x) ^ (?: [\s*_`"'(\[{$（] | \\[(\[] | \\(?:text|math)[a-z]*\{
                | (?i:option|choice)\s )*
            ([A-Za-z]) (?:
                [*_`"')\].,:;!}$\\]+ (?:\s|$) | \)?\} | [）。，] | です | </answer>
                | [\x20\t]* (?:[\r\n}]|$) | \s+ (?:[-–—]\s|\()
                | \s+ (?:because|since|is\ (?:the\ )?(?:correct|right|answer|best))\b
            )"#,
        )
    });
    static SEVERAL: LazyLock<Regex> = LazyLock::new(|| {
        compiled(
            r"^\W*[A-Z][*)]*,\s*(?:(?:or|and)\s+)?[*(]*[A-HJ-Z]\b|^\W*[A-Z][*)$]+\s+(?:or|and)\s",
        )
    });
    Some(LETTER.captures(text).filter(|_| !SEVERAL.is_match(text))?.get(1)?.as_str())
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
            ("E", &[r"$\boxed{E}$", r"So \boxed{\text{(E) five}}.", "A. No\nB. No\n\n**E**"]),
            ("F", &["Option F", "The correct option is $F$.", "<answer>F</answer>", "答案是F。"]),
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
            r"\boxed{A, B}",
            "A. Sydney is the largest.\nB. Canberra has the parliament.",
            "K",
            "",
        ] {
            assert_eq!(chosen_letter(response, 10), None, "{response:?}");
        }
    }
}
