//! Where a host keeps its activations: in its own memory, or on a GPU behind a stream of its own.

use std::ffi::c_void;

use candle_core::Tensor;
use cudarc::driver::{result as driver, sys};
use gramlens::{Device, Element, ObserverBuilder, View};

#[derive(Clone, Copy)]
pub enum Place {
    Host,
    Gpu { context: sys::CUcontext, stream: sys::CUstream },
}

impl Place {
    /// It is never closed: a simulated test is a process of its own.
    pub fn gpu() -> Self {
        driver::init().unwrap();
        // SAFETY: the device is the driver's, and the context is never released.
        let context = unsafe {
            let context = driver::primary_ctx::retain(driver::device::get(0).unwrap()).unwrap();
            driver::ctx::set_current(context).unwrap();
            context
        };
        let stream = driver::stream::create(driver::stream::StreamKind::NonBlocking).unwrap();
        Self::Gpu { context, stream }
    }

    pub fn attach(self, builder: ObserverBuilder) -> ObserverBuilder {
        match self {
            Self::Host => builder,
            // SAFETY: both live as long as the process.
            Self::Gpu { context, stream } => unsafe {
                builder.cuda(0, context.cast(), stream.cast())
            },
        }
    }

    pub fn hold(self, tensor: Tensor) -> Held {
        let Self::Gpu { stream, .. } = self else { return Held { tensor, on_gpu: None } };
        // The first two axes change places, so that no view is contiguous.
        let swapped = tensor.transpose(0, 1).unwrap().contiguous().unwrap();
        let values: Vec<f32> = swapped.flatten_all().unwrap().to_vec1().unwrap();
        // SAFETY: the copy fills the allocation, and has read pageable memory when it returns.
        let address = unsafe {
            let address = driver::malloc_sync(size_of_val(&values[..])).unwrap();
            driver::memcpy_htod_async(address, &values, stream).unwrap();
            address
        };
        Held { tensor: swapped.transpose(0, 1).unwrap(), on_gpu: Some(address) }
    }
}

/// A tensor's device memory is freed with it, so the simulator faults on any later read.
pub struct Held {
    tensor: Tensor,
    on_gpu: Option<sys::CUdeviceptr>,
}

impl Held {
    pub fn view(&self) -> View<'_> {
        let Some(address) = self.on_gpu else { return View::try_from(&self.tensor).unwrap() };
        let (address, layout) = (address as *const c_void, self.tensor.layout());
        // SAFETY: the allocation has this layout, and the observer's stream has written it.
        unsafe {
            View::from_raw(Device::Cuda(0), address, Element::F32, layout.dims(), layout.stride())
        }
        .unwrap()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and freeing it waits for the device.
        self.on_gpu.into_iter().for_each(|address| unsafe { driver::free_sync(address) }.unwrap());
    }
}
