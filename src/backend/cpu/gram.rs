//! The Gram entries of short spans: f64 dot products of f32 states, a few against a few.
//!
//! A product of two f32 is exact in f64. Each entry is summed along the lanes and then across
//! them, so its bytes do not depend on the entries that it is computed with.

use pulp::Simd;
use rayon::prelude::*;

use super::isa::vectorize;
use super::lanes::F64;
use super::{Cpu, Isa};
use crate::backend::States;
use crate::plan::Plan;
use crate::plan::short::{Band, Short, meets, pieces};

/// Nine sums and their factors stay in the sixteen registers of AVX2. Twelve sums spill.
const ROWS: usize = 3;
const COLUMNS: usize = 3;

/// Writes one layer's entries, from the start of `entries`.
pub(super) fn run(
    isa: Isa,
    plan: &Plan,
    short: &Short,
    states: &States<Cpu>,
    mut entries: &mut [f64],
) {
    let bands = short.bands.iter();
    let tasks: Vec<_> = bands
        .map_while(|band| Some((band, entries.split_off_mut(..band.entries.len())?)))
        .collect();
    tasks.into_par_iter().for_each(|(band, lines)| {
        vectorize!(isa, |simd| fill(simd, plan, short, band, states, lines));
    });
}

#[inline(always)]
fn fill<S: Simd>(
    simd: S,
    plan: &Plan,
    short: &Short,
    band: &Band,
    states: &States<Cpu>,
    lines: &mut [f64],
) {
    let (nodes, columns) = (&plan[short.nodes], &plan[short.columns]);
    let (values, pitch): (&[f32], _) = (states.values, states.pitch);
    let state = |node: usize| &values[nodes[node].row as usize * pitch..][..pitch];
    let mut met = Vec::with_capacity(band.columns.len());
    for among in pieces(band.nodes.clone(), ROWS) {
        met.clear();
        met.extend(columns[band.columns.clone()].iter().filter(|&&it| meets(nodes, &among, it)));
        // A ragged edge repeats its last state.
        let left = std::array::from_fn(|i| state((among.start + i).min(among.end - 1)));
        for columns in met.chunks(COLUMNS) {
            let columns: &[u32] = columns;
            let right = std::array::from_fn(|j| state(columns[j.min(columns.len() - 1)] as usize));
            for (node, sums) in among.clone().zip(dots(simd, left, right)) {
                let line = &mut lines[nodes[node].line as usize - band.entries.start..];
                for (&column, sum) in columns.iter().zip(sums) {
                    if meets(nodes, &(node..node + 1), column) {
                        line[nodes[column as usize].depth as usize] = sum;
                    }
                }
            }
        }
    }
}

/// All states have one length, a multiple of the lanes.
#[inline(always)]
fn dots<S: Simd>(
    simd: S,
    left: [&[f32]; ROWS],
    right: [&[f32]; COLUMNS],
) -> [[f64; COLUMNS]; ROWS] {
    let (zero, lanes, pitch) = (F64::splat(simd, 0.0), F64::<S>::LANES, left[0].len());
    assert!(left.iter().chain(&right).all(|state| state.len() == pitch));
    let mut sums = [[zero; COLUMNS]; ROWS];
    for at in (0..pitch / lanes).map(|step| step * lanes) {
        let mut factors = [zero; COLUMNS];
        for j in 0..COLUMNS {
            factors[j] = F64::widen(simd, &right[j][at..at + lanes]);
        }
        for i in 0..ROWS {
            let factor = F64::widen(simd, &left[i][at..at + lanes]);
            for j in 0..COLUMNS {
                sums[i][j] = factor.mul_add(factors[j], sums[i][j]);
            }
        }
    }
    let mut dots = [[0.0; COLUMNS]; ROWS];
    for i in 0..ROWS {
        for j in 0..COLUMNS {
            dots[i][j] = simd.reduce_sum_f64s(sums[i][j].raw);
        }
    }
    dots
}
