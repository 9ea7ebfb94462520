//! Seeded inputs for the cases.

use std::sync::Arc;

use fastrand::Rng;

use crate::plan::{Dimensions, Plan, Tuning, Wanted};
use crate::sequence::Sequence;

/// Gives values that are uniform between −1 and 1.
pub(super) fn noise(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| 2.0 * rng.f32() - 1.0).collect()
}

/// A request of the paper's kind. Its first `common` tokens are those of every other request, and
/// its variants leave it for the last `own`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outline {
    pub tokens: usize,
    pub common: usize,
    pub variants: usize,
    pub own: usize,
    /// Where each span starts.
    pub span_start: usize,
}

impl Outline {
    /// The paper's requests: 32 of them come to about 1,900 rows.
    pub const PAPER: Self = Self { tokens: 63, common: 28, variants: 6, own: 4, span_start: 0 };

    pub fn draw(self, rng: &mut Rng, vocabulary: u32) -> Vec<Sequence> {
        let mut tokens: Vec<u32> = (0..self.tokens as u32).map(|at| at % vocabulary).collect();
        tokens[self.common..].fill_with(|| rng.u32(..vocabulary));
        let sequences = (0..=self.variants as u32).map(|variant| {
            let mut tokens = tokens.clone();
            if let Some(answer) = tokens.get_mut(self.tokens - self.own) {
                *answer = (*answer + variant) % vocabulary;
            }
            Sequence { tokens, span: self.span_start..self.tokens }
        });
        sequences.collect()
    }
}

/// Asks for every statistic at `layers` layers.
pub(crate) fn everything(layers: usize, ridge: f64) -> Wanted {
    let blocks = (0..layers).collect();
    Wanted { blocks, hidden: true, entropy: true, attention: true, ridge, ..Wanted::default() }
}

pub(super) const VOCABULARY: u32 = 97;

/// A plan for one request of each outline.
pub(crate) fn plan(
    outlines: &[Outline],
    dimensions: Dimensions,
    wanted: &Wanted,
    tuning: Tuning,
) -> Arc<Plan> {
    let rng = &mut Rng::with_seed(0);
    let requests: Vec<_> = outlines.iter().map(|outline| outline.draw(rng, VOCABULARY)).collect();
    let requests: Vec<_> = requests.iter().map(Vec::as_slice).collect();
    Arc::new(Plan::new(&requests, dimensions, wanted, tuning))
}
