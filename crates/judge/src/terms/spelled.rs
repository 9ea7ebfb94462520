//! Numbers that are spelled out, wholly or in part, in English or in Chinese characters.

use super::{Number, Term};

const UP_TO_NINETEEN: [[&str; 2]; 20] = [
    ["zero", "zeroth"],
    ["one", "first"],
    ["two", "second"],
    ["three", "third"],
    ["four", "fourth"],
    ["five", "fifth"],
    ["six", "sixth"],
    ["seven", "seventh"],
    ["eight", "eighth"],
    ["nine", "ninth"],
    ["ten", "tenth"],
    ["eleven", "eleventh"],
    ["twelve", "twelfth"],
    ["thirteen", "thirteenth"],
    ["fourteen", "fourteenth"],
    ["fifteen", "fifteenth"],
    ["sixteen", "sixteenth"],
    ["seventeen", "seventeenth"],
    ["eighteen", "eighteenth"],
    ["nineteen", "nineteenth"],
];
/// These stems take "y" in a cardinal, and "ieth" in an ordinal.
const TENS: [&str; 8] = ["twent", "thirt", "fort", "fift", "sixt", "sevent", "eight", "ninet"];
const CHINESE_DIGITS: [&str; 10] = ["零", "一", "二", "三", "四", "五", "六", "七", "八", "九"];

/// Gives the value of a word for a number below a hundred.
fn cardinal(word: &str) -> Option<i128> {
    let chinese = CHINESE_DIGITS.iter().position(|&digit| digit == word);
    below_hundred(word, 0, "y").or(chinese.map(|it| it as i128)).or((word == "两").then_some(2))
}

fn ordinal(word: &str) -> Option<i128> {
    below_hundred(word, 1, "ieth")
}

fn below_hundred(word: &str, column: usize, ending: &str) -> Option<i128> {
    let tens =
        || Some(20 + 10 * TENS.iter().position(|&it| word.strip_suffix(ending) == Some(it))?);
    UP_TO_NINETEEN.iter().position(|it| it[column] == word).or_else(tens).map(|it| it as i128)
}

/// Gives the factor of a word such as "million".
pub(crate) fn scale(word: &str) -> Option<i128> {
    let exponent = match word {
        "十" => 1,
        "hundred" | "百" => 2,
        "thousand" | "千" => 3,
        "万" | "萬" => 4,
        "million" => 6,
        "亿" | "億" => 8,
        "billion" | "bn" => 9,
        "trillion" => 12,
        _ => return None,
    };
    Some(10_i128.pow(exponent))
}

fn denominator(word: &str) -> Option<i128> {
    match word.strip_suffix('s').unwrap_or(word) {
        "half" => Some(2),
        "quarter" => Some(4),
        singular => ordinal(singular).filter(|&it| it > 2),
    }
}

/// A spelled number is what some terms in a row come to.
pub(super) struct Spelled {
    pub value: Number,
    pub is_ordinal: bool,
    /// It takes up this many terms.
    pub length: usize,
}

/// "Two thousand and five" has the parts 2,000 and 5.
struct Part {
    value: Number,
    /// The part was last multiplied by this.
    scale: i128,
    /// The next part must be below this.
    room: i128,
    /// The part ends before the term with this index.
    end: usize,
}

/// Reads the number with which the terms begin. Only its first term may be in digits.
pub(super) fn read(terms: &[Term]) -> Option<Spelled> {
    let word = |at: usize| {
        let term = terms.get(at).filter(|term| at == 0 || term.joint.continues_phrase());
        term.map_or("", |term| &term.text[..])
    };
    // A Chinese year is read out digit by digit.
    let digit = |at| CHINESE_DIGITS.iter().position(|&it| it == word(at).replace('〇', "零"));
    if word(4) == "年"
        && let Some(year) = (0..4).try_fold(0, |year, at| Some(10 * year + digit(at)? as i128))
    {
        return Some(Spelled { value: Number::whole(year), is_ordinal: false, length: 4 });
    }
    let unscaled = |value, room, end| Part { value, scale: 1, room, end };
    let first = terms[0].number.or((word(0) == "half").then_some(Number::HALF));
    let mut parts = Vec::from_iter(first.map(|value| unscaled(value, 0, 1)));
    let mut is_ordinal = false;
    while !is_ordinal {
        let (at, room) = parts.last().map_or((0, i128::MAX), |last| (last.end, last.room));
        let after_filler =
            at + usize::from(at > 0 && room >= 100 && ["and", "零"].contains(&word(at)));
        let fits = |value: &i128| *value < room;
        if let Some(value) = cardinal(word(after_filler)).filter(fits) {
            let room = if value >= 20 { 10 } else { 0 };
            parts.push(unscaled(Number::whole(value), room, after_filler + 1));
        } else if let Some(value) = ordinal(word(after_filler)).filter(fits) {
            parts.push(unscaled(Number::whole(value), 0, after_filler + 1));
            is_ordinal = true;
        } else if let Some(scale) = scale(word(at)) {
            let smaller = parts.split_off(parts.partition_point(|part| part.scale >= scale));
            // "One hundred and two hundred" is two numbers.
            if parts.last().is_some_and(|last| last.scale == scale || smaller.is_empty()) {
                break;
            }
            let count = if smaller.is_empty() { Number::whole(1) } else { sum(&smaller)? };
            parts.push(Part { value: count.times(scale)?, scale, room: scale, end: at + 1 });
        } else if let Some(last) = parts.last_mut().filter(|last| last.scale == 1)
            && let Some((value, end)) = with_fraction(last.value, at, word)
        {
            *last = unscaled(value, 0, end);
        } else {
            break;
        }
    }
    Some(Spelled { length: parts.last()?.end, value: sum(&parts)?, is_ordinal })
}

fn sum(parts: &[Part]) -> Option<Number> {
    parts.iter().try_fold(Number::whole(0), |sum, part| sum.plus(part.value))
}

/// Continues a whole number with "and a half", "point five" or "thirds" from the word at `at`, and
/// says where that ends.
fn with_fraction<'a>(
    number: Number,
    at: usize,
    word: impl Fn(usize) -> &'a str,
) -> Option<(Number, usize)> {
    let whole = number.as_whole()?;
    match word(at) {
        "and" if word(at + 1) == "half" => Some((number.plus(Number::HALF)?, at + 2)),
        "point" => {
            let digits = (at + 1..).map_while(|at| cardinal(word(at)).filter(|&it| it < 10));
            let digits: String = digits.take(9).map(|digit| digit.to_string()).collect();
            Some((Number::read(&format!("{whole}.{digits}"))?, at + 1 + digits.len()))
        }
        // With digits before it, as in "3 quarters", the word is the thing that is counted.
        name => {
            let parts = denominator(name).filter(|&parts| whole < parts);
            Some((number.over(cardinal(word(at - 1)).and(parts)?)?, at + 1))
        }
    }
}
