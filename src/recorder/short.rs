//! Records the Gram statistics of short spans.

use super::wave;
use crate::backend::{Measures, Queue, ShortSpans, ShortWave, Stage, States};
use crate::error::Result;

pub(crate) struct ShortRecorder<B: ShortSpans> {
    wave: ShortWave<B>,
    scratch: B::Array<[f64; 2]>,
}

impl<B: ShortSpans> ShortRecorder<B> {
    pub fn new() -> Self {
        Self { wave: ShortWave::default(), scratch: Default::default() }
    }

    /// Called for each layer in turn. After the last one, every layer's measures are queued.
    pub fn record(
        &mut self,
        queue: &mut Queue<B>,
        batch: &B::Batch,
        layer: usize,
        states: &States<B>,
        measures: &mut B::Array<Measures>,
    ) -> Result<()> {
        let (short, wanted) = (&batch.short, &batch.wanted);
        if short.entries == 0 {
            return Ok(());
        }
        let bytes = (short.entries + 2 * short.longest * short.spans.len()) * size_of::<f64>();
        self.wave.layers = wave(layer, wanted.layers(), bytes, batch.tuning.matrix_budget);
        queue.run(Stage::Gram, |backend| {
            backend.gram(batch, short, layer, states, &mut self.wave)
        })?;
        if layer + 1 < self.wave.layers.end {
            return Ok(());
        }
        if wanted.hidden {
            queue.run(Stage::Cholesky, |backend| backend.cholesky(batch, &self.wave, measures))?;
        }
        if wanted.entropy {
            queue.run(Stage::Eigenvalues, |backend| {
                backend.eigenvalues(batch, &self.wave, &mut self.scratch, measures)
            })?;
        }
        Ok(())
    }
}
