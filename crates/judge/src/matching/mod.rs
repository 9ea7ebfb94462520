//! The default judge: whether a response of free text gives one of the references.
//!
//! A response is right if a reference stands among its [terms](crate::terms). The modules here
//! each know one way in which it can stand there without being the answer.

mod conclusion;
mod copying;
mod echo;
mod question;
mod search;
mod sentences;
#[cfg(test)]
mod tests;
mod working;

use std::collections::HashSet;
use std::iter;

use gramlens_records::choice::{MOST_OPTIONS, chosen_letter};

pub(crate) use self::conclusion::Conclusion;
use self::copying::Copy;
use self::echo::{Echo, NEGATIONS, is_denied};
use self::question::Question;
use self::search::{Occurrence, Search};
use self::sentences::sentences;
use crate::terms::{Term, normalized, scale, spaced, terms};
use crate::verdict::yes_or_no;

/// An announced answer of at most this many terms is the answer itself, and no remark about it.
const SHORT_ANSWER: usize = 6;
/// Each reference that the question has takes a pass over both texts, so only this many do.
const MOST_ECHOES: usize = 16;

/// A finding is what the default judge makes of a response. A better one compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Finding {
    Wrong,
    /// The words do not tell, for this reason.
    Unclear(&'static str),
    Right,
}

impl From<bool> for Finding {
    fn from(is_right: bool) -> Self {
        if is_right { Self::Right } else { Self::Wrong }
    }
}

/// A matcher holds all that a response is compared with.
pub(crate) struct Matcher<'a> {
    /// This has the question, and perhaps passages and instructions around it.
    prompt: &'a str,
    passages: &'a [String],
    question: Question,
    search: Search,
    /// The question has the references at these places.
    asked: Vec<Occurrence>,
    /// These references, such as `*` or "The The", have no terms and are compared as they are.
    literals: Vec<&'a str>,
}

/// Judges a response that has no reasoning in it.
pub(crate) fn finding(
    prompt: &str,
    passages: &[String],
    response: &str,
    references: &[&str],
) -> Finding {
    // A worked solution, as in GSM8K and MATH, stands for its result.
    let references: Vec<_> = (references.iter())
        .map(|text| {
            Conclusion::of(text).filter(|it| it.is_marked).map_or(text.trim(), |it| it.text)
        })
        .collect();
    let response = conclusion::before_next_question(response, prompt);
    if let Some(is_right) = by_one_word(response, &references) {
        return is_right.into();
    }
    match Matcher::new(prompt, passages, &references) {
        Some(matcher) => matcher.judge(response),
        None => Finding::Unclear("the references are too long to look for: shorten them"),
    }
}

/// Judges a response that plainly says yes or no, or a letter, where the references are such.
fn by_one_word(response: &str, references: &[&str]) -> Option<bool> {
    let is_letter = |text: &&str| matches!(text.as_bytes(), [b'A'..=b'Z']);
    if references.iter().all(is_letter) {
        let letter = chosen_letter(response, MOST_OPTIONS)?;
        return Some(references.iter().any(|it| it.eq_ignore_ascii_case(letter)));
    }
    let is_bare = |text: &&&str| text.trim_end_matches('.').len() <= "yes".len();
    let wanted = references.iter().map(|it| Some(it).filter(is_bare).and_then(|it| yes_or_no(it)));
    let wanted: Vec<_> = wanted.collect::<Option<_>>()?;
    Some(wanted.contains(&yes_or_no(Conclusion::of(response).map_or(response, |it| it.text))?))
}

/// Gives the other ways to say an amount, given that the question names its unit or its scale:
/// "17" for "17 seconds", and "390 billion" for "390".
fn amounts(reference: &[Term], asked: &HashSet<&str>, scale: Option<i128>) -> Option<Vec<Term>> {
    let numbers = reference.iter().take_while(|term| term.number.is_some()).count();
    match reference.split_at(numbers) {
        ([amount], []) => Some(vec![Term::number(amount.number?.times(scale?)?)]),
        (amount, [unit]) if asked.contains(&unit.text[..]) => Some(amount.to_vec()),
        _ => None,
    }
}

impl<'a> Matcher<'a> {
    fn new(prompt: &'a str, passages: &'a [String], references: &[&'a str]) -> Option<Self> {
        let question = Question::within(prompt);
        let mut wanted: Vec<_> = references.iter().map(|it| terms(it)).collect();
        let literals = references.iter().zip(&wanted).filter(|(_, terms)| terms.is_empty());
        let literals = literals.map(|(text, _)| *text).collect();

        let words = question.terms.iter().map(|term| &term.text[..]).collect();
        // The question may ask "how many billion?" or "in billions".
        let named_scale = question.terms.windows(2).find_map(|pair| match pair {
            [many, unit] if many.is(&["many"]) && unit.number.is_some() => unit.number?.as_whole(),
            [_, unit] => scale(unit.text.strip_suffix('s')?),
            _ => None,
        });
        let others: Vec<_> =
            wanted.iter().filter_map(|it| amounts(it, &words, named_scale)).collect();
        wanted.extend(others);
        let search = Search::new(wanted)?;
        let asked = search.occurrences(&question.terms);
        Some(Self { prompt, passages, question, search, asked, literals })
    }

    /// Gives the texts that the model had before it.
    fn sources(&self) -> impl Iterator<Item = &str> {
        iter::once(self.prompt).chain(self.passages.iter().map(String::as_str))
    }

    fn wants_number(&self) -> bool {
        let is_number = |terms: &Vec<Term>| matches!(&terms[..], [term] if term.number.is_some());
        self.literals.is_empty() && self.search.references.iter().all(is_number)
    }

    /// Judges the answer that a response marks or announces, or else all of it.
    fn judge(&self, response: &str) -> Finding {
        let Some(conclusion) = Conclusion::of(response) else { return self.as_a_whole(response) };
        let (wants_number, mut text) = (self.wants_number(), conclusion.text);
        if wants_number && !conclusion.is_marked {
            let reasons = [" because ", " since ", " (", ", which "];
            let first_reason = reasons.iter().filter_map(|it| text.find(it)).min();
            text = &text[..first_reason.unwrap_or(text.len())];
        }
        let said = terms(text);
        let numbers = said.iter().filter(|term| term.number.is_some()).count();
        let finding = self.as_a_whole(text);
        if wants_number && conclusion.is_marked && numbers > 1 && !text.contains('=') {
            return finding.min(Finding::Unclear("the marked answer has several numbers"));
        }
        let is_short = said.len() <= SHORT_ANSWER;
        let is_answer = conclusion.is_marked
            || if wants_number { numbers > 0 } else { is_short && conclusion.is_like_name() };
        let is_part = self.search.has_part(&said);
        if finding == Finding::Right || is_answer && !is_part {
            return finding;
        }
        // An answer may run on past its first sentence, or begin before a box with a part of it.
        let whole = self.as_a_whole(response);
        if is_part || !is_short && self.anywhere(conclusion.onward) == Finding::Right {
            return whole;
        }
        whole.min(Finding::Unclear("the response has the reference, but announces something else"))
    }

    /// Judges a text that singles out no answer.
    fn as_a_whole(&self, text: &str) -> Finding {
        let finding = self.anywhere(text);
        if finding != Finding::Right {
            return finding;
        }
        let longest = self.search.references.iter().map(Vec::len).max().unwrap_or(0);
        if let Some(copy) = Copy::find(text, self.sources())
            && copy.length > 2 * longest
            && self.anywhere(&copy.own_words) != Finding::Right
        {
            return Finding::Unclear("the response copies the passage, and singles out no answer");
        }
        if self.wants_number() { self.by_result(text) } else { Finding::Right }
    }

    /// Says whether a text has a reference, other than to deny it or to repeat the question.
    fn anywhere(&self, text: &str) -> Finding {
        let literal = self.literals.iter().map(|it| self.literally(it, text)).max();
        let finding = literal.unwrap_or(Finding::Wrong).max(self.among(&terms(text)));
        let is_all_asked = |it: &Occurrence| it.terms.len() == self.question.terms.len();
        if finding == Finding::Wrong || self.asked.iter().all(is_all_asked) {
            return finding;
        }
        let question = spaced(&self.question.terms);
        let (repeated, own): (Vec<_>, Vec<_>) =
            sentences(text).into_iter().partition(|it| normalized(it) == question);
        if !repeated.is_empty() {
            let least = if self.question.is_certain { Finding::Wrong } else { echo::UNCLEAR };
            return self.among(&terms(&own.concat())).max(least);
        }
        // "Oslo. It has twice as many people as Bern" has given its answer at once.
        let first = own.first().map(|it| terms(it)).unwrap_or_default();
        let is_all_said = |it: &Occurrence| it.terms.len() == first.len();
        finding.max(self.search.occurrences(&first).iter().any(is_all_said).into())
    }

    /// Gives the best that any reference's places among a response's terms come to.
    fn among(&self, response: &[Term]) -> Finding {
        let mut found = self.search.occurrences(response);
        // A question about what is not so is rightly answered with a denial.
        if !self.question.terms.iter().any(|term| term.is(&NEGATIONS)) {
            found.retain(|it| !is_denied(response, it.terms.start));
        }
        let (mut best, mut echoes) = (Finding::Wrong, 0);
        for said in found.chunk_by(|one, next| one.reference == next.reference) {
            let [start, end] = [0, 1].map(|past| {
                self.asked.partition_point(|it| it.reference < said[0].reference + past)
            });
            let (question, asked) = (&self.question, &self.asked[start..end]);
            echoes += usize::from(!asked.is_empty());
            let as_answer = match asked {
                [] => Finding::Right,
                _ if echoes > MOST_ECHOES => echo::UNCLEAR,
                _ => Echo { question, response, asked, said }.finding(),
            };
            best = said.iter().map(|it| it.finding.min(as_answer)).fold(best, Finding::max);
        }
        best
    }

    /// Looks for a reference as it is written.
    fn literally(&self, reference: &str, response: &str) -> Finding {
        let response = response.trim();
        if [response, response.trim_end_matches('.')].contains(&reference) {
            return Finding::Right;
        }
        // The "A" with which a response begins is an article.
        let found =
            Finding::from(stands_in(reference, response.strip_prefix("A ").unwrap_or(response)));
        if stands_in(reference, self.prompt) { found.min(echo::UNCLEAR) } else { found }
    }
}

/// Says whether `part` occurs as it is, and not inside a word.
fn stands_in(part: &str, text: &str) -> bool {
    text.match_indices(part).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + part.len()..].starts_with(char::is_alphanumeric)
    })
}
