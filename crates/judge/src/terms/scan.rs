//! Cuts a plain text into terms, and notes what stands between them.

use unicode_normalization::char::is_combining_mark;

use super::letters::{CURRENCIES, MARKUP, PARTICLES, is_hangul, is_in_word, is_katakana};
use super::{Joint, Term, VARIABLES, numeral};

/// Gives the length in bytes of the start of a text whose characters all pass a test.
fn run(text: &str, passes: impl Fn(char) -> bool) -> usize {
    text.find(|it| !passes(it)).unwrap_or(text.len())
}

/// Gives the terms of a [plain](super::plain) text, each as it is written.
pub(super) fn scan(text: &str) -> Vec<Term> {
    let mut terms: Vec<Term> = Vec::new();
    let (mut at, mut gap_start) = (0, 0);
    while let Some(first) = text[at..].chars().next() {
        let (gap, rest, last) = (&text[gap_start..at], &text[at..], terms.last());
        let begins_decimal = rest.strip_prefix('.').is_some_and(starts_with_digit)
            && !text[..at].ends_with(|it: char| is_in_word(it) || ".)".contains(it));
        let (length, mut new) = if first.is_ascii_digit() || begins_decimal {
            numeral::read(rest, gap, last)
        } else if is_in_word(first) {
            word(rest)
        } else if first.is_alphabetic() {
            let length = first.len_utf8() + run(&rest[first.len_utf8()..], is_combining_mark);
            (length, vec![Term::word(&rest[..length])])
        } else if "<>≤≥∞&".contains(first) || first == '+' && last.is_some() {
            let sign = &rest[..first.len_utf8()];
            (sign.len(), vec![Term::word(if first == '&' { "and" } else { sign })])
        } else {
            at += first.len_utf8();
            continue;
        };
        new[0].joint = last.map_or(Joint::Break, |last| joint(last, gap, &new[0]));
        terms.append(&mut new);
        at += length;
        gap_start = at;
    }
    terms
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_digit())
}

/// Reads the word with which a text begins, and gives its length.
fn word(text: &str) -> (usize, Vec<Term>) {
    let mut end = run(text, is_in_word);
    // The signs of C++, C# and the blood group O- belong to the word.
    if end == 1 || &text[..end] == "ab" {
        let signs = run(&text[end..], |it| "+-#".contains(it));
        if (1..=2).contains(&signs) && !text[end + signs..].starts_with(is_in_word) {
            return (end + signs, vec![Term::word(&text[..end + signs])]);
        }
    }
    while let Some(rest) = text[end..].strip_prefix(['\'', '^', '-']) {
        let length = run(rest, is_in_word);
        let goes_on = match (&text[..end], &text[end..=end], &rest[..length]) {
            (_, _, "") | ("l" | "d", "'", _) => false,
            (stem, "'", "s") => {
                let stem = stem.replace(['\'', '^', '-'], "");
                return (
                    end + 2,
                    vec![Term { other: Some(format!("{stem}s")), ..Term::word(&stem) }],
                );
            }
            // What is non-toxic is not toxic.
            (stem, "-", _) => ["non", "anti", "un"].contains(&stem),
            _ => true,
        };
        if !goes_on {
            break;
        }
        end += 1 + length;
    }
    (end, vec![Term::word(&text[..end].replace(['\'', '^', '-'], ""))])
}

/// Says how two terms are joined, given the gap between them.
fn joint(last: &Term, gap: &str, next: &Term) -> Joint {
    let is_silent = |it| MARKUP.contains(&it) || CURRENCIES.contains(&it) || "%°\"“”‘".contains(it);
    let signs = gap.replace(is_silent, "");
    let is_negative = next.text.starts_with('-');
    let signs = if is_negative { signs.trim_end().trim_end_matches('-') } else { &signs };
    let [left, right] = [last, next].map(|term| term.text.chars().next().unwrap_or_default());
    let is_initial = |term: &Term| term.text.len() == 1 && term.number.is_none();
    let are_numbers = last.number.is_some() && next.number.is_some();
    match signs {
        "" if is_katakana(left) && is_katakana(right) => Joint::Glued,
        "" if is_hangul(left) && is_hangul(right) && gap.is_empty() => {
            if PARTICLES.contains(right) { Joint::Particle } else { Joint::Glued }
        }
        _ if are_numbers && (signs.trim_matches(' ') == "-" || ["--", "—"].contains(&signs)) => {
            Joint::Range
        }
        "/" if next.number.is_some() || last.number.is_some() && next.is(&VARIABLES) => {
            Joint::Range
        }
        "." if is_initial(last) && is_initial(next) => Joint::Initials,
        "-" | "." | "'" if is_in_word(left) && is_in_word(right) && !are_numbers => Joint::Hyphen,
        "" if gap.is_empty() && last.number.is_some() && is_in_word(right) => Joint::Hyphen,
        _ if signs.chars().all(|it| it == ' ' || it == '\t') => Joint::Space,
        _ => Joint::Break,
    }
}
