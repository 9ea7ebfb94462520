//! Reads someone else's tensors, of any element type and strides.

use std::f32::consts::LOG2_E;

use bytemuck::{Pod, Zeroable};

use super::heads::head_size;
use super::operand::{QUAD, WARP, row_threads};
use super::runtime::{Buffer, Element, Launch, Ptr};
use super::{Batch, Cuda, attend};
use crate::backend::{Foreign, Item, Logits, Memory, Move, Observing};
use crate::error::Result;
use crate::plan::List;

const THREADS: usize = 256;

/// This mirrors `Foreign` in `kernels/take.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ForeignView {
    values: Ptr<u8>,
    batch_stride: usize,
    token_stride: usize,
    head_stride: usize,
    column_stride: usize,
    tokens: u32,
    heads: u32,
    columns: u32,
    element: u32,
    in_quads: usize,
}

impl ForeignView {
    /// Makes the view for a kernel that reads the rows of these moves.
    fn new(tensor: &Foreign, moves: &[Move]) -> Self {
        assert!(moves.iter().all(|it| (it.from as usize) < tensor.rows()));
        let (strides, [_, tokens, heads, columns]) = (tensor.strides(), tensor.shape());
        let first = tensor.address().addr() / tensor.element().bytes();
        let counts = [first, columns, strides[0], strides[1], strides[2]];
        let [batch_stride, token_stride, head_stride, column_stride] = strides;
        let [tokens, heads, columns] =
            [tokens, heads, columns].map(|it| it.min(u32::MAX as usize) as u32);
        Self {
            values: Ptr::at(tensor.address().addr()),
            batch_stride,
            token_stride,
            head_stride,
            column_stride,
            tokens,
            heads,
            columns,
            element: Element::from(tensor.element()) as u32,
            in_quads: (column_stride == 1 && counts.iter().all(|it| it.is_multiple_of(QUAD)))
                .into(),
        }
    }
}

impl Cuda {
    /// Starts a launch with a thread block for each move, into a buffer with rows of `pitch`.
    fn moving(
        &self,
        kernel: &'static str,
        (batch, moves): (&Batch, List<Move>),
        (to, pitch): (&Buffer<f32>, usize),
    ) -> Launch<'_> {
        assert!(batch[moves].iter().all(|it| (it.to as usize + 1) * pitch <= to.capacity()));
        self.gpu.kernel(kernel).grid([moves.len(), 1, 1]).arg(batch.ptr(moves))
    }

    fn take_heads(
        &self,
        (batch, moves): (&Batch, List<Move>),
        from: &Foreign,
        scale: f32,
        to: &mut Buffer<f32>,
    ) -> Result<()> {
        let [.., heads, columns] = from.shape();
        let size = Self::head_pitch(columns);
        let launch = (self.moving("take_heads", (batch, moves), (to, heads * size)))
            .block(row_threads(heads * size))
            .arg(ForeignView::new(from, &batch[moves]))
            .arg(scale)
            .arg(size as i32)
            .arg(to.ptr());
        // SAFETY: both ends of each move were checked, and two bf16 parts take the room of an f32.
        unsafe { launch.launch() }
    }
}

impl Observing for Cuda {
    fn check_owns(&self, tensor: &Foreign) -> Result<()> {
        let steps = tensor.shape().into_iter().zip(tensor.strides());
        let last: usize = steps.map(|(len, stride)| len.saturating_sub(1) * stride).sum();
        let first = Ptr::at(tensor.address().addr());
        [first, first.add(last * tensor.element().bytes())]
            .into_iter()
            .try_for_each(|address| self.gpu.check_owns(address, self.ordinal))
    }

    fn refit<T: Item>(&self, array: &mut Buffer<T>, len: usize) -> Result<()> {
        array.refit(&self.gpu, len)
    }

    fn as_foreign(array: &Buffer<f32>, pitch: usize) -> Foreign<'_> {
        // SAFETY: the result borrows the buffer, and later writes to it queue behind its readers.
        unsafe { Foreign::of_rows(array.ptr().as_raw().cast(), array.capacity(), pitch) }
    }

    fn take_rows(
        &self,
        batch: &Batch,
        moves: List<Move>,
        addends: &[Foreign],
        pitch: usize,
        to: &mut Buffer<f32>,
    ) -> Result<()> {
        let first = ForeignView::new(&addends[0], &batch[moves]);
        let second = addends.get(1).map(|it| ForeignView::new(it, &batch[moves]));
        let launch = (self.moving("take_rows", (batch, moves), (to, pitch)))
            .block(row_threads(pitch.next_multiple_of(QUAD)))
            .arg(first)
            .arg(second.unwrap_or(ForeignView { values: Ptr::null(), ..first }))
            .arg(pitch as i32)
            .arg(to.ptr());
        // SAFETY: both ends of each move were checked, and the kernel keeps to a tensor's columns.
        unsafe { launch.launch() }
    }

    fn head_pitch(head_width: usize) -> usize {
        head_size(head_width)
    }

    fn take_keys(
        &self,
        batch: &Batch,
        moves: List<Move>,
        keys: &Foreign,
        store: &mut Buffer<f32>,
    ) -> Result<()> {
        self.take_heads((batch, moves), keys, 1.0, store)
    }

    fn recompute_diagonal(
        &self,
        batch: &Batch,
        moves: List<Move>,
        Logits { queries, scale, window, .. }: &Logits,
        store: &Buffer<f32>,
        scratch: &mut Buffer<f32>,
        log_diagonal: &mut Buffer<f32>,
    ) -> Result<()> {
        let [.., heads, columns] = queries.shape();
        let size = Self::head_pitch(columns);
        self.reserve(scratch, batch.rows() * heads * size)?;
        self.take_heads((batch, moves), queries, scale * LOG2_E, scratch)?;
        attend::diagonal(self, batch, size, *window, [scratch, store], log_diagonal)
    }

    fn diagonal_from_sums(
        &self,
        batch: &Batch,
        moves: List<Move>,
        Logits { queries, keys, scale, .. }: &Logits,
        sums: &Foreign,
        unit: f32,
        to: &mut Buffer<f32>,
    ) -> Result<()> {
        let heads = queries.shape()[2];
        assert!(heads.is_multiple_of(keys.shape()[2]));
        let launch = (self.moving("diagonal_from_sums", (batch, moves), (to, heads)))
            .block(THREADS.min(heads * WARP))
            .arg(ForeignView::new(queries, &batch[moves]))
            .arg(ForeignView::new(keys, &batch[moves]))
            .arg(ForeignView::new(sums, &batch[moves]))
            .arg(*scale)
            .arg(unit)
            .arg(to.ptr());
        // SAFETY: both ends of each move were checked, each query head has a key head, and the
        // kernel keeps to a tensor's columns.
        unsafe { launch.launch() }
    }
}
