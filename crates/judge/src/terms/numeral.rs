//! Reads digits in a text, with their sign, their unit and their ending.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::letters::{CURRENCIES, MARKUP, is_unspaced};
use super::{Joint, Number, Term, VARIABLES};
use crate::compiled;

/// Reads the digits with which a text begins, with all that belongs to them, and gives their
/// length. `gap` is what stands between them and the `last` term.
pub(super) fn read(text: &str, gap: &str, last: Option<&Term>) -> (usize, Vec<Term>) {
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
    let digits = found["digits"].replace(" / ", "/");
    if found.name("ordinal").is_some() {
        return (
            found[0].len(),
            vec![Term { other: Some(digits.clone()), ..Term::ordinal(&digits) }],
        );
    }
    let ending = found.name("ending").map(|it| it.as_str());
    // The 1950's are a decade, but 2008's storm was in 2008.
    let (length, mut terms) = match ending.filter(|&it| it != "'s" || digits.ends_with('0')) {
        Some(ending) => (found[0].len(), vec![with_ending(&digits, ending)]),
        None => amount(&found, &digits, text, gap),
    };
    terms[0].is_weak = digits.len() <= 2 && is_numbering(&digits, gap, &text[length..], last);
    if is_minus(gap, last) {
        terms[0].negate();
    }
    (length, terms)
}

/// Makes one word of a decade, a power or a multiple of π. Only a power of ten is a number.
fn with_ending(digits: &str, ending: &str) -> Term {
    let exponent = ending.strip_prefix('^').filter(|_| digits == "10");
    let power = exponent.and_then(|it| Number::whole(1).times_ten_to(it.parse().ok()?));
    power.map_or_else(|| Term::word(&format!("{digits}{}", ending.replace('\'', ""))), Term::number)
}

/// Reads digits with their exponent and their unit, and gives their length in the text.
fn amount(found: &Captures<'_>, digits: &str, text: &str, gap: &str) -> (usize, Vec<Term>) {
    let part = |name| found.name(name).map(|it| it.as_str());
    // A dollar sign after a number ends a formula.
    let is_unit = |sign: &char| *sign == '%' || *sign != '$' && CURRENCIES.contains(sign);
    let after = part("unit").and_then(|it| it.chars().find(is_unit));
    let before = gap.trim_end_matches(['-', '*', ' ']).chars().next_back();
    let unit = after.or(before.filter(|it| CURRENCIES.contains(it)));
    // Only money is counted in "k" and "m". Elsewhere these are units, and so the next term.
    let (exponent, length) = match (part("exponent"), part("scale").filter(|_| unit.is_some())) {
        (Some(exponent), _) => (exponent.parse().unwrap_or(i32::MAX), found[0].len()),
        (_, Some("k")) => (3, found[0].len()),
        (_, Some("m")) => (6, found[0].len()),
        (_, Some(_)) => (9, found[0].len()),
        (None, None) => (0, found["digits"].len()),
    };
    let is_pair = gap.ends_with(['(', '['])
        && text[length..].starts_with([')', ']'])
        && digits.rsplit_once(',').is_some_and(|(_, second)| second.len() < 3);
    let number = Number::read(digits.strip_suffix(":00").unwrap_or(digits)).filter(|_| !is_pair);
    let mut terms = match number.map(|it| it.times_ten_to(exponent)) {
        Some(Some(number)) => vec![Term { other: as_thousands(digits), ..Term::number(number) }],
        Some(None) => vec![Term::word(&text[..length])],
        None => pieces(digits),
    };
    terms[0].unit = unit;
    (length, terms)
}

/// Gives the 1000 that much of the world means by 1.000.
fn as_thousands(digits: &str) -> Option<String> {
    let (whole, decimals) = digits.split_once('.')?;
    let may_group =
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && decimals.len() == 3;
    may_group.then(|| format!("{whole}{decimals}"))
}

/// Says whether digits number an item of a list, a step or a citation.
fn is_numbering(digits: &str, gap: &str, after: &str, last: Option<&Term>) -> bool {
    let may_be_item = if last.is_some() { gap.contains('\n') } else { digits == "1" };
    may_be_item && (after.starts_with(". ") || after.starts_with(") "))
        || gap.ends_with('[') && after.starts_with(']')
        || last.is_some_and(|last| last.text == "step")
}

/// Reads digits that are no one number: a list, a date, or a word such as 3:08 or 1.2.3.
fn pieces(digits: &str) -> Vec<Term> {
    let (separator, joint) = match digits.matches('/').count() {
        2 => ('/', Joint::Range),
        _ => (',', Joint::Break),
    };
    let term = |piece| Number::read(piece).map_or_else(|| word(piece), Term::number);
    // A number that is too long to be read is still one word, however it is grouped.
    if digits.split(',').skip(1).all(|group| group.len() == 3) && separator == ',' {
        return vec![word(&digits.replace(',', ""))];
    }
    digits.split(separator).map(|piece| Term { joint, ..term(piece) }).collect()
}

/// Makes a word of digits. That 12/4 may also be 3 is its second reading.
fn word(digits: &str) -> Term {
    let quotient = || {
        let (above, below) = digits.split_once('/')?;
        Some(Number::read(above)?.over(below.parse().ok()?)?.to_string())
    };
    Term { other: quotient(), ..Term::word(digits) }
}

/// Says whether the gap before a number ends with a minus sign, and not with a dash.
fn is_minus(gap: &str, last: Option<&Term>) -> bool {
    let sign = gap.trim_end_matches(|it| MARKUP.contains(&it) || CURRENCIES.contains(&it));
    // In a formula a space may follow the sign. Elsewhere that is a dash or a bullet.
    let opens_formula = |text: &&str| {
        let is_first_dollar =
            |rest: &str| rest.ends_with(char::is_whitespace) || rest.is_empty() && last.is_none();
        text.trim_end().ends_with(['=', '{'])
            || text.ends_with('$') && is_first_dollar(text.trim_end_matches('$'))
    };
    let in_formula = sign.trim_end_matches(' ').strip_suffix('-').filter(opens_formula);
    let Some(before) = sign.strip_suffix('-').or(in_formula) else { return false };
    let Some(last) = last else { return true };
    let before = before.trim_end_matches(['*', '_', '`', '$', '}']);
    let is_operand = last.number.is_some() || last.is(&VARIABLES);
    if is_operand && before.chars().all(|it| " %°$".contains(it)) {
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
