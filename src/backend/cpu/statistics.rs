//! Leads from the traits for statistics to the file of each operation.

use std::sync::Arc;

use super::array::Array;
use super::{Cpu, attention_score, cholesky, eigenvalues, gram, normalize};
use crate::backend::{Measures, Measuring, Outcome, ShortSpans, ShortWave, States};
use crate::error::Result;
use crate::plan::Plan;
use crate::plan::short::Short;

impl Measuring for Cpu {
    fn attention_score(
        &self,
        batch: &Arc<Plan>,
        layer: usize,
        log_diagonal: &Array<f32>,
        measures: &mut Array<Measures>,
    ) -> Result<()> {
        let spans = batch.spans.len();
        attention_score::run(batch, log_diagonal, &mut measures[layer * spans..][..spans]);
        Ok(())
    }

    fn normalize(
        &self,
        batch: &Arc<Plan>,
        measures: &Array<Measures>,
        outcomes: &mut Array<Outcome>,
    ) -> Result<()> {
        outcomes.resize(batch.outcomes())?;
        normalize::run(batch, measures, outcomes);
        Ok(())
    }
}

impl ShortSpans for Cpu {
    fn gram(
        &self,
        batch: &Arc<Plan>,
        short: &Short,
        layer: usize,
        states: &States<Self>,
        wave: &mut ShortWave<Self>,
    ) -> Result<()> {
        let size = short.entries;
        wave.entries.resize(wave.layers.len() * size)?;
        gram::run(
            self.isa,
            batch,
            short,
            states,
            &mut wave.entries[(layer - wave.layers.start) * size..],
        );
        Ok(())
    }

    fn cholesky(
        &self,
        batch: &Arc<Plan>,
        wave: &ShortWave<Self>,
        measures: &mut Array<Measures>,
    ) -> Result<()> {
        cholesky::run(self.isa, batch, wave, measures);
        Ok(())
    }

    fn eigenvalues(
        &self,
        batch: &Arc<Plan>,
        wave: &ShortWave<Self>,
        _scratch: &mut Array<[f64; 2]>,
        measures: &mut Array<Measures>,
    ) -> Result<()> {
        eigenvalues::run(self.isa, batch, wave, measures);
        Ok(())
    }
}
