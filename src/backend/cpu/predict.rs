//! Reads tokens, their log-probabilities and the entropy from a row of logits.

use std::f32::consts::LOG2_E;

use pulp::Simd;
use rayon::prelude::*;

use super::Isa;
use super::exp::{exp2, soft_cap};
use super::isa::vectorize;
use super::lanes::F32;
use super::operand::Product;
use super::scratch::with_scratch;
use crate::backend::{Prediction, split_mix};
use crate::error::Result;
use crate::plan::{HeadTile, Plan, Query};

/// The terms that f32 lanes add up before they join a sum in f64.
const CHAIN: usize = 1024;
/// The noise spans less than this, so a token that far below the most likely one cannot win.
const NOISE_SPAN: f32 = 20.0;
/// The logit that stands for the padding. Its weight is zero, and zero times it is no NaN.
const FAR_BELOW: f32 = -1e30;

#[inline(always)]
fn cap_all<S: Simd>(simd: S, logits: &mut [f32], cap: f32) {
    for lanes in logits.chunks_exact_mut(S::F32_LANES) {
        soft_cap(F32::load(simd, lanes), cap).store(lanes);
    }
}

/// The largest logit m, and the sums of e^(x - m) and of (x - m) e^(x - m).
#[inline(always)]
fn sums<S: Simd>(simd: S, logits: &[f32]) -> (f32, f64, f64) {
    let mut largest = simd.splat_f32s(FAR_BELOW);
    for lanes in logits.chunks_exact(S::F32_LANES) {
        largest = simd.max_f32s(largest, F32::load(simd, lanes).raw);
    }
    let (largest, mut total, mut moment) = (simd.reduce_max_f32s(largest), 0.0, 0.0);
    for chain in logits.chunks(CHAIN) {
        let [mut totals, mut moments] = [F32::splat(simd, 0.0); 2];
        for lanes in chain.chunks_exact(S::F32_LANES) {
            let below = F32::load(simd, lanes) - F32::splat(simd, largest);
            let weight = exp2(below * F32::splat(simd, LOG2_E));
            (totals, moments) = (totals + weight, weight.mul_add(below, moments));
        }
        total += f64::from(simd.reduce_sum_f32s(totals.raw));
        moment += f64::from(simd.reduce_sum_f32s(moments.raw));
    }
    (largest, total, moment)
}

/// Gumbel noise, from 23 bits: between -2.9 and 16.7.
fn noise(seed: u64, token: usize) -> f32 {
    let uniform = ((split_mix(seed, token as u64) >> 41) as f32 + 0.5) / (1 << 23) as f32;
    -(-uniform.ln()).ln()
}

fn ranked(logits: &[f32], largest: f32, rank: usize) -> usize {
    if rank == 0 {
        return logits.iter().position(|&logit| logit == largest).unwrap_or(0);
    }
    let mut tokens: Vec<usize> = (0..logits.len()).collect();
    *tokens.select_nth_unstable_by(rank, |&a, &b| logits[b].total_cmp(&logits[a]).then(a.cmp(&b))).1
}

fn sampled(logits: &[f32], largest: f32, query: &Query) -> usize {
    let scaled = logits.iter().map(|logit| (logit - largest) / query.temperature);
    let mut least = -NOISE_SPAN;
    if query.top_p < 1.0 {
        let mut left =
            f64::from(query.top_p) * scaled.clone().map(|x| f64::from(x.exp())).sum::<f64>();
        let mut likely: Vec<f32> = scaled.clone().filter(|&x| x >= least).collect();
        likely.sort_unstable_by(|a, b| b.total_cmp(a));
        let reaches = |x: &f32| {
            left -= f64::from(x.exp());
            left <= 0.0
        };
        least = likely.into_iter().find(reaches).unwrap_or(least);
    }
    let candidates = scaled.enumerate().filter(|&(_, x)| x >= least);
    let noisy = candidates.map(|(token, x)| (token, x + noise(query.value, token)));
    noisy.min_by(|a, b| b.1.total_cmp(&a.1)).map_or(0, |(token, _)| token)
}

pub(super) fn run(
    isa: Isa,
    plan: &Plan,
    tile: &HeadTile,
    product: &Product,
    vocabulary: usize,
    cap: Option<f32>,
    predictions: &mut [Prediction],
) -> Result<()> {
    let queries = &plan[plan.head.queries][tile.queries.clone()];
    let by_row = queries.par_chunk_by(|a, b| a.row == b.row).map(|queries| {
        let mut answers = Vec::new();
        with_scratch(product.width, |row| {
            product.copy_row(queries[0].row as usize - tile.rows.start, row);
            if let Some(cap) = cap {
                vectorize!(isa, |simd| cap_all(simd, row, cap));
            }
            row[vocabulary..].fill(FAR_BELOW);
            let (largest, total, moment) = vectorize!(isa, |simd| sums(simd, row));
            let (logits, entropy) = (&row[..vocabulary], (total.ln() - moment / total) as f32);
            answers.extend(queries.iter().map(|query| {
                if !entropy.is_finite() {
                    return Prediction { token: 0, log_prob: f32::NAN, entropy: f32::NAN };
                }
                let token = match query.kind {
                    Query::GIVEN => query.value as usize,
                    Query::RANKED => ranked(logits, largest, query.value as usize),
                    _ => sampled(logits, largest, query),
                };
                let log_prob = logits[token] - largest - total.ln() as f32;
                Prediction { token: token as u32, log_prob, entropy }
            }));
        })?;
        Ok(answers)
    });
    let answers = by_row.collect::<Result<Vec<_>>>()?.into_iter().flatten();
    queries.iter().zip(answers).for_each(|(query, it)| predictions[query.index as usize] = it);
    Ok(())
}
