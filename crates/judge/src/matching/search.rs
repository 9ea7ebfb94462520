//! Finds the references among a text's terms.

use std::collections::HashSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::Finding;
use crate::terms::{Joint, Term, VARIABLES, spaced};

/// These are the references that have terms, made ready to be looked for all at once.
pub(super) struct Search {
    pub references: Vec<Vec<Term>>,
    /// It has two patterns for each reference, one for each [`Spelling`].
    patterns: AhoCorasick,
}

/// A reference stands at these terms of a text.
pub(super) struct Occurrence {
    pub reference: usize,
    pub terms: Range<usize>,
    /// This says whether it stands there as itself, or as a part of something else.
    pub finding: Finding,
}

/// Terms are compared in two spellings, so that "Jean-Paul" is both "Jean Paul" and "JeanPaul".
struct Spelling {
    /// Each word has a space on both sides.
    text: String,
    /// For each space this has its offset, and the index of the term after it.
    spaces: Vec<(usize, usize)>,
}

impl Spelling {
    fn both(terms: &[Term]) -> [Self; 2] {
        [false, true].map(|is_joined| {
            let (mut text, mut spaces) = (String::new(), Vec::new());
            for (index, term) in terms.iter().enumerate() {
                if !is_joined
                    || index == 0
                    || !matches!(term.joint, Joint::Hyphen | Joint::Initials)
                {
                    spaces.push((text.len(), index));
                    text.push(' ');
                }
                text += term.other.as_ref().filter(|_| is_joined).unwrap_or(&term.text);
            }
            spaces.push((text.len(), terms.len()));
            Self { text: text + " ", spaces }
        })
    }

    fn term_after(&self, space: usize) -> usize {
        self.spaces[self.spaces.partition_point(|&(offset, _)| offset < space)].1
    }
}

impl Search {
    /// Gives `None` for references of several gigabytes.
    pub fn new(mut references: Vec<Vec<Term>>) -> Option<Self> {
        let mut seen = HashSet::new();
        references.retain(|terms| {
            let Some(last) = terms.last() else { return false };
            let [apart, joined] = Spelling::both(terms).map(|it| it.text);
            seen.insert((apart, joined, last.precedes_a, terms[0].unit))
        });
        let patterns = references.iter().flat_map(|it| Spelling::both(it)).map(|it| it.text);
        // This kind is the quickest to build, and most texts are short.
        let kind = Some(AhoCorasickKind::NoncontiguousNFA);
        let patterns = AhoCorasick::builder().kind(kind).prefilter(false).build(patterns).ok()?;
        Some(Self { references, patterns })
    }

    /// Lists the places where a reference stands, in the order of the references.
    pub fn occurrences(&self, text: &[Term]) -> Vec<Occurrence> {
        let numbers: HashSet<_> = text.iter().filter_map(|term| term.number).collect();
        let mut found = Vec::new();
        for spelling in Spelling::both(text) {
            for place in self.patterns.find_overlapping_iter(&spelling.text) {
                let reference = place.pattern().as_usize() / 2;
                let terms =
                    spelling.term_after(place.start())..spelling.term_after(place.end() - 1);
                let wanted = &self.references[reference];
                let mut finding = at_edges(wanted, text, &terms);
                if let ([wanted], 1) = (&wanted[..], terms.len()) {
                    finding = finding.min(as_number(wanted, text, terms.start, numbers.len()));
                    finding = finding.min(as_verdict(text, terms.start));
                }
                if finding != Finding::Wrong {
                    found.push(Occurrence { reference, terms, finding });
                }
            }
        }
        found.sort_by_key(|it| (it.reference, it.terms.start));
        found.dedup_by_key(|it| (it.reference, it.terms.start));
        found
    }

    /// Says whether a text is a part of a reference, as "18" is of "18 dollars".
    pub fn has_part(&self, text: &[Term]) -> bool {
        let part = format!(" {} ", spaced(text));
        let mut longer = self.references.iter().filter(|it| it.len() > text.len());
        longer.any(|terms| format!(" {} ", spaced(terms)).contains(&part))
    }
}

/// Judges a place by how it is joined to the terms before and after it.
fn at_edges(wanted: &[Term], text: &[Term], place: &Range<usize>) -> Finding {
    let (first, last) = (&text[place.start], &text[place.end - 1]);
    if wanted.last().is_some_and(|it| it.precedes_a) && !last.precedes_a {
        return Finding::Wrong;
    }
    let after = text.get(place.end).map_or(Joint::Break, |next| next.joint);
    let is_year = |term: &Term| term.text.len() == 4 && term.text.starts_with(['1', '2']);
    let edge = |joint, term| match joint {
        Joint::Range if is_year(term) => {
            Finding::Unclear("the response has the reference only within a range or a date")
        }
        Joint::Range | Joint::Initials => Finding::Wrong,
        Joint::Glued | Joint::Particle => {
            Finding::Unclear("the response has the reference only within a longer word")
        }
        Joint::Break | Joint::Space | Joint::Hyphen => Finding::Right,
    };
    edge(first.joint, first).min(if after == Joint::Particle {
        Finding::Right
    } else {
        edge(after, last)
    })
}

/// Tells a yes or a no that answers from that of "no idea" or of "yes or no".
fn as_verdict(text: &[Term], at: usize) -> Finding {
    const GOES_ON: [&str; 14] = [
        "i", "you", "he", "she", "it", "we", "they", "there", "that", "this", "is", "because",
        "since", "as",
    ];
    let next = text.get(at + 1).filter(|next| next.joint.continues_phrase());
    let is_other_word = match &text[at].text[..] {
        "yes" => next.is_some_and(|next| next.is(&["or", "and"])),
        "no" => {
            next.is_some_and(|next| !next.is(&GOES_ON)) || at > 0 && text[at - 1].is(&["or", "and"])
        }
        _ => false,
    };
    if is_other_word {
        return Finding::Unclear("the response has a yes or a no, but perhaps not as its answer");
    }
    Finding::Right
}

/// Judges the term at which a reference of one term stands, if either is a number. The text has
/// `numbers` different ones.
fn as_number(wanted: &Term, text: &[Term], at: usize, numbers: usize) -> Finding {
    const BEFORE_PRONOUN: [&str; 5] = ["no", "which", "this", "that", "any"];
    let found = &text[at];
    if wanted.number.is_none() && found.number.is_none() {
        return Finding::Right;
    }
    let is_choice = |pair: Option<&[Term]>| {
        matches!(pair, Some([first, or, second]) if or.is(&["or"]) && or.joint == Joint::Space
            && first.number.is_some() && second.number.is_some() && first.unit == second.unit)
    };
    let follows = |words: &[&str]| at > 0 && found.joint == Joint::Space && text[at - 1].is(words);
    let is_factor =
        text.get(at + 1).is_some_and(|it| it.joint == Joint::Hyphen && it.is(&VARIABLES));
    let percentages = [wanted, found].iter().filter(|term| term.unit == Some('%')).count();
    if wanted.text != found.text && percentages != 1 {
        return match percentages {
            0 => Finding::Unclear(
                "the response's number is the reference only in one way to read it",
            ),
            _ => Finding::Wrong,
        };
    }
    if found.is_weak && found.text == "1" && follows(&BEFORE_PRONOUN) {
        Finding::Wrong
    } else if wanted.unit.zip(found.unit).is_some_and(|(wanted, found)| wanted != found) {
        Finding::Unclear("the response has the reference's number with another sign for its unit")
    } else if found.is_weak && numbers > 1 || found.joint == Joint::Hyphen || is_factor {
        Finding::Unclear("the response has the reference's number, but perhaps not as its answer")
    } else if is_choice(text.get(at..at + 3)) || at >= 2 && is_choice(text.get(at - 2..=at)) {
        Finding::Unclear("the response offers the reference as one of two numbers")
    } else {
        Finding::Right
    }
}
