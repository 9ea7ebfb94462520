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
use super::linear::{PANEL, Panel, ROWS, Task, fitted};
use super::lookahead::Lookahead;

/// The number of entries that share a scale.
pub(super) const BLOCK: usize = 128;
/// The norm that a block is scaled to. Rounding adds at most √BLOCK / 2 to it.
const LARGEST_NORM: f32 = 46_300.0;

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
trait Pairs: Simd {
    /// # Safety
    /// The processor has the instruction, which `self` may not prove.
    unsafe fn add_products(self, sums: Self::u32s, a: Self::u32s, b: Self::u32s) -> Self::u32s;

    fn to_floats(self, sums: Self::u32s) -> Self::f32s;
}

/// Adds the products of a tile's first `R` rows to their sums. `V` vectors make a strip.
///
/// # Safety
/// As [`Pairs::add_products`].
#[inline(always)]
unsafe fn add_tile<S: Pairs, const V: usize, const R: usize>(
    simd: S,
    inputs: &[u32],
    panel: Panel,
    mut ahead: Lookahead,
    depth: Range<usize>,
    sums: &mut [f32],
) {
    let (words, scales, pitch) = (words(panel.width), panel.width / 2, inputs.len() / ROWS);
    let strips: &[[S::u32s; V]] = bytemuck::cast_slice(panel.bytes);
    for (strip, column) in strips.chunks_exact(words).zip((0..).step_by(V * S::F32_LANES)) {
        for start in depth.clone().step_by(BLOCK) {
            let weights = &strip[start / 2..depth.end.min(start + BLOCK) / 2];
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
            let scale = scales + start / BLOCK;
            for (row, totals) in totals.into_iter().enumerate() {
                let row_scale = F32::splat(simd, f32::from_bits(inputs[row * pitch + scale]));
                let sums = &mut sums[row * PANEL + column..][..V * S::F32_LANES];
                for (vector, total) in totals.into_iter().enumerate() {
                    let sums = &mut sums[vector * S::F32_LANES..];
                    let scales = F32 { simd, raw: simd.transmute_f32s_u32s(strip[scale][vector]) };
                    let total = F32 { simd, raw: simd.to_floats(total) } * scales;
                    total.mul_add(row_scale, F32::load(simd, sums)).store(sums);
                }
            }
        }
    }
}

/// Adds the products over `depth`, which starts on a block, to a task's sums.
///
/// # Safety
/// As [`Pairs::add_products`].
#[inline(always)]
unsafe fn multiply<S: Pairs, const V: usize>(simd: S, task: &mut Task, depth: Range<usize>) {
    let tiles = task.inputs.chunks_exact(ROWS * task.pitch);
    let panel = task.panel;
    let ahead = Lookahead::new(task, depth.start, size_of::<[S::u32s; V]>());
    for (index, (inputs, sums)) in tiles.zip(task.sums.chunks_exact_mut(ROWS * PANEL)).enumerate() {
        // SAFETY: the caller's promise.
        unsafe {
            fitted!(
                task.rows - index * ROWS,
                add_tile::<V>(simd, inputs, panel, ahead.of_tile(index), depth.clone(), sums)
            );
        }
    }
}

/// Adds the products over a depth to a task's sums.
pub(super) type Kernel = fn(Isa, &mut Task, Range<usize>);

/// The product for an instruction set on which it beats f32.
pub(super) fn kernel(isa: Isa) -> Option<Kernel> {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512Vnni(_) | Isa::Avx2(_) => Some(x86::multiply),
        #[cfg(test)]
        Isa::PortableWide => Some(|_, task, depth| {
            // SAFETY: it needs no instruction.
            unsafe { multiply::<_, 4>(pulp::Scalar512b, task, depth) }
        }),
        _ => None,
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::_mm512_dpwssd_epi32;
    use std::ops::Range;

    use pulp::cast;
    use pulp::x86::{V3, V4};

    use super::{Isa, Pairs, Task};

    impl Pairs for V3 {
        #[inline(always)]
        unsafe fn add_products(self, sums: Self::u32s, a: Self::u32s, b: Self::u32s) -> Self::u32s {
            let products = self.avx2._mm256_madd_epi16(cast(a), cast(b));
            cast(self.avx2._mm256_add_epi32(cast(sums), products))
        }

        #[inline(always)]
        fn to_floats(self, sums: Self::u32s) -> Self::f32s {
            cast(self.avx._mm256_cvtepi32_ps(cast(sums)))
        }
    }

    impl Pairs for V4 {
        #[inline(always)]
        unsafe fn add_products(self, sums: Self::u32s, a: Self::u32s, b: Self::u32s) -> Self::u32s {
            // SAFETY: the caller's promise.
            cast(unsafe { _mm512_dpwssd_epi32(cast(sums), cast(a), cast(b)) })
        }

        #[inline(always)]
        fn to_floats(self, sums: Self::u32s) -> Self::f32s {
            cast(self.avx512f._mm512_cvtepi32_ps(cast(sums)))
        }
    }

    #[target_feature(enable = "avx2,fma")]
    fn with_avx2(simd: V3, task: &mut Task, depth: Range<usize>) {
        // SAFETY: `simd` proves the instruction.
        unsafe { super::multiply::<_, 2>(simd, task, depth) }
    }

    #[target_feature(enable = "avx512f,avx512vnni")]
    fn with_vnni(simd: V4, task: &mut Task, depth: Range<usize>) {
        // SAFETY: this function runs only where its features are.
        unsafe { super::multiply::<_, 4>(simd, task, depth) }
    }

    pub(super) fn multiply(isa: Isa, task: &mut Task, depth: Range<usize>) {
        match isa {
            // SAFETY: `Isa::available` makes this value only where the processor has VNNI.
            Isa::Avx512Vnni(simd) => unsafe { with_vnni(simd, task, depth) },
            // SAFETY: `simd` proves AVX2 and FMA.
            Isa::Avx2(simd) => unsafe { with_avx2(simd, task, depth) },
            _ => unreachable!("`kernel` gives this function only for those two"),
        }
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

    fn to_floats(self, sums: Self::u32s) -> Self::f32s {
        pulp::cast(pulp::cast::<_, [i32; 16]>(sums).map(|sum| sum as f32))
    }
}
