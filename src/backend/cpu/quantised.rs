//! Products with a panel of [slivers](super::sliver).
//!
//! Unless the rows are [few](super::few_rows), the panel is widened into the form that 16-bit
//! weights are multiplied in, and goes through the same tiles. That happens a block or a chain at a
//! time, so that the widened weights stay in the first-level cache.

use std::ops::Range;

use bytemuck::Zeroable;

use super::Cpu;
use super::fixed::{self, BLOCK, Job, Pairs, Strips};
use super::isa::{lanes_of, vectorize};
use super::linear::{self, CHAIN, PANEL, Task, strip_width};
use super::lookahead::Lookahead;
use super::scratch::with_scratch;
use super::sliver::Sliver;
use super::unpack::{UNIT, Unpacker, by_kind, widen_sliver};
use super::weight::widen;
use crate::checkpoint::Format;
use crate::error::Result;

/// Writes one block of the slivers' inputs as [`Strips`].
struct Widen<'a> {
    slivers: &'a [Sliver<'a>],
    depth: Range<usize>,
    to: &'a mut [u8],
}

impl Job for Widen<'_> {
    #[inline(always)]
    unsafe fn run<S: Pairs, const V: usize>(self, simd: S) {
        let Self { slivers, depth, to } = self;
        let (block, factors) = (depth.start / BLOCK, &mut Zeroable::zeroed());
        let strips =
            bytemuck::cast_slice_mut::<u8, [S::u32s; V]>(to).chunks_exact_mut(depth.len() / 2 + 1);
        for (strip, slivers) in strips.zip(slivers.chunks_exact(V)) {
            let (pairs, scales) = strip.split_at_mut(depth.len() / 2);
            for (vector, &sliver) in (0..V).zip(slivers) {
                let Some(mut from) = Unpacker::new(simd, sliver, factors) else {
                    let stored: &[S::u32s] = bytemuck::cast_slice(sliver.bytes);
                    let words = pairs.iter_mut().zip(&stored[depth.start / 2..]);
                    words.for_each(|(to, word)| to[vector] = *word);
                    scales[0][vector] = stored[sliver.layout.row.columns / 2 + block];
                    continue;
                };
                scales[0][vector] = simd.transmute_u32s_f32s(from.start_pairs(block).raw);
                let units = (depth.start / UNIT..).zip(pairs.as_chunks_mut::<{ UNIT / 2 }>().0);
                by_kind!(from.kind(), KIND => for (unit, to) in units {
                    for (to, weights) in to.iter_mut().zip(from.pairs::<KIND>(unit)) {
                        to[vector] = weights;
                    }
                });
            }
        }
    }
}

impl Cpu {
    /// Adds the products with a panel's slivers to a task's sums.
    pub(super) fn multiply_slivers(&self, task: &mut Task, slivers: &[Sliver]) -> Result<()> {
        if self.multiply_few_rows(task, slivers) {
            Ok(())
        } else if self.is_fixed() {
            self.multiply_in_fixed_point(task, slivers)
        } else {
            self.multiply_in_f32(task, slivers)
        }
    }

    fn multiply_in_fixed_point(&self, task: &mut Task, slivers: &[Sliver]) -> Result<()> {
        let width = task.panel.width;
        let turns = width / 2 * PANEL / strip_width(self.isa);
        with_scratch(fixed::words(BLOCK) * PANEL, |scratch| {
            for start in (0..width).step_by(BLOCK) {
                let depth = start..width.min(start + BLOCK);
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
        with_scratch(CHAIN * PANEL, |scratch| {
            for start in (0..width).step_by(CHAIN) {
                let depth = start..width.min(start + CHAIN);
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
                            widen(element, line, &mut to[..lanes_of(simd)]);
                        }
                    );
                }
                let ahead = Lookahead::of_slivers(task, start, width * PANEL / strip);
                linear::multiply_widened(self.isa, task, widened, ahead, depth);
            }
        })
    }
}
