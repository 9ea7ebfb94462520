//! The gated delta rule. A task is one value head, which takes all the segments in turn.
//!
//! The columns of a head's matrix do not meet, so it is stored as *strips* that are one vector wide.
//! A strip stays in the first-level cache for a tile of rows, and no sum crosses its lanes.

use pulp::Simd;
use rayon::prelude::*;

use super::copy_columns;
use crate::backend::cpu::isa::vectorize;
use crate::backend::cpu::lanes::F32;
use crate::backend::cpu::operand::Product;
use crate::backend::cpu::scratch::with_scratch;
use crate::backend::cpu::{Array, Cpu};
use crate::backend::{DeltaShape, SavedStates, TAPS};
use crate::error::Result;
use crate::plan::{NO_STATE, Segment};

/// The number of rows whose queries and keys stay in the cache while they visit every strip.
const TILE: usize = 16;

/// One row's inputs for one value head.
#[derive(Clone, Copy)]
struct Token<'a> {
    query: &'a [f32],
    key: &'a [f32],
    value: &'a [f32],
    decay: f32,
    strength: f32,
}

impl<'a> Token<'a> {
    #[inline(always)]
    fn new(shape: DeltaShape, head: usize, row: &'a [f32]) -> Self {
        let DeltaShape { key_heads, key_pitch, value_heads, value_pitch } = shape;
        let query = head / (value_heads / key_heads) * key_pitch;
        let factors = &row[shape.channels() + head * DeltaShape::FACTORS..];
        Self {
            query: &row[query..][..key_pitch],
            key: &row[shape.keys() + query..][..key_pitch],
            value: &row[2 * shape.keys() + head * value_pitch..][..value_pitch],
            decay: factors[0],
            strength: factors[1],
        }
    }
}

/// Gives Sᵀk for a strip of S. The even and the odd entries have sums of their own, which run side
/// by side. [`update`] adds in the same order, so it does not matter where a segment starts.
#[inline(always)]
fn recall<S: Simd>(simd: S, strip: &[[S::f32s; 2]], key: &[f32]) -> F32<S> {
    let mut sums = [F32::splat(simd, 0.0); 2];
    for (pair, key) in strip.iter().zip(key.as_chunks::<2>().0) {
        for at in 0..2 {
            sums[at] = F32 { simd, raw: pair[at] }.mul_add(F32::splat(simd, key[at]), sums[at]);
        }
    }
    sums[0] + sums[1]
}

/// Decays a strip and adds `k changeᵀ` to it. It gives the token's output, and what [`recall`] would
/// give for the next key.
#[inline(always)]
fn update<S: Simd>(
    strip: &mut [[S::f32s; 2]],
    token: Token,
    change: F32<S>,
    next_key: &[f32],
) -> [F32<S>; 2] {
    let simd = change.simd;
    let (decay, zero) = (F32::splat(simd, token.decay), F32::splat(simd, 0.0));
    let (mut outputs, mut recalled) = ([zero; 2], [zero; 2]);
    let (query, key) = (token.query.as_chunks::<2>().0, token.key.as_chunks::<2>().0);
    let entries = query.iter().zip(key).zip(next_key.as_chunks::<2>().0);
    for (pair, ((query, key), next_key)) in strip.iter_mut().zip(entries) {
        for at in 0..2 {
            let entry =
                F32::splat(simd, key[at]).mul_add(change, F32 { simd, raw: pair[at] } * decay);
            pair[at] = entry.raw;
            outputs[at] = entry.mul_add(F32::splat(simd, query[at]), outputs[at]);
            recalled[at] = entry.mul_add(F32::splat(simd, next_key[at]), recalled[at]);
        }
    }
    [outputs[0] + outputs[1], recalled[0] + recalled[1]]
}

/// Takes a head's matrix through consecutive rows.
#[inline(always)]
fn run<S: Simd>(
    simd: S,
    shape: DeltaShape,
    head: usize,
    inputs: &[f32],
    matrix: &mut [f32],
    outputs: &mut [f32],
) {
    let (pitch, value_pitch) = (shape.input_pitch(), shape.value_pitch);
    let pairs: &mut [[S::f32s; 2]] = bytemuck::cast_slice_mut(matrix);
    for (rows, outputs) in inputs.chunks(TILE * pitch).zip(outputs.chunks_mut(TILE * value_pitch)) {
        // The last token has itself for a successor, whose recall goes unused.
        let mut tokens = [Token::new(shape, head, &rows[rows.len() - pitch..]); TILE + 1];
        for (token, row) in tokens.iter_mut().zip(rows.chunks_exact(pitch)) {
            *token = Token::new(shape, head, row);
        }
        for (index, strip) in pairs.chunks_exact_mut(shape.key_pitch / 2).enumerate() {
            let (column, mut recalled) = (index * S::F32_LANES, recall(simd, strip, tokens[0].key));
            for (row, outputs) in outputs.chunks_exact_mut(value_pitch).enumerate() {
                let token @ Token { value, decay, strength, .. } = tokens[row];
                let error = F32::load(simd, &value[column..]) - recalled * F32::splat(simd, decay);
                let change = error * F32::splat(simd, strength);
                let [output, next] = update(strip, token, change, tokens[row + 1].key);
                output.store(&mut outputs[column..]);
                recalled = next;
            }
        }
    }
}

/// Makes `own` a copy of a state's part, or zero.
fn restore(own: &mut [f32], parts: &[&mut [f32]], state: u32) {
    match state {
        NO_STATE => own.fill(0.0),
        _ => own.copy_from_slice(parts[state as usize]),
    }
}

/// Lets `advance` take one part of every state along the segments. It works in the state that is to
/// be saved, or else in `spare`.
fn follow(
    segments: &[Segment],
    mut parts: Vec<&mut [f32]>,
    spare: &mut [f32],
    mut advance: impl FnMut(&Segment, &mut [f32]),
) {
    for segment @ &Segment { from, to, .. } in segments {
        if to == NO_STATE {
            restore(spare, &parts, from);
            advance(segment, spare);
            continue;
        }
        let own = std::mem::take(&mut parts[to as usize]);
        if from != to {
            restore(own, &parts, from);
        }
        advance(segment, own);
        parts[to as usize] = own;
    }
}

/// Moves the windows of the saved states along their segments.
fn slide_windows(segments: &[Segment], channels: usize, product: &Product, all: Vec<&mut [f32]>) {
    let saving: Vec<_> = segments.iter().copied().filter(|it| it.to != NO_STATE).collect();
    follow(&saving, all, &mut [], |segment, window| {
        let new = (segment.rows.len as usize).min(TAPS - 1);
        window.copy_within(..(TAPS - 1 - new) * channels, new * channels);
        for (line, row) in window.chunks_exact_mut(channels).zip(segment.rows.range().rev()) {
            copy_columns(product, row, 0..channels, line);
        }
    });
}

pub(super) fn recur(
    cpu: &Cpu,
    segments: &[Segment],
    shape: DeltaShape,
    product: &Product,
    inputs: &[f32],
    SavedStates { lasting, passing }: &mut SavedStates<Cpu>,
    outputs: &mut Array<f32>,
) -> Result<()> {
    let DeltaShape { key_pitch, value_heads, value_pitch, .. } = shape;
    outputs.resize(product.rows * shape.values())?;
    let mut heads: Vec<Vec<&mut [f32]>> = (0..value_heads).map(|_| Vec::new()).collect();
    let mut windows = Vec::new();
    for state in [lasting, passing].into_iter().flat_map(|it| it.chunks_mut(shape.state_len())) {
        let (matrices, window) = state.split_at_mut(shape.matrices_len());
        let matrices = matrices.chunks_exact_mut(key_pitch * value_pitch);
        heads.iter_mut().zip(matrices).for_each(|(head, matrix)| head.push(matrix));
        windows.push(window);
    }
    let tasks = outputs.par_chunks_mut(product.rows * value_pitch).zip(heads).enumerate();
    let task = |(head, (outputs, matrices)): (usize, (&mut [f32], Vec<&mut [f32]>))| {
        with_scratch(key_pitch * value_pitch, |spare| {
            follow(segments, matrices, spare, |segment, matrix| {
                let rows =
                    |pitch| segment.rows.range().start * pitch..segment.rows.range().end * pitch;
                let (inputs, outputs) =
                    (&inputs[rows(shape.input_pitch())], &mut outputs[rows(value_pitch)]);
                vectorize!(cpu.isa, |simd| run(simd, shape, head, inputs, matrix, outputs));
            });
        })
    };
    let slide = || slide_windows(segments, shape.channels(), product, windows);
    rayon::join(|| tasks.with_max_len(1).try_for_each(task), slide).0
}
