//! Takes a matrix to the device a piece at a time, so that the host never holds a copy of it.

use std::ops::Range;
use std::sync::{Arc, PoisonError};

use rayon::prelude::*;

use super::Cuda;
use super::measure_rows::measure_rows;
use super::operand::{OperandView, Scales};
use super::randomize::randomize;
use super::runtime::{Buffer, Element, Event, Pinned, Ptr};
use super::scaling::fixed_scale;
use super::split_f16::split_f16;
use crate::backend::{ALIGN, Magnitude, Matrix, Norm, Values};
use crate::checkpoint::Format;
use crate::error::Result;

/// The size of a piece. It is large enough to fill the bus, and small enough to keep pinned for
/// good.
pub(super) const PIECE_BYTES: usize = 8 << 20;

/// A row-major matrix on the device.
pub(crate) struct DeviceMatrix {
    pub(super) element: Element,
    columns: usize,
    pub(super) values: Buffer<u8>,
    pub(super) scales: Scales,
}

/// Host memory for one piece. The device reads it until `sent` is reached.
pub(super) struct Staging {
    bytes: Pinned<u8>,
    sent: Event,
}

impl DeviceMatrix {
    /// Takes a uniform matrix as it is.
    pub(super) fn new(cuda: &Cuda, matrix: &Matrix) -> Result<Self> {
        let mut new = Self::empty(cuda, matrix, matrix.element.into())?;
        match matrix.values {
            Values::Random(random) => {
                assert_eq!(new.element, Element::Bf16);
                randomize(cuda, random, &mut new.values)?;
            }
            Values::Rows(_) | Values::Tensors { .. } => {
                for piece in pieces(matrix) {
                    let to = new.row(piece.start);
                    // SAFETY: `new` has room for all rows.
                    unsafe { send_rows(cuda, matrix, piece, to) }?;
                }
            }
        }
        Ok(new)
    }

    /// Takes the matrix to scaled f16, which holds bf16's values exactly unless they are some 2³²
    /// times smaller than the largest. It also returns, for each row, the magnitude of its products
    /// with the rows that `norm` makes.
    pub(super) fn in_f16(
        cuda: &Cuda,
        matrix: &Matrix,
        norm: Option<&Norm<Cuda>>,
    ) -> Result<(Self, Vec<Magnitude>)> {
        let (rows, columns, element) = (matrix.rows, matrix.columns, Element::from(matrix.element));
        // The scale is known only once all rows have been measured, so they are visited twice.
        // 16-bit rows wait in their place. f32 has no room there, and travels again.
        let new = match element {
            Element::F32 => Self::empty(cuda, matrix, Element::F16)?,
            _ => Self::new(cuda, matrix)?,
        };
        let mut wide = Buffer::<f32>::default();
        let mut each_piece = |visit: &mut dyn FnMut(Ptr<u8>, Range<usize>) -> Result<()>| {
            if element != Element::F32 {
                return visit(new.row(0), 0..rows);
            }
            pieces(matrix).try_for_each(|piece| {
                wide.reserve(&cuda.gpu, piece.len() * columns)?;
                let to = wide.ptr().cast();
                // SAFETY: `wide` has room for the piece.
                unsafe { send_rows(cuda, matrix, piece.clone(), to) }?;
                visit(to, piece)
            })
        };

        let mut sizes = Vec::new();
        each_piece(&mut |from, piece| {
            // SAFETY: `from` holds the piece.
            sizes.extend(unsafe {
                measure_rows(cuda, (from, element), [piece.len(), columns], norm)
            }?);
            Ok(())
        })?;
        let scales = match fixed_scale(Magnitude::of_all(sizes.iter().map(|row| row.entries))) {
            Some(scale) => Scales::Fixed(scale),
            None => Scales::Rows(Arc::new(cuda.gpu.upload(&vec![0.0; rows])?)),
        };
        each_piece(&mut |from, piece| {
            let to = (new.row(piece.start), Element::F16);
            let to = OperandView::new(to, columns, &scales, piece.start);
            // SAFETY: `from` holds the piece, in its place or in `wide`, and each row has a scale.
            unsafe { split_f16(cuda, (from, element), piece.len(), to) }
        })?;
        let products = sizes.iter().map(|row| row.product).collect();
        Ok((Self { element: Element::F16, scales, ..new }, products))
    }

    fn empty(
        cuda: &Cuda,
        &Matrix { rows, columns, .. }: &Matrix,
        element: Element,
    ) -> Result<Self> {
        assert!(columns > 0 && columns.is_multiple_of(ALIGN));
        let mut values = Buffer::default();
        values.reserve(&cuda.gpu, rows * columns * element.bytes())?;
        Ok(Self { element, columns, values, scales: Scales::Fixed(1.0) })
    }

    fn row_bytes(&self) -> usize {
        self.columns * self.element.bytes()
    }

    fn row(&self, index: usize) -> Ptr<u8> {
        self.values.ptr().add(index * self.row_bytes())
    }
}

/// Cuts a matrix's rows into pieces. Each piece but the last is a multiple of [`ALIGN`] rows.
fn pieces(matrix: &Matrix) -> impl Iterator<Item = Range<usize>> {
    let (rows, row_bytes) = (matrix.rows, matrix.columns * matrix.element.bytes());
    let step = PIECE_BYTES.div_ceil(row_bytes).next_multiple_of(ALIGN);
    (0..rows).step_by(step).map(move |start| start..rows.min(start + step))
}

/// Fills some rows on all threads, in the matrix's element type, and queues their copy.
///
/// # Safety
/// `to` has room for the rows.
unsafe fn send_rows(cuda: &Cuda, matrix: &Matrix, rows: Range<usize>, to: Ptr<u8>) -> Result<()> {
    let row_bytes = matrix.columns * matrix.element.bytes();
    let fill_row = |(bytes, row): (&mut [u8], usize)| {
        if matrix.format(row / ALIGN) == Format::Plain(matrix.element) {
            matrix.read_plain(row, bytes);
        } else {
            bytes.copy_from_slice(bytemuck::cast_slice(&matrix.row_values(row)));
        }
    };
    let len = rows.len() * row_bytes;
    let fill = |bytes: &mut [u8]| bytes.par_chunks_mut(row_bytes).zip(rows).for_each(fill_row);
    // SAFETY: the caller's promise.
    unsafe { send(cuda, len, fill, to) }
}

/// Has `fill` write a piece of `len` bytes, and queues its copy. Two pieces take turns, so that one
/// travels while the other is filled.
///
/// # Safety
/// `to` has room for the piece.
pub(super) unsafe fn send(
    cuda: &Cuda,
    len: usize,
    fill: impl FnOnce(&mut [u8]),
    to: Ptr<u8>,
) -> Result<()> {
    let stagings = || cuda.stagings.lock().unwrap_or_else(PoisonError::into_inner);
    let oldest =
        Some(stagings()).filter(|stagings| stagings.len() >= 2).and_then(|mut it| it.pop_front());
    let mut staging = match oldest {
        Some(staging) => staging,
        None => Staging { bytes: Pinned::default(), sent: cuda.gpu.event(false)? },
    };
    staging.sent.wait()?;
    staging.bytes.reserve(&cuda.gpu, len)?;
    let bytes = &mut staging.bytes.as_mut_slice()[..len];
    fill(bytes);
    // SAFETY: the caller answers for `to`. The bytes next change after `sent`, and a drop waits.
    unsafe { cuda.gpu.upload_async(to, bytes) }?;
    cuda.gpu.record(&staging.sent)?;
    stagings().push_back(staging);
    Ok(())
}
