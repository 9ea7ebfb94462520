//! What a pass is to compute.

use crate::error::Result;
use crate::probe::Probe;
use crate::spec::{Spec, Statistic};
use crate::tap::Tap;

/// A [`Spec`] that has been checked against a model.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted {
    /// The blocks whose statistics are read, ascending. A *layer* is an index into this list.
    pub blocks: Vec<usize>,
    pub hidden: bool,
    pub entropy: bool,
    pub attention: bool,
    pub ridge: f64,
    pub probe: Option<Probe>,
    pub tap: Option<Tap>,
    /// If the language-model head is needed, the number of blocks before it.
    pub head: Option<usize>,
}

impl Wanted {
    pub fn new(spec: &Spec, blocks: usize) -> Result<Self> {
        let layers = spec.resolve_layers(blocks)?;
        Ok(Self {
            blocks: if spec.skips_statistics() { Vec::new() } else { layers },
            hidden: spec.wants(Statistic::HiddenScore),
            entropy: spec.wants(Statistic::MatrixEntropy),
            attention: spec.wants(Statistic::AttentionScore),
            ridge: spec.ridge,
            probe: spec.probe.clone(),
            tap: spec.tap.clone(),
            head: None,
        })
    }

    pub fn layers(&self) -> usize {
        self.blocks.len()
    }

    pub fn probed_block(&self) -> Option<usize> {
        self.probe.as_ref().map(|probe| probe.settings().site.0)
    }

    pub fn tapped_blocks(&self) -> &[usize] {
        self.tap.as_ref().map_or(&[], |tap| &tap.blocks)
    }

    /// The number of blocks that a pass must run.
    pub fn depth(&self) -> usize {
        let read = [self.blocks.last().copied(), self.tapped_blocks().last().copied()];
        let deepest = read.into_iter().chain([self.probed_block()]).flatten().max();
        self.head.or(deepest.map(|block| block + 1)).unwrap_or(0)
    }
}
