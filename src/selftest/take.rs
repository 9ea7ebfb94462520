//! The operations that read someone else's tensors, for each element type and kind of strides.

use std::sync::Arc;

use fastrand::Rng;
use half::{bf16, f16};

use super::case::{Case, Repeat, relative_error};
use super::inputs::noise;
use super::operands::widen;
use crate::backend::{ALIGN, Foreign, Logits, Move, Observing};
use crate::checkpoint::Element;
use crate::error::Result;
use crate::plan::{Dimensions, List, Plan, Readings, Rows, Tuning, Wanted};

const BATCH: usize = 2;
const TOKENS: usize = 37;
/// The real tokens of each batch entry. The others are padding.
const REAL: std::ops::Range<usize> = 3..TOKENS;

#[derive(Clone, Copy, Debug)]
enum Layout {
    Dense,
    /// The axis of heads comes before that of tokens, and the tensor is a part of a wider one.
    Transposed,
    /// No two columns are neighbours, and nothing is aligned.
    Scattered,
}

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    element: Element,
    layout: Layout,
    heads: usize,
    kv_heads: usize,
    columns: usize,
    window: usize,
}

const PLAIN: Shape = Shape {
    name: "bf16",
    element: Element::Bf16,
    layout: Layout::Dense,
    heads: 4,
    kv_heads: 2,
    columns: 64,
    window: usize::MAX,
};

const SHAPES: [Shape; 6] = [
    PLAIN,
    Shape { name: "f16-transposed", element: Element::F16, layout: Layout::Transposed, ..PLAIN },
    Shape { name: "f32-odd", element: Element::F32, heads: 3, kv_heads: 1, columns: 21, ..PLAIN },
    Shape { name: "scattered-window", layout: Layout::Scattered, window: 9, ..PLAIN },
    Shape { name: "head-128", heads: 2, kv_heads: 1, columns: 128, ..PLAIN },
    Shape { name: "head-256", heads: 1, kv_heads: 1, columns: 256, ..PLAIN },
];

/// A tensor on the device. All of its memory but the real rows' values is NaN.
struct Tensor<B: Observing> {
    memory: B::Array<f32>,
    element: Element,
    first: usize,
    shape: [usize; 4],
    strides: [usize; 4],
    /// The values as they were rounded, laid out as `[real row][head][column]`.
    values: Vec<f64>,
}

impl<B: Observing> Tensor<B> {
    fn new(backend: &B, of: Shape, [heads, columns]: [usize; 2], values: &[f32]) -> Result<Self> {
        let (element, row) = (of.element, heads * columns);
        let (first, strides) = match of.layout {
            Layout::Dense => (0, [TOKENS * row, row, columns, 1]),
            Layout::Transposed => (8, [2 * TOKENS * row, columns, TOKENS * columns, 1]),
            Layout::Scattered => (1, [1, 2 * row, 2, 2 * heads]),
        };
        let mut memory = vec![f32::from_bits(!0); first + 2 * BATCH * TOKENS * row];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut memory);
        let store = |(at, &value): (usize, &f32)| {
            let (real, head, column) = (at / row, at % row / columns, at % columns);
            let indices = [real / REAL.len(), REAL.start + real % REAL.len(), head, column];
            let offset: usize = indices.iter().zip(strides).map(|(at, step)| at * step).sum();
            let (bits, rounded) = match element {
                Element::F32 => (value.to_bits(), value),
                Element::F16 => {
                    (f16::from_f32(value).to_bits().into(), f16::from_f32(value).into())
                }
                Element::Bf16 => {
                    (bf16::from_f32(value).to_bits().into(), bf16::from_f32(value).into())
                }
            };
            bytes[(first + offset) * element.bytes()..][..element.bytes()]
                .copy_from_slice(&bits.to_le_bytes()[..element.bytes()]);
            f64::from(rounded)
        };
        let values = values.iter().enumerate().map(store).collect();
        let shape = [BATCH, TOKENS, heads, columns];
        Ok(Self { memory: backend.array(&memory)?, element, first, shape, strides, values })
    }

    fn drawn(backend: &B, of: Shape, inner: [usize; 2], seed: u64) -> Result<Self> {
        let len = BATCH * REAL.len() * inner[0] * inner[1];
        Self::new(backend, of, inner, &noise(&mut Rng::with_seed(seed), len))
    }

    fn foreign(&self) -> Foreign<'_> {
        let start = B::as_foreign(&self.memory, 1).address();
        let address = start.wrapping_add(self.first * self.element.bytes());
        // SAFETY: `new` has made room for the shape, and the result borrows that memory.
        unsafe { Foreign::new(address, self.element, self.shape, self.strides) }
    }

    fn head(&self, row: usize, head: usize) -> &[f64] {
        let [.., heads, columns] = self.shape;
        &self.values[(row * heads + head) * columns..][..columns]
    }
}

/// Each batch entry is a sequence. The moves lead from the real rows to rows without gaps.
fn upload<B: Observing>(backend: &B, shape: Shape) -> Result<(B::Batch, List<Move>)> {
    let mut rows = Rows::new(BATCH * REAL.len());
    for entry in 0..BATCH {
        let slots: Vec<_> = ((entry * REAL.len()) as u32..).take(REAL.len()).collect();
        rows.push(&slots, &slots);
    }
    let Shape { heads, kv_heads, columns, .. } = shape;
    let dimensions = Dimensions { width: columns, heads, kv_heads };
    let tuning = Tuning { chunk_rows: usize::MAX, ..backend.tuning()? };
    let mut plan = Plan::of(&rows, Readings::default(), dimensions, &Wanted::default(), tuning);
    let real = (0..BATCH * TOKENS).filter(|row| REAL.contains(&(row % TOKENS)));
    let moves: Vec<_> = real.zip(0..).map(|(from, to)| Move { from: from as u32, to }).collect();
    let moves = plan.arena.push(&moves);
    Ok((backend.upload(Arc::new(plan))?, moves))
}

/// Sums two tensors into rows of `pitch`.
fn rows<B: Observing>(backend: &B, shape: Shape, pitch: usize, repeat: Repeat) -> Result<f64> {
    let (batch, moves) = upload(backend, shape)?;
    let [first, second] =
        [1, 2].map(|seed| Tensor::drawn(backend, shape, [1, shape.columns], seed));
    let (first, second, mut to) = (first?, second?, B::Array::default());
    backend.refit(&mut to, batch.rows() * pitch)?;
    let addends = [first.foreign(), second.foreign()];
    repeat(&mut || backend.take_rows(&batch, moves, &addends, pitch, &mut to))?;

    let sum = |row| {
        let sums = first.head(row, 0).iter().zip(second.head(row, 0)).map(|(a, b)| a + b);
        sums.chain(std::iter::repeat(0.0)).take(pitch)
    };
    let expected: Vec<_> = (0..batch.rows()).flat_map(sum).collect();
    // What a store holds outlasts a change of its size.
    [3, 1].into_iter().try_for_each(|times| backend.refit(&mut to, times * expected.len()))?;
    Ok(relative_error(&widen(&backend.read(&to, expected.len())?), &expected))
}

fn diagonal<B: Observing>(
    backend: &B,
    shape: Shape,
    has_sums: bool,
    repeat: Repeat,
) -> Result<f64> {
    let Shape { heads, kv_heads, columns, window, .. } = shape;
    let ((batch, moves), scale) = (upload(backend, shape)?, 4.0 / (columns as f32).sqrt());
    let queries = Tensor::drawn(backend, shape, [heads, columns], 1)?;
    let keys = Tensor::drawn(backend, shape, [kv_heads, columns], 2)?;
    let (mut expected, mut sums) = (Vec::new(), Vec::new());
    for (row, head) in (0..batch.rows() * heads).map(|at| (at / heads, at % heads)) {
        let logit = |key| -> f64 {
            let pairs = queries.head(row, head).iter().zip(keys.head(key, head * kv_heads / heads));
            pairs.map(|(q, k)| q * k * f64::from(scale)).sum()
        };
        let seen = (row % REAL.len() + 1).min(window);
        let sum: f64 = (row + 1 - seen..=row).map(logit).map(f64::exp).sum();
        expected.push(logit(row) - sum.ln());
        sums.push(sum.log2() as f32);
    }

    let logits = Logits { queries: queries.foreign(), keys: keys.foreign(), scale, window };
    let [mut to, mut store, mut scratch] = Default::default();
    if has_sums {
        let sums =
            Tensor::new(backend, Shape { element: Element::F32, ..shape }, [1, heads], &sums)?;
        let (sums, unit) = (sums.foreign(), std::f32::consts::LN_2);
        backend.refit(&mut to, expected.len())?;
        repeat(&mut || backend.diagonal_from_sums(&batch, moves, &logits, &sums, unit, &mut to))?;
    } else {
        backend.refit(&mut store, batch.rows() * kv_heads * B::head_pitch(columns))?;
        repeat(&mut || {
            backend.take_keys(&batch, moves, &logits.keys, &mut store)?;
            backend.recompute_diagonal(&batch, moves, &logits, &store, &mut scratch, &mut to)
        })?;
    }
    Ok(relative_error(&widen(&backend.read(&to, expected.len())?), &expected))
}

pub(crate) fn cases<B: Observing>() -> Vec<Case<B>> {
    let of_shape = |shape: Shape| {
        let name = |operation| format!("{operation}/{}", shape.name);
        [
            Case::new(name("take_rows"), 1e-7, move |it, repeat| {
                rows(it, shape, shape.columns.next_multiple_of(ALIGN), repeat)
            }),
            Case::new(name("diagonal_from_sums"), 1e-6, move |it, repeat| {
                diagonal(it, shape, true, repeat)
            }),
            Case::new(name("recompute_diagonal"), 2e-5, move |it, repeat| {
                diagonal(it, shape, false, repeat)
            }),
        ]
    };
    // Log diagonals are kept without padding, in rows as long as the model has heads.
    let unpadded = Case::new("take_rows/odd-pitch", 1e-7, |it, repeat| {
        rows(it, Shape { columns: 9, ..PLAIN }, 9, repeat)
    });
    SHAPES.into_iter().flat_map(of_shape).chain([unpadded]).collect()
}

#[cfg(test)]
mod tests {
    use super::super::case::testing::{on_cpu, on_simulator};
    use super::cases;
    use crate::spec::Precision::Exact;

    #[test]
    fn cpu_reads_foreign_tensors_as_plain_loops_do() {
        on_cpu(Exact, &cases());
    }

    #[test]
    fn simulator_reads_foreign_tensors_as_plain_loops_do() {
        on_simulator(Exact, &cases());
    }
}
