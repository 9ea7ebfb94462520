//! Takes a matrix to the device a piece at a time, so that the host never holds a copy of it.

use std::ops::Range;
use std::sync::{Arc, PoisonError};

use rayon::prelude::*;

use super::Cuda;
use super::operand::OperandView;
use super::randomize::randomize;
use super::runtime::{Buffer, Element, Event, Pinned, Ptr};
use super::split_f16::split_f16;
use crate::backend::{ALIGN, Matrix, Values};
use crate::error::Result;

/// Large enough to fill the bus, and small enough to keep pinned for good.
pub(super) const PIECE_BYTES: usize = 8 << 20;

/// Row-major.
pub(crate) struct DeviceMatrix {
    pub(super) element: Element,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) values: Buffer<u8>,
    /// Of a matrix that was rounded to f16: what each row was divided by.
    pub(super) scales: Option<Arc<Buffer<f32>>>,
}

/// Host memory for one piece. The device reads it until `sent` is reached.
pub(super) struct Staging {
    bytes: Pinned<u8>,
    sent: Event,
}

impl DeviceMatrix {
    /// `element` is the matrix's own, or f16 for one of f32.
    pub(super) fn new(cuda: &Cuda, matrix: &Matrix, element: Element) -> Result<Self> {
        let Matrix { rows, columns, .. } = *matrix;
        assert!(columns > 0 && columns.is_multiple_of(ALIGN));
        let row_bytes = columns * element.bytes();
        let (mut values, mut scales) = (Buffer::default(), None);
        values.reserve(&cuda.gpu, rows * row_bytes)?;
        let start = values.ptr();
        let place = |piece: &Range<usize>| start.add(piece.start * row_bytes);

        match matrix.values {
            Values::Random(random) => {
                assert_eq!(element, Element::Bf16);
                randomize(cuda, random, &mut values)?;
            }
            Values::Rows(fill) if element == matrix.element.into() => {
                for piece in pieces(matrix) {
                    // SAFETY: `values` has room for all rows.
                    unsafe { send(cuda, fill, piece.clone(), row_bytes, place(&piece)) }?;
                }
            }
            Values::Rows(fill) => {
                assert_eq!((matrix.element.into(), element), (Element::F32, Element::F16));
                let (mut wide, mut row_scales) = (Buffer::<f32>::default(), Buffer::default());
                row_scales.reserve(&cuda.gpu, rows)?;
                for piece in pieces(matrix) {
                    wide.reserve(&cuda.gpu, piece.len() * columns)?;
                    let mut to = OperandView::plain(place(&piece), columns, element);
                    to.scales = row_scales.ptr().add(piece.start);
                    // SAFETY: `wide` has room for the piece, and the other two for all rows.
                    unsafe {
                        send(cuda, fill, piece.clone(), 2 * row_bytes, wide.ptr().cast())?;
                        split_f16(cuda, &wide, piece.len(), to)?;
                    }
                }
                scales = Some(Arc::new(row_scales));
            }
        }
        Ok(Self { element, rows, columns, values, scales })
    }
}

fn pieces(matrix: &Matrix) -> impl Iterator<Item = Range<usize>> {
    let (rows, step) = (matrix.rows, PIECE_BYTES.div_ceil(matrix.columns * matrix.element.bytes()));
    (0..rows).step_by(step).map(move |start| start..rows.min(start + step))
}

/// Fills some rows on all threads, and queues their copy. Two pieces take turns, so that one
/// travels while the other is filled.
///
/// # Safety
/// `to` has room for the rows.
unsafe fn send(
    cuda: &Cuda,
    fill: &(dyn Fn(usize, &mut [u8]) + Sync),
    rows: Range<usize>,
    row_bytes: usize,
    to: Ptr<u8>,
) -> Result<()> {
    let turns = || cuda.stagings.lock().unwrap_or_else(PoisonError::into_inner);
    let oldest = Some(turns()).filter(|turns| turns.len() >= 2).and_then(|mut it| it.pop_front());
    let mut staging = match oldest {
        Some(staging) => staging,
        None => Staging { bytes: Pinned::default(), sent: cuda.gpu.event(false)? },
    };
    staging.sent.wait()?;
    staging.bytes.reserve(&cuda.gpu, rows.len() * row_bytes)?;
    let bytes = &mut staging.bytes.as_mut_slice()[..rows.len() * row_bytes];
    bytes.par_chunks_mut(row_bytes).zip(rows).for_each(|(bytes, row)| fill(row, bytes));
    // SAFETY: the caller answers for `to`. The bytes next change after `sent`, and a drop waits.
    unsafe { cuda.gpu.upload_async(to, bytes) }?;
    cuda.gpu.record(&staging.sent)?;
    turns().push_back(staging);
    Ok(())
}
