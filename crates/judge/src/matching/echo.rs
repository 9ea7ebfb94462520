//! Judges a response that has a reference which the question has too. Repeating the question is no
//! answer, but "Oslo is larger" does answer "Is Oslo or Bern larger?".

use std::collections::{HashMap, HashSet};

use super::Finding;
use super::question::Question;
use super::search::Occurrence;
use crate::terms::{Joint, Term};

pub(super) const UNCLEAR: Finding = Finding::Unclear(
    "the question has the reference too, and the response may only repeat it: judge with a model",
);

/// These words say nothing that could be an answer.
const FUNCTION_WORDS: [&str; 44] = [
    "is",
    "are",
    "was",
    "were",
    "be",
    "been",
    "has",
    "have",
    "had",
    "do",
    "does",
    "did",
    "would",
    "it",
    "he",
    "she",
    "they",
    "its",
    "i",
    "that",
    "this",
    "of",
    "in",
    "on",
    "at",
    "to",
    "by",
    "for",
    "from",
    "with",
    "as",
    "so",
    "answer",
    "think",
    "called",
    "located",
    "believe",
    "according",
    "based",
    "passage",
    "text",
    "context",
    "correct",
    "fact",
];
const OR: [&str; 7] = ["or", "vs", "versus", "oder", "ou", "или", "或"];
pub(super) const NEGATIONS: [&str; 11] =
    ["不", "not", "no", "never", "neither", "isnt", "wasnt", "arent", "werent", "didnt", "doesnt"];
/// A neighbour or a rival is looked for among this many terms.
const REACH: usize = 4;

fn is_content(term: &&Term) -> bool {
    !term.is(&FUNCTION_WORDS)
}

/// Says whether the term at `at` follows "not", "rather than", "instead of" or "不是".
pub(super) fn is_denied(text: &[Term], at: usize) -> bool {
    text[at].joint == Joint::Space
        && match &text[..at] {
            [.., not] if not.is(&["not", "isnt", "wasnt", "arent", "werent"]) => true,
            [.., rather, than] => {
                rather.is(&["rather", "instead", "不"]) && than.is(&["than", "of", "是"])
            }
            _ => false,
        }
}

/// One reference stands at the places `asked` of the question, and `said` of the response.
pub(super) struct Echo<'a> {
    pub question: &'a Question,
    pub response: &'a [Term],
    pub asked: &'a [Occurrence],
    pub said: &'a [Occurrence],
}

impl Echo<'_> {
    pub fn finding(&self) -> Finding {
        let Self { question, response, asked, said } = *self;
        if said.iter().any(|it| it.terms.len() == response.len()) {
            return Finding::Right;
        }
        let mut counts = HashMap::new();
        question.terms.iter().for_each(|term| *counts.entry(&term.text[..]).or_insert(0) += 1);
        let is_new = |term: &&Term| !counts.contains_key(&term.text[..]);
        let is_negated = response.iter().filter(is_new).any(|term| term.is(&NEGATIONS));
        let rivals = self.rivals(&counts);
        let rival = response.iter().position(|term| rivals.contains(&term.text[..]));
        if let Some(rival) = rival {
            // "Bern is larger than Oslo" chooses Bern only if the question asked for the larger.
            let first_new = response.iter().position(|it| is_content(&it) && is_new(&it));
            let than = first_new.filter(|&at| response[at].is(&["than"]));
            let own = said[0].terms.start;
            return match than {
                Some(than) if rival < than && than < own => Finding::Wrong,
                Some(than) if own < than && than < rival => Finding::Right,
                _ if is_denied(response, rival) => Finding::Right,
                _ => UNCLEAR,
            };
        }
        if !rivals.is_empty() {
            return if is_negated { UNCLEAR } else { Finding::Right };
        }

        // Only another number can be the answer in place of a number.
        let is_number = matches!(&response[said[0].terms.clone()], [term] if term.number.is_some());
        let mut news = response.iter().filter(is_content).filter(is_new);
        let says_more = news.any(|term| !is_number || term.number.is_some());
        let known: HashSet<_> =
            asked.iter().flat_map(|it| neighbours(&question.terms, it)).collect();
        let only_repeats =
            said.iter().all(|it| neighbours(response, it).any(|it| known.contains(&it)));
        // Only in English are the question's alternatives sure to be recognized.
        let is_understood = is_number || response.iter().any(|term| term.is(&FUNCTION_WORDS));
        match (only_repeats, says_more) {
            (true, true) if question.is_certain && is_understood => Finding::Wrong,
            (false, false) if is_understood && !is_negated => Finding::Right,
            _ => UNCLEAR,
        }
    }

    /// Gives a word of each answer that the question offers beside the reference. `counts` has how
    /// often each term is in the question.
    fn rivals(&self, counts: &HashMap<&str, usize>) -> HashSet<&str> {
        let terms = &self.question.terms;
        let own: HashSet<_> =
            terms[self.asked[0].terms.clone()].iter().map(|it| &it.text).collect();
        let beside: HashSet<_> = self
            .asked
            .iter()
            .flat_map(|it| [it.terms.start.wrapping_sub(1), it.terms.end])
            .collect();
        let is_link =
            |&at: &usize| terms[at].is(&OR) || terms[at].is(&["and"]) && beside.contains(&at);
        let links: Vec<_> = (0..terms.len()).filter(is_link).collect();
        let is_offered =
            |at: &usize| (at.saturating_sub(REACH)..at + REACH).any(|near| beside.contains(&near));
        let is_telling = |term: &&Term| own.contains(&term.text) || counts[&term.text[..]] == 1;
        let nearest = |at: usize| {
            let before = terms[..at].iter().rev().take(REACH).filter(is_content).find(is_telling);
            [before, terms[at + 1..].iter().take(REACH).filter(is_content).find(is_telling)]
        };
        let sides = links.into_iter().filter(is_offered).flat_map(nearest).flatten();
        sides.filter(|term| !own.contains(&term.text)).map(|term| &term.text[..]).collect()
    }
}

/// Gives the nearest word with content on each side of a place, and whether it comes after.
fn neighbours<'a>(text: &'a [Term], place: &Occurrence) -> impl Iterator<Item = (&'a str, bool)> {
    let before = text[..place.terms.start].iter().rev().take(REACH).find(is_content);
    let after = text[place.terms.end..].iter().take(REACH).find(is_content);
    let sides = [before.zip(Some(false)), after.zip(Some(true))];
    sides.into_iter().flatten().map(|(term, is_after)| (&term.text[..], is_after))
}
