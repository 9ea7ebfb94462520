//! The ways in which a GGUF file stores a tensor's numbers. The layouts are those of ggml.

use half::f16;

use crate::checkpoint::{Element, Levels, Offsets, QuantisedRow, SUPERBLOCK, Scaling, Scheme};

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Plain(Element),
    Blocks(&'static Blocks),
}

/// A quantised type. A row is a run of blocks, each with its own scales and codes.
pub(super) struct Blocks {
    pub scheme: Scheme,
    bytes: usize,
    /// Gets one block and its index in the row. The row's codes are zero to begin with.
    unpack: fn(&[u8], usize, &mut QuantisedRow),
}

/// Each of ggml's types by its number, with its name and, if it is supported, its encoding.
const TYPES: [(u32, &str, Option<Encoding>); 36] = [
    (0, "F32", Some(Encoding::Plain(Element::F32))),
    (1, "F16", Some(Encoding::Plain(Element::F16))),
    (30, "BF16", Some(Encoding::Plain(Element::Bf16))),
    (8, "Q8_0", Some(Encoding::Blocks(&Q8_0))),
    (2, "Q4_0", Some(Encoding::Blocks(&Q4_0))),
    (3, "Q4_1", Some(Encoding::Blocks(&Q4_1))),
    (6, "Q5_0", Some(Encoding::Blocks(&Q5_0))),
    (7, "Q5_1", Some(Encoding::Blocks(&Q5_1))),
    (10, "Q2_K", Some(Encoding::Blocks(&Q2_K))),
    (11, "Q3_K", Some(Encoding::Blocks(&Q3_K))),
    (12, "Q4_K", Some(Encoding::Blocks(&Q4_K))),
    (13, "Q5_K", Some(Encoding::Blocks(&Q5_K))),
    (14, "Q6_K", Some(Encoding::Blocks(&Q6_K))),
    (20, "IQ4_NL", Some(Encoding::Blocks(&IQ4_NL))),
    (23, "IQ4_XS", Some(Encoding::Blocks(&IQ4_XS))),
    (39, "MXFP4", Some(Encoding::Blocks(&MXFP4))),
    (9, "Q8_1", None),
    (15, "Q8_K", None),
    (16, "IQ2_XXS", None),
    (17, "IQ2_XS", None),
    (18, "IQ3_XXS", None),
    (19, "IQ1_S", None),
    (21, "IQ3_S", None),
    (22, "IQ2_S", None),
    (24, "I8", None),
    (25, "I16", None),
    (26, "I32", None),
    (27, "I64", None),
    (28, "F64", None),
    (29, "IQ1_M", None),
    (34, "TQ1_0", None),
    (35, "TQ2_0", None),
    (40, "NVFP4", None),
    (41, "Q1_0", None),
    (42, "Q2_0", None),
    (43, "F8_E4M3", None),
];

impl Encoding {
    /// Finds the type with this number. The error completes a sentence about a tensor.
    pub fn numbered(number: u32) -> Result<Self, String> {
        let known = TYPES.iter().find(|it| it.0 == number);
        known.and_then(|it| it.2).ok_or_else(|| {
            let own = match known {
                Some((_, name, _)) => format!("the type {name}, which is not supported"),
                None => format!("the unknown type {number}"),
            };
            let supported = Vec::from_iter(TYPES.iter().filter_map(|it| it.2.and(Some(it.1))));
            format!("has {own}; use a file that has only these types: {}", supported.join(", "))
        })
    }

    /// The size of a row, or `None` if so many columns are no whole number of blocks.
    pub fn row_bytes(self, columns: usize) -> Option<usize> {
        let (weights, bytes) = match self {
            Self::Plain(element) => (1, element.bytes()),
            Self::Blocks(Blocks { scheme, bytes, .. }) => {
                (if scheme.scaling == Scaling::Nested { SUPERBLOCK } else { BLOCK }, *bytes)
            }
        };
        (columns / weights).checked_mul(bytes).filter(|_| columns.is_multiple_of(weights))
    }
}

impl Blocks {
    pub fn read_row(&self, bytes: &[u8], row: &mut QuantisedRow) {
        row.codes.fill(0);
        for (index, block) in bytes.chunks_exact(self.bytes).enumerate() {
            (self.unpack)(block, index, row);
        }
    }
}

/// The number of weights in a block of the types whose scales are not nested.
const BLOCK: usize = 32;

const fn flat(levels: Levels, offsets: Offsets) -> Scheme {
    Scheme { levels, group: BLOCK, scaling: Scaling::F16, offsets }
}

const fn nested(levels: Levels, group: usize, offsets: Offsets) -> Scheme {
    Scheme { levels, group, scaling: Scaling::Nested, offsets }
}

const fn signed(bits: u8) -> Levels {
    Levels::Integers { bits, middle: 1 << (bits - 1) }
}

const fn unsigned(bits: u8) -> Levels {
    Levels::Integers { bits, middle: 0 }
}

const NON_LINEAR: Levels =
    Levels::Table([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]);

/// The values of a 4-bit float, doubled so that they are integers.
const DOUBLED_FP4: Levels =
    Levels::Table([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]);

fn half_at(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// Gives the `N` entries of a row's list that belong to the block with this index.
fn share<const N: usize, T>(list: &mut [T], index: usize) -> &mut [T; N] {
    &mut list.as_chunks_mut().0[index]
}

/// Adds a field of `BITS` bits to each code, `shift` places up. The bytes come in runs of `RUN`. A
/// run's lowest fields belong to as many consecutive codes, its next fields to the next codes, and
/// so on.
#[inline(always)]
fn add_fields<const BITS: usize, const RUN: usize>(bytes: &[u8], shift: u8, codes: &mut [u8]) {
    for (run, codes) in bytes.as_chunks::<RUN>().0.iter().zip(codes.chunks_mut(RUN * 8 / BITS)) {
        for (field, codes) in codes.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            for (code, byte) in codes.iter_mut().zip(run) {
                *code |= (byte >> (field * BITS) & ((1 << BITS) - 1)) << shift;
            }
        }
    }
}

const Q8_0: Blocks = Blocks {
    scheme: flat(signed(8), Offsets::None),
    bytes: 34,
    unpack: |block, index, row| {
        row.scales.values[index] = half_at(block, 0);
        for (code, byte) in share::<BLOCK, _>(&mut row.codes, index).iter_mut().zip(&block[2..34]) {
            *code = byte ^ 0x80;
        }
    },
};

/// Reads the scale with which a small block starts, and the 4-bit fields with which it ends.
fn scale_and_nibbles(block: &[u8], index: usize, row: &mut QuantisedRow) {
    row.scales.values[index] = half_at(block, 0);
    add_fields::<4, 16>(&block[block.len() - 16..], 0, share::<BLOCK, _>(&mut row.codes, index));
}

const Q4_0: Blocks =
    Blocks { scheme: flat(signed(4), Offsets::None), bytes: 18, unpack: scale_and_nibbles };

const IQ4_NL: Blocks = Blocks { scheme: flat(NON_LINEAR, Offsets::None), ..Q4_0 };

const Q4_1: Blocks = Blocks {
    scheme: flat(unsigned(4), Offsets::Minimums),
    bytes: 20,
    unpack: |block, index, row| {
        scale_and_nibbles(block, index, row);
        // This type adds its offset, where the K-quants subtract theirs.
        row.minimums.values[index] = -half_at(block, 2);
    },
};

const Q5_0: Blocks = Blocks {
    scheme: flat(signed(5), Offsets::None),
    bytes: 22,
    unpack: |block, index, row| {
        scale_and_nibbles(block, index, row);
        add_fields::<1, 1>(&block[2..6], 4, share::<BLOCK, _>(&mut row.codes, index));
    },
};

const Q5_1: Blocks = Blocks {
    scheme: flat(unsigned(5), Offsets::Minimums),
    bytes: 24,
    unpack: |block, index, row| {
        (Q4_1.unpack)(block, index, row);
        add_fields::<1, 1>(&block[4..8], 4, share::<BLOCK, _>(&mut row.codes, index));
    },
};

const MXFP4: Blocks = Blocks {
    scheme: Scheme { scaling: Scaling::F32, ..flat(DOUBLED_FP4, Offsets::None) },
    bytes: 17,
    unpack: |block, index, row| {
        // The scale is 2^(e - 127), and it is halved here because the levels are doubled.
        let exponent = u32::from(block[0]);
        let bits = if exponent < 2 { 1 << (21 + exponent) } else { (exponent - 1) << 23 };
        row.scales.values[index] = f32::from_bits(bits);
        add_fields::<4, 16>(&block[1..], 0, share::<BLOCK, _>(&mut row.codes, index));
    },
};

const Q2_K: Blocks = Blocks {
    scheme: nested(unsigned(2), 16, Offsets::Minimums),
    bytes: 84,
    unpack: |block, index, row| {
        *share::<16, _>(&mut row.scales.multiples, index) =
            std::array::from_fn(|group| (block[group] & 15) as i8);
        *share::<16, _>(&mut row.minimums.multiples, index) =
            std::array::from_fn(|group| (block[group] >> 4) as i8);
        add_fields::<2, 32>(&block[16..80], 0, share::<SUPERBLOCK, _>(&mut row.codes, index));
        row.scales.values[index] = half_at(block, 80);
        row.minimums.values[index] = half_at(block, 82);
    },
};

const Q3_K: Blocks = Blocks {
    scheme: nested(signed(3), 16, Offsets::None),
    bytes: 110,
    unpack: |block, index, row| {
        let codes = share::<SUPERBLOCK, _>(&mut row.codes, index);
        add_fields::<1, 32>(&block[..32], 2, codes);
        add_fields::<2, 32>(&block[32..96], 0, codes);
        let mut multiples = [0; 16];
        add_fields::<4, 8>(&block[96..104], 0, &mut multiples);
        add_fields::<2, 4>(&block[104..108], 4, &mut multiples);
        *share(&mut row.scales.multiples, index) = multiples.map(|it| it as i8 - 32);
        row.scales.values[index] = half_at(block, 108);
    },
};

const Q4_K: Blocks = Blocks {
    scheme: nested(unsigned(4), 32, Offsets::Minimums),
    bytes: 144,
    unpack: |block, index, row| {
        row.scales.values[index] = half_at(block, 0);
        row.minimums.values[index] = half_at(block, 2);
        // A multiple has six bits. The first four scales and minimums have a byte each. The others
        // have half a byte, and the two bits that are left over in one of those bytes.
        let packed = &block[4..16];
        for (side, factors) in [&mut row.scales, &mut row.minimums].into_iter().enumerate() {
            let multiples = share::<8, _>(&mut factors.multiples, index);
            for group in 0..4 {
                let (byte, nibble) = (packed[4 * side + group], packed[8 + group] >> (4 * side));
                multiples[group] = (byte & 63) as i8;
                multiples[4 + group] = (nibble & 15 | byte >> 6 << 4) as i8;
            }
        }
        let codes = share::<SUPERBLOCK, _>(&mut row.codes, index);
        add_fields::<4, 32>(&block[block.len() - 128..], 0, codes);
    },
};

const Q5_K: Blocks = Blocks {
    scheme: nested(unsigned(5), 32, Offsets::Minimums),
    bytes: 176,
    unpack: |block, index, row| {
        (Q4_K.unpack)(block, index, row);
        add_fields::<1, 32>(&block[16..48], 4, share::<SUPERBLOCK, _>(&mut row.codes, index));
    },
};

const Q6_K: Blocks = Blocks {
    scheme: nested(signed(6), 16, Offsets::None),
    bytes: 210,
    unpack: |block, index, row| {
        let codes = share::<SUPERBLOCK, _>(&mut row.codes, index);
        add_fields::<4, 64>(&block[..128], 0, codes);
        add_fields::<2, 32>(&block[128..192], 4, codes);
        *share::<16, _>(&mut row.scales.multiples, index) =
            std::array::from_fn(|group| block[192 + group] as i8);
        row.scales.values[index] = half_at(block, 208);
    },
};

const IQ4_XS: Blocks = Blocks {
    scheme: nested(NON_LINEAR, 32, Offsets::None),
    bytes: 136,
    unpack: |block, index, row| {
        row.scales.values[index] = half_at(block, 0);
        let mut multiples = [0; 8];
        add_fields::<2, 1>(&block[2..4], 4, &mut multiples);
        add_fields::<4, 1>(&block[4..8], 0, &mut multiples);
        *share(&mut row.scales.multiples, index) = multiples.map(|it| it as i8 - 32);
        add_fields::<4, 16>(&block[8..], 0, share::<SUPERBLOCK, _>(&mut row.codes, index));
    },
};
