//! Multiplies a few rows by quantised slivers, each unit as it is unpacked.
//!
//! The sums have the same bits as those of the tiles, which take [widened](super::quantised)
//! weights. In fixed point, both add up a block's products without rounding. In f32, both add a
//! chain's terms in the order of the inputs.

use bytemuck::Zeroable;

use super::Cpu;
use super::fixed::{self, BLOCK, Job, Pairs};
use super::isa::{prefetch, vectorize};
use super::lanes::F32;
use super::linear::{CHAIN, PANEL, Panel, Task};
use super::sliver::Sliver;
use super::unpack::{Factors, UNIT, Unpacker, by_kind};
use super::words::Integers;

/// The most rows for which this is faster than widening, in fixed point. In f32 it is one.
const FEW_ROWS: usize = 3;
/// The slivers that take turns in f32, where each term of a sum waits for the one before it.
const TURNS: usize = 4;

/// Fetches the slivers that come next in memory, a share with each unit. The parts of a sliver are
/// read side by side, which the processor does not foresee.
struct Ahead {
    next: *const u8,
    step: usize,
}

impl Ahead {
    /// Starts after these slivers, to fetch as many bytes as they have.
    #[inline(always)]
    fn of(slivers: &[Sliver], width: usize) -> Self {
        let last = slivers[slivers.len() - 1].bytes;
        Self { next: last.as_ptr_range().end, step: last.len().div_ceil(width / UNIT) }
    }

    #[inline(always)]
    fn fetch<S: Integers, const KIND: usize>(&mut self) {
        // A unit's codes take two bytes for each of their bits, and its factors about two more.
        prefetch(self.next, (2 * (KIND % 16) + 2) * S::F32_LANES);
        self.next = self.next.wrapping_add(self.step);
    }
}

/// The first `R` rows of a task, as units of `N` words.
#[inline(always)]
fn rows_of<'a, const R: usize, const N: usize>(task: &Task<'a>) -> [&'a [[u32; N]]; R] {
    let mut rows: [&[[u32; N]]; R] = [&[]; R];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &task.inputs[index * task.pitch..].as_chunks().0[..task.panel.width / UNIT];
    }
    rows
}

/// Adds the fixed-point products of the first `R` rows to their sums.
///
/// # Safety
/// As [`Pairs::add_products`].
#[inline(always)]
unsafe fn add_in_fixed_point<S: Pairs, const R: usize>(
    simd: S,
    task: &mut Task,
    slivers: &[Sliver],
) {
    // AVX-512's instruction adds as it multiplies, so its next turn on a sum has to wait longer.
    let chains = if S::F32_LANES == 16 { 4 } else { 1 };
    let Task { inputs, pitch, panel: Panel { width, .. }, .. } = *task;
    let (rows, factors) = (rows_of::<R, { UNIT / 2 }>(task), &mut Zeroable::zeroed());
    for (&sliver, column) in slivers.iter().zip((0..).step_by(S::F32_LANES)) {
        let mut from = Unpacker::new(simd, sliver, factors).expect("the sliver is quantised");
        let mut ahead = Ahead::of(&[sliver], width);
        for block in 0..width.div_ceil(BLOCK) {
            let scales = from.start_pairs(block);
            let units = block * BLOCK / UNIT..width.min((block + 1) * BLOCK) / UNIT;
            let mut totals = [[simd.splat_u32s(0); 4]; R];
            by_kind!(from.kind(), KIND => for unit in units {
                ahead.fetch::<S, KIND>();
                let weights = from.pairs::<KIND>(unit);
                for (totals, row) in totals.iter_mut().zip(rows) {
                    for (at, (&pair, weights)) in row[unit].iter().zip(weights).enumerate() {
                        let (total, pair) = (&mut totals[at % chains], simd.splat_u32s(pair));
                        // SAFETY: the caller's promise.
                        *total = unsafe { simd.add_products(*total, pair, weights) };
                    }
                }
            });
            for (row, [a, b, c, d]) in totals.into_iter().enumerate() {
                let total = simd.add_u32s(simd.add_u32s(a, b), simd.add_u32s(c, d));
                let row_scale = f32::from_bits(inputs[row * pitch + width / 2 + block]);
                let sums = &mut task.sums[row * PANEL + column..];
                fixed::add_block(total, scales, F32::splat(simd, row_scale), sums);
            }
        }
    }
}

struct InFixedPoint<'a, 'b> {
    task: &'a mut Task<'b>,
    slivers: &'a [Sliver<'a>],
}

impl Job for InFixedPoint<'_, '_> {
    #[inline(always)]
    unsafe fn run<S: Pairs, const V: usize>(self, simd: S) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.task.rows {
                1 => add_in_fixed_point::<S, 1>(simd, self.task, self.slivers),
                _ => add_in_fixed_point::<S, FEW_ROWS>(simd, self.task, self.slivers),
            }
        }
    }
}

/// Adds the f32 products of the first row to its sums. The slivers have one kind of code.
#[inline(always)]
fn add_in_f32<S: Integers>(simd: S, task: &mut Task, slivers: &[Sliver]) {
    let (width, [row]) = (task.panel.width, rows_of::<1, UNIT>(task));
    let factors: &mut [Factors<S>; TURNS] = &mut Zeroable::zeroed();
    let columns = (0..).step_by(TURNS * S::F32_LANES);
    for (slivers, column) in slivers.as_chunks::<TURNS>().0.iter().zip(columns) {
        let (mut ahead, mut next) = (Ahead::of(slivers, width), slivers.iter());
        let mut unpackers = factors.each_mut().map(|factors| {
            next.next()
                .and_then(|&it| Unpacker::new(simd, it, factors))
                .expect("the sliver is quantised")
        });
        let mut totals = [F32::splat(simd, 0.0); TURNS];
        for (unit, entries) in row.iter().enumerate() {
            let (start, end) = (unit * UNIT, (unit + 1) * UNIT);
            if start.is_multiple_of(BLOCK) {
                for from in &mut unpackers {
                    from.start_floats(start..width.min(start + BLOCK));
                }
            }
            let turns = unpackers.iter().zip(&mut totals);
            by_kind!(unpackers[0].kind(), KIND => for (from, total) in turns {
                ahead.fetch::<S, KIND>();
                for (&entry, raw) in entries.iter().zip(from.floats::<KIND>(unit)) {
                    let entry = F32::splat(simd, f32::from_bits(entry));
                    *total = entry.mul_add(F32 { simd, raw }, *total);
                }
            });
            if !end.is_multiple_of(CHAIN) && end < width {
                continue;
            }
            for (total, sums) in totals.iter_mut().zip(task.sums[column..].chunks_mut(S::F32_LANES))
            {
                (F32::load(simd, sums) + *total).store(sums);
                *total = F32::splat(simd, 0.0);
            }
        }
    }
}

impl Cpu {
    /// Adds a panel's products to a task's sums if the rows are few and its slivers suit, and says
    /// whether it did.
    pub(super) fn multiply_few_rows(&self, task: &mut Task, slivers: &[Sliver]) -> bool {
        let kind = |sliver: &Sliver| sliver.layout.coding.as_ref().map(|coding| coding.kind);
        if task.rows > FEW_ROWS || slivers.iter().any(|it| kind(it).is_none()) {
            return false;
        }
        if self.is_fixed() {
            fixed::run(self.isa, InFixedPoint { task, slivers });
            return true;
        }
        let suits = task.rows == 1 && slivers.iter().all(|it| kind(it) == kind(&slivers[0]));
        if suits {
            vectorize!(self.isa, |simd| add_in_f32(simd, task, slivers));
        }
        suits
    }
}
