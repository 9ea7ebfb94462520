//! Scales that take a tensor into f16's range without looking at its values.
//!
//! f16 keeps all 11 bits from 2⁻¹⁴ to 2¹⁶. Each tensor of a block has a bound that follows from the
//! weights alone, so dividing by one power of two rules out overflow, and rounds nothing. The bound
//! is far above the usual value, though, and if it is too far the usual values lose bits. Such a
//! tensor gets no scale here, and takes a slower form that needs none.

use crate::backend::Magnitude;

/// A bound is taken to at most this, which leaves a factor of two for rounding errors.
const TOP: f64 = (1 << 15) as f64;
/// How far a bound may be above the typical value. That value is then at least 2⁻⁸, which leaves a
/// factor of 64 for an estimate that was too high before it loses a bit.
const LOOSEST: f32 = (1 << 22) as f32;
/// Scales stay within this factor of 1, so that the product of two and the inverse of a third, which
/// cuBLAS takes as its α, is a normal f32.
const FARTHEST: f64 = (1u64 << 42) as f64;

/// The least power of two that is at least `x`, unless that is too far from 1.
fn power_above(x: f64) -> Option<f32> {
    (1.0 / FARTHEST..=FARTHEST).contains(&x).then(|| x.log2().ceil().exp2() as f32)
}

/// What a tensor is divided by to be stored in f16, if one scale serves all of it.
pub(super) fn fixed_scale(Magnitude { bound, typical }: Magnitude) -> Option<f32> {
    power_above(f64::from(bound) / TOP).filter(|_| bound <= typical * LOOSEST)
}

/// The power of two that takes a row's largest entry to [2¹⁴, 2¹⁵), near the top of f16's range.
pub(super) fn row_scale(largest: f32) -> f32 {
    // A row of zeros gets a scale whose inverse, times any scale of a group, is still finite.
    let exponent = largest.max(2f32.powi(-80)).to_bits() >> 23;
    f32::from_bits((exponent - 14) << 23)
}

/// What keys are divided by and queries multiplied by, if both then fit in f16. Their products, the
/// logits, need no scale.
///
/// It gives both the same bound. How loose that is does not matter: a softmax feels only the
/// absolute error of a logit, and a value too small for f16 changes its term by less than 2⁻⁹.
pub(super) fn key_scale(query_bound: f32, key_bound: f32) -> Option<f32> {
    let [queries, keys] = [query_bound, key_bound].map(f64::from);
    power_above((keys / queries).sqrt()).filter(|&scale| queries * f64::from(scale) <= TOP)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_scale_takes_the_bound_just_under_the_top() {
        for (bound, scale) in [(32768.0, 1.0), (32769.0, 2.0), (3.0, 1.0 / 8192.0)] {
            assert_eq!(fixed_scale(Magnitude { bound, typical: 1.0 }), Some(scale));
        }
    }

    #[test]
    fn loose_or_meaningless_bound_gives_no_scale() {
        for bound in [5e6, 0.0, 1e-30, f32::INFINITY, f32::NAN] {
            assert_eq!(fixed_scale(Magnitude { bound, typical: 1.0 }), None, "{bound}");
        }
    }

    #[test]
    fn queries_and_keys_share_the_range() {
        assert_eq!(key_scale(1.0 / 16.0, 1048576.0), Some(4096.0));
        for (queries, keys) in [(1e5, 1e5), (0.0, 1.0), (1.0, f32::NAN)] {
            assert_eq!(key_scale(queries, keys), None);
        }
    }
}
