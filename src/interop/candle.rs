//! candle's tensors and devices. A tensor is read where it lies, on the stream that writes it.

use std::ffi::c_void;
use std::rc::Rc;

use candle_core::{CpuStorage, DType, Storage, Tensor};

use crate::checkpoint::Element;
use crate::error::{Error, Result};
use crate::observer::{ObserverBuilder, View};

fn unsupported<T>(device: &candle_core::Device) -> Result<T> {
    Err(Error::Usage(format!(
        "gramlens cannot read candle's tensors on {:?}: it reads those on the CPU and, with its \
         feature `candle-cuda`, on CUDA",
        device.location()
    )))
}

impl ObserverBuilder {
    /// Works on this device of candle's, and on a GPU on its stream.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`] for Metal, and for CUDA without the feature `candle-cuda`.
    pub fn candle_device(mut self, device: &candle_core::Device) -> Result<Self> {
        self.stream = match device {
            candle_core::Device::Cpu => None,
            #[cfg(feature = "candle-cuda")]
            candle_core::Device::Cuda(device) => Some(cuda::stream_of(device)),
            _ => return unsupported(device),
        };
        self.owner = Some(Box::new(device.clone()));
        Ok(self)
    }
}

/// Borrows a tensor of f32, bf16 or f16, with its strides. While the view lives, an operation that
/// writes the tensor in place waits for it.
impl<'a> TryFrom<&'a Tensor> for View<'a> {
    type Error = Error;

    fn try_from(tensor: &'a Tensor) -> Result<Self> {
        let element = match tensor.dtype() {
            DType::F32 => Element::F32,
            DType::BF16 => Element::Bf16,
            DType::F16 => Element::F16,
            other => {
                return Err(Error::Usage(format!("a tensor is {other:?}, not F32, BF16 or F16")));
            }
        };
        let (storage, layout) = tensor.storage_and_layout();
        let (stream, (base, len)): (_, (*const c_void, usize)) = match &*storage {
            Storage::Cpu(CpuStorage::F32(it)) => (None, (it.as_ptr().cast(), it.len())),
            Storage::Cpu(CpuStorage::BF16(it)) => (None, (it.as_ptr().cast(), it.len())),
            Storage::Cpu(CpuStorage::F16(it)) => (None, (it.as_ptr().cast(), it.len())),
            #[cfg(feature = "candle-cuda")]
            Storage::Cuda(it) => (Some(cuda::stream_of(&it.device)), cuda::memory_of(it)),
            _ => return unsupported(tensor.device()),
        };
        let (start, shape, strides) = (layout.start_offset(), layout.dims(), layout.stride());
        // candle lets a tensor be made from too little storage.
        View::check_within(len.saturating_sub(start), shape, strides)?;
        let device = View::device_of(stream);
        let address = base.wrapping_byte_add(start * element.bytes());
        // SAFETY: the layout lies within the storage, whose read lock the view holds. On a GPU,
        // candle writes and frees the storage on this stream, and an observer accepts no other.
        let mut view = unsafe { View::from_raw(device, address, element, shape, strides) }?;
        view.stream = stream;
        view.guard = Some(Rc::new(storage));
        Ok(view)
    }
}

#[cfg(feature = "candle-cuda")]
mod cuda {
    use std::ffi::c_void;

    use candle_core::cuda::CudaStorageSlice;
    use candle_core::cuda::cudarc::driver::{CudaSlice, DevicePtr};
    use candle_core::{CudaDevice, CudaStorage};

    use crate::backend::cuda::CallerStream;

    pub fn stream_of(device: &CudaDevice) -> CallerStream {
        let stream = device.cuda_stream();
        let context = stream.context();
        // SAFETY: they are candle's own, and a builder that takes them keeps a clone of the device.
        unsafe {
            CallerStream::new(context.ordinal(), context.cu_ctx().cast(), stream.cu_stream().cast())
        }
    }

    /// Gives the storage's address and length. An element type that a view cannot hold has neither.
    pub fn memory_of(storage: &CudaStorage) -> (*const c_void, usize) {
        fn of<T>(slice: &CudaSlice<T>, device: &CudaDevice) -> (*const c_void, usize) {
            let address = slice.device_ptr(&device.cuda_stream()).0;
            (std::ptr::without_provenance(address as usize), slice.len())
        }
        match &storage.slice {
            CudaStorageSlice::F32(it) => of(it, &storage.device),
            CudaStorageSlice::BF16(it) => of(it, &storage.device),
            CudaStorageSlice::F16(it) => of(it, &storage.device),
            _ => (std::ptr::null(), 0),
        }
    }
}
