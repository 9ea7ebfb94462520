//! Long spans, with faer. Its calls are sequential and rayon runs them side by side, so that no sum
//! depends on the number of threads.

mod entropy;
mod gram;
mod hidden;

use std::ops::Range;

use faer::MatMut;
use rayon::prelude::*;

pub(super) use self::hidden::factorise;
use super::Cpu;
use super::array::Array;
use crate::backend::{JITTER, Jobs, LongSpans, Matrices, Measures, States};
use crate::error::Result;
use crate::plan::Plan;
use crate::plan::long::{Member, Problem};

/// Beyond this, more matrices at once would cost more in memory than they save in time.
const MOST_JOBS: usize = 16;

/// A problem as the CPU lays it out: by columns, lower triangle only, and without padding rows.
#[derive(Clone, Copy)]
struct Layout<'a> {
    plan: &'a Plan,
    problem: &'a Problem,
}

impl<'a> Layout<'a> {
    fn core(self) -> usize {
        self.problem.core as usize
    }

    /// Each member, and where its rows stand in the border.
    fn members(self) -> impl Iterator<Item = (&'a Member, Range<usize>)> {
        let members = &self.plan[self.plan.long.members][self.problem.members.range()];
        members.iter().scan(0, |end, member| {
            let start = *end;
            *end += member.own.len as usize;
            Some((member, start..*end))
        })
    }

    fn matrix(self, values: &mut [f64]) -> MatMut<'_, f64> {
        let order = self.core() + self.members().map(|(_, own)| own.len()).sum::<usize>();
        MatMut::from_column_major_slice_with_stride_mut(values, order, order, stride(self.problem))
    }

    /// What `hidden_score` adds to the diagonal entry of a row with this squared norm.
    fn shift(self, norm: f64) -> f64 {
        self.plan.wanted.ridge + JITTER * norm
    }
}

/// The stride of a matrix. It is an odd number of cache lines, so that a row's entries do not
/// compete for one cache set.
fn stride(problem: &Problem) -> usize {
    (((problem.core + problem.border.len) as usize).div_ceil(8) | 1) * 8
}

/// Cuts a matrix for each problem from the front of `values`, or nothing once it is empty.
fn cut<'a>(values: &mut &'a mut [f64], problem: &Problem) -> &'a mut [f64] {
    values.split_off_mut(..Cpu::matrix_len(problem)).unwrap_or_default()
}

/// Runs `solve` on each job's layout, matrix and norms. It gives a value for each member.
fn solve_each<T: Send>(
    plan: &Plan,
    jobs: &Jobs,
    (mut matrices, norms): (&mut [f64], &[f64]),
    measures: &mut [Measures],
    solve: impl Fn(Layout, &mut [f64], &[f64]) -> Vec<T> + Sync,
    write: impl Fn(&mut Measures, T),
) {
    let mut tasks = Vec::new();
    for (layer, norms) in jobs.layers.clone().zip(norms.chunks(plan.long.rows.len())) {
        for problem in jobs.problems(plan) {
            tasks.push((layer, Layout { plan, problem }, cut(&mut matrices, problem), norms));
        }
    }
    let solved: Vec<_> = (tasks.into_par_iter().with_max_len(1))
        .map(|(layer, layout, matrix, norms)| (layer, layout, solve(layout, matrix, norms)))
        .collect();
    for (layer, layout, values) in solved {
        for ((member, _), value) in layout.members().zip(values) {
            write(&mut measures[layer * plan.spans.len() + member.span as usize], value);
        }
    }
}

impl LongSpans for Cpu {
    fn matrix_len(problem: &Problem) -> usize {
        stride(problem) * (problem.core + problem.border.len) as usize
    }

    fn least_jobs(&self) -> usize {
        rayon::current_num_threads().min(MOST_JOBS)
    }

    fn long_gram(
        &self,
        batch: &Self::Batch,
        jobs: &Jobs,
        layer: usize,
        states: &States<Self>,
        matrices: &mut Matrices<Self>,
    ) -> Result<()> {
        matrices.reserve(self, batch, jobs)?;
        let (plan, index): (&Plan, _) = (batch, layer - jobs.layers.start);
        let start = index * jobs.layer_len::<Self>(plan);
        let [mut hidden, mut entropy] = [&mut matrices.hidden, &mut matrices.entropy]
            .map(|array| array.get_mut(start..).unwrap_or_default());
        let norms = &mut matrices.norms[index * plan.long.rows.len()..];
        let rows = jobs.rows(plan);
        gram::norms(&plan[plan.long.rows][rows.clone()], states, &mut norms[rows]);

        let tasks = jobs.problems(plan).iter().map(|problem| {
            let layout = Layout { plan, problem };
            let (hidden, entropy) = (cut(&mut hidden, problem), cut(&mut entropy, problem));
            let hidden = (problem.factorised != 0).then(|| layout.matrix(hidden));
            (layout, hidden, plan.wanted.entropy.then(|| layout.matrix(entropy)))
        });
        tasks.collect::<Vec<_>>().into_par_iter().for_each(|(layout, hidden, entropy)| {
            gram::form(layout, states, norms, hidden, entropy);
        });
        Ok(())
    }

    fn long_hidden(
        &self,
        batch: &Self::Batch,
        jobs: &Jobs,
        matrices: &mut Matrices<Self>,
        measures: &mut Array<Measures>,
    ) -> Result<()> {
        let write = |to: &mut Measures, found: Option<(f64, f64)>| {
            (to.hidden, to.pivot) = found.unwrap_or((f64::NAN, 1.0));
        };
        let inputs = (&mut *matrices.hidden, &*matrices.norms);
        solve_each(batch, jobs, inputs, measures, hidden::solve, write);
        Ok(())
    }

    fn long_entropy(
        &self,
        batch: &Self::Batch,
        jobs: &Jobs,
        matrices: &mut Matrices<Self>,
        measures: &mut Array<Measures>,
    ) -> Result<()> {
        solve_each(
            batch,
            jobs,
            (&mut matrices.entropy, &matrices.norms),
            measures,
            |layout, matrix, norms| entropy::solve(self.isa, layout, matrix, norms),
            |to, entropy| to.entropy = entropy,
        );
        Ok(())
    }
}
