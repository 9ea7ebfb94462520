//! Products with a panel of [slivers](super::sliver).
//!
//! The panel is widened a few inputs at a time, into the form that 16-bit weights have, and
//! multiplied by the same tiles. In fixed point, a few rows are instead multiplied by each unit as
//! it is unpacked. Both ways get the same 16-bit integers and add up a block's products without
//! rounding, so a row's sums do not depend on the way.

use std::ops::Range;

use super::Cpu;
use super::array::LINE;
use super::fixed::{self, BLOCK, Job, Pairs, Strips};
use super::isa::{prefetch, vectorize};
use super::lanes::F32;
use super::linear::{self, CHAIN, PANEL, Task, strip_width};
use super::lookahead::Lookahead;
use super::scratch::with_scratch;
use super::sliver::Sliver;
use super::unpack::{UNIT, Unpacker, by_kind, store_strided, widen_sliver};
use super::weight::widen;
use crate::checkpoint::Format;
use crate::error::Result;

/// The most rows that are multiplied straight from the codes.
const FEW_ROWS: usize = 3;

/// Adds the products of the first `R` rows with one sliver to their sums.
///
/// # Safety
/// As [`Pairs::add_products`].
#[inline(always)]
unsafe fn add_rows<S: Pairs, const KIND: usize, const R: usize>(
    simd: S,
    task: &mut Task,
    sliver: Sliver,
    from: Unpacker<S>,
    column: usize,
) {
    // AVX-512's instruction adds as it multiplies, so its next turn on a sum has to wait longer.
    let chains = if S::F32_LANES == 16 { 4 } else { 1 };
    let (Task { inputs, pitch, .. }, width) = (&*task, task.panel.width);
    let mut rows: [&[[u32; UNIT / 2]]; R] = [&[]; R];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = inputs[index * pitch..][..width / 2].as_chunks().0;
    }
    let (inputs, pitch) = (*inputs, *pitch);
    let step = sliver.bytes.len() / (width / UNIT);
    let next = sliver.bytes.as_ptr_range().end;
    for block in 0..width.div_ceil(BLOCK) {
        let mut totals = [[simd.splat_u32s(0); 4]; R];
        let scales = from.for_each_pairs::<KIND>(
            block,
            #[inline(always)]
            |unit, weights| {
                prefetch(
                    next.wrapping_add(unit * step),
                    ((2 * (KIND % 16) + 2) * S::F32_LANES).next_multiple_of(LINE),
                );
                for (totals, row) in totals.iter_mut().zip(rows) {
                    for (at, (&pair, weights)) in row[unit].iter().zip(weights).enumerate() {
                        let total = &mut totals[at % chains];
                        // SAFETY: the caller's promise.
                        *total =
                            unsafe { simd.add_products(*total, simd.splat_u32s(pair), weights) };
                    }
                }
            },
        );
        for (row, [a, b, c, d]) in totals.into_iter().enumerate() {
            let total = simd.add_u32s(simd.add_u32s(a, b), simd.add_u32s(c, d));
            let row_scale =
                F32::splat(simd, f32::from_bits(inputs[row * pitch + width / 2 + block]));
            fixed::add_block(total, scales, row_scale, &mut task.sums[row * PANEL + column..]);
        }
    }
}

/// Multiplies at most [`FEW_ROWS`] rows by quantised slivers.
struct FromCodes<'a, 'b> {
    task: &'a mut Task<'b>,
    slivers: &'a [Sliver<'a>],
}

impl Job for FromCodes<'_, '_> {
    #[inline(always)]
    unsafe fn run<S: Pairs, const V: usize>(self, simd: S) {
        let Self { task, slivers } = self;
        for (&sliver, column) in slivers.iter().zip((0..).step_by(S::F32_LANES)) {
            let from = Unpacker::new(simd, sliver).expect("the sliver is quantised");
            // SAFETY: the caller's promise.
            by_kind!(from.kind(), KIND => unsafe {
                match task.rows {
                    1 => add_rows::<S, KIND, 1>(simd, task, sliver, from, column),
                    _ => add_rows::<S, KIND, FEW_ROWS>(simd, task, sliver, from, column),
                }
            });
        }
    }
}

/// Writes the slivers' inputs in `depth`, which starts on a block, as [`Strips`].
struct Widen<'a> {
    slivers: &'a [Sliver<'a>],
    depth: Range<usize>,
    to: &'a mut [u8],
}

impl Job for Widen<'_> {
    #[inline(always)]
    unsafe fn run<S: Pairs, const V: usize>(self, simd: S) {
        let Self { slivers, depth, to } = self;
        let to: &mut [S::u32s] = bytemuck::cast_slice_mut(to);
        let blocks = depth.start / BLOCK..depth.end.div_ceil(BLOCK);
        let first_unit = depth.start / UNIT;
        for (index, &sliver) in slivers.iter().enumerate() {
            let to = &mut to[index / V * fixed::words(depth.len()) * V + index % V..];
            let (pairs, scales) = to.split_at_mut(depth.len() / 2 * V);
            let scales = scales.iter_mut().step_by(V);
            let Some(from) = Unpacker::new(simd, sliver) else {
                let stored: &[S::u32s] = bytemuck::cast_slice(sliver.bytes);
                let (stored_pairs, stored_scales) = stored.split_at(sliver.layout.row.columns / 2);
                let pairs = pairs.iter_mut().step_by(V).zip(&stored_pairs[depth.start / 2..]);
                let words = pairs.chain(scales.zip(&stored_scales[blocks.clone()]));
                words.for_each(|(to, word)| *to = *word);
                continue;
            };
            by_kind!(from.kind(), KIND => for (block, scale) in blocks.clone().zip(scales) {
                let scales = from.for_each_pairs::<KIND>(
                    block,
                    #[inline(always)]
                    |unit, weights| {
                        store_strided(weights, &mut pairs[(unit - first_unit) * UNIT / 2 * V..], V);
                    },
                );
                *scale = simd.transmute_u32s_f32s(scales.raw);
            });
        }
    }
}

impl Cpu {
    /// Adds the products with a panel's slivers to a task's sums.
    pub(super) fn multiply_slivers(&self, task: &mut Task, slivers: &[Sliver]) -> Result<()> {
        if !self.is_fixed() {
            return self.multiply_in_f32(task, slivers);
        }
        if task.rows <= FEW_ROWS && slivers.iter().all(|it| it.layout.coding.is_some()) {
            fixed::run(self.isa, FromCodes { task, slivers });
            return Ok(());
        }
        let width = task.panel.width;
        let step = BLOCK;
        let turns = width / 2 * PANEL / strip_width(self.isa);
        with_scratch(fixed::words(step) * PANEL, |scratch| {
            for start in (0..width).step_by(step) {
                let depth = start..width.min(start + step);
                let to =
                    bytemuck::cast_slice_mut(&mut scratch[..fixed::words(depth.len()) * PANEL]);
                fixed::run(self.isa, Widen { slivers, depth: depth.clone(), to });
                let ahead = Lookahead::of_slivers(task, start, turns);
                let strips = Strips { bytes: to, first: start, len: depth.len() };
                fixed::run(self.isa, fixed::Multiply { task, strips, ahead, depth });
            }
        })
    }

    fn multiply_in_f32(&self, task: &mut Task, slivers: &[Sliver]) -> Result<()> {
        let (width, strip) = (task.panel.width, strip_width(self.isa));
        let lanes = PANEL / slivers.len();
        let step = CHAIN;
        with_scratch(step * PANEL, |scratch| {
            for start in (0..width).step_by(step) {
                let depth = start..width.min(start + step);
                let widened = &mut scratch[..depth.len() * PANEL];
                for (&sliver, column) in slivers.iter().zip((0..).step_by(lanes)) {
                    let to = &mut widened[column / strip * strip * depth.len() + column % strip..];
                    let Format::Plain(element) = sliver.layout.row.format else {
                        widen_sliver(self.isa, sliver, depth.clone(), to, strip / lanes);
                        continue;
                    };
                    let line = lanes * element.bytes();
                    let lines = sliver.bytes[start * line..depth.end * line].chunks_exact(line);
                    vectorize!(
                        self.isa,
                        |simd| for (line, to) in lines.zip(to.chunks_mut(strip)) {
                            widen(element, line, &mut to[..super::isa::lanes_of(simd)]);
                        }
                    );
                }
                let ahead = Lookahead::of_slivers(task, start, width * PANEL / strip);
                linear::multiply_widened(self.isa, task, widened, ahead, depth);
            }
        })
    }
}
