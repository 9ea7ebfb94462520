//! Which tokens of a conversation a probe reads.

use std::ops::Range;

/// Marks say where a question and its response lie among a sequence's tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marks {
    /// These are the positions from the question's first token to the end of the prompt. The range
    /// is never empty.
    pub question: Range<usize>,
    /// These are the positions of the response's text, without an end-of-turn marker. It may be
    /// empty.
    pub response: Range<usize>,
}

impl Marks {
    /// Makes the marks. The sequence's first token is left out of the question unless it is the
    /// only one, because its state dwarfs all others.
    pub fn new(Range { start, end }: Range<usize>, response: Range<usize>) -> Self {
        Self { question: start.max(1).min(end - 1)..end, response }
    }

    /// Returns the positions that a probe reads: the question and, with a `reach`, that share of
    /// the response. Only the last `most` of them are kept.
    pub fn probed(&self, reach: Option<f64>, most: usize) -> Range<usize> {
        let end = match reach {
            Some(share) if !self.response.is_empty() => {
                // The small subtraction makes a tenth of 30 tokens 3, whichever way the product
                // rounds.
                let tokens = (share * self.response.len() as f64 - 1e-9).ceil().max(1.0);
                self.response.start + tokens as usize
            }
            _ => self.question.end,
        };
        self.question.start.max(end.saturating_sub(most))..end
    }

    /// Does the same for a probe that leaves the question out. Of an empty response it reads the
    /// prompt's last token.
    pub fn probed_response(&self, reach: Option<f64>, most: usize) -> Range<usize> {
        let Range { start, end } = self.probed(reach, most);
        start.max(self.response.start).min(end - 1)..end
    }
}
