//! Tells the result of a calculation from the numbers on the way to it.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::sentences::sentences;
use super::{Finding, Matcher};
use crate::compiled;
use crate::terms::{Number, plain, terms};

const UNCLEAR: Finding =
    Finding::Unclear("the response has the reference's number, but goes on to another result");

fn numbers(text: &str) -> Vec<Number> {
    terms(text).iter().filter(|term| !term.is_weak).filter_map(|term| term.number).collect()
}

/// Gives what follows the last equals sign of a calculation, or else a last sentence that infers.
fn result(response: &str) -> Option<&str> {
    static OPERATION: LazyLock<Regex> =
        LazyLock::new(|| compiled(r"[0-9%)] ?(?:[a-z]+ )?[-+*/×÷x] ?[\\$(]*[0-9]"));
    static INFERENCE: LazyLock<Regex> =
        LazyLock::new(|| compiled(r"^\W*(?:so|thus|therefore|hence)[ ,]"));
    let inferred =
        sentences(response).pop().filter(|it| INFERENCE.is_match(it) && !it.contains('='));
    let calculated = response.rsplit_once('=').filter(|(working, _)| OPERATION.is_match(working));
    inferred.into_iter().chain(calculated.map(|it| it.1)).find(|it| !numbers(it).is_empty())
}

impl Matcher<'_> {
    /// Judges a response that has a reference, where all references are numbers.
    pub(super) fn by_result(&self, response: &str) -> Finding {
        let (response, said) = (plain(response), numbers(response));
        if said.iter().all(|number| *number == said[0]) {
            return Finding::Right;
        }
        let given: HashSet<_> = self.sources().flat_map(numbers).collect();
        let Some(result) = result(&response) else {
            // An answer from a passage has the passage's numbers. A new last one was worked out.
            let is_wanted =
                |number| self.search.references.iter().any(|it| it[0].number == Some(number));
            let last = said[said.len() - 1];
            let repeats_given = self
                .search
                .references
                .iter()
                .any(|it| it[0].number.is_some_and(|number| given.contains(&number)));
            let works_on = repeats_given && !is_wanted(last) && !given.contains(&last);
            return if works_on { UNCLEAR } else { Finding::Right };
        };
        if self.anywhere(result) == Finding::Right {
            return Finding::Right;
        }
        // A calculation that ends with a number of the question checks an answer, and gives none.
        let prose: String =
            sentences(&response).into_iter().filter(|it| !it.contains('=')).collect();
        let is_new = numbers(result).first().is_some_and(|number| !given.contains(number));
        if is_new && self.anywhere(&prose) == Finding::Wrong { Finding::Wrong } else { UNCLEAR }
    }
}
