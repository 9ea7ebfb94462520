//! The instruction sets that the CPU backend is compiled for, and the choice among them.

#[cfg(target_arch = "x86_64")]
use pulp::x86::{V3, V4};

/// An instruction set. Having a value proves that this processor has the instructions.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(V4),
    #[cfg(target_arch = "x86_64")]
    Avx512(V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(V3),
    /// Plain loops over 128 bits, which the compiler vectorises for the target.
    Portable,
    /// Plain loops over 512 bits, so that any machine tests the shapes that AVX-512 uses.
    #[cfg(test)]
    PortableWide,
}

impl Isa {
    /// Lists the instruction sets that this processor runs, the fastest first.
    pub fn available() -> Vec<Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            V4::try_new().filter(|_| is_x86_feature_detected!("avx512vnni")).map(Self::Avx512Vnni),
            #[cfg(target_arch = "x86_64")]
            V4::try_new().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            V3::try_new().map(Self::Avx2),
            Some(Self::Portable),
            #[cfg(test)]
            Some(Self::PortableWide),
        ];
        sets.into_iter().flatten().collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni(_) => "AVX-512 with VNNI",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "AVX2",
            Self::Portable => "portable",
            #[cfg(test)]
            Self::PortableWide => "portable, 512 bits",
        }
    }
}

/// The number of f32 values in a vector.
pub(super) const fn lanes_of<S: pulp::Simd>(_: S) -> usize {
    S::F32_LANES
}

/// Starts to bring the cache lines of so many bytes into the second-level cache. The address need
/// not be valid.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn prefetch<T>(start: *const T, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..bytes).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, and it faults at no address.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.cast::<i8>().wrapping_add(offset)) };
    }
}

/// Makes a closure a plain `FnOnce`. Any other is called through a shim that may not be inlined,
/// and then runs without the instruction set, many times slower.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn once<T, F: FnOnce() -> T>(closure: F) -> F {
    closure
}

/// Evaluates `$body` with `$simd` bound to a [`pulp::Simd`], compiled once for each instruction
/// set. Only inlined code gets the instructions, so what `$body` calls is `#[inline(always)]`, and
/// rayon goes outside.
macro_rules! vectorize {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::Isa::Avx512Vnni($simd)
            | $crate::backend::cpu::Isa::Avx512($simd) => {
                $simd.vectorize($crate::backend::cpu::isa::once(
                    #[inline(always)]
                    || $body,
                ))
            }
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::Isa::Avx2($simd) => {
                $simd.vectorize($crate::backend::cpu::isa::once(
                    #[inline(always)]
                    || $body,
                ))
            }
            $crate::backend::cpu::Isa::Portable => {
                let $simd = pulp::Scalar128b;
                $body
            }
            #[cfg(test)]
            $crate::backend::cpu::Isa::PortableWide => {
                let $simd = pulp::Scalar512b;
                $body
            }
        }
    };
}

pub(super) use vectorize;
