//! The exponential, for the softmax, the gate and the soft cap.

use std::f32::consts::{LN_2, LOG2_E};

use pulp::Simd;

use super::lanes::F32;

/// Added to a small number, it leaves the nearest integer in the low bits of the sum.
pub(super) const ROUNDER: f32 = (3 << 22) as f32;

/// The least exponent. Its power of two vanishes in any sum, yet its products are not subnormal.
const LEAST_EXPONENT: f32 = -100.0;
const GREATEST_EXPONENT: f32 = 126.0;

/// 2ˣ to f32's accuracy: exactly 1 at 0, zero far below, finite far above, and NaN for NaN.
#[inline(always)]
pub(super) fn exp2<S: Simd>(x: F32<S>) -> F32<S> {
    let simd = x.simd;
    let (least, greatest) = (simd.splat_f32s(LEAST_EXPONENT), simd.splat_f32s(GREATEST_EXPONENT));
    let x =
        F32 { simd, raw: simd.select_f32s(simd.less_than_f32s(greatest, x.raw), greatest, x.raw) };
    // With the exponent's bias in it, the integer needs only a shift to become its power of two.
    let rounder = F32::splat(simd, ROUNDER + 127.0);
    let whole = x + rounder;
    let bits = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(whole.raw), simd.splat_u32s(23));
    let rest = (x - (whole - rounder)) * F32::splat(simd, LN_2);
    let mut series = F32::splat(simd, 1.0 / 5040.0);
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series.mul_add(rest, F32::splat(simd, 1.0 / factorial));
    }
    let power = simd.mul_f32s(series.raw, simd.transmute_f32s_u32s(bits));
    F32 {
        simd,
        raw: simd.select_f32s(simd.less_than_f32s(x.raw, least), simd.splat_f32s(0.0), power),
    }
}

/// `cap * tanh(x / cap)`, to f32's accuracy.
#[inline(always)]
pub(super) fn soft_cap<S: Simd>(x: F32<S>, cap: f32) -> F32<S> {
    let simd = x.simd;
    let (y, one) = (x * F32::splat(simd, cap.recip()), F32::splat(simd, 1.0));
    let power = exp2(y * F32::splat(simd, 2.0 * LOG2_E));
    let far = (power - one) / (power + one) * F32::splat(simd, cap);
    // Near zero that difference cancels, so Taylor's series takes over.
    let mut series = F32::splat(simd, 62.0 / 2835.0);
    for coefficient in [-17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0] {
        series = series.mul_add(y * y, F32::splat(simd, coefficient));
    }
    let is_near = simd.less_than_f32s(simd.abs_f32s(y.raw), simd.splat_f32s(0.3));
    F32 { simd, raw: simd.select_f32s(is_near, (x * series).raw, far.raw) }
}
