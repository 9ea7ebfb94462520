//! The operations of a pass, which the CPU and CUDA each implement.
//!
//! An operation is queued and may not have run when it returns; only [`Memory::read`] and
//! [`Memory::wait`] wait. It makes room in its outputs itself, so a warm pass allocates nothing.

mod block_inputs;
pub(crate) mod cpu;
pub(crate) mod cuda;
mod details;
mod experts;
mod long;
mod magnitude;
mod matrix;
mod measures;
mod observing;
mod packed;
mod probing;
mod recurrence;
mod short;
mod timeline;
mod transformer;

use std::ops::Deref;
use std::sync::Arc;

use bytemuck::Pod;

pub(crate) use block_inputs::*;
pub(crate) use details::*;
pub(crate) use experts::*;
pub(crate) use long::*;
pub(crate) use magnitude::Magnitude;
pub(crate) use matrix::*;
pub(crate) use measures::*;
pub(crate) use observing::*;
pub(crate) use probing::*;
pub(crate) use recurrence::*;
pub(crate) use short::*;
pub(crate) use timeline::{Queue, Stage};
pub(crate) use transformer::*;

use crate::error::Result;
use crate::plan::{Plan, Tuning};

/// The operations of every kind of mixer and feed-forward part.
pub(crate) trait BlockOperations:
    Transformer + Experts + Recurrence + InputOperations
{
}

impl<B: Transformer + Experts + Recurrence + InputOperations> BlockOperations for B {}

pub(crate) trait Backend:
    Transformer + ShortSpans + LongSpans + Measuring + Probing + Detailing + Observing
{
}

impl<B: Transformer + ShortSpans + LongSpans + Measuring + Probing + Detailing + Observing> Backend
    for B
{
}

/// What an [`Memory::Array`] can hold.
pub(crate) trait Item: Pod + Send + Sync {}

impl<T: Pod + Send + Sync> Item for T {}

/// A device's memory, the transfers to and from it, and its clock.
pub(crate) trait Memory: Send + Sync + Sized + 'static {
    type Array<T: Item>: Default + Send + Sync;
    /// A plan that the device can read.
    type Batch: Deref<Target = Plan> + Send + Sync;
    /// A pass's downloads while they are under way.
    type Pending: Send;
    /// A point in the queue.
    type Mark: Send;

    /// Describes the hardware for people.
    fn describe(&self) -> String;

    /// Gives the sizes that suit this device. It is called once the weights are loaded, so it can
    /// go by the memory that is left.
    fn tuning(&self) -> Result<Tuning>;

    /// The most memory that the device has held for us, where that is not the process's own.
    fn peak_bytes(&self) -> Option<usize>;

    /// Runs `work` where operations are cheapest to call.
    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T;

    fn array<T: Item>(&self, values: &[T]) -> Result<Self::Array<T>>;

    /// Makes room for `len` items. If that takes growing, the contents are lost.
    fn reserve<T: Item>(&self, array: &mut Self::Array<T>, len: usize) -> Result<()>;

    /// Waits, and returns the first `len` items.
    fn read<T: Item>(&self, array: &Self::Array<T>, len: usize) -> Result<Vec<T>>;

    /// Uploads a plan. This is a batch's only upload.
    fn upload(&self, plan: Arc<Plan>) -> Result<Self::Batch>;

    /// Keeps a pass's batches, of which there is at least one, until the device is done with them.
    fn pending(&self, batches: Vec<Self::Batch>) -> Self::Pending;

    /// Queues a copy of the first `len` items. An empty one costs nothing.
    fn download<T: Item>(
        &self,
        pending: &mut Self::Pending,
        from: &Self::Array<T>,
        len: usize,
    ) -> Result<()>;

    /// Waits for a pass, and gives the bytes of each download. This is a pass's only wait.
    fn wait(&self, pending: Self::Pending) -> Result<Vec<Vec<u8>>>;

    fn mark(&self) -> Result<Self::Mark>;

    /// The device's time between two marks. Waits for the later one.
    fn seconds(&self, from: &Self::Mark, to: &Self::Mark) -> Result<f64>;
}
