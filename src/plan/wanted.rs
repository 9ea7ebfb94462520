//! What a pass is to compute.

use crate::checkpoint::Description;
use crate::error::Result;
use crate::probe::Probe;
use crate::spec::Spec;
use crate::statistic::Statistic;
use crate::tap::Tap;

/// A [`Spec`] that has been checked against a model.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted {
    /// The blocks whose statistics are read, ascending. A *layer* is an index into this list.
    pub blocks: Vec<usize>,
    pub hidden: bool,
    pub entropy: bool,
    pub attention: bool,
    pub log_prob: bool,
    pub spectrum: bool,
    pub per_token: bool,
    pub ridge: f64,
    pub probe: Option<Probe>,
    pub tap: Option<Tap>,
    /// If the language-model head is needed, the number of blocks before it.
    pub head: Option<usize>,
    /// The blocks whose states generation keeps by slot. Its probe reads slots, and not rows.
    pub cached_states: Vec<usize>,
    /// The blocks that have a recurrent state in place of attention, ascending.
    pub recurrent_blocks: Vec<usize>,
    /// As [`Description::long_after`].
    pub long_after: Option<usize>,
}

impl Wanted {
    pub fn new(spec: &Spec, blocks: usize) -> Result<Self> {
        let mut wanted = Self {
            blocks: spec.resolve_layers(blocks)?,
            hidden: spec.wants(Statistic::HiddenScore),
            entropy: spec.wants(Statistic::MatrixEntropy),
            attention: spec.wants(Statistic::AttentionScore),
            log_prob: spec.wants(Statistic::LogProb),
            spectrum: spec.wants(Statistic::Spectrum),
            per_token: spec.wants(Statistic::PerToken),
            ridge: spec.ridge,
            probe: spec.probe.clone(),
            tap: spec.tap.clone(),
            head: (spec.needs_head() || spec.taps_log_probs()).then_some(blocks),
            ..Self::default()
        };
        if !wanted.measures() && !wanted.details() {
            wanted.blocks.clear();
        }
        Ok(wanted)
    }

    /// Adds what it takes to run this model's blocks. An observer, whose host runs them, does without.
    pub fn on(&self, model: &Description) -> Self {
        let blocks = (0..model.blocks.len()).filter(|&it| model.blocks[it].attention().is_none());
        Self { recurrent_blocks: blocks.collect(), long_after: model.long_after, ..self.clone() }
    }

    /// Whether each request and layer has an outcome. If nothing at all is wanted it does, so that
    /// a benchmark can time the bare pass.
    pub fn measures(&self) -> bool {
        let others = self.log_prob || self.details() || self.probe.is_some() || self.tap.is_some();
        self.hidden || self.entropy || self.attention || !others
    }

    /// Whether a sequence of so many tokens takes the model's long RoPE, at all its positions.
    pub fn is_long(&self, tokens: usize) -> bool {
        self.long_after.is_some_and(|most| tokens > most)
    }

    /// Whether a block has an `attention_score`.
    pub fn attends(&self, block: usize) -> bool {
        self.recurrent_blocks.binary_search(&block).is_err()
    }

    pub fn details(&self) -> bool {
        self.spectrum || self.per_token
    }

    /// The most tokens of a span that have a Cholesky pivot.
    pub fn pivots(&self, width: usize) -> usize {
        if self.ridge == 0.0 { width } else { usize::MAX }
    }

    pub fn layers(&self) -> usize {
        self.blocks.len()
    }

    pub fn probed_blocks(&self) -> impl Iterator<Item = usize> {
        self.probe.iter().flat_map(|probe| probe.settings().blocks())
    }

    pub fn tapped_blocks(&self) -> &[usize] {
        self.tap.as_ref().map_or(&[], |tap| &tap.blocks)
    }

    /// The number of blocks that a pass must run.
    pub fn depth(&self) -> usize {
        let read = [self.blocks.last().copied(), self.tapped_blocks().last().copied()];
        let deepest = read.into_iter().flatten().chain(self.probed_blocks()).max();
        self.head.or(deepest.map(|block| block + 1)).unwrap_or(0)
    }
}
