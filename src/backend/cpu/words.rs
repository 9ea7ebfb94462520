//! Vectors of 32-bit words, with the integer instructions that quantised weights need.

use std::ops::{Add, BitAnd, BitOr, Shl, Shr};

use bytemuck::{cast, pod_read_unaligned};
use pulp::Simd;

use super::lanes::F32;

/// What [`Simd`] lacks. A *half* is one of a word's two signed 16-bit integers.
pub(super) trait Integers: Simd {
    /// Reads a u16 for each lane, from the start of `bytes`.
    fn load_u16s(self, bytes: &[u8]) -> Self::u32s;

    /// Reads an i8 for each lane, from the start of `bytes`.
    fn load_i8s(self, bytes: &[u8]) -> Self::u32s;

    /// Reads a finite f16 for each lane, from the start of `bytes`.
    #[inline(always)]
    fn load_f16s(self, bytes: &[u8]) -> Self::f32s {
        (Words { simd: self, raw: self.load_u16s(bytes) } << 16).small_floats(5).raw
    }

    /// Converts signed words.
    fn to_floats(self, words: Self::u32s) -> Self::f32s;

    /// Moves the low byte of each half to the top of that half, with zeros below it.
    fn raise_low_bytes(self, halves: Self::u32s) -> Self::u32s;

    /// `round(a * b / 2¹⁵) + c` for each half.
    fn scale_halves(self, a: Self::u32s, b: Self::u32s, c: Self::u32s) -> Self::u32s;

    /// Replaces each byte, which is under 16, by its entry in the table.
    fn look_up(self, table: [u8; 16], bytes: Self::u32s) -> Self::u32s;
}

#[derive(Clone, Copy)]
pub(super) struct Words<S: Simd> {
    pub simd: S,
    pub raw: S::u32s,
}

impl<S: Integers> Words<S> {
    #[inline(always)]
    pub fn bits_of(F32 { simd, raw }: F32<S>) -> Self {
        Self { simd, raw: simd.transmute_u32s_f32s(raw) }
    }

    /// The floats that have these bits.
    #[inline(always)]
    pub fn reinterpreted(self) -> F32<S> {
        F32 { simd: self.simd, raw: self.simd.transmute_f32s_u32s(self.raw) }
    }

    /// The floats that are equal to these signed words.
    #[inline(always)]
    pub fn converted(self) -> F32<S> {
        F32 { simd: self.simd, raw: self.simd.to_floats(self.raw) }
    }

    /// Converts a finite float with so many bits of exponent, at the top of each word. No step has
    /// a subnormal f32, on which some processors are a hundred times slower.
    #[inline(always)]
    pub fn small_floats(self, exponent_bits: u32) -> F32<S> {
        let (simd, bias) = (self.simd, (1 << (exponent_bits - 1)) - 1);
        let moved = (self & 0x7fff_ffff) >> (8 - exponent_bits);
        let normal =
            (moved + Self { simd, raw: simd.splat_u32s((127 - bias) << 23) }).reinterpreted();
        // This is the value if the exponent is zero, and no less than `normal` otherwise.
        let least_normal = f32::from_bits((128 - bias) << 23);
        let subnormal = normal.mul_add(F32::splat(simd, 2.0), F32::splat(simd, -least_normal));
        let magnitude = F32 { simd, raw: simd.min_f32s(normal.raw, subnormal.raw) };
        (Self::bits_of(magnitude) | (self & 0x8000_0000)).reinterpreted()
    }
}

macro_rules! operators {
    ($(
        $operator:ident::$method:ident($other:ident: $type:ty, $simd:ident) =
            $simd_method:ident($raw:expr);
    )*) => {
        $(impl<S: Simd> $operator<$type> for Words<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $other: $type) -> Self {
                let $simd = self.simd;
                Self { raw: $simd.$simd_method(self.raw, $raw), ..self }
            }
        })*
    };
}

operators! {
    Add::add(other: Self, simd) = add_u32s(other.raw);
    BitOr::bitor(other: Self, simd) = or_u32s(other.raw);
    BitAnd::bitand(mask: u32, simd) = and_u32s(simd.splat_u32s(mask));
    Shl::shl(bits: u32, simd) = wrapping_dyn_shl_u32s(simd.splat_u32s(bits));
    Shr::shr(bits: u32, simd) = wrapping_dyn_shr_u32s(simd.splat_u32s(bits));
}

/// Implements the instructions as their manual states them, for vectors of so many words.
macro_rules! portable {
    ($simd:ty, $lanes:literal) => {
        impl Integers for $simd {
            #[inline(always)]
            fn load_u16s(self, bytes: &[u8]) -> Self::u32s {
                cast(pod_read_unaligned::<[u16; $lanes]>(&bytes[..2 * $lanes]).map(u32::from))
            }

            #[inline(always)]
            fn load_i8s(self, bytes: &[u8]) -> Self::u32s {
                cast(pod_read_unaligned::<[i8; $lanes]>(&bytes[..$lanes]).map(i32::from))
            }

            #[inline(always)]
            fn to_floats(self, words: Self::u32s) -> Self::f32s {
                cast(cast::<_, [i32; $lanes]>(words).map(|word| word as f32))
            }

            #[inline(always)]
            fn raise_low_bytes(self, halves: Self::u32s) -> Self::u32s {
                cast(cast::<_, [u16; 2 * $lanes]>(halves).map(|half| half << 8))
            }

            #[inline(always)]
            fn scale_halves(self, a: Self::u32s, b: Self::u32s, c: Self::u32s) -> Self::u32s {
                let [a, b, mut c]: [[i16; 2 * $lanes]; 3] = cast([a, b, c]);
                for ((a, b), c) in a.into_iter().zip(b).zip(&mut c) {
                    *c = c.wrapping_add(((i32::from(a) * i32::from(b) + (1 << 14)) >> 15) as i16);
                }
                cast(c)
            }

            #[inline(always)]
            fn look_up(self, table: [u8; 16], bytes: Self::u32s) -> Self::u32s {
                cast(cast::<_, [u8; 4 * $lanes]>(bytes).map(|byte| table[usize::from(byte & 15)]))
            }
        }
    };
}

portable!(pulp::Scalar128b, 4);
#[cfg(test)]
portable!(pulp::Scalar512b, 16);

#[cfg(target_arch = "x86_64")]
mod x86 {
    use bytemuck::{cast, pod_read_unaligned};
    use pulp::x86::{V3, V4};

    use super::Integers;

    impl Integers for V3 {
        #[inline(always)]
        fn load_u16s(self, bytes: &[u8]) -> Self::u32s {
            cast(self.avx2._mm256_cvtepu16_epi32(pod_read_unaligned(&bytes[..16])))
        }

        #[inline(always)]
        fn load_i8s(self, bytes: &[u8]) -> Self::u32s {
            let bytes = cast([pod_read_unaligned::<u64>(&bytes[..8]), 0]);
            cast(self.avx2._mm256_cvtepi8_epi32(bytes))
        }

        #[inline(always)]
        fn to_floats(self, words: Self::u32s) -> Self::f32s {
            cast(self.avx._mm256_cvtepi32_ps(cast(words)))
        }

        #[inline(always)]
        fn raise_low_bytes(self, halves: Self::u32s) -> Self::u32s {
            cast(self.avx2._mm256_slli_epi16::<8>(cast(halves)))
        }

        #[inline(always)]
        fn scale_halves(self, a: Self::u32s, b: Self::u32s, c: Self::u32s) -> Self::u32s {
            let products = self.avx2._mm256_mulhrs_epi16(cast(a), cast(b));
            cast(self.avx2._mm256_add_epi16(products, cast(c)))
        }

        #[inline(always)]
        fn look_up(self, table: [u8; 16], bytes: Self::u32s) -> Self::u32s {
            cast(self.avx2._mm256_shuffle_epi8(cast([table; 2]), cast(bytes)))
        }
    }

    impl Integers for V4 {
        #[inline(always)]
        fn load_u16s(self, bytes: &[u8]) -> Self::u32s {
            cast(self.avx512f._mm512_cvtepu16_epi32(pod_read_unaligned(&bytes[..32])))
        }

        #[inline(always)]
        fn load_i8s(self, bytes: &[u8]) -> Self::u32s {
            cast(self.avx512f._mm512_cvtepi8_epi32(pod_read_unaligned(&bytes[..16])))
        }

        #[inline(always)]
        fn load_f16s(self, bytes: &[u8]) -> Self::f32s {
            cast(self.avx512f._mm512_cvtph_ps(pod_read_unaligned(&bytes[..32])))
        }

        #[inline(always)]
        fn to_floats(self, words: Self::u32s) -> Self::f32s {
            cast(self.avx512f._mm512_cvtepi32_ps(cast(words)))
        }

        #[inline(always)]
        fn raise_low_bytes(self, halves: Self::u32s) -> Self::u32s {
            cast(self.avx512bw._mm512_slli_epi16::<8>(cast(halves)))
        }

        #[inline(always)]
        fn scale_halves(self, a: Self::u32s, b: Self::u32s, c: Self::u32s) -> Self::u32s {
            let products = self.avx512bw._mm512_mulhrs_epi16(cast(a), cast(b));
            cast(self.avx512bw._mm512_add_epi16(products, cast(c)))
        }

        #[inline(always)]
        fn look_up(self, table: [u8; 16], bytes: Self::u32s) -> Self::u32s {
            cast(self.avx512bw._mm512_shuffle_epi8(cast([table; 4]), cast(bytes)))
        }
    }
}
