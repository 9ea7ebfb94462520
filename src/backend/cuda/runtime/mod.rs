//! A thin layer over the CUDA driver and cuBLAS: one device, one stream, the embedded kernels.
//!
//! With one stream, the order of the calls is all the tracking that buffers need. Every call leaves
//! the calling thread's current context as it found it.

mod arguments;
mod blas;
mod context;
mod cublas;
mod device;
mod driver;
mod event;
mod launch;
mod library;
mod memory;
mod module;

use std::sync::{Arc, OnceLock};

use crate::error::{Error, Result};
use blas::Blas;
pub(crate) use blas::{Element, Gemm};
pub(crate) use context::CallerStream;
use context::Context;
#[cfg(feature = "python")]
pub(crate) use cublas::set_pip_directories;
use device::Device;
use driver::Driver;
pub(crate) use event::Event;
pub(crate) use launch::Launch;
pub(crate) use memory::{Buffer, Pinned, Ptr};
use module::Module;

/// The architectures that the kernels were compiled for. The list is empty in a build without nvcc.
pub(crate) const ARCHITECTURES: &[&str] = include!(concat!(env!("OUT_DIR"), "/architectures.rs"));

/// The first major version of CUDA whose driver and cuBLAS will do.
const OLDEST_CUDA: i32 = 12;

/// An open device. Work runs in the order in which it is queued, from whichever thread.
pub(crate) struct Gpu {
    context: Arc<Context>,
    module: Module,
    /// cuBLAS, which is started at the first product. An observer may never need it.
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

    fn start(ordinal: usize, context: impl FnOnce(Device) -> Result<Context>) -> Result<Self> {
        let device = Device::find(ordinal)?;
        let name = device.name()?;
        let major = device.attribute(driver::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = device.attribute(driver::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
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
            shared_limit: device
                .attribute(driver::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        })
    }

    pub(crate) fn has_driver() -> bool {
        Driver::load().is_ok()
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
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two sizes.
        unsafe { (self.context.enter()?.cuMemGetInfo_v2)(&mut free, &mut total) }
            .or_explain("read the free memory")?;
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
