//! Attention with a running maximum and sum. Each lane holds one of a tile's queries, so nothing
//! is summed across lanes and a query's bytes do not depend on its neighbours.

use std::f32::consts::{LN_2, LOG2_E};

use pulp::Simd;
use rayon::prelude::*;

use super::exp::{exp2, soft_cap};
use super::isa::{lanes_of, prefetch, vectorize};
use super::lanes::F32;
use super::linear::tile;
use super::operand::Operand;
use super::scratch::with_scratch;
use super::{Array, Cpu};
use crate::backend::{Attention, Heads};
use crate::error::Result;
use crate::plan::{AttentionTile, Chunk, Dimensions, Plan};

/// The number of queries in a tile.
pub(super) const PAIRS: usize = 16;
/// The number of keys between two rescalings. Blocks start at multiples of it, wherever the tile
/// starts.
const KEYS: usize = 64;

/// The settings of the softmax, which mean what those of [`Attention`] do.
#[derive(Clone, Copy)]
pub(super) struct Softmax<'a> {
    pub kv_heads: usize,
    pub head_width: usize,
    /// The head width, or 0 if the store has no values and only the diagonal is wanted.
    pub context_width: usize,
    pub scale: f32,
    pub cap: Option<f32>,
    /// A sink for each query head, or none.
    pub sinks: &'a [f32],
    pub window: usize,
}

impl Softmax<'_> {
    /// The settings for the diagonal alone, of attention that has neither a cap nor sinks.
    pub fn without_values(kv_heads: usize, head_width: usize, scale: f32, window: usize) -> Self {
        Self { kv_heads, head_width, context_width: 0, scale, cap: None, sinks: &[], window }
    }
}

/// The work on one tile, for one key head.
struct Task<'a> {
    softmax: Softmax<'a>,
    tile: AttentionTile,
    first_head: usize,
    group: usize,
    causal: bool,
    /// The queries, starting at the tile's row and the group's first head.
    queries: &'a [f32],
    query_pitch: usize,
    /// The KV cache, starting at this task's key head. The value head lies half a slot further.
    store: &'a [f32],
    slot_pitch: usize,
    path: &'a [u32],
}

impl Task<'_> {
    /// Gives a lane's (row, head) pair. Spare lanes repeat the last pair.
    fn pair(&self, lane: usize) -> usize {
        self.tile.pairs.start as usize + lane.min(self.tile.pairs.len as usize - 1)
    }

    /// Writes each pair's context and then its log diagonal. `V` vectors hold the `P` lanes, and
    /// `R` keys or entries of a value go through the registers at a time.
    #[inline(always)]
    fn run<S: Simd, const P: usize, const V: usize, const R: usize>(
        &self,
        simd: S,
        scratch: &mut [f32],
        results: &mut [f32],
    ) {
        let Softmax { head_width: width, context_width, scale, cap, sinks, window, .. } =
            self.softmax;
        let (queries, scratch) = scratch.split_at_mut(width * P);
        let (contexts, logits) = scratch.split_at_mut(context_width * P);
        contexts.fill(0.0);
        // A sink counts as a first key. Without one the maximum still starts finite, so that a block
        // without any of a lane's keys leaves that lane as it is.
        let (mut positions, mut first_logits) = ([0; P], [f32::MIN; P]);
        for (lane, position) in positions.iter_mut().enumerate() {
            let (row, head) = (self.pair(lane) / self.group, self.pair(lane) % self.group);
            *position = self.tile.position as usize + if self.causal { row } else { 0 };
            if let Some(sink) = sinks.get(self.first_head + head) {
                first_logits[lane] = sink * LOG2_E;
            }
            let query = &self.queries[row * self.query_pitch + head * width..][..width];
            for (lanes, value) in queries.chunks_exact_mut(P).zip(query) {
                lanes[lane] = value * (scale * LOG2_E);
            }
        }
        let queries: &[[S::f32s; V]] = bytemuck::cast_slice(queries);
        let own: [S::f32s; V] = bytemuck::cast(positions.map(|position| position as f32));

        let zero = F32::splat(simd, 0.0);
        let mut largest =
            bytemuck::cast::<_, [S::f32s; V]>(first_logits).map(|raw| F32 { simd, raw });
        let first_total = F32::splat(simd, if sinks.is_empty() { 0.0 } else { 1.0 });
        let (mut totals, mut diagonal) = ([first_total; V], [0.0; P]);
        let (first, end) = ((positions[0] + 1).saturating_sub(window), positions[P - 1] + 1);
        let [first_row, last_row] = [0, P - 1].map(|lane| self.pair(lane) / self.group);
        for block in (first / KEYS * KEYS..end).step_by(KEYS) {
            let start = block.max(first);
            let slots = &self.path[start..end.min(block + KEYS)];
            // In a step of generation the slots are scattered, and no other tile has read them.
            let halves = &[0, self.slot_pitch / 2][..=usize::from(context_width > 0)];
            for half in halves.iter().filter(|_| first_row == last_row) {
                for &slot in slots {
                    prefetch(&self.store[slot as usize * self.slot_pitch + half], 4 * width);
                }
            }
            let lines: &mut [[S::f32s; V]] = bytemuck::cast_slice_mut(logits);
            for (slots, lines) in slots.chunks(R).zip(lines.chunks_exact_mut(R)) {
                let mut keys = [self.store; R];
                for (at, key) in keys.iter_mut().enumerate() {
                    *key = &key[slots[at.min(slots.len() - 1)] as usize * self.slot_pitch..];
                }
                for (line, logits) in
                    lines.iter_mut().zip(tile(simd, keys, queries.iter().copied()))
                {
                    line.iter_mut().zip(logits).for_each(|(raw, logit)| *raw = logit.raw);
                }
            }
            if let Some(cap) = cap {
                for raw in lines[..slots.len()].as_flattened_mut() {
                    *raw = soft_cap(F32 { simd, raw: *raw }, cap * LOG2_E).raw;
                }
            }
            for (lane, &position) in positions.iter().enumerate() {
                if (start..start + slots.len()).contains(&position) {
                    diagonal[lane] = logits[(position - start) * P + lane];
                }
            }

            let lines: &mut [[S::f32s; V]] = bytemuck::cast_slice_mut(logits);
            let (lines, mut shrink) = (&mut lines[..slots.len()], [zero; V]);
            let (reach, masked) =
                (simd.splat_f32s(window as f32), simd.splat_f32s(f32::NEG_INFINITY));
            for v in 0..V {
                let before = largest[v];
                for (position, line) in (start..).zip(&mut *lines) {
                    let back = simd.sub_f32s(own[v], simd.splat_f32s(position as f32));
                    let near = simd.select_f32s(simd.less_than_f32s(back, reach), line[v], masked);
                    line[v] = simd.select_f32s(simd.less_than_f32s(back, zero.raw), masked, near);
                    largest[v].raw = simd.max_f32s(largest[v].raw, line[v]);
                }
                shrink[v] = exp2(before - largest[v]);
                let mut total = zero;
                for line in &mut *lines {
                    let weight = exp2(F32 { simd, raw: line[v] } - largest[v]);
                    (line[v], total) = (weight.raw, total + weight);
                }
                totals[v] = totals[v].mul_add(shrink[v], total);
            }

            let contexts: &mut [[S::f32s; V]] = bytemuck::cast_slice_mut(contexts);
            for (contexts, at) in
                contexts.chunks_exact_mut(R).zip((self.slot_pitch / 2..).step_by(R))
            {
                let mut sums = [[zero; V]; R];
                for (&slot, weights) in slots.iter().zip(&*lines) {
                    let value = &self.store[slot as usize * self.slot_pitch + at..][..R];
                    for (sums, &entry) in sums.iter_mut().zip(value) {
                        for (sum, &raw) in sums.iter_mut().zip(weights) {
                            *sum = F32::splat(simd, entry).mul_add(F32 { simd, raw }, *sum);
                        }
                    }
                }
                for (context, sums) in contexts.iter_mut().zip(sums) {
                    for v in 0..V {
                        context[v] = F32 { simd, raw: context[v] }.mul_add(shrink[v], sums[v]).raw;
                    }
                }
            }
        }

        let [largest, totals]: [[f32; P]; 2] =
            [largest, totals].map(|lanes| bytemuck::cast(lanes.map(|lanes| lanes.raw)));
        for (lane, result) in results.chunks_exact_mut(context_width + 1).enumerate() {
            let inverse = 1.0 / totals[lane];
            for (value, lanes) in result.iter_mut().zip(contexts.chunks_exact(P)) {
                *value = lanes[lane] * inverse;
            }
            result[context_width] = (diagonal[lane] - largest[lane]) * LN_2 - totals[lane].ln();
        }
    }
}

/// A chunk's contexts, each followed by its log diagonal, as `[key head][row][head in the group]`.
/// In that order each task's results are one stretch.
struct Results<'a> {
    values: &'a [f32],
    rows: usize,
    group: usize,
    context_width: usize,
}

impl<'a> Results<'a> {
    fn compute(
        cpu: &Cpu,
        (plan, chunk): (&Plan, &Chunk),
        softmax: Softmax,
        [queries, store]: [&[f32]; 2],
        values: &'a mut [f32],
    ) -> Result<Self> {
        let Dimensions { heads, kv_heads, .. } = plan.dimensions;
        let Softmax { head_width: width, context_width, .. } = softmax;
        let (group, causal) = (heads / kv_heads, plan.causal);
        let query_pitch = queries.len() / chunk.rows.len();
        let slot_pitch = softmax.kv_heads * (width + context_width);

        let mut tiles = plan[plan.tiles][chunk.tiles.clone()].to_vec();
        tiles.sort_unstable_by_key(|tile| (tile.row, tile.pairs.start));
        let (mut rest, mut tasks) = (&mut *values, Vec::with_capacity(kv_heads * tiles.len()));
        for (key_head, &tile) in (0..kv_heads).flat_map(|it| std::iter::repeat(it).zip(&tiles)) {
            assert!(tile.pairs.len as usize <= PAIRS);
            let row = tile.row as usize - chunk.rows.start;
            let queries = &queries[row * query_pitch + key_head * group * width..];
            // In a block with fewer key heads than the plan, several groups read one.
            let store = &store[key_head / (kv_heads / softmax.kv_heads) * width..];
            let path = &plan[plan.paths][tile.path as usize..];
            let results;
            (results, rest) = rest.split_at_mut(tile.pairs.len as usize * (context_width + 1));
            let task = Task {
                softmax,
                tile,
                first_head: key_head * group,
                group,
                causal,
                queries,
                query_pitch,
                store,
                slot_pitch,
                path,
            };
            tasks.push((task, results));
        }
        tasks.into_par_iter().with_max_len(8).try_for_each(|(task, results)| {
            with_scratch((width + context_width + KEYS) * PAIRS, |scratch| {
                vectorize!(cpu.isa, |simd| match lanes_of(simd) {
                    16 => task.run::<_, PAIRS, 1, 8>(simd, scratch, results),
                    // A step of generation has one row in a tile.
                    8 if task.tile.pairs.len <= 8 => task.run::<_, 8, 1, 8>(simd, scratch, results),
                    8 => task.run::<_, PAIRS, 2, 4>(simd, scratch, results),
                    _ => task.run::<_, PAIRS, 4, 2>(simd, scratch, results),
                });
            })
        })?;
        Ok(Self { values, rows: chunk.rows.len(), group, context_width })
    }

    fn of(&self, row: usize, head: usize) -> &[f32] {
        let Self { values, rows, group, context_width } = *self;
        let at = (head / group * rows + row) * group + head % group;
        &values[at * (context_width + 1)..][..=context_width]
    }

    fn write_diagonal(&self, plan: &Plan, chunk: &Chunk, to: &mut Array<f32>) -> Result<()> {
        let heads = plan.dimensions.heads;
        to.resize(plan.rows() * heads)?;
        let lines = to[chunk.rows.start * heads..].par_chunks_mut(heads).take(self.rows);
        lines.enumerate().with_min_len(64).for_each(|(row, line)| {
            for (head, it) in line.iter_mut().enumerate() {
                *it = self.of(row, head)[self.context_width];
            }
        });
        Ok(())
    }
}

pub(super) fn attend(
    cpu: &Cpu,
    plan: &Plan,
    chunk: &Chunk,
    attention: &Attention<Cpu>,
    Heads { queries, keys }: &Heads<Cpu>,
    context: &mut Operand,
    log_diagonal: Option<&mut Array<f32>>,
) -> Result<()> {
    let (heads, rows) = (plan.dimensions.heads, chunk.rows.len());
    let Attention { kv_heads, head_width: width, scale, cap, window, .. } = *attention;
    let sinks = attention.sinks.as_deref().unwrap_or_default();
    let softmax =
        Softmax { kv_heads, head_width: width, context_width: width, scale, cap, sinks, window };
    let mut staging = std::mem::take(&mut context.staging);
    staging.resize(rows * heads * (width + 1))?;
    let results = Results::compute(cpu, (plan, chunk), softmax, [queries, keys], &mut staging)?;
    if let Some(log_diagonal) = log_diagonal {
        results.write_diagonal(plan, chunk, log_diagonal)?;
    }
    cpu.write_operand(context, heads * width, (0..rows).into_par_iter(), |row, _, values| {
        for (head, values) in values.chunks_exact_mut(width).enumerate() {
            values.copy_from_slice(&results.of(row, head)[..width]);
        }
        if attention.is_gated {
            let gates = &queries[(2 * row + 1) * values.len()..];
            values.iter_mut().zip(gates).for_each(|(value, gate)| *value *= gate);
        }
    })?;
    context.staging = staging;
    Ok(())
}

/// Computes only the log diagonal, for a plan of one chunk and a store without values. `scratch` is
/// as large as the diagonal.
pub(super) fn diagonal(
    cpu: &Cpu,
    plan: &Plan,
    softmax: Softmax,
    queries_and_keys: [&[f32]; 2],
    scratch: &mut [f32],
    log_diagonal: &mut Array<f32>,
) -> Result<()> {
    let chunk = &plan.chunks[0];
    Results::compute(cpu, (plan, chunk), softmax, queries_and_keys, scratch)?.write_diagonal(
        plan,
        chunk,
        log_diagonal,
    )
}
