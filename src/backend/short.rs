//! The operations on short spans, whose matrices are factorised whole, in fast memory.

use std::ops::Range;

use super::{Measures, Memory, States};
use crate::error::Result;
use crate::plan::short::Short;

/// The Gram entries of consecutive layers, which wait to be factorised together.
pub(crate) struct ShortWave<B: Memory> {
    pub layers: Range<usize>,
    /// The Gram entries: [`Short::entries`](crate::plan::short::Short::entries) of them for each
    /// layer.
    pub entries: B::Array<f64>,
}

impl<B: Memory> Default for ShortWave<B> {
    fn default() -> Self {
        Self { layers: 0..0, entries: Default::default() }
    }
}

pub(crate) trait ShortSpans: Memory {
    /// Writes the entries of `layer`, one of the wave's. It keeps those of the others. `short` is
    /// one of the batch's two.
    fn gram(
        &self,
        batch: &Self::Batch,
        short: &Short,
        layer: usize,
        states: &States<Self>,
        wave: &mut ShortWave<Self>,
    ) -> Result<()>;

    /// Writes `hidden` and `pivot` for each short span at each of the wave's layers.
    fn cholesky(
        &self,
        batch: &Self::Batch,
        wave: &ShortWave<Self>,
        measures: &mut Self::Array<Measures>,
    ) -> Result<()>;

    /// Writes `entropy` for each short span at each of the wave's layers. A backend may use
    /// `scratch` for two numbers for each row of each matrix.
    fn eigenvalues(
        &self,
        batch: &Self::Batch,
        wave: &ShortWave<Self>,
        scratch: &mut Self::Array<[f64; 2]>,
        measures: &mut Self::Array<Measures>,
    ) -> Result<()>;
}
