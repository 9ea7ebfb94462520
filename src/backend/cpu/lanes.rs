//! Vectors with operators, so that a kernel reads like its formula.

use std::ops::{Add, Div, Mul, Sub};

use pulp::Simd;

macro_rules! lanes {
    (
        $name:ident, $scalar:ty, $raw:ident, $lanes:ident, $splat:ident, $fma:ident,
        $($operator:ident::$method:ident = $simd_method:ident),*
    ) => {
        #[derive(Clone, Copy)]
        pub(super) struct $name<S: Simd> {
            pub simd: S,
            pub raw: S::$raw,
        }

        impl<S: Simd> $name<S> {
            pub const LANES: usize = S::$lanes;

            #[inline(always)]
            pub fn splat(simd: S, value: $scalar) -> Self {
                Self { simd, raw: simd.$splat(value) }
            }

            /// Reads the start of `values`.
            #[inline(always)]
            pub fn load(simd: S, values: &[$scalar]) -> Self {
                let bytes = bytemuck::cast_slice(&values[..Self::LANES]);
                Self { simd, raw: bytemuck::pod_read_unaligned(bytes) }
            }

            /// Writes the start of `values`.
            #[inline(always)]
            pub fn store(self, values: &mut [$scalar]) {
                let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values[..Self::LANES]);
                bytes.copy_from_slice(bytemuck::bytes_of(&self.raw));
            }

            /// `self * factor + addend`, fused where that is fast.
            #[inline(always)]
            pub fn mul_add(self, factor: Self, addend: Self) -> Self {
                Self { raw: self.simd.$fma(self.raw, factor.raw, addend.raw), ..self }
            }
        }

        $(impl<S: Simd> $operator for $name<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self { raw: self.simd.$simd_method(self.raw, other.raw), ..self }
            }
        })*
    };
}

lanes! {
    F32, f32, f32s, F32_LANES, splat_f32s, mul_add_e_f32s,
    Add::add = add_f32s, Sub::sub = sub_f32s, Mul::mul = mul_f32s, Div::div = div_f32s
}

lanes! {
    F64, f64, f64s, F64_LANES, splat_f64s, mul_add_e_f64s,
    Add::add = add_f64s, Sub::sub = sub_f64s, Mul::mul = mul_f64s, Div::div = div_f64s
}

/// The most f64 lanes that a vector has, which is the number in AVX-512.
pub(super) const MOST_F64_LANES: usize = 8;

pub(super) fn f64_lanes<S: Simd>(_: S) -> usize {
    S::F64_LANES
}

impl<S: Simd> F64<S> {
    #[inline(always)]
    pub fn from_fn(simd: S, value: impl Fn(usize) -> f64) -> Self {
        let mut vector = Self::splat(simd, 0.0);
        for lane in 0..Self::LANES {
            *vector.lane_mut(lane) = value(lane);
        }
        vector
    }

    /// Reads the start of `values`.
    #[inline(always)]
    pub fn widen(simd: S, values: &[f32]) -> Self {
        let values = &values[..Self::LANES];
        Self::from_fn(simd, |lane| values[lane].into())
    }

    #[inline(always)]
    pub fn lane(&self, lane: usize) -> f64 {
        bytemuck::cast_slice(std::slice::from_ref(&self.raw))[lane]
    }

    #[inline(always)]
    pub fn lane_mut(&mut self, lane: usize) -> &mut f64 {
        &mut bytemuck::cast_slice_mut(std::slice::from_mut(&mut self.raw))[lane]
    }

    /// `addend - self * factor`, fused where that is fast.
    #[inline(always)]
    pub fn negate_mul_add(self, factor: Self, addend: Self) -> Self {
        Self { raw: self.simd.negate_mul_add_e_f64s(self.raw, factor.raw, addend.raw), ..self }
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self { raw: self.simd.sqrt_f64s(self.raw), ..self }
    }

    /// `if self > bound { then } else { otherwise }`, lane by lane.
    #[inline(always)]
    pub fn if_above(self, bound: Self, then: Self, otherwise: Self) -> Self {
        let above = self.simd.greater_than_f64s(self.raw, bound.raw);
        Self { raw: self.simd.select_f64s(above, then.raw, otherwise.raw), ..self }
    }
}
