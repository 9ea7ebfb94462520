//! The embedded kernels, and how one is launched.

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::{CString, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::Pod;
use cudarc::driver::result::{self as driver, DriverError};
use cudarc::driver::sys::{self, CUfunction, CUfunction_attribute, CUmodule, CUresult};

use super::context::{Context, OrExplain, describe};
use super::{ARCHITECTURES, Gpu};
use crate::error::{Error, Result};

#[repr(C, align(16))]
struct Aligned<T: ?Sized>(T);

static IMAGE: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")));

/// Stands for an empty image: the driver takes no length, and reads a header before it refuses.
static BLANK_IMAGE: &Aligned<[u8]> = &Aligned([0; 64]);

/// The shared memory that a kernel may use without opting in to more.
const DEFAULT_SHARED_LIMIT: usize = 48 << 10;

const MAX_ARGUMENT_BYTES: usize = 512;

/// The markers in `cuLaunchKernel`'s `extra` list, which cudarc has only for some CUDA versions.
const CU_LAUNCH_PARAM_END: *mut c_void = null_mut();
const CU_LAUNCH_PARAM_BUFFER_POINTER: *mut c_void = without_provenance_mut(1);
const CU_LAUNCH_PARAM_BUFFER_SIZE: *mut c_void = without_provenance_mut(2);

pub(super) struct Module {
    handle: CUmodule,
    functions: Mutex<HashMap<&'static str, Function>>,
    context: Arc<Context>,
}

struct Function {
    handle: CUfunction,
    shared_limit: usize,
}

// SAFETY: the driver is thread-safe, and the handles are valid wherever their context is bound.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub(super) fn load(context: &Arc<Context>) -> Result<Self> {
        let image = if IMAGE.0.is_empty() { BLANK_IMAGE } else { IMAGE };
        context.bind()?;
        // SAFETY: the image is a whole fatbin, or reads as an empty string of PTX.
        let handle = match unsafe { driver::module::load_data(image.0.as_ptr().cast()) } {
            Err(_) if ARCHITECTURES.is_empty() => Err(Error::Device(
                "this gramlens was built without nvcc, so it has no CUDA kernels: install the \
                 CUDA toolkit and build again with nvcc on PATH, or named by NVCC"
                    .into(),
            )),
            Err(error) if error != DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
                Err(Error::Device(format!(
                    "the driver cannot load the kernels: {}; update it, or build again with an \
                     nvcc no newer than the CUDA version that `nvidia-smi` shows",
                    describe(error)
                )))
            }
            result => result.or_explain("load the kernels"),
        }?;
        Ok(Self { handle, functions: Mutex::default(), context: context.clone() })
    }

    /// The kernel of this name, allowed at least `shared` bytes of shared memory.
    fn function(&self, name: &'static str, shared: usize) -> Result<CUfunction> {
        let mut functions = self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        let function = match functions.entry(name) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let symbol = CString::new(name).unwrap_or_default();
                // SAFETY: the module is loaded for as long as `self` lives.
                let handle = unsafe { driver::module::get_function(self.handle, symbol) }
                    .or_explain(format_args!("find the kernel {name}"))?;
                entry.insert(Function { handle, shared_limit: DEFAULT_SHARED_LIMIT })
            }
        };
        if shared > function.shared_limit {
            let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let bytes = i32::try_from(shared).unwrap_or(i32::MAX);
            // SAFETY: the function belongs to the loaded module.
            unsafe { driver::function::set_function_attribute(function.handle, limit, bytes) }
                .or_explain(format_args!("give {name} {shared} bytes of shared memory"))?;
            function.shared_limit = shared;
        }
        Ok(function.handle)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.context.drain();
        // SAFETY: the module is ours, and none of its kernels is queued.
        let _ = unsafe { driver::module::unload(self.handle) };
    }
}

/// A kernel launch that is being described. It lives on the stack.
#[must_use = "nothing runs until `launch` is called"]
pub(crate) struct Launch<'a> {
    gpu: &'a Gpu,
    name: &'static str,
    grid: [usize; 3],
    threads: usize,
    shared: usize,
    arguments: Aligned<[u8; MAX_ARGUMENT_BYTES]>,
    argument_bytes: usize,
}

impl Gpu {
    /// Starts to describe a launch: one block of one thread, until told otherwise.
    pub(crate) fn kernel(&self, name: &'static str) -> Launch<'_> {
        Launch {
            gpu: self,
            name,
            grid: [1; 3],
            threads: 1,
            shared: 0,
            arguments: Aligned([0; MAX_ARGUMENT_BYTES]),
            argument_bytes: 0,
        }
    }
}

impl Launch<'_> {
    pub(crate) fn grid(self, grid: [usize; 3]) -> Self {
        Self { grid, ..self }
    }

    pub(crate) fn block(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Bytes of dynamic shared memory for each block.
    pub(crate) fn shared(self, bytes: usize) -> Self {
        Self { shared: bytes, ..self }
    }

    /// Appends an argument where a C struct of the kernel's parameters would have it.
    pub(crate) fn arg<T: Pod>(mut self, value: T) -> Self {
        let start = self.argument_bytes.next_multiple_of(align_of::<T>());
        self.argument_bytes = start + size_of::<T>();
        self.arguments.0[start..self.argument_bytes].copy_from_slice(bytemuck::bytes_of(&value));
        self
    }

    /// Queues the kernel. An empty grid does nothing.
    ///
    /// # Safety
    /// The arguments have the kernel's parameter types, and with them and this grid, block and
    /// shared memory, the kernel stays inside live buffers.
    pub(crate) unsafe fn launch(mut self) -> Result<()> {
        if self.grid.contains(&0) {
            return Ok(());
        }
        let Self { gpu, name, grid, threads, shared, .. } = self;
        gpu.context.bind()?;
        let function = gpu.module.function(name, shared)?;
        // A size beyond 32 bits becomes one that the driver refuses, not a small one.
        let [x, y, z, block, bytes] = [grid[0], grid[1], grid[2], threads, shared]
            .map(|size| u32::try_from(size).unwrap_or(u32::MAX));
        // As one buffer and not as a list of pointers, the arguments have a size to be checked.
        let mut extra = [
            CU_LAUNCH_PARAM_BUFFER_POINTER,
            self.arguments.0.as_mut_ptr().cast(),
            CU_LAUNCH_PARAM_BUFFER_SIZE,
            (&raw mut self.argument_bytes).cast(),
            CU_LAUNCH_PARAM_END,
        ];
        let (stream, extra) = (gpu.context.stream, extra.as_mut_ptr());
        // SAFETY: the caller answers for the kernel. The driver copies the arguments at once.
        unsafe {
            sys::cuLaunchKernel(function, x, y, z, block, 1, 1, bytes, stream, null_mut(), extra)
        }
        .result()
        .or_explain(format_args!("launch {name} on {grid:?} blocks of {threads} threads"))
    }
}
