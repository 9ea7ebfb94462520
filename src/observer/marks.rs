//! How a host says which rows are whose, and which sequences make a request.

use std::ops::Range;

/// Rows of a step that hold consecutive tokens of one sequence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Segment {
    pub(super) id: u64,
    pub(super) rows: Range<usize>,
    pub(super) position: usize,
    pub(super) response_start: Option<usize>,
}

impl Segment {
    /// Names some rows as tokens of sequence `id`. `rows` count through the leading axes of the
    /// step's [`View`](crate::View)s, and the first of them holds the token at `position`. A
    /// sequence joins when its `id` first appears.
    pub fn new(id: u64, rows: Range<usize>, position: usize) -> Self {
        Self { id, rows, position, response_start: None }
    }

    /// Sets the position of the response's first token, which is the prompt's length. It is
    /// remembered. Given with the first segment, it lets the observer skip the rows that it will
    /// not read.
    pub fn response_start(self, position: usize) -> Self {
        Self { response_start: Some(position), ..self }
    }

    pub(super) fn positions(&self) -> Range<usize> {
        self.position..self.position.saturating_add(self.rows.len())
    }
}

/// A sequence to [score](crate::Observer::score), as far as it has been observed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Observed {
    pub(super) id: u64,
    pub(super) variants: Vec<Observed>,
    pub(super) question_start: usize,
    pub(super) response: Option<Range<usize>>,
    pub(super) answer: Option<Range<usize>>,
    pub(super) tokens: Option<Vec<u32>>,
    pub(super) text: Option<(String, Vec<usize>)>,
    pub(super) end: usize,
}

impl Observed {
    /// Names the sequence whose segments had this id.
    pub fn new(id: u64) -> Self {
        let (variants, question_start, response, answer, tokens, text) = Default::default();
        Self { id, variants, question_start, response, answer, tokens, text, end: usize::MAX }
    }

    /// Scores it as if it ended before this position, for a host that has run on past its stop.
    pub fn end(self, position: usize) -> Self {
        Self { end: position, ..self }
    }

    /// Sets the perturbed sequences to normalize against.
    pub fn variants(self, variants: impl IntoIterator<Item = Observed>) -> Self {
        Self { variants: variants.into_iter().collect(), ..self }
    }

    /// Sets where the user's question begins, after a system message and examples. A probe that
    /// pools over tokens was trained from there on. The default is the start of the sequence.
    pub fn question_start(self, position: usize) -> Self {
        Self { question_start: position, ..self }
    }

    /// Sets the positions of the response's text, without an end-of-turn marker. The default is all
    /// from [`Segment::response_start`] on.
    pub fn response(self, positions: Range<usize>) -> Self {
        Self { response: Some(positions), ..self }
    }

    /// Sets the response's text, for a [token probe](crate::Probe::is_per_token). Without it there
    /// are no sentences, and the [risks](crate::Scores::token_risks) count tokens.
    ///
    /// Token i of the response has the characters from `bounds[i]` up to `bounds[i + 1]`, so there is
    /// one bound more than there are tokens. A character that takes several tokens belongs to the
    /// last of them. Reasoning at the start of the text gets no risks.
    pub fn text(self, text: impl Into<String>, bounds: impl IntoIterator<Item = usize>) -> Self {
        Self { text: Some((text.into(), bounds.into_iter().collect())), ..self }
    }

    /// Sets the positions of the answer, for [its log-probability](crate::Scores::answer_log_prob).
    /// Its variants then need theirs too.
    pub fn answer(self, positions: Range<usize>) -> Self {
        Self { answer: Some(positions), ..self }
    }

    /// Sets the sequence's token ids, one for each position.
    /// [`Statistic::PerToken`](crate::Statistic::PerToken) needs them.
    pub fn tokens(self, tokens: impl IntoIterator<Item = u32>) -> Self {
        Self { tokens: Some(tokens.into_iter().collect()), ..self }
    }
}
