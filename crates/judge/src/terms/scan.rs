//! Cuts a plain text into terms, and notes what stands between them.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::char::is_combining_mark;

use super::{Joint, Number, Term, VARIABLES};
use crate::compiled;

/// These characters of Markdown and LaTeX neither join nor part terms.
const MARKUP: [char; 8] = ['*', '_', '`', '$', '\\', '{', '}', '~'];
const CURRENCIES: [char; 8] = ['$', '€', '£', '¥', '₹', '₩', '₽', '¢'];
/// A Korean word that goes on with one of these syllables goes on with a particle or a copula.
const PARTICLES: &str = "은는이가을를의에와과로으도만입였예요라야다부까께한보처들님인일임나랑";

/// Says whether a letter belongs to a script in which no space need follow a word.
fn is_unspaced(letter: char) -> bool {
    is_katakana(letter)
        || is_hangul(letter)
        || matches!(letter,
            '\u{e00}'..='\u{109f}' // Thai, Lao, Tibetan and Burmese
            | '\u{1780}'..='\u{17ff}' // Khmer
            | '\u{3005}'..='\u{309f}' // Hiragana
            | '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}' // Chinese characters
        )
}

fn is_katakana(letter: char) -> bool {
    matches!(letter, '\u{30a1}'..='\u{30ff}')
}

fn is_hangul(letter: char) -> bool {
    matches!(letter, '\u{ac00}'..='\u{d7a3}')
}

fn is_in_word(letter: char) -> bool {
    (letter.is_alphanumeric() || is_combining_mark(letter) || letter == '√') && !is_unspaced(letter)
}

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
            numerals(rest, gap, last)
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

/// Reads the digits with which a text begins, with all that belongs to them, and gives their length.
fn numerals(text: &str, gap: &str, last: Option<&Term>) -> (usize, Vec<Term>) {
    static NUMERAL: LazyLock<Regex> = LazyLock::new(|| {
        compiled(
            r"(?x) ^ (?<digits>
                [0-9]{1,3} \x20 [0-9]{1,2} / [0-9]{1,2} (?-u:\b)
                | [1-9][0-9]{0,2} (?: \x20 [0-9]{3} (?-u:\b) )+ (?: [.,][0-9]+ )?
                | \.? [0-9]+ (?: (?: [.,:/] | \x20/\x20 ) [0-9]+ | '[0-9]{3} )*
            ) (?:
                (?: e | \x20?[×x*·]\x20?10\^ ) (?<exponent> [-+]?[0-9]+ )
                | (?<ordinal> st|nd|rd|th ) (?-u:\b)
                | (?<ending> '?s (?-u:\b) | \^-?[0-9a-z]+ | [π√][0-9]* )
                | (?<scale> [kmb] ) (?-u:\b)
                | (?<unit> [\x20\\$}*]* % | \x20?[€£¥₽¢] (?:$|[^0-9]) )
            )?",
        )
    });
    let found = NUMERAL.captures(text).expect("the text begins with a digit");
    let (digits, mut length) = (&found["digits"].replace(" / ", "/")[..], found[0].len());
    let part = |name| found.name(name).map(|it| it.as_str());
    if part("ordinal").is_some() {
        return (length, vec![Term { other: Some(digits.into()), ..Term::ordinal(digits) }]);
    }
    // The 1950's are a decade, but 2008's storm was in 2008.
    if let Some(ending) = part("ending").filter(|&it| it != "'s" || digits.ends_with('0')) {
        let exponent = ending.strip_prefix('^').filter(|_| digits == "10");
        let power = exponent.and_then(|it| Number::whole(1).times_ten_to(it.parse().ok()?));
        let word = || Term::word(&format!("{digits}{}", ending.replace('\'', "")));
        let mut term = power.map_or_else(word, Term::number);
        if is_minus(gap, last) {
            term.negate();
        }
        return (length, vec![term]);
    }

    let before = gap.trim_end_matches(['-', '*', ' ']).chars().next_back();
    let after = part("unit").and_then(|it| it.chars().rfind(|&it| it == '%' || is_coin(it)));
    let unit = after.or(before.filter(|it| CURRENCIES.contains(it)));
    // Only money is counted in "m" and "k". Elsewhere these are units, and so the next term.
    let exponent = match (part("exponent"), part("scale").filter(|_| unit.is_some())) {
        (Some(exponent), _) => exponent.parse().unwrap_or(i32::MAX),
        (_, Some("k")) => 3,
        (_, Some("m")) => 6,
        (_, Some(_)) => 9,
        (None, None) => {
            length = found["digits"].len();
            0
        }
    };
    let is_pair = gap.ends_with(['(', '[']) && text[length..].starts_with([')', ']']);
    let is_pair = is_pair && digits.rsplit_once(',').is_some_and(|(_, second)| second.len() < 3);
    let number = Number::read(digits.strip_suffix(":00").unwrap_or(digits)).filter(|_| !is_pair);
    let mut terms = match number.map(|it| it.times_ten_to(exponent)) {
        Some(Some(number)) => vec![Term::number(number)],
        Some(None) => vec![Term::word(&text[..length])],
        None => pieces(digits),
    };
    let term = &mut terms[0];
    term.unit = unit;
    // Much of the world writes a thousand as 1.000.
    if let Some((whole, decimals)) = digits.split_once('.')
        && (1..=3).contains(&whole.len())
        && !whole.starts_with('0')
        && decimals.len() == 3
    {
        term.other = Some(format!("{whole}{decimals}"));
    }
    let follows = &text[length..];
    let begins_line = last.is_none() || gap.contains('\n');
    term.is_weak = digits.len() <= 2
        && (begins_line && (follows.starts_with(". ") || follows.starts_with(") "))
            || gap.ends_with('[') && follows.starts_with(']')
            || last.is_some_and(|last| last.text == "step"));
    if is_minus(gap, last) {
        term.negate();
    }
    (length, terms)
}

/// Says whether a currency's sign may follow its amount. A dollar sign there ends a formula.
fn is_coin(sign: char) -> bool {
    sign != '$' && CURRENCIES.contains(&sign)
}

/// Reads digits that are no one number: a list, a date, or a word such as 3:08 or 1.2.3.
fn pieces(digits: &str) -> Vec<Term> {
    let (separator, joint) = match digits.matches('/').count() {
        2 => ('/', Joint::Range),
        _ => (',', Joint::Break),
    };
    let term = |piece| Number::read(piece).map_or_else(|| Term::word(piece), Term::number);
    // A number that is too long to be read is still one word, however it is grouped.
    if digits.split(',').skip(1).all(|group| group.len() == 3) && separator == ',' {
        return vec![Term::word(&digits.replace(',', ""))];
    }
    digits.split(separator).map(|piece| Term { joint, ..term(piece) }).collect()
}

/// Says whether the gap before a number ends with a minus sign, and not with a dash.
fn is_minus(gap: &str, last: Option<&Term>) -> bool {
    let sign = gap.trim_end_matches(|it| MARKUP.contains(&it) || CURRENCIES.contains(&it));
    // In a formula a space may follow the sign. Elsewhere that is a dash or a bullet.
    let in_formula = sign
        .strip_suffix("- ")
        .filter(|it| it.trim_end().ends_with(['=', '{']) || it.ends_with(" $"));
    let Some(before) = sign.strip_suffix('-').or(in_formula) else { return false };
    let Some(last) = last else { return true };
    let before = before.trim_end_matches(['*', '_', '`', '$', '}']);
    if last.number.is_some() && before.chars().all(|it| " %°$".contains(it)) {
        return false;
    }
    match before.chars().next_back() {
        Some(previous) => !"-)]".contains(previous),
        None => {
            last.text.starts_with(is_unspaced) && !last.text.ends_with(['年', '月', '日'])
                || !last.text.starts_with(char::is_alphanumeric)
        }
    }
}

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
        _ if are_numbers && ["-", "--", "—"].contains(&signs.trim_matches(' ')) => Joint::Range,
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
