//! Rotary positions, and the KV cache.
//!
//! Queries are `[row][query heads, then any gates]`, and the store is `[slot][key heads, then value heads]`.

use std::f32::consts::LOG2_E;

use pulp::Simd;
use rayon::prelude::*;

use super::Cpu;
use super::exp::exp2;
use super::isa::vectorize;
use super::lanes::F32;
use super::operand::{GRAIN, Product};
use super::rms_norm::normalize;
use super::scratch::with_scratch;
use crate::backend::{Attention, Heads, KeySharing};
use crate::error::Result;
use crate::plan::{Chunk, Plan};

#[inline(always)]
fn sigmoid<S: Simd>(simd: S, gates: &mut [f32]) {
    let one = F32::splat(simd, 1.0);
    for lanes in gates.chunks_exact_mut(S::F32_LANES) {
        (one / (one + exp2(F32::load(simd, lanes) * F32::splat(simd, -LOG2_E)))).store(lanes);
    }
}

#[inline(always)]
fn turn(heads: &mut [f32], angles: &[f32]) {
    let (cosines, sines) = angles.split_at(angles.len() / 2);
    for head in heads.chunks_exact_mut(angles.len()) {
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
    let query_width = plan.dimensions.heads * head_width;
    let slot_pitch = 2 * attention.new_keys() * head_width;
    let query_pitch = attention.product_width(plan.dimensions.heads) - slot_pitch;
    queries.resize(chunk.rows.len() * query_pitch)?;
    let slots = if attention.sharing == KeySharing::Borrows {
        chunk.rows.clone().map(|_| Default::default()).collect()
    } else {
        store.resize_keeping(plan.slot_count * slot_pitch)?;
        pick(store, slot_pitch, &plan[plan.slots][chunk.rows.clone()])
    };
    let positions = &plan[plan.positions][chunk.rows.clone()];
    let norms = [0, 1].map(|at| attention.head_norms.as_ref().map(|norms| &norms[at]));
    let rows = queries.par_chunks_mut(query_pitch).zip(slots).enumerate().with_min_len(GRAIN);
    rows.try_for_each(|(row, (queries, slot))| {
        let position = positions[row] as usize;
        let angles = &attention.rope_table[position * head_width..][..head_width];
        with_scratch(query_pitch + slot_pitch, |whole| {
            qkv.copy_row(row, whole);
            let (queries, gates) = queries.split_at_mut(query_width);
            queries.copy_from_slice(&whole[..query_width]);
            slot.copy_from_slice(&whole[query_width..][..slot_pitch]);
            gates.copy_from_slice(&whole[query_width + slot_pitch..]);
            let (keys, values) = slot.split_at_mut(slot_pitch / 2);
            vectorize!(cpu.isa, |simd| {
                normalize(simd, queries, norms[0]);
                normalize(simd, keys, norms[1]);
                normalize(simd, values, attention.value_norm.as_ref());
                turn(queries, angles);
                turn(keys, angles);
                if let Some(factor) = attention.query_growth.map(|growth| growth.at(position)) {
                    queries.iter_mut().for_each(|query| *query *= factor);
                }
                sigmoid(simd, gates);
                isolate(keys, values, head_width);
            });
        })
    })
}
