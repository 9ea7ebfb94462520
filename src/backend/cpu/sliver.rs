//! How a weight with quantised rows, or with rows of several formats, is stored.
//!
//! A *sliver* is as many outputs as a vector has lanes, all of one format. It is their
//! [packed rows](crate::backend::packed), interleaved: the item at byte `at` of each row becomes
//! one vector at byte `at * lanes`. A lane then unpacks its own output, and none needs another's
//! data.

use bytemuck::Pod;

use super::fixed::{self, BLOCK};
use super::gains::choose_gains;
use super::isa::vectorize;
use super::weight::widen;
use super::{Array, Cpu};
use crate::backend::packed::{RowLayout, factor_element, move_nan_to_scales, planes};
use crate::backend::{ALIGN, Matrix};
use crate::checkpoint::{Element, Format, Levels, QuantisedRow, Scheme};
use crate::error::Result;

/// The kinds of code are the numbers of bits for integers, and these two. In each, the four low
/// bits of the kind are the number of bits.
pub(super) const TABLE: usize = 16 + 4;
pub(super) const FLOATS: usize = 16 + 8;

/// How the codes of a scheme unpack. A code becomes a signed byte, which is its level less
/// `centre`, divided by `step`. The step is a power of two that lets the byte's whole range be
/// used.
#[derive(Clone, Copy)]
pub(super) struct Coding {
    pub scheme: Scheme,
    pub kind: usize,
    pub step: f32,
    pub centre: f32,
    /// The bytes of a table's codes.
    pub table: [u8; 16],
}

impl Coding {
    fn new(scheme: Scheme) -> Self {
        let floats = Self { scheme, kind: FLOATS, step: 1.0, centre: 0.0, table: [0; 16] };
        match scheme.levels {
            Levels::Integers { bits, middle } => Self {
                kind: bits.into(),
                step: f32::from(1u16 << bits) / 256.0,
                centre: f32::from(1u8 << (bits - 1)) - f32::from(middle),
                ..floats
            },
            Levels::Table(levels) => {
                let fits = |shift: &u8| levels.iter().all(|&it| it << shift >> shift == it);
                let shift = (0..8).rfind(fits).unwrap_or(0);
                let table = levels.map(|level| (level << shift) as u8);
                Self { kind: TABLE, step: 1.0 / f32::from(1u8 << shift), table, ..floats }
            }
            Levels::E4m3 => floats,
        }
    }

    /// Rewrites a row's codes as the unpacking expects them. Integers become two's complement. The
    /// middle two of every four change places, so that a word's low bytes are one pair of inputs
    /// and its high bytes the next.
    fn prepare(&self, codes: &mut [u8]) {
        let sign = if self.kind <= 8 { 1 << (self.kind - 1) } else { 0 };
        for quad in codes.as_chunks_mut().0 {
            let [a, b, c, d] = *quad;
            *quad = [a ^ sign, c ^ sign, b ^ sign, d ^ sign];
        }
    }
}

/// What the slivers of one format have in common. Places and sizes are those in one output's row.
pub(super) struct SliverLayout {
    pub row: RowLayout,
    /// How the codes unpack, unless the format is plain.
    pub coding: Option<Coding>,
    /// Where a quantised row has its *gains*, in fixed point: a bf16 for each [`BLOCK`] of inputs,
    /// by which the block's weights are multiplied to become 16-bit integers.
    pub gains: usize,
    pub bytes: usize,
}

impl SliverLayout {
    pub fn new(format: Format, inputs: usize, is_fixed: bool) -> Self {
        let row = RowLayout::new(format, inputs);
        let gains = row.used.next_multiple_of(2);
        let (coding, bytes) = match format {
            Format::Plain(_) if is_fixed => (None, 4 * fixed::words(inputs)),
            Format::Plain(_) => (None, row.used),
            Format::Quantised(scheme) => {
                let blocks = if is_fixed { inputs.div_ceil(BLOCK) } else { 0 };
                (Some(Coding::new(scheme)), (gains + 2 * blocks).next_multiple_of(4))
            }
        };
        Self { row, coding, gains, bytes }
    }

    /// The stretches of a quantised row: each one's start, the size of its items, and their number.
    fn stretches(&self, scheme: Scheme, row: &QuantisedRow) -> Vec<[usize; 3]> {
        let RowLayout { columns, scales, minimums, zeros, .. } = self.row;
        let plane = |(width, below): (usize, usize)| {
            let size = if width == 1 { 2 } else { 4 };
            [columns * below / 8, size, columns * width / 8 / size]
        };
        let mut stretches: Vec<_> = planes(scheme.levels.bits()).map(plane).collect();
        for (places, factors) in [(scales, &row.scales), (minimums, &row.minimums)] {
            stretches.push([places.values, factor_element(scheme).bytes(), factors.values.len()]);
            stretches.push([places.multiples, 1, factors.multiples.len()]);
        }
        stretches.push([zeros, 1, row.zeros.len()]);
        stretches
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sliver<'a> {
    pub layout: &'a SliverLayout,
    pub bytes: &'a [u8],
}

/// Writes items of `size` bytes as one column of a matrix that has so many columns.
pub(super) fn scatter(size: usize, items: &[u8], matrix: &mut [u8], column: usize, columns: usize) {
    fn of<T: Pod>(items: &[u8], matrix: &mut [u8], column: usize, columns: usize) {
        let lines = bytemuck::cast_slice_mut::<u8, T>(matrix).chunks_exact_mut(columns);
        lines.zip(bytemuck::cast_slice(items)).for_each(|(line, &item)| line[column] = item);
    }
    match size {
        1 => of::<u8>(items, matrix, column, columns),
        2 => of::<[u8; 2]>(items, matrix, column, columns),
        _ => of::<[u8; 4]>(items, matrix, column, columns),
    }
}

impl Cpu {
    /// Writes the plain rows from `first` on as the first `count` columns of a sliver or a strip,
    /// which has `columns` in all. Their values are of this element type, or else in fixed point.
    pub(super) fn pack_plain(
        &self,
        matrix: &Matrix,
        element: Element,
        [first, count, columns]: [usize; 3],
        to: &mut [u8],
    ) -> Result<()> {
        let inputs = matrix.columns;
        let mut row = Array::zeros(inputs * element.bytes())?;
        let (mut values, mut words) = (vec![0.0; inputs], vec![0; fixed::words(inputs)]);
        for column in 0..count {
            matrix.read_plain(first + column, &mut row);
            if self.is_fixed() {
                vectorize!(self.isa, |simd| {
                    widen(element, &row, &mut values);
                    fixed::encode(simd, &values, &mut words);
                });
                scatter(4, bytemuck::cast_slice(&words), to, column, columns);
            } else {
                scatter(element.bytes(), &row, to, column, columns);
            }
        }
        Ok(())
    }

    /// Fills a zeroed sliver with the rows from `first` on, one for each entry of `bias`.
    ///
    /// The unpacking takes every weight to be finite. A row that has another is left zero and gets
    /// a bias of NaN, which spoils its products as the weight would.
    pub(super) fn pack_sliver(
        &self,
        matrix: &Matrix,
        first: usize,
        layout: &SliverLayout,
        bytes: &mut [u8],
        bias: &mut [f32],
    ) -> Result<()> {
        let lanes = bias.len();
        assert!(
            first % ALIGN + lanes <= ALIGN && matrix.format(first / ALIGN) == layout.row.format
        );
        let scheme = match layout.row.format {
            Format::Plain(element) => {
                return self.pack_plain(matrix, element, [first, lanes, lanes], bytes);
            }
            Format::Quantised(scheme) => scheme,
        };
        let coding = Coding::new(scheme);
        let mut row = QuantisedRow::new(scheme, matrix.columns);
        let (stretches, mut packed) = (layout.stretches(scheme, &row), vec![0; layout.row.bytes]);
        for (lane, bias) in bias.iter_mut().enumerate() {
            matrix.read_quantised(first + lane, scheme, &mut row);
            move_nan_to_scales(scheme, &mut row);
            if !row.scales.values.iter().chain(&row.minimums.values).all(|it| it.is_finite()) {
                *bias = f32::NAN;
                continue;
            }
            coding.prepare(&mut row.codes);
            layout.row.pack_row(scheme, &row, &mut packed);
            for &[start, size, items] in &stretches {
                let to = &mut bytes[start * lanes..][..size * items * lanes];
                scatter(size, &packed[start..][..size * items], to, lane, lanes);
            }
        }
        if self.is_fixed() {
            let (bytes, gains) = bytes.split_at_mut(layout.gains * lanes);
            choose_gains(self.isa, Sliver { layout, bytes }, bytemuck::cast_slice_mut(gains));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::{Offsets, Scaling};

    #[test]
    fn row_is_about_as_long_as_in_a_gguf_file() {
        const INPUTS: usize = 2048;
        // These are Q8_0, Q5_0, Q6_K, Q4_K, Q3_K and Q2_K, each with its file's bytes for 256
        // weights. Only the last is over a tenth longer here, since its file has four bits for each
        // factor.
        for (bits, group, scaling, offsets, in_file, most) in [
            (8, 32, Scaling::F16, Offsets::None, 272, 1.1),
            (5, 32, Scaling::F16, Offsets::None, 176, 1.1),
            (6, 16, Scaling::Nested, Offsets::None, 210, 1.1),
            (4, 32, Scaling::Nested, Offsets::Minimums, 144, 1.1),
            (3, 16, Scaling::Nested, Offsets::None, 110, 1.1),
            (2, 16, Scaling::Nested, Offsets::Minimums, 84, 1.25),
        ] {
            let scheme =
                Scheme { levels: Levels::Integers { bits, middle: 0 }, group, scaling, offsets };
            let layout = SliverLayout::new(Format::Quantised(scheme), INPUTS, true);
            let longest = layout.bytes.max(layout.row.bytes);
            assert!(
                longest as f64 <= most * (INPUTS / 256 * in_file) as f64,
                "{scheme:?}: {longest}"
            );
        }
    }
}
