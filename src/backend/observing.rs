//! The operations that read someone else's activations where they lie.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::{Item, Memory};
use crate::checkpoint::Element;
use crate::error::Result;
use crate::plan::List;

/// A tensor on the backend's device, as `[batch][token][head][column]`. Row r is token
/// `r % tokens` of batch entry `r / tokens`.
#[derive(Clone, Copy)]
pub(crate) struct Foreign<'a> {
    address: *const u8,
    element: Element,
    shape: [usize; 4],
    /// The stride of each axis, in elements.
    strides: [usize; 4],
    memory: PhantomData<&'a [u8]>,
}

// SAFETY: it is a shared borrow of plain numbers.
unsafe impl Send for Foreign<'_> {}
// SAFETY: as above.
unsafe impl Sync for Foreign<'_> {}

impl Foreign<'_> {
    /// # Safety
    /// Each element within the shape is aligned and initialised, on the device of the backend that
    /// gets this. It stays as it is until the operations that were given it have run.
    pub unsafe fn new(
        address: *const u8,
        element: Element,
        shape: [usize; 4],
        strides: [usize; 4],
    ) -> Self {
        Self { address, element, shape, strides, memory: PhantomData }
    }

    /// Makes a tensor of rows of `pitch` values that lie end to end.
    ///
    /// # Safety
    /// As [`new`](Self::new), for the rows that are read.
    pub(super) unsafe fn of_rows(address: *const u8, len: usize, pitch: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::new(address, Element::F32, [1, len / pitch, 1, pitch], [0, pitch, 0, 1]) }
    }

    pub fn address(&self) -> *const u8 {
        self.address
    }

    pub(super) fn element(&self) -> Element {
        self.element
    }

    pub(super) fn shape(&self) -> [usize; 4] {
        self.shape
    }

    pub(super) fn strides(&self) -> [usize; 4] {
        self.strides
    }

    pub fn rows(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// The number of tokens in one batch entry.
    pub fn tokens(&self) -> usize {
        self.shape[1]
    }
}

/// A row to read, and the row that it is written to. No two moves of a list have the same `to`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Move {
    pub from: u32,
    pub to: u32,
}

/// One block's queries and keys for the same rows, after the rotary embedding.
#[derive(Clone, Copy)]
pub(crate) struct Logits<'a> {
    pub queries: Foreign<'a>,
    pub keys: Foreign<'a>,
    pub scale: f32,
    /// The number of positions that a token attends to, its own included.
    pub window: usize,
}

/// An operation that takes [`Move`]s writes into room that the caller has made.
pub(crate) trait Observing: Memory {
    /// Refuses a tensor that is plainly not in this device's memory.
    fn check_owns(&self, tensor: &Foreign) -> Result<()>;

    /// Leaves room for exactly `len` items, and keeps those that fit.
    fn refit<T: Item>(&self, array: &mut Self::Array<T>, len: usize) -> Result<()>;

    /// Views one of our own arrays as a tensor with rows of `pitch`. Only rows that were written
    /// may be read.
    fn as_foreign(array: &Self::Array<f32>, pitch: usize) -> Foreign<'_>;

    /// Writes the sum of one or two tensors of one head, in rows that zeros pad to `pitch`.
    fn take_rows(
        &self,
        batch: &Self::Batch,
        moves: List<Move>,
        addends: &[Foreign],
        pitch: usize,
        to: &mut Self::Array<f32>,
    ) -> Result<()>;

    /// The room that one key head takes in a store of keys, whose form is the backend's own.
    fn head_pitch(head_width: usize) -> usize;

    fn take_keys(
        &self,
        batch: &Self::Batch,
        moves: List<Move>,
        keys: &Foreign,
        store: &mut Self::Array<f32>,
    ) -> Result<()>;

    /// Gives log A[j, j] as `[row][head]` for the batch's rows, which are one chunk. `moves` lead
    /// from the queries' rows to those, and the batch's paths lead into `store`.
    fn recompute_diagonal(
        &self,
        batch: &Self::Batch,
        moves: List<Move>,
        logits: &Logits,
        store: &Self::Array<f32>,
        scratch: &mut Self::Array<f32>,
        log_diagonal: &mut Self::Array<f32>,
    ) -> Result<()>;

    /// Writes log A[j, j] as `[row][head]`: a row's logit for itself, less `unit` times its
    /// log-sum-exp. `sums` has a column for each query head.
    fn diagonal_from_sums(
        &self,
        batch: &Self::Batch,
        moves: List<Move>,
        logits: &Logits,
        sums: &Foreign,
        unit: f32,
        to: &mut Self::Array<f32>,
    ) -> Result<()>;
}
