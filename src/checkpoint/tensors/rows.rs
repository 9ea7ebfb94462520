//! The rows of a matrix in a mapped file, whether it is stored by rows or by columns.

use std::sync::OnceLock;

use crate::checkpoint::mapping::Mapped;

/// This many rows are transposed together, so that each cache line of the file is read once.
const STRIP: usize = 64;

pub(super) struct Rows<'a> {
    bytes: Mapped<'a>,
    count: usize,
    row_bytes: usize,
    transposition: Option<Transposition>,
}

struct Transposition {
    element_bytes: usize,
    /// A strip is made by the first thread that needs one of its rows.
    strips: Vec<OnceLock<Vec<u8>>>,
}

impl<'a> Rows<'a> {
    /// The bytes are `count` rows, one after another.
    pub fn new(bytes: Mapped<'a>, count: usize) -> Self {
        let row_bytes = bytes.range.len().checked_div(count).unwrap_or(0);
        Self { bytes, count, row_bytes, transposition: None }
    }

    /// The bytes are the columns of a matrix of `count` rows, one after another.
    pub fn transposed(bytes: Mapped<'a>, count: usize, element_bytes: usize) -> Self {
        let strips = vec![OnceLock::new(); count.div_ceil(STRIP)];
        Self {
            transposition: Some(Transposition { element_bytes, strips }),
            ..Self::new(bytes, count)
        }
    }

    pub fn row(&self, index: usize) -> &[u8] {
        let Some(Transposition { element_bytes, strips }) = &self.transposition else {
            return &self.bytes.as_ref()[index * self.row_bytes..][..self.row_bytes];
        };
        let first = index / STRIP * STRIP;
        let strip = strips[index / STRIP].get_or_init(|| match element_bytes {
            1 => self.strip::<1>(first),
            2 => self.strip::<2>(first),
            4 => self.strip::<4>(first),
            other => unreachable!("no element of {other} bytes is read"),
        });
        &strip[(index - first) * self.row_bytes..][..self.row_bytes]
    }

    fn strip<const BYTES: usize>(&self, first: usize) -> Vec<u8> {
        let (rows, columns) = (STRIP.min(self.count - first), self.row_bytes / BYTES);
        let (elements, _) = self.bytes.as_ref().as_chunks::<BYTES>();
        let mut strip = vec![[0; BYTES]; rows * columns];
        for (column, stored) in elements.chunks_exact(self.count).enumerate() {
            for (row, element) in stored[first..][..rows].iter().enumerate() {
                strip[row * columns + column] = *element;
            }
        }
        strip.into_flattened()
    }
}
