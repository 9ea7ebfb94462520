//! Block fixed point: the 16-bit form of `fast`'s weight products on x86.
//!
//! One instruction multiplies pairs of 16-bit integers and adds them, which is twice the work of a
//! fused multiply-add. Each block of a row is scaled so that its Euclidean norm is under √2³¹; by
//! Cauchy-Schwarz no product of two blocks then overflows. That leaves a typical entry 12 bits,
//! where bf16 has 8.

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

use std::ops::Range;

use pulp::Simd;

use super::Isa;
use super::exp::ROUNDER;
use super::lanes::F32;
use super::linear::{PANEL, ROWS, Task, fitted};
use super::lookahead::Lookahead;
use super::words::Integers;

/// The number of entries that share a scale.
pub(super) const BLOCK: usize = 128;
/// The norm that a block is scaled to. Rounding adds at most √BLOCK / 2 to it, and three times that
/// for [quantised weights](super::unpack).
pub(super) const LARGEST_NORM: f32 = 46_300.0;

/// The words of a row: its entries in pairs, and then each block's scale as an f32.
pub(super) fn words(width: usize) -> usize {
    width / 2 + width.div_ceil(BLOCK)
}

/// Writes a row in block fixed point. A block with an entry that is not finite gets NaN for its
/// scale.
#[inline(always)]
pub(super) fn encode<S: Simd>(simd: S, values: &[f32], words: &mut [u32]) {
    let (pairs, scales) = words.split_at_mut(values.len() / 2);
    let entries = bytemuck::cast_slice_mut::<u32, i16>(pairs).chunks_mut(BLOCK);
    for ((block, entries), scale) in values.chunks(BLOCK).zip(entries).zip(scales) {
        let mut largest = simd.splat_f32s(1e-30);
        for lanes in block.chunks_exact(S::F32_LANES) {
            largest = simd.max_f32s(largest, simd.abs_f32s(F32::load(simd, lanes).raw));
        }
        let inverse = 1.0 / simd.reduce_max_f32s(largest);
        let mut squares = F32::splat(simd, 0.0);
        for lanes in block.chunks_exact(S::F32_LANES) {
            let share = F32::load(simd, lanes) * F32::splat(simd, inverse);
            squares = share.mul_add(share, squares);
        }
        let norm = simd.reduce_sum_f32s(squares.raw).sqrt();
        let factor = inverse * (LARGEST_NORM / norm).min(f32::from(i16::MAX));
        for (entry, value) in entries.iter_mut().zip(block) {
            *entry = (value * factor + ROUNDER).to_bits() as i16;
        }
        *scale = if norm.is_finite() { 1.0 / factor } else { f32::NAN }.to_bits();
    }
}

/// An instruction set's product of pairs.
pub(super) trait Pairs: Integers {
    /// # Safety
    /// The processor has the instruction, which `self` may not prove.
    unsafe fn add_products(self, sums: Self::u32s, a: Self::u32s, b: Self::u32s) -> Self::u32s;
}

/// Work that [`run`] compiles for each instruction set that has the product of pairs.
pub(super) trait Job {
    /// `V` vectors make a strip.
    ///
    /// # Safety
    /// As [`Pairs::add_products`].
    unsafe fn run<S: Pairs, const V: usize>(self, simd: S);
}

/// `len` inputs of a panel from `first` on, which starts a block, as `[strip][word][output]`.
#[derive(Clone, Copy)]
pub(super) struct Strips<'a> {
    pub bytes: &'a [u8],
    pub first: usize,
    pub len: usize,
}

/// Scales the totals of one block, for one row and a vector of outputs, and adds them to their sums.
#[inline(always)]
pub(super) fn add_block<S: Pairs>(
    total: S::u32s,
    scales: F32<S>,
    row_scale: F32<S>,
    sums: &mut [f32],
) {
    let simd = scales.simd;
    let total = F32 { simd, raw: simd.to_floats(total) } * scales;
    total.mul_add(row_scale, F32::load(simd, sums)).store(sums);
}

/// Adds the products of a tile's first `R` rows to their sums. `V` vectors make a strip.
///
/// # Safety
/// As [`Pairs::add_products`].
#[inline(always)]
unsafe fn add_tile<S: Pairs, const V: usize, const R: usize>(
    simd: S,
    inputs: &[u32],
    width: usize,
    Strips { bytes, first, len }: Strips,
    mut ahead: Lookahead,
    depth: Range<usize>,
    sums: &mut [f32],
) {
    let pitch = inputs.len() / ROWS;
    let strips: &[[S::u32s; V]] = bytemuck::cast_slice(bytes);
    for (strip, column) in strips.chunks_exact(words(len)).zip((0..).step_by(V * S::F32_LANES)) {
        for start in depth.clone().step_by(BLOCK) {
            let weights = &strip[(start - first) / 2..(depth.end.min(start + BLOCK) - first) / 2];
            let mut rows = [inputs; R];
            for (index, row) in rows.iter_mut().enumerate() {
                *row = &inputs[index * pitch + start / 2..][..weights.len()];
            }
            let mut totals = [[simd.splat_u32s(0); V]; R];
            for (at, weights) in weights.iter().enumerate() {
                ahead.fetch();
                for (totals, row) in totals.iter_mut().zip(rows) {
                    let pair = simd.splat_u32s(row[at]);
                    for (total, &weights) in totals.iter_mut().zip(weights) {
                        // SAFETY: the caller's promise.
                        *total = unsafe { simd.add_products(*total, pair, weights) };
                    }
                }
            }
            let scales = &strip[len / 2 + (start - first) / BLOCK];
            for (row, totals) in totals.into_iter().enumerate() {
                let row_scale = inputs[row * pitch + width / 2 + start / BLOCK];
                let row_scale = F32::splat(simd, f32::from_bits(row_scale));
                let sums = &mut sums[row * PANEL + column..][..V * S::F32_LANES];
                for (vector, total) in totals.into_iter().enumerate() {
                    let scales = F32 { simd, raw: simd.transmute_f32s_u32s(scales[vector]) };
                    add_block(total, scales, row_scale, &mut sums[vector * S::F32_LANES..]);
                }
            }
        }
    }
}

/// Adds the products over `depth`, which starts on a block, to a task's sums.
pub(super) struct Multiply<'a, 'b> {
    pub task: &'a mut Task<'b>,
    pub strips: Strips<'a>,
    pub ahead: Lookahead,
    pub depth: Range<usize>,
}

impl Job for Multiply<'_, '_> {
    #[inline(always)]
    unsafe fn run<S: Pairs, const V: usize>(self, simd: S) {
        let Self { task, strips, ahead, depth } = self;
        let (tiles, width) = (task.inputs.chunks_exact(ROWS * task.pitch), task.panel.width);
        for (index, (inputs, sums)) in
            tiles.zip(task.sums.chunks_exact_mut(ROWS * PANEL)).enumerate()
        {
            let ahead = ahead.of_tile(index);
            // SAFETY: the caller's promise.
            unsafe {
                fitted!(
                    task.rows - index * ROWS,
                    add_tile::<V>(simd, inputs, width, strips, ahead, depth.clone(), sums)
                );
            }
        }
    }
}

/// Whether an instruction set's product of pairs beats f32.
pub(super) fn is_faster(isa: Isa) -> bool {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512Vnni(_) | Isa::Avx2(_) => true,
        #[cfg(test)]
        Isa::PortableWide => true,
        _ => false,
    }
}

/// Runs a job on an instruction set for which [`is_faster`] holds.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn run(isa: Isa, job: impl Job) {
    match isa {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `Isa::available` makes this value only where the processor has VNNI.
        Isa::Avx512Vnni(simd) => unsafe { x86::with_vnni(simd, job) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `simd` proves AVX2 and FMA.
        Isa::Avx2(simd) => unsafe { x86::with_avx2(simd, job) },
        #[cfg(test)]
        // SAFETY: it needs no instruction.
        Isa::PortableWide => unsafe { job.run::<_, 4>(pulp::Scalar512b) },
        _ => unreachable!("this instruction set multiplies in f32"),
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::_mm512_dpwssd_epi32;

    use pulp::cast;
    use pulp::x86::{V3, V4};

    use super::{Job, Pairs};

    impl Pairs for V3 {
        #[inline(always)]
        unsafe fn add_products(self, sums: Self::u32s, a: Self::u32s, b: Self::u32s) -> Self::u32s {
            let products = self.avx2._mm256_madd_epi16(cast(a), cast(b));
            cast(self.avx2._mm256_add_epi32(cast(sums), products))
        }
    }

    impl Pairs for V4 {
        #[inline(always)]
        unsafe fn add_products(self, sums: Self::u32s, a: Self::u32s, b: Self::u32s) -> Self::u32s {
            // SAFETY: the caller's promise.
            cast(unsafe { _mm512_dpwssd_epi32(cast(sums), cast(a), cast(b)) })
        }
    }

    #[target_feature(enable = "avx2,fma")]
    pub(super) fn with_avx2(simd: V3, job: impl Job) {
        // SAFETY: `simd` proves the instruction.
        unsafe { job.run::<_, 2>(simd) }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
    pub(super) fn with_vnni(simd: V4, job: impl Job) {
        // SAFETY: this function runs only where its features are.
        unsafe { job.run::<_, 4>(simd) }
    }
}

/// The instructions as their manual states them, so that any machine tests the 512-bit tiles.
#[cfg(test)]
impl Pairs for pulp::Scalar512b {
    unsafe fn add_products(self, sums: Self::u32s, a: Self::u32s, b: Self::u32s) -> Self::u32s {
        let (mut sums, a, b): ([i32; 16], [i16; 32], [i16; 32]) =
            (pulp::cast(sums), pulp::cast(a), pulp::cast(b));
        for at in 0..32 {
            // An overflow panics here, which checks the bound.
            sums[at / 2] += i32::from(a[at]) * i32::from(b[at]);
        }
        pulp::cast(sums)
    }
}
