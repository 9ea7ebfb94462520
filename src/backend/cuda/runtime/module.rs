//! The embedded kernels, and what the driver knows of each.

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, PoisonError};

use super::ARCHITECTURES;
use super::arguments::Place;
use super::context::{Context, Entered};
use super::driver::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUfunction, CUmodule, Status,
};
use crate::error::{Error, Result};

#[repr(C, align(16))]
struct Aligned<T: ?Sized>(T);

static IMAGE: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")));

/// Stands for an empty image: the driver takes no length, and reads a header before it refuses.
static BLANK_IMAGE: &Aligned<[u8]> = &Aligned([0; 64]);

/// The shared memory that a kernel may use without opting in to more.
const DEFAULT_SHARED_LIMIT: usize = 48 << 10;

pub(super) struct Module {
    handle: CUmodule,
    functions: Mutex<HashMap<&'static str, Function>>,
    context: Arc<Context>,
}

// SAFETY: the driver is thread-safe, and the handles are valid wherever their context is entered.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub(super) fn load(context: &Arc<Context>) -> Result<Self> {
        let image = if IMAGE.0.is_empty() { BLANK_IMAGE } else { IMAGE };
        let (driver, mut handle) = (context.enter()?, null_mut());
        // SAFETY: the image is a whole fatbin, or reads as an empty string of PTX.
        match unsafe { (driver.cuModuleLoadData)(&mut handle, image.0.as_ptr().cast()) } {
            Status::SUCCESS => Ok(()),
            _ if ARCHITECTURES.is_empty() => Err(Error::Device(
                "this gramlens was built without nvcc, so it has no CUDA kernels: install the \
                 CUDA toolkit, 12.0 or later, and build again with nvcc on PATH, or named by NVCC"
                    .into(),
            )),
            status @ Status::OUT_OF_MEMORY => status.or_explain("load the kernels"),
            Status::NO_BINARY_FOR_GPU => Err(Error::Device(format!(
                "the kernels were compiled for {}, and this GPU runs none of those: build again \
                 with its architecture in GRAMLENS_CUDA_ARCHITECTURES",
                ARCHITECTURES.join(", ")
            ))),
            status => Err(Error::Device(format!(
                "the driver cannot load the kernels: {}; update it, or build again with an nvcc \
                 no newer than the CUDA version that `nvidia-smi` shows",
                status.describe()
            ))),
        }?;
        Ok(Self { handle, functions: Mutex::default(), context: context.clone() })
    }

    /// The kernel of this name, allowed at least `shared` bytes of shared memory, and checked
    /// against the places of a launch's arguments.
    pub(super) fn function(
        &self,
        driver: &Entered,
        name: &'static str,
        shared: usize,
        arguments: &[Place],
    ) -> Result<CUfunction> {
        let mut functions = self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        let function = match functions.entry(name) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Function::find(driver, self.handle, name)?),
        };
        function.allow_shared(driver, shared)?;
        function.check(driver, arguments)?;
        Ok(function.handle)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and none of its kernels is queued.
        self.context.release(|driver| unsafe { (driver.cuModuleUnload)(self.handle) });
    }
}

/// A kernel. Its module holds it, so it is loaded for as long as this lives.
struct Function {
    name: &'static str,
    handle: CUfunction,
    shared_limit: usize,
    /// The places of those parameters that the driver has been asked about.
    parameters: Vec<Place>,
}

impl Function {
    fn find(driver: &Entered, module: CUmodule, name: &'static str) -> Result<Self> {
        let (symbol, mut handle) = (CString::new(name).unwrap_or_default(), null_mut());
        // SAFETY: the module is loaded, and it writes one handle.
        unsafe { (driver.cuModuleGetFunction)(&mut handle, module, symbol.as_ptr()) }
            .or_explain(format_args!("find the kernel {name}"))?;
        Ok(Self { name, handle, shared_limit: DEFAULT_SHARED_LIMIT, parameters: Vec::new() })
    }

    fn allow_shared(&mut self, driver: &Entered, shared: usize) -> Result<()> {
        if shared > self.shared_limit {
            let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let bytes = i32::try_from(shared).unwrap_or(i32::MAX);
            // SAFETY: the kernel is loaded.
            unsafe { (driver.cuFuncSetAttribute)(self.handle, limit, bytes) }
                .or_explain(format_args!("give {} {shared} bytes of shared memory", self.name))?;
            self.shared_limit = shared;
        }
        Ok(())
    }

    /// Compares each argument with its parameter in the compiled kernel.
    ///
    /// A missing last argument is left to the launch's check of the total size. To count the
    /// parameters takes a call that fails, and compute-sanitizer reports every such call.
    fn check(&mut self, driver: &Entered, arguments: &[Place]) -> Result<()> {
        let Some(describe) = driver.cuFuncGetParamInfo else { return Ok(()) };
        let name = self.name;
        let refuse = |cause| Err(Error::Device(format!("cannot launch {name}: {cause}")));
        for (index, argument) in arguments.iter().enumerate() {
            if index == self.parameters.len() {
                let mut place = Place::default();
                // SAFETY: the kernel is loaded, and it writes two sizes.
                match unsafe { describe(self.handle, index, &mut place.offset, &mut place.size) } {
                    Status::INVALID_VALUE => {
                        let given = arguments.len();
                        return refuse(format!(
                            "it takes {index} arguments, and was given {given}"
                        ));
                    }
                    status => status.or_explain(format_args!("read the parameters of {name}"))?,
                }
                self.parameters.push(place);
            }
            let parameter = self.parameters[index];
            if *argument != parameter {
                return refuse(format!("argument {index} is {argument}, and it takes {parameter}"));
            }
        }
        Ok(())
    }
}
