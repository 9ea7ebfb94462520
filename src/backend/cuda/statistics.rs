//! Leads from the traits for statistics to the file of each operation.

use super::runtime::Buffer;
use super::triangles::Class;
use super::{Batch, Cuda, attention_score, cholesky, eigenvalues, gram, normalize};
use crate::backend::{Measures, Measuring, Outcome, ShortSpans, ShortWave, States};
use crate::error::Result;
use crate::plan::short::Short;

impl Measuring for Cuda {
    fn attention_score(
        &self,
        batch: &Batch,
        layer: usize,
        log_diagonal: &Buffer<f32>,
        measures: &mut Buffer<Measures>,
    ) -> Result<()> {
        attention_score::run(self, batch, layer, log_diagonal, measures)
    }

    fn normalize(
        &self,
        batch: &Batch,
        measures: &Buffer<Measures>,
        outcomes: &mut Buffer<Outcome>,
    ) -> Result<()> {
        normalize::run(self, batch, measures, outcomes)
    }
}

impl ShortSpans for Cuda {
    fn gram(
        &self,
        batch: &Batch,
        short: &Short,
        layer: usize,
        states: &States<Self>,
        wave: &mut ShortWave<Self>,
    ) -> Result<()> {
        gram::run(self, batch, short, layer, states, wave)
    }

    fn cholesky(
        &self,
        batch: &Batch,
        wave: &ShortWave<Self>,
        measures: &mut Buffer<Measures>,
    ) -> Result<()> {
        Class::all(batch, wave, measures).try_for_each(|class| cholesky::run(self, batch, class))
    }

    fn eigenvalues(
        &self,
        batch: &Batch,
        wave: &ShortWave<Self>,
        scratch: &mut Buffer<[f64; 2]>,
        measures: &mut Buffer<Measures>,
    ) -> Result<()> {
        Class::all(batch, wave, measures).try_for_each(|it| eigenvalues::run(self, it, scratch))
    }
}
