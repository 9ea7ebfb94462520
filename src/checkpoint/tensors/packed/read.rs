//! Reads the rows of a quantised weight whose parts have been checked.

use safetensors::Dtype;

use super::{Form, Packed, Packing, Parts};
use crate::checkpoint::tensors::rows::Rows;
use crate::checkpoint::tensors::store::{Entry, Store};
use crate::checkpoint::{Element, Levels, Offsets, QuantisedRow, Scaling, Scheme, Tensor};

/// Twice the values of the 4-bit floats, which makes them whole numbers. Their scales are halved.
pub(super) const FP4: Levels =
    Levels::Table([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]);
pub(super) const SCALE_TYPES: [Dtype; 6] =
    [Dtype::F32, Dtype::F16, Dtype::BF16, Dtype::F8_E4M3, Dtype::F8_E8M0, Dtype::U8];
/// Where a word of AWQ has each of its eight rows, in nibbles.
const AWQ_PLACES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];
/// [`Scheme::group`] is a multiple of this.
const GROUP_UNIT: usize = 16;

impl Packed {
    /// Gives the matrix, or that of one expert. `None` if there is no such matrix.
    pub fn tensor<'a>(&self, store: &'a Store, expert: Option<usize>) -> Option<Tensor<'a>> {
        let parts = match (expert, self.experts) {
            (Some(expert), Some(experts)) => self.parts.of_expert(expert, experts)?,
            (None, None) => self.parts.clone(),
            _ => return None,
        };
        let reader = Reader::new(store, &parts, self.form);
        let Form { columns, block: [_, group], is_scattered, .. } = self.form;
        if is_scattered {
            let groups = store.integers(parts.groups.as_ref()?)?;
            return Some(reader.widened(groups.into_iter().map(|it| it as usize).collect()));
        }
        if group < columns && !group.is_multiple_of(GROUP_UNIT) {
            return Some(reader.widened((0..columns).map(|column| column / group).collect()));
        }
        let is_f16 = parts.scales.dtype == Dtype::F16 && reader.divisor == 1.0;
        let scheme = Scheme {
            levels: reader.form.levels,
            group: group.next_multiple_of(GROUP_UNIT),
            scaling: if is_f16 { Scaling::F16 } else { Scaling::F32 },
            offsets: if parts.zeros.is_some() { Offsets::Zeros } else { Offsets::None },
        };
        let read = move |row, to: &mut QuantisedRow| {
            reader.read(row, &mut to.codes, &mut to.scales.values, &mut to.zeros);
        };
        Some(Tensor::Quantised { scheme, read: Box::new(read) })
    }
}

struct Reader<'a> {
    form: Form,
    packing: Packing,
    /// With AWQ, each of these holds eight rows.
    codes: Rows<'a>,
    code_type: Dtype,
    scales: Rows<'a>,
    scale_type: Dtype,
    divisor: f32,
    /// For each group of columns, the zero of each row of blocks.
    zeros: Vec<Vec<u8>>,
}

impl<'a> Reader<'a> {
    fn new(store: &'a Store, parts: &Parts, form: Form) -> Self {
        let Parts { packing, codes, scales, .. } = parts;
        let rows = |entry: &Entry, count| match packing {
            Packing::Rows | Packing::Blocks => Rows::new(store.bytes(entry), count),
            _ => Rows::transposed(store.bytes(entry), count, entry.dtype.bitsize() / 8),
        };
        let number = |entry: &Entry| entry.element().map(|it| it.read(store.bytes(entry).as_ref()));
        let divisor = parts.divisor.as_ref().and_then(number).unwrap_or(1.0);
        Self {
            form,
            packing: *packing,
            codes: rows(codes, if *packing == Packing::Awq { form.rows / 8 } else { form.rows }),
            code_type: codes.dtype,
            scales: rows(scales, form.grid()[0]),
            scale_type: scales.dtype,
            divisor: if form.levels == FP4 { 2.0 * divisor } else { divisor },
            zeros: parts.zeros.as_ref().map_or(Vec::new(), |it| zeros(store, it, *packing, &form)),
        }
    }

    /// `zeros` is empty if the weight has none.
    fn read(&self, row: usize, codes: &mut [u8], scales: &mut [f32], zeros: &mut [u8]) {
        let bits = self.form.levels.bits();
        if self.packing == Packing::Awq {
            let (words, shift) = (self.codes.row(row / 8).as_chunks().0, 4 * AWQ_PLACES[row % 8]);
            for (code, word) in codes.iter_mut().zip(words) {
                *code = (u32::from_le_bytes(*word) >> shift) as u8 & 15;
            }
        } else if self.code_type == Dtype::I8 {
            for (code, byte) in codes.iter_mut().zip(self.codes.row(row)) {
                *code = from_signed(*byte, bits);
            }
        } else {
            unpack(self.codes.row(row), bits, codes);
        }
        let block_row = row / self.form.block[0];
        let stored = self.scales.row(block_row).chunks_exact(self.scale_type.bitsize() / 8);
        for (scale, bytes) in scales.iter_mut().zip(stored) {
            *scale = read_scale(self.scale_type, bytes) / self.divisor;
        }
        for (zero, of_group) in zeros.iter_mut().zip(&self.zeros) {
            *zero = of_group[block_row];
        }
    }

    /// Gives the values in f32, for groups that no [`Scheme`] describes. `groups` has each column's.
    fn widened(self, groups: Vec<usize>) -> Tensor<'a> {
        let count = self.form.grid()[1];
        let read = move |row, to: &mut [u8]| {
            let (mut codes, mut scales, mut zeros) =
                (vec![0; groups.len()], vec![0.0; count], vec![0; count]);
            self.read(row, &mut codes, &mut scales, &mut zeros);
            for ((to, code), &group) in to.as_chunks_mut().0.iter_mut().zip(codes).zip(&groups) {
                let level = self.form.levels.of(code) - f32::from(zeros[group]);
                *to = (scales[group] * level).to_le_bytes();
            }
        };
        Tensor::Plain { element: Element::F32, read: Box::new(read) }
    }
}

/// Gives for each group of columns the zero of each row of blocks, as a code.
fn zeros(store: &Store, entry: &Entry, packing: Packing, form: &Form) -> Vec<Vec<u8>> {
    let ([rows, groups], bits) = (form.grid(), form.levels.bits());
    let stored = match packing {
        Packing::Awq | Packing::Gptq { .. } => Rows::new(store.bytes(entry), groups),
        _ => Rows::transposed(store.bytes(entry), groups, entry.dtype.bitsize() / 8),
    };
    let unpacked = |bytes: &[u8]| {
        let mut zeros = vec![0; rows];
        unpack(bytes, bits, &mut zeros);
        zeros
    };
    let of_group = |bytes: &[u8]| match packing {
        _ if entry.dtype == Dtype::I8 => bytes.iter().map(|&it| from_signed(it, bits)).collect(),
        Packing::Awq => {
            let nibbles = unpacked(bytes);
            (0..rows).map(|row| nibbles[row / 8 * 8 + AWQ_PLACES[row % 8]]).collect()
        }
        Packing::Gptq { lowers_zeros: true } if bits == 3 => {
            unpacked(bytes).into_iter().map(|zero| (zero + 1) % 8).collect()
        }
        // GPTQModel subtracts from whole words, so a zero of 0 has borrowed from its neighbour.
        Packing::Gptq { lowers_zeros: true } => {
            let ones = u32::MAX / ((1 << bits) - 1);
            let raise = |word: &[u8; 4]| u32::from_le_bytes(*word).wrapping_add(ones).to_le_bytes();
            unpacked(&bytes.as_chunks().0.iter().flat_map(raise).collect::<Vec<_>>())
        }
        _ => unpacked(bytes),
    };
    (0..groups).map(|group| of_group(stored.row(group))).collect()
}

/// Turns a signed byte that holds a number of so many bits into a code, which counts from the
/// lowest such number.
fn from_signed(byte: u8, bits: usize) -> u8 {
    byte.wrapping_add(1 << (bits - 1)) & u8::MAX >> (8 - bits)
}

/// Fills `codes` from a run of bits. The run may be longer.
fn unpack(bytes: &[u8], bits: usize, codes: &mut [u8]) {
    match bits {
        8 => codes.copy_from_slice(&bytes[..codes.len()]),
        4 if codes.len().is_multiple_of(2) => {
            for (pair, byte) in codes.as_chunks_mut().0.iter_mut().zip(bytes) {
                *pair = [byte & 15, byte >> 4];
            }
        }
        // Eight codes take as many bytes as one takes bits.
        _ => {
            for (eight, bytes) in codes.chunks_mut(8).zip(bytes.chunks(bits)) {
                let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
                for (index, code) in eight.iter_mut().enumerate() {
                    *code = (word >> (index * bits)) as u8 & u8::MAX >> (8 - bits);
                }
            }
        }
    }
}

/// Reads a number of one of the [`SCALE_TYPES`].
fn read_scale(dtype: Dtype, bytes: &[u8]) -> f32 {
    match (dtype, bytes[0]) {
        (Dtype::F32, _) => Element::F32.read(bytes),
        (Dtype::F16, _) => Element::F16.read(bytes),
        (Dtype::BF16, _) => Element::Bf16.read(bytes),
        (Dtype::F8_E4M3, code) => Levels::E4m3.of(code),
        // The others are a power of two, 2^(byte - 127), whose lowest is a subnormal f32.
        (_, 0) => f32::MIN_POSITIVE / 2.0,
        (_, u8::MAX) => f32::NAN,
        (_, exponent) => f32::from_bits(u32::from(exponent) << 23),
    }
}
