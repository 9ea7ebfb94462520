//! One tensor, as every kind of checkpoint hands it to the loader: a row at a time.

use half::{bf16, f16};

use super::{QuantisedRow, Scheme};

/// How a tensor's numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Element {
    /// bfloat16.
    Bf16,
    /// IEEE half precision.
    F16,
    /// IEEE single precision.
    F32,
}

impl Element {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }

    /// Reads one little-endian element, which may have any alignment.
    pub(crate) fn read(self, bytes: &[u8]) -> f32 {
        match self {
            Self::Bf16 => bytemuck::pod_read_unaligned::<bf16>(bytes).to_f32(),
            Self::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).to_f32(),
            Self::F32 => bytemuck::pod_read_unaligned(bytes),
        }
    }
}

/// How a tensor is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Plain(Element),
    Quantised(Scheme),
}

/// A function that gets the index of a row, and writes all of that row.
pub(crate) type ReadRow<'a, Row> = Box<dyn Fn(usize, &mut Row) + Send + Sync + 'a>;

/// A tensor's last axis is its columns, and the other axes count its rows, so a vector is one row.
///
/// Dropping a tensor gives its mapped pages back, so that loading holds one copy of the weights,
/// not two.
pub(crate) enum Tensor<'a> {
    /// A row is little-endian elements.
    Plain { element: Element, read: ReadRow<'a, [u8]> },
    /// A row is read into a [`QuantisedRow`] that was made for this scheme and these columns.
    Quantised { scheme: Scheme, read: ReadRow<'a, QuantisedRow> },
}

impl<'a> Tensor<'a> {
    /// Makes a tensor of row-major bytes. It keeps their owner until it is dropped.
    pub fn plain(element: Element, bytes: impl AsRef<[u8]> + Send + Sync + 'a) -> Self {
        let read = move |row: usize, to: &mut [u8]| {
            to.copy_from_slice(&bytes.as_ref()[row * to.len()..][..to.len()]);
        };
        Self::Plain { element, read: Box::new(read) }
    }

    pub fn of(values: &'a [f32]) -> Self {
        Self::plain(Element::F32, bytemuck::cast_slice::<f32, u8>(values))
    }

    pub fn format(&self) -> Format {
        match self {
            Self::Plain { element, .. } => Format::Plain(*element),
            Self::Quantised { scheme, .. } => Format::Quantised(*scheme),
        }
    }

    /// An element type that holds the tensor's values without rounding.
    pub fn element(&self) -> Element {
        match self {
            Self::Plain { element, .. } => *element,
            Self::Quantised { .. } => Element::F32,
        }
    }

    /// Gives one row in f32.
    pub fn values(&self, row: usize, columns: usize) -> Vec<f32> {
        match self {
            Self::Plain { element, read } => {
                let mut bytes = vec![0; columns * element.bytes()];
                read(row, &mut bytes);
                bytes.chunks_exact(element.bytes()).map(|it| element.read(it)).collect()
            }
            Self::Quantised { scheme, read } => {
                let mut quantised = QuantisedRow::new(*scheme, columns);
                read(row, &mut quantised);
                quantised.values(*scheme).collect()
            }
        }
    }
}
