//! Records the Gram statistics of long spans.

use super::wave;
use crate::backend::{Jobs, LongSpans, Matrices, Measures, Queue, Stage, States};
use crate::error::Result;
use crate::plan::long::Problem;

pub(crate) struct LongRecorder<B: LongSpans> {
    matrices: Matrices<B>,
}

impl<B: LongSpans> LongRecorder<B> {
    pub fn new() -> Self {
        Self { matrices: Matrices::new() }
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
        let (problems, wanted) = (&batch[batch.long.problems], &batch.wanted);
        let statistics = usize::from(wanted.hidden) + usize::from(wanted.entropy);
        let bytes = |problem: &Problem| statistics * B::matrix_len(problem) * size_of::<f64>();
        let Some(largest) = problems.iter().map(bytes).max() else { return Ok(()) };
        let budget = match batch.tuning.matrix_budget {
            0 => largest,
            budget => budget.max(queue.backend.least_jobs() * largest),
        };
        let layers = wave(layer, wanted.layers(), problems.iter().map(bytes).sum(), budget);

        // If one layer exceeds the budget, it is a wave by itself and its problems take turns.
        let mut start = 0;
        while start < problems.len() {
            let mut total = 0;
            let fitting = problems[start..].iter().take_while(|problem| {
                total += bytes(problem);
                total <= budget
            });
            let jobs = Jobs { problems: start..start + fitting.count(), layers: layers.clone() };
            start = jobs.problems.end;

            let matrices = &mut self.matrices;
            queue.run(Stage::Gram, |it| it.long_gram(batch, &jobs, layer, states, matrices))?;
            let is_last = layer + 1 == layers.end;
            if is_last && wanted.hidden {
                queue
                    .run(Stage::Cholesky, |it| it.long_hidden(batch, &jobs, matrices, measures))?;
            }
            if is_last && wanted.entropy {
                let entropy = |it: &B| it.long_entropy(batch, &jobs, matrices, measures);
                queue.run(Stage::Eigenvalues, entropy)?;
            }
        }
        Ok(())
    }
}
