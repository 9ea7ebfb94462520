//! Finds a device, and reads its properties.

use std::ffi::CStr;

use super::OLDEST_CUDA;
use super::driver::{CUdevice, Driver, Status};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Device {
    pub(super) driver: &'static Driver,
    pub(super) handle: CUdevice,
}

impl Device {
    /// Starts the driver and finds the device with this number.
    pub(super) fn find(ordinal: usize) -> Result<Self> {
        let driver = Driver::load()?;
        let count = count_devices(driver)?;
        if ordinal >= count {
            return Err(Error::Device(format!(
                "there is no CUDA device {ordinal}: the driver sees {count}, numbered from 0; \
                 check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
            )));
        }
        let (major, minor) = driver.version()?;
        if major < OLDEST_CUDA {
            return Err(Error::Device(format!(
                "the NVIDIA driver is for CUDA {major}.{minor}, and the kernels need \
                 {OLDEST_CUDA}.0 or later: update it, or use the CPU"
            )));
        }
        let mut handle = 0;
        // SAFETY: it writes one device.
        unsafe { (driver.cuDeviceGet)(&mut handle, ordinal as i32) }
            .or_explain("open the device")?;
        Ok(Self { driver, handle })
    }

    pub(super) fn name(self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: it writes at most 255 bytes.
        unsafe { (self.driver.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, self.handle) }
            .or_explain("read the device's name")?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    pub(super) fn attribute(self, attribute: u32) -> Result<usize> {
        let mut value = 0;
        // SAFETY: it writes one integer.
        unsafe { (self.driver.cuDeviceGetAttribute)(&mut value, attribute, self.handle) }
            .or_explain("read the device's limits")?;
        Ok(value as usize)
    }
}

fn count_devices(driver: &Driver) -> Result<usize> {
    // SAFETY: the driver may be started any number of times.
    match unsafe { (driver.cuInit)(0) } {
        Status::SUCCESS => {
            let mut count = 0;
            // SAFETY: it writes one integer.
            unsafe { (driver.cuDeviceGetCount)(&mut count) }
                .or_explain("count the CUDA devices")?;
            Ok(count as usize)
        }
        Status::NO_DEVICE => Ok(0),
        // The toolkit's link-time stub, which knows no error strings either.
        Status::STUB_LIBRARY => Err(Error::Device(
            "the libcuda that was found is the toolkit's stub: take its `stubs` directory off the \
             loader's search path"
                .into(),
        )),
        status => Err(Error::Device(format!(
            "the NVIDIA driver does not start: {}; check that `nvidia-smi` works",
            status.describe()
        ))),
    }
}
