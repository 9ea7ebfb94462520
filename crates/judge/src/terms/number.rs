//! Exact numbers, and how they are written in digits.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use crate::compiled;

/// A number is a fraction in lowest terms. Whatever would overflow it gives `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Number {
    numerator: i128,
    denominator: i128,
}

impl Number {
    pub const HALF: Self = Self { numerator: 1, denominator: 2 };

    pub fn whole(numerator: i128) -> Self {
        Self { numerator, denominator: 1 }
    }

    fn ratio(numerator: i128, denominator: i128) -> Option<Self> {
        let (mut divisor, mut rest) = (numerator.checked_abs()?, denominator);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        (denominator > 0)
            .then(|| Self { numerator: numerator / divisor, denominator: denominator / divisor })
    }

    pub fn as_whole(self) -> Option<i128> {
        (self.denominator == 1).then_some(self.numerator)
    }

    pub fn negated(self) -> Self {
        Self { numerator: -self.numerator, ..self }
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        let own = self.numerator.checked_mul(other.denominator)?;
        let sum = own.checked_add(other.numerator.checked_mul(self.denominator)?)?;
        Self::ratio(sum, self.denominator.checked_mul(other.denominator)?)
    }

    pub fn times(self, factor: i128) -> Option<Self> {
        Self::ratio(self.numerator.checked_mul(factor)?, self.denominator)
    }

    pub fn over(self, divisor: i128) -> Option<Self> {
        Self::ratio(self.numerator, self.denominator.checked_mul(divisor)?)
    }

    pub fn times_ten_to(self, exponent: i32) -> Option<Self> {
        let power = 10_i128.checked_pow(exponent.unsigned_abs())?;
        if exponent < 0 { self.over(power) } else { self.times(power) }
    }

    /// Reads digits with their separators, such as `1,234.5`, `1.234,5`, `3/4` or `6 1/2`.
    pub fn read(numeral: &str) -> Option<Self> {
        let Some((above, below)) = numeral.split_once('/') else { return decimal(numeral) };
        let (whole, above) = above.split_once(' ').unwrap_or(("0", above));
        // A quotient that comes out whole, as in 50/50 or 12/4, is not meant as a number.
        let fraction = decimal(above)?.over(decimal(below)?.as_whole()?)?;
        decimal(whole)?.plus(Some(fraction).filter(|it| it.as_whole().is_none())?)
    }
}

/// Reads a number without a slash. Where either would do, a comma groups and a point does not.
fn decimal(numeral: &str) -> Option<Number> {
    static FORMS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
        [
            r"^([0-9]*)(?:\.([0-9]+))?$",
            r"^([1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.([0-9]+))?$",
            r"^([1-9][0-9]{0,2}(?:[ '][0-9]{3})+)(?:[.,]([0-9]+))?$",
            r"^([1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,([0-9]+))?$",
            // Four digits after a comma are more likely a year.
            r"^([0-9]+),([0-9]{1,2}|[0-9]{5,})$",
            r"^(0),([0-9]+)$",
        ]
        .map(compiled)
    });
    if let Ok(whole) = numeral.parse() {
        return Some(Number::whole(whole));
    }
    let parts = FORMS.iter().find_map(|form| form.captures(numeral))?;
    let decimals = parts.get(2).map_or("", |it| it.as_str().trim_end_matches('0'));
    let whole = parts[1].chars().filter(char::is_ascii_digit);
    let digits: String = ['0'].into_iter().chain(whole).chain(decimals.chars()).collect();
    Number::whole(digits.parse().ok()?).times_ten_to(-i32::try_from(decimals.len()).ok()?)
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_whole() {
            Some(whole) => write!(f, "{whole}"),
            None => write!(f, "{}/{}", self.numerator, self.denominator),
        }
    }
}
