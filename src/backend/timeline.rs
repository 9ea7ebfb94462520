//! Names the stages of a pass, for a profiler and for `gramlens bench`.

use std::collections::BTreeMap;

use super::Memory;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Embed,
    Norm,
    /// The weight products, with the gated activation.
    Linear,
    Rotate,
    Attend,
    /// A gated DeltaNet's convolution, its state and its norm.
    Recur,
    /// A mixture's router, and the weighted sum of its experts' outputs.
    Route,
    AttentionScore,
    Gram,
    Cholesky,
    Eigenvalues,
    Normalize,
    /// The work for `spectrum` and `per_token`.
    Details,
    /// Pooling and the probe's network.
    Probe,
    Tap,
    /// The logits, and what is read from them.
    Head,
    /// Reading someone else's activations.
    Take,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Embed => "embed",
            Self::Norm => "norm",
            Self::Linear => "linear",
            Self::Rotate => "rotate",
            Self::Attend => "attend",
            Self::Recur => "recur",
            Self::Route => "route",
            Self::AttentionScore => "attention_score",
            Self::Gram => "gram",
            Self::Cholesky => "cholesky",
            Self::Eigenvalues => "eigenvalues",
            Self::Normalize => "normalize",
            Self::Details => "details",
            Self::Probe => "probe",
            Self::Tap => "tap",
            Self::Head => "head",
            Self::Take => "take",
        }
    }
}

/// A backend, reached through the stage that each operation belongs to.
pub(crate) struct Queue<'a, B: Memory> {
    pub backend: &'a B,
    /// Where each stage began, if the pass is timed.
    marks: Option<Vec<(Stage, B::Mark)>>,
}

impl<'a, B: Memory> Queue<'a, B> {
    pub fn new(backend: &'a B, timed: bool) -> Self {
        Self { backend, marks: timed.then(Vec::new) }
    }

    /// Queues `operation` inside an NVTX range.
    pub fn run<T>(&mut self, stage: Stage, operation: impl FnOnce(&B) -> Result<T>) -> Result<T> {
        if let Some(marks) = &mut self.marks {
            marks.push((stage, self.backend.mark()?));
        }
        let _range = nvtx::range!("{}", stage.name());
        operation(self.backend)
    }

    /// The seconds that each stage took. Waits if the pass is timed, and is empty otherwise.
    pub fn seconds(self) -> Result<BTreeMap<Stage, f64>> {
        let mut totals = BTreeMap::new();
        let Some(marks) = self.marks else { return Ok(totals) };
        let mut end = self.backend.mark()?;
        for (stage, start) in marks.into_iter().rev() {
            *totals.entry(stage).or_default() += self.backend.seconds(&start, &end)?;
            end = start;
        }
        Ok(totals)
    }
}
