//! Records the values of single tokens, and the eigenvalues.

use super::wave;
use crate::backend::{Detailing, Queue, ShortSpans, ShortWave, Stage, States};
use crate::error::Result;
use crate::plan::Plan;

pub(crate) struct DetailRecorder<B: Detailing> {
    wave: ShortWave<B>,
    scratch: B::Array<f64>,
    /// The tokens' attention, their pivots and the spectrum, each as `[layer][row]`.
    pub values: [B::Array<f64>; 3],
}

/// Of each of [`DetailRecorder::values`].
pub(crate) fn lengths(plan: &Plan) -> [usize; 3] {
    let (wanted, len) = (&plan.wanted, plan.wanted.layers() * plan.details.rows.len());
    [wanted.per_token, wanted.per_token, wanted.spectrum].map(|is| if is { len } else { 0 })
}

impl<B: Detailing + ShortSpans> DetailRecorder<B> {
    pub fn new() -> Self {
        Self { wave: ShortWave::default(), scratch: Default::default(), values: Default::default() }
    }

    pub fn begin(&mut self, backend: &B, plan: &Plan) -> Result<()> {
        self.values.iter_mut().zip(lengths(plan)).try_for_each(|(it, len)| backend.reserve(it, len))
    }

    pub fn attention(
        &mut self,
        queue: &mut Queue<B>,
        batch: &B::Batch,
        layer: usize,
        log_diagonal: &B::Array<f32>,
    ) -> Result<()> {
        let to = &mut self.values[0];
        queue.run(Stage::Details, |it| it.token_attention(batch, layer, log_diagonal, to))
    }

    /// Called for each layer in turn. After the last one, every layer's values are queued.
    pub fn record(
        &mut self,
        queue: &mut Queue<B>,
        batch: &B::Batch,
        layer: usize,
        states: &States<B>,
    ) -> Result<()> {
        let (details, wanted) = (&batch.details, &batch.wanted);
        if details.squares == 0 {
            return Ok(());
        }
        let bytes = (details.short.entries + details.squares) * size_of::<f64>();
        let Self { wave: matrices, scratch, values: [_, pivots, spectrum] } = self;
        matrices.layers = wave(layer, wanted.layers(), bytes, batch.tuning.matrix_budget);
        queue.run(Stage::Details, |backend| {
            backend.gram(batch, &details.short, layer, states, matrices)?;
            let is_last = layer + 1 == matrices.layers.end;
            if is_last && wanted.per_token {
                backend.token_pivots(batch, matrices, scratch, pivots)?;
            }
            if is_last && wanted.spectrum {
                backend.spectrum(batch, matrices, scratch, spectrum)?;
            }
            Ok(())
        })
    }
}
