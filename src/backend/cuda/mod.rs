//! The CUDA backend. Each kernel in `kernels/` is launched from the file here that has its name.

mod attend;
mod attention_score;
mod block_inputs;
mod cholesky;
mod dense;
mod details;
mod dot_rows;
mod eigenvalues;
mod embed;
mod experts;
mod gate;
mod gram;
mod heads;
mod linear;
mod long;
mod matrix;
mod measure_rows;
mod normalize;
mod operand;
mod pool;
mod predict;
mod probing;
mod randomize;
mod recurrence;
mod rms_norm;
mod rotate;
mod runtime;
mod scaling;
mod split_f16;
mod statistics;
mod stored;
mod stored_product;
mod take;
mod transformer;
mod triangles;
mod widen;
#[cfg(any(test, feature = "cli"))]
mod wrappers;

#[cfg(all(test, target_os = "linux"))]
mod costs;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

#[cfg(feature = "cli")]
pub(crate) use runtime::ARCHITECTURES;
pub(crate) use runtime::CallerStream;
#[cfg(feature = "python")]
pub(crate) use runtime::set_pip_directories;
#[cfg(any(test, feature = "cli"))]
pub(crate) use wrappers::WRAPPER_TOLERANCE;

use self::matrix::Staging;
use self::runtime::{Buffer, Event, Gpu, Pinned, Ptr};
use self::stored_product::Widened;
use super::{Item, Memory};
use crate::error::Result;
use crate::plan::{List, Plan, Tuning};
use crate::spec::Precision;

pub(crate) struct Cuda {
    gpu: Arc<Gpu>,
    ordinal: usize,
    precision: Precision,
    /// The transfer memory of finished batches, which later ones reuse.
    idle: Mutex<Vec<Transfer>>,
    /// What weights travel through, the least recently used first.
    stagings: Mutex<VecDeque<Staging>>,
    /// Where a quantised weight is widened for its product.
    widened: Mutex<Widened>,
}

/// The memory that one batch travels through. Dropping it waits for the device.
struct Transfer {
    up: Pinned<u8>,
    lists: Buffer<u8>,
    /// One buffer for each download of a pass.
    down: Vec<Pinned<u8>>,
    done: Event,
}

pub(crate) struct Batch {
    plan: Arc<Plan>,
    transfer: Transfer,
}

impl Batch {
    /// Where the device has one of the plan's lists.
    fn ptr<T: Item>(&self, list: List<T>) -> Ptr<T> {
        self.transfer.lists.ptr().add(list.offset()).cast()
    }
}

impl Deref for Batch {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

/// Downloads that are on their way, through the first batch. Only `wait` may look at them.
pub(crate) struct Pending {
    batches: Vec<Batch>,
    bytes: Vec<usize>,
}

impl Cuda {
    pub fn open(ordinal: usize, precision: Precision) -> Result<Self> {
        Ok(Self::on(Arc::new(Gpu::open(ordinal)?), ordinal, precision))
    }

    /// Works on the caller's stream.
    pub fn borrow(stream: &CallerStream) -> Result<Self> {
        Ok(Self::on(Arc::new(Gpu::borrow(stream)?), stream.ordinal(), Precision::Exact))
    }

    fn on(gpu: Arc<Gpu>, ordinal: usize, precision: Precision) -> Self {
        let (idle, stagings, widened) = Default::default();
        Self { gpu, ordinal, precision, idle, stagings, widened }
    }

    /// Makes small weights take the path of those that are too large to widen at once.
    #[cfg(test)]
    pub fn limit_widening(&self, bytes: usize) {
        self.widened.lock().unwrap().most_bytes = bytes;
    }

    pub fn has_driver() -> bool {
        Gpu::has_driver()
    }

    /// The error of each inline PTX wrapper, to compare with [`WRAPPER_TOLERANCE`].
    #[cfg(any(test, feature = "cli"))]
    pub fn check_wrappers(&self) -> Result<Vec<(&'static str, f64)>> {
        wrappers::check_wrappers(&self.gpu)
    }

    fn idle(&self) -> std::sync::MutexGuard<'_, Vec<Transfer>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Memory for Cuda {
    type Array<T: Item> = Buffer<T>;
    type Batch = Batch;
    type Pending = Pending;
    type Mark = Event;

    fn describe(&self) -> String {
        format!("cuda:{} ({})", self.ordinal, self.gpu.name())
    }

    fn tuning(&self) -> Result<Tuning> {
        let free = self.gpu.free_memory()?;
        Ok(Tuning {
            batch_rows: 4096,
            chunk_rows: 8192,
            attention_pairs: attend::PAIRS,
            short_span: triangles::longest_span(self.gpu.shared_limit()),
            matrix_budget: free / 16,
            head_rows: 256,
            answers: 256,
            key_budget: free / 2,
            runs_ahead: true,
        })
    }

    fn peak_bytes(&self) -> Option<usize> {
        Some(self.gpu.peak_bytes())
    }

    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        work()
    }

    fn array<T: Item>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.gpu.upload(values)
    }

    fn reserve<T: Item>(&self, array: &mut Buffer<T>, len: usize) -> Result<()> {
        if len > array.capacity() {
            // Growing waits for the device, and the next batch may be a little larger again.
            array.reserve(&self.gpu, len + len / 8)?;
        }
        Ok(())
    }

    fn read<T: Item>(&self, array: &Buffer<T>, len: usize) -> Result<Vec<T>> {
        self.gpu.download(array.ptr(), len)
    }

    fn upload(&self, plan: Arc<Plan>) -> Result<Batch> {
        let idle = self.idle().pop();
        let mut transfer = match idle {
            Some(transfer) => transfer,
            None => Transfer {
                up: Pinned::default(),
                lists: Buffer::default(),
                down: Vec::new(),
                done: self.gpu.event(false)?,
            },
        };
        let bytes = plan.arena.bytes();
        transfer.up.reserve(&self.gpu, bytes.len().next_power_of_two())?;
        transfer.lists.reserve(&self.gpu, bytes.len().next_power_of_two())?;
        let staged = &mut transfer.up.as_mut_slice()[..bytes.len()];
        staged.copy_from_slice(bytes);
        // SAFETY: `lists` has room. `up` is next written after `wait`, and its drop waits too.
        unsafe { self.gpu.upload_async(transfer.lists.ptr(), staged) }?;
        Ok(Batch { plan, transfer })
    }

    fn pending(&self, batches: Vec<Batch>) -> Pending {
        Pending { batches, bytes: Vec::new() }
    }

    fn download<T: Item>(&self, pending: &mut Pending, from: &Buffer<T>, len: usize) -> Result<()> {
        assert!(len <= from.capacity());
        let Transfer { down, done, .. } = &mut pending.batches[0].transfer;
        let (index, bytes) = (pending.bytes.len(), len * size_of::<T>());
        down.resize_with(down.len().max(index + 1), Pinned::default);
        if bytes > 0 {
            down[index].reserve(&self.gpu, bytes.next_power_of_two())?;
        }
        let to = &mut down[index].as_mut_slice()[..bytes];
        // SAFETY: `from` is long enough. `down` is next read by `wait`, and its drop waits too.
        unsafe { self.gpu.download_async(to, from.ptr().cast()) }?;
        pending.bytes.push(bytes);
        if index == 0 || bytes > 0 { self.gpu.record(done) } else { Ok(()) }
    }

    fn wait(&self, Pending { batches, bytes }: Pending) -> Result<Vec<Vec<u8>>> {
        assert!(!bytes.is_empty(), "only a download marks the end of a pass");
        let Transfer { down, done, .. } = &batches[0].transfer;
        done.wait()?;
        let downloads = down.iter().zip(bytes).map(|(it, len)| it.as_slice()[..len].to_vec());
        let downloads = downloads.collect();
        // They go back in reverse, so that the next pass uses each of them as this one did.
        self.idle().extend(batches.into_iter().rev().map(|batch| batch.transfer));
        Ok(downloads)
    }

    fn mark(&self) -> Result<Event> {
        let event = self.gpu.event(true)?;
        self.gpu.record(&event)?;
        Ok(event)
    }

    fn seconds(&self, from: &Event, to: &Event) -> Result<f64> {
        to.wait()?;
        to.seconds_since(from)
    }
}
