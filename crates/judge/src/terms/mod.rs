//! Reads a text as terms: words without case and accents, and numbers by their value.

mod letters;
mod number;
mod numeral;
mod plain;
mod scan;
mod spelled;

use std::mem;

pub(crate) use self::number::Number;
pub(crate) use self::plain::plain;
pub(crate) use self::spelled::scale;

/// A number that is written up against one of these letters is a part of a formula.
pub(crate) const VARIABLES: [&str; 4] = ["x", "y", "z", "n"];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A term is a word, a number, a sign such as `+`, or one letter of a script without spaces.
#[derive(Clone, Debug, Default)]
pub(crate) struct Term {
    /// Equal numbers have the same text, however they were written.
    pub text: String,
    /// This is a second way to read it: `limas` for Lima's, a half for 50%, or 1000 for 1.000.
    pub other: Option<String>,
    pub number: Option<Number>,
    /// This is a number's percent sign or currency sign.
    pub unit: Option<char>,
    /// The number may count nothing, as the word "one", a citation or a list's numbering.
    pub is_weak: bool,
    /// The word "a" followed it, which in "vitamin A" is no article.
    pub precedes_a: bool,
    pub joint: Joint,
}

/// A joint is what stands between a term and the one before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Joint {
    /// This is punctuation, a line's end, or the start of the text.
    #[default]
    Break,
    Space,
    /// The two may be written as one word, as in "e-mail" and "5km".
    Hyphen,
    /// The two are letters of an abbreviation, as in "U.S.".
    Initials,
    /// The two are parts of a range, a score, a date or a quotient, as in "2-3".
    Range,
    /// The two are letters of one word, or of a compound, in katakana or Korean.
    Glued,
    /// This is [`Glued`](Self::Glued), but a Korean particle may begin here.
    Particle,
}

impl Joint {
    pub fn continues_phrase(self) -> bool {
        matches!(self, Self::Space | Self::Hyphen)
    }
}

impl Term {
    fn word(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn number(number: Number) -> Self {
        Self { text: number.to_string(), number: Some(number), ..Self::default() }
    }

    fn ordinal(digits: &str) -> Self {
        Self::word(&format!("{digits}th"))
    }

    fn negate(&mut self) {
        self.number = self.number.map(Number::negated);
        self.text = self.number.map_or(format!("-{}", self.text), |it| it.to_string());
        self.other = self.other.take().map(|other| format!("-{other}"));
    }

    pub fn is(&self, words: &[&str]) -> bool {
        words.contains(&&self.text[..])
    }

    /// Gives the day of a month that the term may be.
    fn day(&self) -> Option<Number> {
        let day = self.text.strip_suffix("th").unwrap_or(&self.text).parse().ok()?;
        (1..=31).contains(&day).then(|| Number::whole(day))
    }
}

/// Gives the terms of a text, one space apart. Two spellings of an answer mostly give the same.
pub fn normalized(text: &str) -> String {
    spaced(&terms(text))
}

pub(crate) fn spaced(terms: &[Term]) -> String {
    terms.iter().map(|term| &term.text[..]).collect::<Vec<_>>().join(" ")
}

/// Reads a text's terms. It takes time in proportion to the text's length.
pub(crate) fn terms(text: &str) -> Vec<Term> {
    let written = without_articles(scan::scan(&plain(text)));
    let mut terms = Vec::with_capacity(written.len());
    let mut rest = &written[..];
    while !rest.is_empty() {
        let (term, length) = with_number_words(rest);
        push(&mut terms, term);
        rest = &rest[length..];
    }
    for term in terms.iter_mut().filter(|term| term.unit == Some('%')) {
        // The 1 that 100% comes to would be found in too many places.
        let share = term.number.and_then(|it| it.over(100)).filter(|it| it.as_whole().is_none());
        term.other = share.map(|share| share.to_string());
    }
    terms
}

fn without_articles(written: Vec<Term>) -> Vec<Term> {
    let mut kept: Vec<Term> = Vec::with_capacity(written.len());
    let mut written = written.into_iter().peekable();
    while let Some(term) = written.next() {
        let joints = [term.joint, written.peek().map_or(Joint::Break, |next| next.joint)];
        // "U.S.A.", "2a" and "a-ha" have no article, but "state-of-the-art" has one.
        let is_in_word = joints.contains(&Joint::Initials)
            || (joints[0] == Joint::Hyphen) != (joints[1] == Joint::Hyphen);
        if is_in_word || !term.is(&["a", "an", "the"]) {
            kept.push(term);
        } else if term.joint == Joint::Break {
            written.peek_mut().into_iter().for_each(|next| next.joint = Joint::Break);
        } else if let Some(last) = kept.last_mut() {
            last.precedes_a |= term.text == "a";
        }
    }
    kept
}

/// Gives the first term, or the number that the first few spell, and how many it stands for.
fn with_number_words(terms: &[Term]) -> (Term, usize) {
    let first = &terms[0];
    let spelled = spelled::read(terms).filter(|it| it.length > 1 || first.number.is_none());
    let Some(spelled::Spelled { value, is_ordinal, length }) = spelled else {
        return (first.clone(), 1);
    };
    let term = if is_ordinal { Term::ordinal(&value.to_string()) } else { Term::number(value) };
    let is_weak = length == 1 && first.is(&["one", "一", "half"]);
    let precedes_a = terms[length - 1].precedes_a;
    (Term { unit: first.unit, joint: first.joint, is_weak, precedes_a, ..term }, length)
}

/// Adds a term, and gives one spelling to the sign, percentage, range or date that it completes.
fn push(terms: &mut Vec<Term>, mut term: Term) {
    let is_number = |term: &Term| term.number.is_some();
    match &mut terms[..] {
        _ if !term.joint.continues_phrase() => {}
        [.., amount] if is_number(amount) && term.is(&["percent"]) => {
            return amount.unit = Some('%');
        }
        [.., amount, per] if is_number(amount) && per.is(&["per"]) && term.is(&["cent"]) => {
            amount.unit = Some('%');
            return drop(terms.pop());
        }
        [.., first, link] if is_number(first) && is_number(&term) && !link.is(&["negative"]) => {
            if link.is(&["to", "and", "through", "until"]) {
                terms.pop();
                term.joint = Joint::Space;
            } else if link.is(&MONTHS) && first.day().is_none() {
                put_day_first(link, &mut term);
            }
        }
        [.., sign] if is_number(&term) && sign.is(&["minus", "negative", "负"]) => {
            term.joint = sign.joint;
            term.negate();
            terms.pop();
        }
        [.., month] if month.is(&MONTHS) => put_day_first(month, &mut term),
        [.., day, of] if term.is(&MONTHS) && of.is(&["of"]) && day.day().is_some() => {
            terms.pop();
            return push(terms, term);
        }
        [.., day] if term.is(&MONTHS) => {
            if let Some(number) = day.day() {
                *day = Term { joint: day.joint, ..Term::number(number) };
            }
        }
        _ => {}
    }
    terms.push(term);
}

/// Makes "4 July" of "July 4th".
fn put_day_first(month: &mut Term, next: &mut Term) {
    if let Some(day) = next.day() {
        let day = Term { joint: month.joint, ..Term::number(day) };
        *next = Term { joint: Joint::Space, ..mem::replace(month, day) };
    }
}
