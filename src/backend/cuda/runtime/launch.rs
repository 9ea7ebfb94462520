//! How a kernel is launched.

use std::ffi::c_void;
use std::ptr::{null_mut, without_provenance_mut};

use bytemuck::Pod;

use super::Gpu;
use super::arguments::Arguments;
use crate::error::Result;

/// The markers in `cuLaunchKernel`'s `extra` list.
const CU_LAUNCH_PARAM_END: *mut c_void = null_mut();
const CU_LAUNCH_PARAM_BUFFER_POINTER: *mut c_void = without_provenance_mut(1);
const CU_LAUNCH_PARAM_BUFFER_SIZE: *mut c_void = without_provenance_mut(2);

/// A kernel launch that is being described. It lives on the stack.
#[must_use = "nothing runs until `launch` is called"]
pub(crate) struct Launch<'a> {
    gpu: &'a Gpu,
    name: &'static str,
    grid: [usize; 3],
    threads: usize,
    shared: usize,
    arguments: Arguments,
}

impl Gpu {
    /// Starts to describe a launch: one block of one thread, until told otherwise.
    pub(crate) fn kernel(&self, name: &'static str) -> Launch<'_> {
        Launch { gpu: self, name, grid: [1; 3], threads: 1, shared: 0, arguments: Arguments::new() }
    }
}

impl Launch<'_> {
    pub(crate) fn grid(self, grid: [usize; 3]) -> Self {
        Self { grid, ..self }
    }

    pub(crate) fn block(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Sets the bytes of dynamic shared memory for each block.
    pub(crate) fn shared(self, bytes: usize) -> Self {
        Self { shared: bytes, ..self }
    }

    /// Appends an argument.
    pub(crate) fn arg<T: Pod>(mut self, value: T) -> Self {
        self.arguments.push(value);
        self
    }

    /// Queues the kernel. An empty grid does nothing. If the driver can tell, an argument is
    /// refused unless it has its parameter's offset and size.
    ///
    /// # Safety
    /// The arguments have the kernel's parameter types, and with them and this grid, block and
    /// shared memory, the kernel stays inside live buffers.
    pub(crate) unsafe fn launch(mut self) -> Result<()> {
        if self.grid.contains(&0) {
            return Ok(());
        }
        let Self { gpu, name, grid, threads, shared, .. } = self;
        let driver = gpu.context.enter()?;
        let function = gpu.module.function(&driver, name, shared, self.arguments.places())?;
        // A size beyond 32 bits becomes one that the driver refuses, not a small one.
        let [x, y, z, block, bytes] = [grid[0], grid[1], grid[2], threads, shared]
            .map(|size| u32::try_from(size).unwrap_or(u32::MAX));
        // As one buffer and not as a list of pointers, the arguments have a size to be checked.
        let buffer = self.arguments.bytes_mut();
        let mut buffer_bytes = buffer.len();
        let mut extra = [
            CU_LAUNCH_PARAM_BUFFER_POINTER,
            buffer.as_mut_ptr().cast(),
            CU_LAUNCH_PARAM_BUFFER_SIZE,
            (&raw mut buffer_bytes).cast(),
            CU_LAUNCH_PARAM_END,
        ];
        let (stream, extra) = (gpu.context.stream, extra.as_mut_ptr());
        // SAFETY: the caller answers for the kernel. The driver copies the arguments at once.
        unsafe {
            (driver.cuLaunchKernel)(
                function,
                x,
                y,
                z,
                block,
                1,
                1,
                bytes,
                stream,
                null_mut(),
                extra,
            )
        }
        .or_explain(format_args!("launch {name} on {grid:?} blocks of {threads} threads"))
    }
}
