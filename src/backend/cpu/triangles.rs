//! The matrices of short spans, side by side: one packed lower triangle in each lane of a vector.
//!
//! A smaller matrix is padded with rows of zeros at its end. Every factorisation treats those so
//! that the bytes of a lane's result depend on no other lane, nor on another lane's size.

use pulp::Simd;
use rayon::prelude::*;

use super::Cpu;
use super::lanes::{F64, MOST_F64_LANES};
use crate::backend::{Measures, ShortWave};
use crate::plan::Plan;

/// One span's matrix at one layer.
pub(super) struct Source<'a> {
    entries: &'a [f64],
    lines: &'a [u32],
    /// Where its [`Measures`] are.
    index: usize,
}

impl Source<'_> {
    pub fn size(&self) -> usize {
        self.lines.len()
    }

    /// Gives one row of the matrix, up to the diagonal.
    fn row(&self, row: usize) -> Option<&[f64]> {
        Some(&self.entries[*self.lines.get(row)? as usize..][..=row])
    }
}

/// Hands the wave's matrices to `solve` in groups, and each one's result to `write`.
pub(super) fn solve_wave<T: Send>(
    plan: &Plan,
    wave: &ShortWave<Cpu>,
    group: usize,
    measures: &mut [Measures],
    solve: impl Fn(&[Source]) -> Vec<T> + Send + Sync,
    write: impl Fn(&mut Measures, T),
) {
    let short = &plan.short;
    // The matrices go span by span, so that most groups hold one span's layers and need no padding.
    let sources = plan[short.spans].iter().flat_map(|span| {
        let layers = wave.layers.clone().zip(wave.entries.chunks(short.entries));
        layers.map(|(layer, entries)| Source {
            entries,
            lines: &plan[short.lines][span.lines.range()],
            index: layer * plan.spans.len() + span.index as usize,
        })
    });
    let sources: Vec<_> = sources.collect();
    let results: Vec<_> = sources.par_chunks(group).map(solve).collect();
    for (source, result) in sources.iter().zip(results.into_iter().flatten()) {
        write(&mut measures[source.index], result);
    }
}

/// Where a row of a packed triangle starts.
#[inline(always)]
pub(super) fn start(row: usize) -> usize {
    row * (row + 1) / 2
}

pub(super) struct Triangles<S: Simd> {
    /// The number of rows of the largest matrix.
    pub size: usize,
    pub entries: Vec<F64<S>>,
}

impl<S: Simd> Triangles<S> {
    /// Copies the sources' matrices into the lanes. There is at most one source for each lane.
    #[inline(always)]
    pub fn gather(simd: S, sources: &[Source]) -> Self {
        let size = sources.iter().map(Source::size).max().unwrap_or(0);
        let (zeros, mut entries) = (vec![0.0; size], Vec::with_capacity(start(size)));
        for row in 0..size {
            let mut rows = [&zeros[..=row]; MOST_F64_LANES];
            for (to, source) in rows.iter_mut().zip(sources) {
                *to = source.row(row).unwrap_or(to);
            }
            #[allow(clippy::needless_range_loop, reason = "it indexes each of the rows")]
            for column in 0..row + 1 {
                entries.push(F64::from_fn(simd, |lane| rows[lane][column]));
            }
        }
        Self { size, entries }
    }
}
