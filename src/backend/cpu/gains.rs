//! Chooses the factor that takes each block of a quantised row to [fixed point](super::fixed).

use bytemuck::Zeroable;

use super::Isa;
use super::fixed::{BLOCK, LARGEST_NORM};
use super::isa::vectorize;
use super::sliver::Sliver;
use super::unpack::{Unpacker, widen_sliver};
use super::words::Integers;

/// The largest 16-bit integer, less room for the three roundings of a weight.
const LARGEST_HALF: f32 = 32_760.0;

/// Gives each block of a quantised sliver the largest gain at which its norm is under
/// [`LARGEST_NORM`], and at which its weights, multipliers and addends are all 16-bit integers.
pub(super) fn choose_gains(isa: Isa, sliver: Sliver, gains: &mut [u16]) {
    vectorize!(isa, |simd| choose(simd, isa, sliver, gains));
}

#[inline(always)]
fn choose<S: Integers>(simd: S, isa: Isa, sliver: Sliver, gains: &mut [u16]) {
    let (columns, factors) = (sliver.layout.row.columns, &mut Zeroable::zeroed());
    let mut from = Unpacker::new(simd, sliver, factors).expect("the sliver is quantised");
    let mut weights = [simd.splat_f32s(0.0); BLOCK];
    for (start, gains) in (0..columns).step_by(BLOCK).zip(gains.chunks_exact_mut(S::F32_LANES)) {
        let inputs = start..columns.min(start + BLOCK);
        let weights = &mut weights[..inputs.len()];
        widen_sliver(isa, sliver, inputs.clone(), bytemuck::cast_slice_mut(weights), 1);
        let mut largest = simd.max_f32s(from.largest_factor(inputs), simd.splat_f32s(1e-30));
        for &weight in &*weights {
            largest = simd.max_f32s(largest, simd.abs_f32s(weight));
        }
        let inverse = simd.div_f32s(simd.splat_f32s(1.0), largest);
        let mut squares = simd.splat_f32s(0.0);
        for &weight in &*weights {
            let share = simd.mul_f32s(weight, inverse);
            squares = simd.mul_add_e_f32s(share, share, squares);
        }
        let most = simd.div_f32s(simd.splat_f32s(LARGEST_NORM), simd.sqrt_f32s(squares));
        let exact = [simd.mul_f32s(inverse, simd.min_f32s(most, simd.splat_f32s(LARGEST_HALF)))];
        for (gain, bits) in gains.iter_mut().zip(bytemuck::cast_slice::<_, u32>(&exact)) {
            // Cutting it to a bf16 can only make it smaller.
            *gain = (bits >> 16) as u16;
        }
    }
}
