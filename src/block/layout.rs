//! Where a checkpoint's rows and columns go in the padded layouts that the operations expect.

use crate::backend::ALIGN;

/// One axis of a tensor. It is a number of equally long pieces, each padded to [`ALIGN`].
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub pieces: usize,
    pub size: usize,
}

impl Axis {
    pub fn plain(size: usize) -> Self {
        Self { pieces: 1, size }
    }

    pub fn pieces(pieces: usize, size: usize) -> Self {
        Self { pieces, size }
    }

    pub fn heads(heads: usize, head_width: usize) -> Self {
        Self { pieces: 2 * heads, size: head_width / 2 }
    }

    pub fn len(self) -> usize {
        self.pieces * self.size
    }

    pub fn pitch(self) -> usize {
        self.size.next_multiple_of(ALIGN)
    }

    pub fn padded(self) -> usize {
        self.pieces * self.pitch()
    }

    pub fn pad(self, values: &[f32]) -> impl Iterator<Item = f32> {
        self.sources().map(|source| source.map_or(0.0, |at| values[at]))
    }

    /// The checkpoint's index for each padded one.
    pub fn sources(self) -> impl Iterator<Item = Option<usize>> {
        let piece = move |piece| {
            (0..self.pitch()).map(move |at| (at < self.size).then_some(piece * self.size + at))
        };
        (0..self.pieces).flat_map(piece)
    }
}

/// Rows of one matrix, or entries of one vector, in the order in which a backend gets them.
#[derive(Clone)]
pub(crate) struct Part {
    /// The tensor's name without `.weight`.
    pub name: String,
    /// The number of rows that the tensor has.
    pub tensor_rows: usize,
    /// The tensor's row for each padded one.
    pub rows: Vec<Option<usize>>,
}

impl Part {
    /// Takes all of a tensor's rows, in their order.
    pub fn new(name: impl Into<String>, outputs: Axis) -> Self {
        Self { name: name.into(), tensor_rows: outputs.len(), rows: outputs.sources().collect() }
    }

    /// Takes row `source(i)` in place of row i, from a tensor of so many rows.
    pub fn picked(self, tensor_rows: usize, source: impl Fn(usize) -> usize) -> Self {
        let rows = self.rows.into_iter().map(|row| row.map(&source)).collect();
        Self { name: self.name, tensor_rows, rows }
    }
}

/// Several projections of one input, which become one weight.
pub(crate) struct Projections<'a> {
    pub parts: &'a [Part],
    pub inputs: Axis,
    /// The parts take turns, [`ALIGN`] outputs at a time, instead of following each other.
    pub interleaved: bool,
    pub bias: bool,
}

impl<'a> Projections<'a> {
    /// Lets the parts follow each other.
    pub fn stacked(parts: &'a [Part], inputs: Axis, bias: bool) -> Self {
        Self { parts, inputs, interleaved: false, bias }
    }

    /// For each output of the weight, its part and its row in that part's tensor.
    pub fn rows(&self) -> Vec<Option<(usize, usize)>> {
        let mut rows = Vec::new();
        for (index, part) in self.parts.iter().enumerate() {
            let sources = part.rows.iter().enumerate();
            rows.extend(sources.map(|(at, row)| (at / ALIGN, row.map(|row| (index, row)))));
        }
        if self.interleaved {
            rows.sort_by_key(|(turn, _)| *turn);
        }
        rows.into_iter().map(|(_, row)| row).collect()
    }
}
