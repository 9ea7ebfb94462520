//! Turns a pass's activations into statistics, whoever runs the pass.

mod long;
mod short;

use std::ops::Range;

pub(crate) use self::long::LongRecorder;
pub(crate) use self::short::ShortRecorder;
use crate::backend::{Backend, Measures, Outcome, Queue, Stage, States};
use crate::error::Result;

/// It keeps its buffers from one batch to the next.
pub(crate) struct Recorder<B: Backend> {
    measures: B::Array<Measures>,
    outcomes: B::Array<Outcome>,
    short: ShortRecorder<B>,
    long: LongRecorder<B>,
}

impl<B: Backend> Recorder<B> {
    pub fn new() -> Self {
        Self {
            measures: Default::default(),
            outcomes: Default::default(),
            short: ShortRecorder::new(),
            long: LongRecorder::new(),
        }
    }

    pub fn begin(&mut self, backend: &B, batch: &B::Batch) -> Result<()> {
        backend.reserve(&mut self.measures, batch.wanted.layers() * batch.spans.len())
    }

    pub fn attention(
        &mut self,
        queue: &mut Queue<B>,
        batch: &B::Batch,
        layer: usize,
        log_diagonal: &B::Array<f32>,
    ) -> Result<()> {
        queue.run(Stage::AttentionScore, |backend| {
            backend.attention_score(batch, layer, log_diagonal, &mut self.measures)
        })
    }

    /// Called for each layer in turn. The states need not outlive the call.
    pub fn states(
        &mut self,
        queue: &mut Queue<B>,
        batch: &B::Batch,
        layer: usize,
        states: &States<B>,
    ) -> Result<()> {
        self.short.record(queue, batch, layer, states, &mut self.measures)?;
        self.long.record(queue, batch, layer, states, &mut self.measures)
    }

    pub fn finish(&mut self, queue: &mut Queue<B>, batch: B::Batch) -> Result<B::Pending> {
        queue.run(Stage::Normalize, |backend| {
            backend.normalize(&batch, &self.measures, &mut self.outcomes)
        })?;
        queue.backend.download(batch, &self.outcomes)
    }
}

/// The layers whose matrices wait with `layer`'s, to be factorised together after the last of
/// them. Waves are of nearly one size, and within the budget unless one layer alone exceeds it.
fn wave(layer: usize, layers: usize, bytes_a_layer: usize, budget: usize) -> Range<usize> {
    let most = (budget / bytes_a_layer.max(1)).max(1);
    let size = layers.div_ceil(layers.div_ceil(most));
    let start = layer / size * size;
    start..layers.min(start + size)
}
