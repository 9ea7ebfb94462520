//! Reads someone else's tensors, of any element type and strides, into rows of f32.

use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rayon::prelude::*;

use super::rotate::pick;
use super::scratch::with_scratch;
use super::{Array, Cpu, attend};
use crate::backend::{Foreign, Item, Logits, Move, Observing};
use crate::checkpoint::Element;
use crate::error::Result;
use crate::plan::{List, Plan};

/// The number of values in a task. Less than a millisecond's work then stays on the calling thread,
/// whose own threads may still be spinning on the other cores.
const GRAIN: usize = 1 << 20;

/// Widens one head of a row into the start of `to`, and zeroes the rest.
fn read(from: &Foreign, row: u32, head: usize, to: &mut [f32]) {
    let (row, [_, tokens, heads, columns], strides) = (row as usize, from.shape(), from.strides());
    assert!(row < from.rows() && head < heads);
    let start = row / tokens * strides[0] + row % tokens * strides[1] + head * strides[2];
    let (to, padding) = to.split_at_mut(columns);
    padding.fill(0.0);
    let run = if strides[3] == 1 { columns } else { 1 };
    for (at, to) in to.chunks_exact_mut(run).enumerate() {
        let offset = start + at * strides[3];
        // SAFETY: these `run` elements are within the shape, for which `Foreign::new` vouches.
        unsafe {
            let address = from.address().add(offset * from.element().bytes());
            match from.element() {
                Element::F32 => to.copy_from_slice(std::slice::from_raw_parts(address.cast(), run)),
                Element::F16 => {
                    std::slice::from_raw_parts(address.cast::<f16>(), run).convert_to_f32_slice(to);
                }
                Element::Bf16 => {
                    std::slice::from_raw_parts(address.cast::<bf16>(), run)
                        .convert_to_f32_slice(to);
                }
            }
        }
    }
}

/// Calls `write` with each move's source row and its row of `to`. A row costs `work` values.
fn each_move(
    moves: &[Move],
    (to, pitch): (&mut [f32], usize),
    work: usize,
    write: impl Fn(u32, &mut [f32]) -> Result<()> + Sync,
) -> Result<()> {
    let rows = pick(to, pitch, &moves.iter().map(|it| it.to).collect::<Vec<_>>());
    let pairs = rows.into_par_iter().zip(moves).with_min_len(GRAIN.div_ceil(work));
    pairs.try_for_each(|(row, it)| write(it.from, row))
}

fn take_heads(moves: &[Move], from: &Foreign, to: &mut [f32]) -> Result<()> {
    let [.., heads, columns] = from.shape();
    let pitch = heads * Cpu::head_pitch(columns);
    each_move(moves, (to, pitch), pitch, |row, to| {
        to.chunks_mut(pitch / heads).enumerate().for_each(|(head, to)| read(from, row, head, to));
        Ok(())
    })
}

/// A dot product, in several sums that do not wait for each other, so that the compiler can keep
/// them in vectors.
fn dot(left: &[f32], right: &[f32]) -> f32 {
    const LANES: usize = 8;
    let mut sums = [0.0; LANES];
    let mut add = |left: &[f32], right: &[f32]| {
        sums.iter_mut().zip(left.iter().zip(right)).for_each(|(sum, (l, r))| *sum += l * r);
    };
    let (left, right) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    left.0.iter().zip(right.0).for_each(|(left, right)| add(left, right));
    add(left.1, right.1);
    sums.iter().sum()
}

impl Observing for Cpu {
    fn check_owns(&self, _: &Foreign) -> Result<()> {
        Ok(())
    }

    fn refit<T: Item>(&self, array: &mut Array<T>, len: usize) -> Result<()> {
        if len != array.len() {
            let (mut new, kept) = (Array::zeros(len)?, len.min(array.len()));
            new[..kept].copy_from_slice(&array[..kept]);
            *array = new;
        }
        Ok(())
    }

    fn as_foreign(array: &Array<f32>, pitch: usize) -> Foreign<'_> {
        // SAFETY: an array is all initialised, and the result borrows it.
        unsafe { Foreign::of_rows(array.as_ptr().cast(), array.len(), pitch) }
    }

    fn take_rows(
        &self,
        plan: &Arc<Plan>,
        moves: List<Move>,
        addends: &[Foreign],
        pitch: usize,
        to: &mut Array<f32>,
    ) -> Result<()> {
        each_move(&plan[moves], (to, pitch), pitch, |row, to| {
            read(&addends[0], row, 0, to);
            addends[1..].iter().try_for_each(|addend| {
                with_scratch(pitch, |values| {
                    read(addend, row, 0, values);
                    to.iter_mut().zip(values).for_each(|(sum, value)| *sum += *value);
                })
            })
        })
    }

    fn head_pitch(head_width: usize) -> usize {
        head_width
    }

    fn take_keys(
        &self,
        plan: &Arc<Plan>,
        moves: List<Move>,
        keys: &Foreign,
        store: &mut Array<f32>,
    ) -> Result<()> {
        take_heads(&plan[moves], keys, store)
    }

    fn recompute_diagonal(
        &self,
        plan: &Arc<Plan>,
        moves: List<Move>,
        logits: &Logits,
        store: &Array<f32>,
        scratch: &mut Array<f32>,
        log_diagonal: &mut Array<f32>,
    ) -> Result<()> {
        let Logits { queries, scale, window, .. } = *logits;
        let [.., heads, head_width] = queries.shape();
        scratch.resize(plan.rows() * heads * (head_width + 1))?;
        let (taken, results) = scratch.split_at_mut(plan.rows() * heads * head_width);
        take_heads(&plan[moves], &queries, taken)?;
        let softmax =
            attend::Softmax::without_values(plan.dimensions.kv_heads, head_width, scale, window);
        attend::diagonal(self, plan, softmax, [taken, store], results, log_diagonal)
    }

    fn diagonal_from_sums(
        &self,
        plan: &Arc<Plan>,
        moves: List<Move>,
        Logits { queries, keys, scale, .. }: &Logits,
        sums: &Foreign,
        unit: f32,
        to: &mut Array<f32>,
    ) -> Result<()> {
        let ([.., heads, width], group) = (queries.shape(), plan.dimensions.group());
        each_move(&plan[moves], (to, heads), heads * width, |row, to| {
            read(sums, row, 0, to);
            with_scratch(2 * width, |scratch| {
                let (query, key) = scratch.split_at_mut(width);
                for (head, sum) in to.iter_mut().enumerate() {
                    read(queries, row, head, query);
                    if head % group == 0 {
                        read(keys, row, head / group, key);
                    }
                    *sum = dot(query, key) * scale - *sum * unit;
                }
            })
        })
    }
}
