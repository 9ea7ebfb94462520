//! A matrix on its way to a device.

use super::ALIGN;
use crate::checkpoint::{Element, Format, QuantisedRow, Scheme, Tensor};

pub(crate) struct Matrix<'a> {
    /// The element type that its operands were made for. It holds all the values without rounding.
    pub element: Element,
    pub rows: usize,
    pub columns: usize,
    pub values: Values<'a>,
}

pub(crate) enum Values<'a> {
    /// A function that writes all of row i, padding included, as little-endian elements.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the selftest makes one"))]
    Rows(&'a (dyn Fn(usize, &mut [u8]) + Sync)),
    /// Seeded values that are made on the device, in bf16.
    Random(Random),
    /// Rows of tensors, each of which keeps its own format.
    Tensors {
        /// Their rows are as long as the matrix's.
        tensors: &'a [Tensor<'a>],
        /// For each row, its tensor and its row in that tensor. `None` is a row of zeros. The rows
        /// of a *band*, which are [`ALIGN`] in a run, come from tensors of one format.
        rows: &'a [Option<(usize, usize)>],
    },
}

impl Matrix<'_> {
    pub fn bands(&self) -> usize {
        self.rows.div_ceil(ALIGN)
    }

    /// The format of the rows from `band * ALIGN` on.
    pub fn format(&self, band: usize) -> Format {
        let Values::Tensors { tensors, rows } = self.values else {
            return Format::Plain(self.element);
        };
        let first = rows[band * ALIGN..].iter().take(ALIGN).flatten().next();
        tensors[first.map_or(0, |(tensor, _)| *tensor)].format()
    }

    pub fn has_quantised_rows(&self) -> bool {
        (0..self.bands()).any(|band| matches!(self.format(band), Format::Quantised(_)))
    }

    /// Whether all rows are stored in the matrix's element type.
    pub fn is_uniform(&self) -> bool {
        (0..self.bands()).all(|band| self.format(band) == Format::Plain(self.element))
    }

    /// Writes a row of a plain band, in that band's element type.
    pub fn read_plain(&self, row: usize, bytes: &mut [u8]) {
        match self.values {
            Values::Rows(fill) => fill(row, bytes),
            Values::Random(random) => {
                for (index, entry) in (row * self.columns..).zip(bytes.chunks_exact_mut(2)) {
                    entry.copy_from_slice(&random.at(index).to_le_bytes());
                }
            }
            Values::Tensors { tensors, rows } => match rows[row] {
                Some((tensor, row)) => match &tensors[tensor] {
                    Tensor::Plain { read, .. } => read(row, bytes),
                    Tensor::Quantised { .. } => unreachable!("a band has one format"),
                },
                None => bytes.fill(0),
            },
        }
    }

    /// Reads a row of a band that has this scheme.
    pub fn read_quantised(&self, row: usize, scheme: Scheme, to: &mut QuantisedRow) {
        let Values::Tensors { tensors, rows } = self.values else {
            unreachable!("only tensors are quantised")
        };
        match rows[row].map(|(tensor, row)| (&tensors[tensor], row)) {
            Some((Tensor::Quantised { scheme: own, read }, row)) if *own == scheme => read(row, to),
            Some(_) => unreachable!("a band has one format"),
            None => *to = QuantisedRow::new(scheme, self.columns),
        }
    }

    /// Gives a row of any format in f32.
    pub fn row_values(&self, row: usize) -> Vec<f32> {
        match self.format(row / ALIGN) {
            Format::Plain(element) => {
                let mut bytes = vec![0; self.columns * element.bytes()];
                self.read_plain(row, &mut bytes);
                bytes.chunks_exact(element.bytes()).map(|it| element.read(it)).collect()
            }
            Format::Quantised(scheme) => {
                let mut quantised = QuantisedRow::new(scheme, self.columns);
                self.read_quantised(row, scheme, &mut quantised);
                quantised.values(scheme).collect()
            }
        }
    }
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
