//! A matrix on its way to a device.

use crate::checkpoint::Element;

pub(crate) struct Matrix<'a> {
    pub element: Element,
    pub rows: usize,
    pub columns: usize,
    pub values: Values<'a>,
}

pub(crate) enum Values<'a> {
    /// A function that writes all of row i, padding included, as little-endian elements.
    Rows(&'a (dyn Fn(usize, &mut [u8]) + Sync)),
    /// Seeded values that are made on the device, in bf16.
    Random(Random),
}

/// Number `index` of SplitMix64's sequence, less its last shift, which changes only low bits.
pub(crate) fn split_mix(seed: u64, index: u64) -> u64 {
    let mut z = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb)
}

/// Seeded weights, for measuring a model's speed without having it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Random {
    pub seed: u64,
    pub amplitude: f32,
}

impl Random {
    /// Entry `index` of the row-major matrix, uniform within the amplitude.
    pub fn at(self, index: usize) -> half::bf16 {
        let signed = (split_mix(self.seed, index as u64) >> 32) as i32 >> 8;
        half::bf16::from_f32(signed as f32 / (1 << 23) as f32 * self.amplitude)
    }
}
