//! A matrix whose rows keep their formats on the device. `kernels/stored.cuh` reads it.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::Cuda;
use super::matrix::{PIECE_BYTES, send};
use super::measure_rows::{RowSize, measure_rows};
use super::operand::{OperandView, Scales};
use super::randomize::randomize;
use super::runtime::{Buffer, Element, Ptr};
use super::widen::widen;
use crate::backend::packed::{RowLayout, factor_element};
use crate::backend::{ALIGN, Matrix, Norm, Values};
use crate::checkpoint::{self, Format};
use crate::error::Result;

/// This mirrors `Levels` in `kernels/stored.cuh`.
enum Levels {
    Plain,
    Integers,
    Table,
    E4m3,
}

/// [`ALIGN`] rows of one format. This mirrors `Band` in `kernels/stored.cuh`, which explains it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Band {
    bytes: Ptr<u8>,
    pitch: u32,
    levels: u32,
    element: u32,
    bits: u32,
    middle: f32,
    group_reciprocal: u32,
    two_bits: u32,
    one_bit: u32,
    scales: u32,
    scale_multiples: u32,
    minimums: u32,
    minimum_multiples: u32,
    zeros: u32,
    padding: u32,
    table: [u32; 4],
}

impl Band {
    fn new(bytes: Ptr<u8>, layout: &RowLayout) -> Self {
        let band = Self { bytes, pitch: layout.bytes as u32, ..Self::zeroed() };
        let scheme = match layout.format {
            Format::Plain(element) => {
                let element = Element::from(element) as u32;
                return Self { levels: Levels::Plain as u32, element, ..band };
            }
            Format::Quantised(scheme) => scheme,
        };
        let (levels, middle, table) = match scheme.levels {
            checkpoint::Levels::Integers { middle, .. } => (Levels::Integers, middle, [0; 16]),
            checkpoint::Levels::Table(it) => (Levels::Table, 128, it.map(|it| it as u8 ^ 128)),
            checkpoint::Levels::E4m3 => (Levels::E4m3, 0, [0; 16]),
        };
        let (columns, bits) = (layout.columns, scheme.levels.bits());
        Self {
            levels: levels as u32,
            element: Element::from(factor_element(scheme)) as u32,
            bits: bits as u32,
            middle: middle.into(),
            group_reciprocal: layout.group_reciprocal,
            two_bits: (columns * (bits & 4) / 8) as u32,
            one_bit: (columns * (bits & 6) / 8) as u32,
            scales: layout.scales.values as u32,
            scale_multiples: layout.scales.multiples as u32,
            minimums: layout.minimums.values as u32,
            minimum_multiples: layout.minimums.multiples as u32,
            zeros: layout.zeros as u32,
            table: bytemuck::cast(table),
            ..band
        }
    }
}

pub(crate) struct StoredMatrix {
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// A band for every [`ALIGN`] rows.
    pub(super) bands: Buffer<Band>,
    /// The memory that the bands point into.
    _bytes: Buffer<u8>,
}

impl StoredMatrix {
    pub(super) fn new(cuda: &Cuda, matrix: &Matrix) -> Result<Self> {
        let Matrix { rows, columns, .. } = *matrix;
        let layouts: Vec<_> =
            (0..matrix.bands()).map(|band| RowLayout::new(matrix.format(band), columns)).collect();
        let size = |band: usize| layouts[band].bytes * ALIGN.min(rows - band * ALIGN);
        let mut starts = vec![0];
        (0..layouts.len()).for_each(|band| starts.push(starts[band] + size(band)));
        let mut bytes = Buffer::default();
        bytes.reserve(&cuda.gpu, starts[layouts.len()])?;
        let at = |band: usize| bytes.ptr().add(starts[band]);
        let bands: Vec<_> =
            layouts.iter().enumerate().map(|(band, layout)| Band::new(at(band), layout)).collect();

        if let Values::Random(random) = matrix.values {
            randomize(cuda, random, &mut bytes)?;
        } else {
            let largest = layouts.iter().map(|layout| layout.bytes).max().unwrap_or(1);
            for piece in pieces(layouts.len(), largest) {
                let fill = |mut bytes: &mut [u8]| {
                    let cut = |band| Some((band, bytes.split_off_mut(..size(band))?));
                    let bands: Vec<_> = piece.clone().map_while(cut).collect();
                    (bands.into_par_iter())
                        .for_each(|(band, bytes)| layouts[band].pack(matrix, band * ALIGN, bytes));
                };
                // SAFETY: the buffer has room for all bands.
                unsafe {
                    send(cuda, starts[piece.end] - starts[piece.start], fill, at(piece.start))
                }?;
            }
        }
        Ok(Self { rows, columns, bands: cuda.gpu.upload(&bands)?, _bytes: bytes })
    }

    /// Measures each row, and its products with the rows that `norm` makes. It waits for the
    /// device.
    pub(super) fn measure(&self, cuda: &Cuda, norm: Option<&Norm<Cuda>>) -> Result<Vec<RowSize>> {
        assert!(self.rows.is_multiple_of(ALIGN));
        let (mut wide, mut sizes) = (Buffer::<f32>::default(), Vec::new());
        for piece in pieces(self.rows / ALIGN, self.columns * size_of::<f32>()) {
            let shape = [piece.len() * ALIGN, self.columns];
            wide.reserve(&cuda.gpu, shape[0] * shape[1])?;
            let values = (wide.ptr().cast(), Element::F32);
            let to = OperandView::new(values, self.columns, &Scales::Fixed(1.0), 0);
            // SAFETY: `wide` has room for the piece, and then holds it.
            unsafe {
                widen(cuda, self, piece, to)?;
                sizes.extend(measure_rows(cuda, values, shape, norm)?);
            }
        }
        Ok(sizes)
    }
}

/// Cuts bands with rows of so many bytes into pieces of about [`PIECE_BYTES`].
fn pieces(bands: usize, row_bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let step = PIECE_BYTES.div_ceil(ALIGN * row_bytes);
    (0..bands).step_by(step).map(move |start| start..bands.min(start + step))
}
