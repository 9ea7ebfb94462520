//! The driver's functions that we call, and its errors as ours. Names and numbers are `cuda.h`'s.

use std::ffi::{CStr, c_char, c_void};
use std::fmt::Display;
use std::ptr::null;
use std::sync::OnceLock;

use super::library::{self, functions};
use crate::error::{Error, Result};

pub(super) type CUdevice = i32;
pub(super) type CUdeviceptr = u64;
pub(super) type CUcontext = *mut c_void;
pub(super) type CUstream = *mut c_void;
pub(super) type CUevent = *mut c_void;
pub(super) type CUmodule = *mut c_void;
pub(super) type CUfunction = *mut c_void;

pub(super) const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;
pub(super) const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: u32 = 76;
pub(super) const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97;
pub(super) const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
pub(super) const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: u32 = 9;
pub(super) const CU_STREAM_NON_BLOCKING: u32 = 1;
pub(super) const CU_EVENT_DEFAULT: u32 = 0;
pub(super) const CU_EVENT_DISABLE_TIMING: u32 = 2;

/// A `CUresult`. It is no enum, because a later driver has more of them.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Status(u32);

impl Status {
    pub(super) const SUCCESS: Self = Self(0);
    pub(super) const INVALID_VALUE: Self = Self(1);
    pub(super) const OUT_OF_MEMORY: Self = Self(2);
    pub(super) const STUB_LIBRARY: Self = Self(34);
    pub(super) const NO_DEVICE: Self = Self(100);
    pub(super) const NO_BINARY_FOR_GPU: Self = Self(209);

    /// Turns a failure into the error "cannot `action`: the cause".
    pub(super) fn or_explain(self, action: impl Display) -> Result<()> {
        match self {
            Self::SUCCESS => Ok(()),
            Self::OUT_OF_MEMORY => Err(out_of_memory(action)),
            _ => Err(Error::Device(format!("cannot {action}: {}", self.describe()))),
        }
    }

    /// The driver's words for it and its name, or failing those its number.
    pub(super) fn describe(self) -> String {
        let ask = |function: unsafe extern "C" fn(Self, *mut *const c_char) -> Self| {
            let mut text = null();
            // SAFETY: on success the driver has pointed `text` at a static C string.
            unsafe {
                let known = function(self, &mut text) == Self::SUCCESS;
                known.then(|| CStr::from_ptr(text).to_string_lossy())
            }
        };
        let words = |driver: &Driver| {
            Some(format!("{} ({})", ask(driver.cuGetErrorString)?, ask(driver.cuGetErrorName)?))
        };
        DRIVER.get().and_then(words).unwrap_or_else(|| format!("CUDA error {}", self.0))
    }
}

pub(super) fn out_of_memory(action: impl Display) -> Error {
    Error::OutOfMemory(format!(
        "too little memory to {action}: stop other programs on the GPU, or use a smaller model or \
         shorter requests"
    ))
}

functions! {
    /// Each is the version that CUDA 12.0 has. Later drivers keep it under the same name.
    struct Driver returns Status, as in cudarc::driver::sys {
        fn cuInit(flags: u32);
        fn cuDriverGetVersion(version: *mut i32);
        fn cuGetErrorName(status: Status, name: *mut *const c_char);
        fn cuGetErrorString(status: Status, text: *mut *const c_char);

        fn cuDeviceGetCount(count: *mut i32);
        fn cuDeviceGet(device: *mut CUdevice, ordinal: i32);
        fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: CUdevice);
        fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: CUdevice);

        fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
        fn cuCtxPushCurrent_v2(context: CUcontext);
        fn cuCtxPopCurrent_v2(context: *mut CUcontext);
        fn cuCtxGetDevice(device: *mut CUdevice);
        fn cuCtxSynchronize();

        fn cuStreamCreate(stream: *mut CUstream, flags: u32);
        fn cuStreamDestroy_v2(stream: CUstream);
        fn cuStreamSynchronize(stream: CUstream);

        fn cuEventCreate(event: *mut CUevent, flags: u32);
        fn cuEventDestroy_v2(event: CUevent);
        fn cuEventRecord(event: CUevent, stream: CUstream);
        fn cuEventSynchronize(event: CUevent);
        fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

        fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
        fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
        fn cuMemFree_v2(address: CUdeviceptr);
        fn cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: u32);
        fn cuMemFreeHost(address: *mut c_void);
        fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, on: CUstream);
        fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, on: CUstream);
        fn cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, on: CUstream);
        fn cuPointerGetAttribute(value: *mut c_void, attribute: u32, address: CUdeviceptr);

        fn cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
        fn cuModuleUnload(module: CUmodule);
        fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
        fn cuFuncSetAttribute(function: CUfunction, attribute: u32, value: i32);
        fn cuLaunchKernel(
            function: CUfunction,
            grid_x: u32, grid_y: u32, grid_z: u32,
            block_x: u32, block_y: u32, block_z: u32,
            shared_bytes: u32,
            stream: CUstream,
            parameters: *mut *mut c_void,
            extra: *mut *mut c_void,
        );
        // Drivers have this function from CUDA 12.4 on.
        optional fn cuFuncGetParamInfo(
            function: CUfunction, index: usize, offset: *mut usize, size: *mut usize,
        );
    }
}

static DRIVER: OnceLock<Driver> = OnceLock::new();

const NAMES: &[&str] =
    if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };

impl Driver {
    pub(super) fn load() -> Result<&'static Self> {
        if let Some(driver) = DRIVER.get() {
            return Ok(driver);
        }
        let library = NAMES.iter().find_map(|name| library::open(name).ok()).ok_or_else(|| {
            Error::Device(format!(
                "no NVIDIA driver was found (tried {}): install the driver (in a container, pass \
                 the GPU through), or use the CPU",
                NAMES.join(", ")
            ))
        })?;
        // SAFETY: the library is the driver, and the declarations are its header's.
        let driver = unsafe { Self::find(library) }.map_err(|function| {
            Error::Device(format!("the NVIDIA driver has no {function}: update it"))
        })?;
        Ok(DRIVER.get_or_init(|| driver))
    }

    /// The latest CUDA that the driver runs, as its major and minor version.
    pub(super) fn version(&self) -> Result<(i32, i32)> {
        let mut version = 0;
        // SAFETY: it writes one integer.
        unsafe { (self.cuDriverGetVersion)(&mut version) }
            .or_explain("read the driver's version")?;
        Ok((version / 1000, version % 1000 / 10))
    }
}

#[cfg(test)]
mod tests {
    use cudarc::driver::sys::{self, CUdevice_attribute as Device, CUresult};

    use super::*;

    #[test]
    fn numbers_are_those_of_the_generated_bindings() {
        macro_rules! assert_same {
            ($($name:ident in $theirs:ty,)*) => { $(assert_eq!($name, <$theirs>::$name as u32);)* };
        }
        assert_same! {
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR in Device,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR in Device,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN in Device,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES in sys::CUfunction_attribute,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL in sys::CUpointer_attribute,
            CU_STREAM_NON_BLOCKING in sys::CUstream_flags,
            CU_EVENT_DEFAULT in sys::CUevent_flags,
            CU_EVENT_DISABLE_TIMING in sys::CUevent_flags,
        }
        for (ours, theirs) in [
            (Status::SUCCESS, CUresult::CUDA_SUCCESS),
            (Status::INVALID_VALUE, CUresult::CUDA_ERROR_INVALID_VALUE),
            (Status::OUT_OF_MEMORY, CUresult::CUDA_ERROR_OUT_OF_MEMORY),
            (Status::STUB_LIBRARY, CUresult::CUDA_ERROR_STUB_LIBRARY),
            (Status::NO_DEVICE, CUresult::CUDA_ERROR_NO_DEVICE),
            (Status::NO_BINARY_FOR_GPU, CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU),
        ] {
            assert_eq!(ours.0, theirs as u32, "{theirs:?}");
        }
    }
}
