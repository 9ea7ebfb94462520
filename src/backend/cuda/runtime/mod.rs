//! A thin layer over the CUDA driver and cuBLAS: one device, one stream, the embedded kernels.
//!
//! It uses cudarc's bindings and not its safe layer, which tracks every buffer with events and
//! allocates for every launch. With one stream, the order of the calls is all the tracking needed.

mod blas;
mod context;
mod event;
mod launch;
mod library;
mod memory;

use std::sync::{Arc, OnceLock};

use cudarc::driver::result as driver;
use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute};

use crate::error::{Error, Result};
use blas::Blas;
pub(crate) use blas::{Element, Gemm};
pub(crate) use context::CallerStream;
use context::{Context, OrExplain};
pub(crate) use event::Event;
pub(crate) use launch::Launch;
use launch::Module;
pub(crate) use memory::{Buffer, Pinned, Ptr};

/// What the kernels were compiled for. Empty in a build without nvcc.
pub(crate) const ARCHITECTURES: &[&str] = include!(concat!(env!("OUT_DIR"), "/architectures.rs"));

/// An open device. Work runs in the order in which it is queued, from whichever thread.
pub(crate) struct Gpu {
    context: Arc<Context>,
    module: Module,
    /// Started at the first product, of which an observer may have none.
    blas: OnceLock<Blas>,
    compute_major: usize,
    name: String,
    shared_limit: usize,
}

impl Gpu {
    /// Opens a device, or says what is missing.
    pub(crate) fn open(ordinal: usize) -> Result<Self> {
        let gpu = Self::start(ordinal, Context::new)?;
        gpu.blas()?;
        Ok(gpu)
    }

    /// Queues its work on the caller's stream, and needs no cuBLAS before its first product.
    pub(crate) fn borrow(stream: &CallerStream) -> Result<Self> {
        Self::start(stream.ordinal(), |device| Context::borrow(device, stream))
    }

    fn start(ordinal: usize, context: impl FnOnce(CUdevice) -> Result<Context>) -> Result<Self> {
        library::require_driver()?;
        let device = context::find_device(ordinal)?;
        let name = driver::device::get_name(device).or_explain("read the device's name")?;
        let attribute = |attribute| {
            // SAFETY: the driver gave us `device`.
            let value = unsafe { driver::device::get_attribute(device, attribute) };
            value.map(|value| value as usize).or_explain("read the device's limits")
        };

        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if major < 8 {
            return Err(Error::Device(format!(
                "{name} has compute capability {major}.{minor}, and the kernels need 8.0 (Ampere) \
                 or later: use a newer GPU, or the CPU"
            )));
        }

        let context = Arc::new(context(device)?);
        Ok(Self {
            module: Module::load(&context)?,
            blas: OnceLock::new(),
            compute_major: major,
            context,
            name,
            shared_limit: attribute(
                Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )?,
        })
    }

    pub(crate) fn has_driver() -> bool {
        library::require_driver().is_ok()
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The most shared memory that one thread block can ask for, in bytes.
    pub(crate) fn shared_limit(&self) -> usize {
        self.shared_limit
    }

    /// Bytes that no process has allocated.
    pub(crate) fn free_memory(&self) -> Result<usize> {
        self.context.bind()?;
        let (free, _total) = driver::mem_get_info().or_explain("read the free memory")?;
        Ok(free)
    }

    /// The most that this `Gpu`'s buffers have held at one time, cuBLAS's workspace included.
    pub(crate) fn peak_bytes(&self) -> usize {
        self.context.usage.peak()
    }

    /// Waits for all queued work. A kernel's failure surfaces here, or in a later call.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.context.synchronize()
    }
}
