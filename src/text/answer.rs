//! Finding the answer in a response, and the numbers that stand in for it.

use std::ops::Range;
use std::sync::LazyLock;

use gramlens_records::reasoning::answer_start;
use regex::Regex;

use crate::error::{Error, Result};
use crate::request::{Request, excerpt};

/// The default alternatives' distances from the answer, in units of its last digit.
const OFFSETS: [i8; NEARBY] = [-5, -2, -1, 1, 2, 5];
pub(crate) const NEARBY: usize = 6;

/// A decimal number of any length, and the way it was written.
struct Number {
    negative: bool,
    /// The digits of the whole part, followed by those of the decimals.
    digits: Vec<i8>,
    decimals: usize,
    grouped: bool,
    /// The fewest digits that the whole part is written with.
    padding: usize,
}

impl Number {
    /// Reads `-?(d{1,3}(,ddd)+|d+)(.d+)?`.
    fn parse(text: &str) -> Option<Self> {
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = match unsigned.split_once('.') {
            Some((whole, fraction)) => (whole, is_digits(fraction).then_some(fraction)?),
            None => (unsigned, ""),
        };
        let valid = match whole.split_once(',') {
            Some((first, rest)) => {
                let is_group = |group: &str| is_digits(group) && group.len() == 3;
                is_digits(first) && first.len() <= 3 && rest.split(',').all(is_group)
            }
            None => is_digits(whole),
        };
        let digits: Vec<i8> =
            unsigned.bytes().filter(u8::is_ascii_digit).map(|b| (b - b'0') as i8).collect();
        valid.then(|| Self {
            negative: text.starts_with('-'),
            decimals: fraction.len(),
            grouped: whole.contains(','),
            padding: if whole.starts_with('0') { digits.len() - fraction.len() } else { 1 },
            digits,
        })
    }

    /// The number plus a one-digit `offset` in its last place, written the same way.
    fn moved(&self, offset: i8) -> String {
        let step = if self.negative { -offset } else { offset };
        let mut digits = [&[0], &self.digits[..]].concat();
        let mut carry = step;
        for digit in digits.iter_mut().rev() {
            (*digit, carry) = ((*digit + carry).rem_euclid(10), (*digit + carry).div_euclid(10));
        }
        let crossed_zero = carry < 0;
        if crossed_zero {
            // Only a magnitude under |step| gets here, so the last digit was all of it.
            let last = self.digits.len() - 1;
            digits.fill(0);
            digits[last + 1] = -(self.digits[last] + step);
        }
        let negative = self.negative != crossed_zero && digits.iter().any(|&digit| digit != 0);

        let whole = digits.len() - self.decimals;
        let zeros = digits[..whole - self.padding].iter().take_while(|&&digit| digit == 0).count();
        let mut text = String::from(if negative { "-" } else { "" });
        for (at, digit) in digits.iter().enumerate().skip(zeros) {
            if at == whole {
                text.push('.');
            } else if self.grouped && zeros < at && at < whole && (whole - at).is_multiple_of(3) {
                text.push(',');
            }
            text.push(char::from(b'0' + digit.unsigned_abs()));
        }
        text
    }
}

/// Gives the default alternatives. There are none unless the answer is a number.
pub(super) fn nearby_numbers(answer: &str) -> Vec<String> {
    Number::parse(answer).map_or_else(Vec::new, |n| OFFSETS.map(|offset| n.moved(offset)).into())
}

/// The bytes of each number after the reasoning that is no part of a longer word or number. A hyphen
/// after a letter or a digit is no minus.
pub(crate) fn numbers_in(response: &str) -> impl Iterator<Item = Range<usize>> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"((?-u:\B)-)?([A-Za-z]|[0-9]([.,][0-9]+)*)+")
            .expect("the pattern is a constant")
    });
    let start = answer_start(response);
    let words = WORD.find_iter(&response[start..]);
    let numbers = words.filter(|word| Number::parse(word.as_str()).is_some());
    numbers.map(move |number| start + number.start()..start + number.end())
}

/// A response, split into the text before its answer and the text after it.
pub(super) struct Split<'a> {
    pub before: &'a str,
    pub after: &'a str,
    /// The request's own answer, followed by the alternatives.
    pub answers: Vec<String>,
}

impl<'a> Split<'a> {
    /// Splits a response at the request's answer. It gives `None` if the request has no answer.
    pub fn of(request: &Request, response: &'a str) -> Result<Option<Self>> {
        let Some(answer) = &request.answer else { return Ok(None) };
        let start = match request.answer_start {
            Some(start) => start,
            None => locate(answer, response)?.start,
        };
        let others = match &request.alternatives[..] {
            [] => &nearby_numbers(answer),
            given => given,
        };
        let answers = [answer].into_iter().chain(others).cloned().collect();
        Ok(Some(Self {
            before: &response[..start],
            after: &response[start + answer.len()..],
            answers,
        }))
    }

    pub fn response(&self, answer: &str) -> String {
        [self.before, answer, self.after].concat()
    }
}

/// The bytes of the answer's last occurrence that is no part of a longer word or number, nor of the
/// reasoning.
pub(crate) fn locate(answer: &str, response: &str) -> Result<Range<usize>> {
    if answer.is_empty() {
        return Err(Error::Request("the answer is empty: give its text, or leave it out".into()));
    }
    let is_number = Number::parse(answer).is_some();
    // This says whether a word or number goes on past an occurrence. It gets the two bytes on one
    // side, the nearest first.
    let continues = |near: Option<&u8>, far: Option<&u8>| {
        near.is_some_and(u8::is_ascii_alphanumeric)
            || is_number && matches!(near, Some(b'.' | b',')) && far.is_some_and(u8::is_ascii_digit)
    };
    let bytes = response.as_bytes();
    // The search runs forwards, because when two occurrences overlap it is the first that counts.
    let (mut start, mut last) = (answer_start(response), None);
    while start + answer.len() <= bytes.len() {
        let end = start + answer.len();
        let mut before = bytes[..start].iter().rev();
        if !continues(before.next(), before.next())
            && !continues(bytes.get(end), bytes.get(end + 1))
            && bytes[start..end] == *answer.as_bytes()
        {
            (last, start) = (Some(start..end), end);
        } else {
            start += 1;
        }
    }
    last.ok_or_else(|| {
        let how = match response.rfind(answer) {
            Some(at) if at < answer_start(response) => " except in its reasoning",
            Some(_) => " except inside a longer word or number",
            None => "",
        };
        Error::Request(format!(
            "answer {:?} does not occur in the response{how}: give it as the response writes it",
            excerpt(answer)
        ))
    })
}
