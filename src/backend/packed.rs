//! A row of any format as one run of bytes, about as long as it was in its file. That is how a GPU
//! keeps quantised weights, and how the CPU keeps the embedding. `kernels/stored.cuh` reads it too.
//!
//! A quantised row has its codes first, and then its factors. Codes of 8 bits are bytes. Shorter
//! ones are cut into *planes* of 4, 2 and 1 bits, the lowest bits first, so that the codes of a
//! *unit* of 16 columns take one aligned load from each plane.

use half::f16;

use super::{ALIGN, Matrix};
use crate::checkpoint::{
    Element, Factors, Format, Levels, Offsets, QuantisedRow, SUPERBLOCK, Scaling, Scheme,
};

/// The widths of the planes that hold codes of so many bits, each with the code's bits below it.
pub(super) fn planes(bits: usize) -> impl Iterator<Item = (usize, usize)> {
    let widths = [8, 4, 2, 1].into_iter().filter(move |width| bits & width != 0);
    widths.map(move |width| (width, bits & !(2 * width - 1)))
}

/// The first bit of a column's part of its code, among a unit's bits in a plane. Shifting and
/// masking a word gives four neighbouring columns as its four bytes. The plane of single bits has
/// half a word, `half`, and its word is `half | half << 12`.
fn place(width: usize, column: usize) -> usize {
    let (quad, byte) = (column / 4, column % 4);
    if width == 1 {
        return byte % 2 * 8 + byte / 2 * 4 + quad;
    }
    let quads_in_word = 8 / width;
    quad / quads_in_word * 32 + byte * 8 + quad % quads_in_word * width
}

/// The element type of a scheme's [`Factors::values`].
pub(super) fn factor_element(scheme: Scheme) -> Element {
    if scheme.scaling == Scaling::F32 { Element::F32 } else { Element::F16 }
}

/// Writes one of [`Factors::values`], which its element type holds exactly.
fn write_factor(value: f32, to: &mut [u8]) {
    match to.len() {
        2 => to.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
        _ => to.copy_from_slice(&value.to_le_bytes()),
    }
}

/// Gives a NaN scale to each group that has an 8-bit float which is NaN. The products read those
/// floats by their bits, as numbers.
pub(super) fn move_nan_to_scales(scheme: Scheme, row: &mut QuantisedRow) {
    if scheme.levels != Levels::E4m3 {
        return;
    }
    let shared = if scheme.scaling == Scaling::Nested { SUPERBLOCK } else { scheme.group };
    for (codes, scale) in row.codes.chunks(shared).zip(&mut row.scales.values) {
        if codes.iter().fold(false, |any, code| any | (code & 0x7f == 0x7f)) {
            *scale = f32::NAN;
        }
    }
}

/// Where a row has its scales or its minimums, in bytes. What it lacks is at 0.
#[derive(Clone, Copy, Default)]
pub(super) struct FactorPlaces {
    pub values: usize,
    pub multiples: usize,
}

#[derive(Clone, Copy)]
pub(super) struct RowLayout {
    pub format: Format,
    pub columns: usize,
    pub scales: FactorPlaces,
    pub minimums: FactorPlaces,
    /// Where the zeros are, or 0 if there are none.
    pub zeros: usize,
    /// 2³¹ divided by the units in a group, rounded up.
    pub group_reciprocal: u32,
    /// The bytes that hold all that.
    pub used: usize,
    /// The length of a row, which is a multiple of 16.
    pub bytes: usize,
}

impl RowLayout {
    pub fn new(format: Format, columns: usize) -> Self {
        assert!(columns > 0 && columns.is_multiple_of(ALIGN));
        let (scales, minimums) = Default::default();
        let mut layout = Self {
            format,
            columns,
            scales,
            minimums,
            zeros: 0,
            group_reciprocal: 0,
            used: 0,
            bytes: 0,
        };
        let scheme = match format {
            Format::Plain(element) => {
                let bytes = columns * element.bytes();
                return Self { used: bytes, bytes, ..layout };
            }
            Format::Quantised(scheme) => scheme,
        };
        let group_units = scheme.group.min(columns) / ALIGN;
        // Beyond this, the product with the reciprocal could give a unit the wrong group.
        assert!(columns / ALIGN * group_units <= 1 << 31);
        layout.group_reciprocal = (1u32 << 31).div_ceil(group_units as u32);
        let mut end = (columns * scheme.levels.bits() / 8).next_multiple_of(4);
        let mut take = |is_needed: bool, bytes: usize| {
            let start = end;
            end += usize::from(is_needed) * bytes;
            if is_needed { start } else { 0 }
        };
        let (groups, is_nested) =
            (columns.div_ceil(scheme.group), scheme.scaling == Scaling::Nested);
        let values = if is_nested { columns.div_ceil(SUPERBLOCK) } else { groups };
        let value_bytes = values * factor_element(scheme).bytes();
        let has_minimums = scheme.offsets == Offsets::Minimums;
        layout.scales.values = take(true, value_bytes);
        layout.minimums.values = take(has_minimums, value_bytes);
        layout.scales.multiples = take(is_nested, groups);
        layout.minimums.multiples = take(is_nested && has_minimums, groups);
        layout.zeros = take(scheme.offsets == Offsets::Zeros, groups);
        Self { used: end, bytes: end.next_multiple_of(16), ..layout }
    }

    #[inline(always)]
    pub fn group_of(&self, unit: usize) -> usize {
        ((unit as u64 * u64::from(self.group_reciprocal)) >> 31) as usize
    }

    /// Packs as many of a matrix's rows as `bytes` holds, from `first` on. They have this format.
    pub fn pack(&self, matrix: &Matrix, first: usize, bytes: &mut [u8]) {
        let rows = (first..).zip(bytes.chunks_exact_mut(self.bytes));
        match self.format {
            Format::Plain(_) => rows.for_each(|(row, bytes)| matrix.read_plain(row, bytes)),
            Format::Quantised(scheme) => {
                let mut quantised = QuantisedRow::new(scheme, self.columns);
                for (row, bytes) in rows {
                    matrix.read_quantised(row, scheme, &mut quantised);
                    move_nan_to_scales(scheme, &mut quantised);
                    self.pack_row(scheme, &quantised, bytes);
                }
            }
        }
    }

    pub fn pack_row(&self, scheme: Scheme, row: &QuantisedRow, bytes: &mut [u8]) {
        bytes.fill(0);
        for (width, below) in planes(scheme.levels.bits()) {
            let plane = &mut bytes[self.columns * below / 8..];
            let units = row.codes.as_chunks::<ALIGN>().0;
            match width {
                8 => plane[..self.columns].copy_from_slice(&row.codes),
                4 => pack_plane::<4>(units, below, plane),
                2 => pack_plane::<2>(units, below, plane),
                _ => pack_plane::<1>(units, below, plane),
            }
        }
        let size = factor_element(scheme).bytes();
        for (factors, places) in [(&row.scales, self.scales), (&row.minimums, self.minimums)] {
            let values = factors.values.iter().zip(bytes[places.values..].chunks_exact_mut(size));
            values.for_each(|(&value, to)| write_factor(value, to));
            let multiples = bytemuck::cast_slice(&factors.multiples);
            bytes[places.multiples..][..multiples.len()].copy_from_slice(multiples);
        }
        bytes[self.zeros..][..row.zeros.len()].copy_from_slice(&row.zeros);
    }

    /// Reads a packed row of this scheme back.
    pub fn unpack(&self, scheme: Scheme, bytes: &[u8]) -> QuantisedRow {
        let mut row = QuantisedRow::new(scheme, self.columns);
        for (width, below) in planes(scheme.levels.bits()) {
            let units = bytes[self.columns * below / 8..].chunks(2 * width);
            for (codes, unit) in row.codes.chunks_exact_mut(ALIGN).zip(units) {
                for (column, code) in codes.iter_mut().enumerate() {
                    let at = place(width, column);
                    *code |= (unit[at / 8] >> (at % 8) & u8::MAX >> (8 - width)) << below;
                }
            }
        }
        let element = factor_element(scheme);
        let read = |Factors { values, multiples }: &mut Factors, places: FactorPlaces| {
            let stored = bytes[places.values..].chunks_exact(element.bytes());
            values.iter_mut().zip(stored).for_each(|(value, bytes)| *value = element.read(bytes));
            let stored = &bytes[places.multiples..][..multiples.len()];
            multiples.copy_from_slice(bytemuck::cast_slice(stored));
        };
        read(&mut row.scales, self.scales);
        read(&mut row.minimums, self.minimums);
        let zeros = row.zeros.len();
        row.zeros.copy_from_slice(&bytes[self.zeros..][..zeros]);
        row
    }
}

/// Writes `WIDTH` bits of each code, from bit `below` on.
fn pack_plane<const WIDTH: usize>(units: &[[u8; ALIGN]], below: usize, plane: &mut [u8]) {
    for (codes, to) in units.iter().zip(plane.chunks_exact_mut(2 * WIDTH)) {
        let mut bits = 0u64;
        for (quad, &codes) in codes.as_chunks().0.iter().enumerate() {
            let word = u32::from_le_bytes(codes) >> below & (((1 << WIDTH) - 1) * 0x0101_0101);
            let word = if WIDTH == 1 { (word | word >> 12) & 0xffff } else { word };
            bits |= u64::from(word) << place(WIDTH, 4 * quad);
        }
        to.copy_from_slice(&bits.to_le_bytes()[..2 * WIDTH]);
    }
}
