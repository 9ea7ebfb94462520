//! Rotary positions, and the KV cache.
//!
//! Queries are `[row][head]`, and the store is `[slot][key heads, then value heads]`.

use pulp::Simd;
use rayon::prelude::*;

use super::Cpu;
use super::isa::vectorize;
use super::operand::{GRAIN, Product};
use super::rms_norm::inverse_rms;
use super::scratch::with_scratch;
use crate::backend::{Attention, Heads, Norm};
use crate::error::Result;
use crate::plan::{Chunk, Plan};

#[inline(always)]
fn rotate_heads<S: Simd>(simd: S, heads: &mut [f32], norm: Option<&Norm<Cpu>>, angles: &[f32]) {
    let (cosines, sines) = angles.split_at(angles.len() / 2);
    for head in heads.chunks_exact_mut(angles.len()) {
        if let Some(norm) = norm {
            let scale = inverse_rms(simd, norm, [&*head]);
            for (value, weight) in head.iter_mut().zip(&*norm.weights) {
                *value = *value * scale * weight;
            }
        }
        let (xs, ys) = head.split_at_mut(cosines.len());
        for ((x, y), (cosine, sine)) in xs.iter_mut().zip(ys).zip(cosines.iter().zip(sines)) {
            (*x, *y) = (*x * cosine - *y * sine, *y * cosine + *x * sine);
        }
    }
}

/// A masked key's weight is zero, and zero times NaN would reach rows that do not attend to it.
/// So the NaN moves into the key, where the mask removes it.
#[inline(always)]
fn isolate(keys: &mut [f32], values: &mut [f32], head_width: usize) {
    for (key, value) in keys.chunks_exact_mut(head_width).zip(values.chunks_exact_mut(head_width)) {
        let pairs = key.iter().zip(&*value);
        if !pairs.fold(true, |finite, (key, value)| finite & key.is_finite() & value.is_finite()) {
            key.fill(f32::NAN);
            value.fill(0.0);
        }
    }
}

/// Distinct slots of the store, in the order given.
pub(super) fn pick<'a>(store: &'a mut [f32], pitch: usize, slots: &[u32]) -> Vec<&'a mut [f32]> {
    let mut order: Vec<usize> = (0..slots.len()).collect();
    order.sort_by_key(|&row| slots[row]);
    let mut picked: Vec<&mut [f32]> = slots.iter().map(|_| Default::default()).collect();
    let (mut rest, mut next) = (store.chunks_exact_mut(pitch), 0);
    for row in order {
        picked[row] = rest.nth((slots[row] - next) as usize).expect("a slot is in the store");
        next = slots[row] + 1;
    }
    picked
}

pub(super) fn rotate(
    cpu: &Cpu,
    plan: &Plan,
    chunk: &Chunk,
    attention: &Attention<Cpu>,
    qkv: &Product,
    Heads { queries, keys: store }: &mut Heads<Cpu>,
) -> Result<()> {
    let head_width = attention.head_width;
    let query_pitch = plan.dimensions.heads * head_width;
    let slot_pitch = 2 * plan.dimensions.kv_heads * head_width;
    queries.resize(chunk.rows.len() * query_pitch)?;
    store.resize_keeping(plan.slot_count * slot_pitch)?;
    let slots = pick(store, slot_pitch, &plan[plan.slots][chunk.rows.clone()]);
    let positions = &plan[plan.positions][chunk.rows.clone()];
    let norms = [0, 1].map(|at| attention.head_norms.as_ref().map(|norms| &norms[at]));
    let rows = queries.par_chunks_mut(query_pitch).zip(slots).enumerate().with_min_len(GRAIN);
    rows.try_for_each(|(row, (queries, slot))| {
        let angles = &attention.rope_table[positions[row] as usize * head_width..][..head_width];
        with_scratch(query_pitch + slot_pitch, |whole| {
            qkv.copy_row(row, whole);
            queries.copy_from_slice(&whole[..query_pitch]);
            slot.copy_from_slice(&whole[query_pitch..]);
            let (keys, values) = slot.split_at_mut(slot_pitch / 2);
            vectorize!(cpu.isa, |simd| {
                rotate_heads(simd, queries, norms[0], angles);
                rotate_heads(simd, keys, norms[1], angles);
                isolate(keys, values, head_width);
            });
        })
    })
}
