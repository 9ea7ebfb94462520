//! Device memory, pinned host memory, and the copies between them.

use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::Gpu;
use super::context::Context;
use super::driver::{CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, Status};
use crate::error::{Error, Result};

/// A device address: what a kernel takes as `T*`. It keeps nothing alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Ptr<T>(u64, PhantomData<T>);

// SAFETY: it is a `u64` and nothing else.
unsafe impl<T> Zeroable for Ptr<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Pod for Ptr<T> {}

impl<T> Ptr<T> {
    pub(crate) const fn null() -> Self {
        Self(0, PhantomData)
    }

    pub(crate) const fn at(address: usize) -> Self {
        Self(address as u64, PhantomData)
    }

    pub(crate) const fn add(self, elements: usize) -> Self {
        Self(self.0 + (elements * size_of::<T>()) as u64, PhantomData)
    }

    pub(crate) const fn cast<U>(self) -> Ptr<U> {
        Ptr(self.0, PhantomData)
    }

    /// The address as cuBLAS takes it. The host cannot read through it.
    pub(crate) fn as_raw(&self) -> *mut std::ffi::c_void {
        std::ptr::without_provenance_mut(self.0 as usize)
    }
}

/// Device memory, aligned to 256 bytes. Growing or dropping it waits for all queued work.
pub(crate) struct Buffer<T: Pod> {
    ptr: Ptr<T>,
    capacity: usize,
    /// The context that owns the memory, or `None` while nothing is allocated.
    context: Option<Arc<Context>>,
}

impl<T: Pod> Default for Buffer<T> {
    fn default() -> Self {
        Self { ptr: Ptr::null(), capacity: 0, context: None }
    }
}

impl<T: Pod> Buffer<T> {
    pub(super) fn allocate(context: &Arc<Context>, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let mut address = 0;
        // SAFETY: the memory is uninitialised, but the host sees it only as `Pod` values.
        unsafe { (context.enter()?.cuMemAlloc_v2)(&mut address, bytes) }
            .or_explain(format_args!("allocate {} MiB on the GPU", bytes.div_ceil(1 << 20)))?;
        context.usage.add(bytes);
        Ok(Self { ptr: Ptr(address, PhantomData), capacity: len, context: Some(context.clone()) })
    }

    /// Makes room for `len` elements. If that takes growing, the contents are lost; if growing
    /// fails, the buffer is empty.
    pub(crate) fn reserve(&mut self, gpu: &Gpu, len: usize) -> Result<()> {
        if len > self.capacity {
            // The old memory goes first, so that the device need not hold both.
            *self = Self::default();
            *self = Self::allocate(&gpu.context, len)?;
        }
        Ok(())
    }

    /// Leaves room for exactly `len` elements, and keeps those that fit. A failure changes nothing.
    pub(crate) fn refit(&mut self, gpu: &Gpu, len: usize) -> Result<()> {
        if len != self.capacity {
            let new = if len == 0 { Self::default() } else { Self::allocate(&gpu.context, len)? };
            let (bytes, stream) = (len.min(self.capacity) * size_of::<T>(), gpu.context.stream);
            if bytes > 0 {
                let driver = gpu.context.enter()?;
                // SAFETY: both allocations are that long, and dropping either waits for the copy.
                unsafe { (driver.cuMemcpyDtoDAsync_v2)(new.ptr.0, self.ptr.0, bytes, stream) }
                    .or_explain("copy on the GPU")?;
            }
            *self = new;
        }
        Ok(())
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn ptr(&self) -> Ptr<T> {
        self.ptr
    }
}

impl<T: Pod> Drop for Buffer<T> {
    fn drop(&mut self) {
        let Some(context) = &self.context else { return };
        // SAFETY: the allocation is ours, and no queued work is left to use it.
        context.release(|driver| unsafe { (driver.cuMemFree_v2)(self.ptr.0) });
        context.usage.remove(self.capacity * size_of::<T>());
    }
}

/// Page-locked host memory, which the device copies to and from while the host goes on. It is
/// cached, not write-combined, so the host reads it at full speed. Growing or dropping it waits
/// for all queued work.
pub(crate) struct Pinned<T: Pod> {
    data: NonNull<T>,
    capacity: usize,
    /// The context that owns the memory, or `None` while nothing is allocated.
    context: Option<Arc<Context>>,
}

// SAFETY: it owns its memory, as a `Vec` does.
unsafe impl<T: Pod + Send> Send for Pinned<T> {}
// SAFETY: as above.
unsafe impl<T: Pod + Sync> Sync for Pinned<T> {}

impl<T: Pod> Default for Pinned<T> {
    fn default() -> Self {
        Self { data: NonNull::dangling(), capacity: 0, context: None }
    }
}

impl<T: Pod> Pinned<T> {
    /// Makes room for `len` elements. If that takes growing, the contents become zeros.
    pub(crate) fn reserve(&mut self, gpu: &Gpu, len: usize) -> Result<()> {
        if len <= self.capacity {
            return Ok(());
        }
        *self = Self::default();
        let bytes = len.saturating_mul(size_of::<T>());
        let mut data = null_mut();
        // SAFETY: the memory is zeroed below, before anything reads it.
        unsafe { (gpu.context.enter()?.cuMemHostAlloc)(&mut data, bytes, 0) }
            .or_explain(format_args!("pin {} MiB on the host", bytes.div_ceil(1 << 20)))?;
        // SAFETY: on success the driver returns `bytes` writable bytes, aligned for any type.
        let data = unsafe {
            data.cast::<u8>().write_bytes(0, bytes);
            NonNull::new_unchecked(data.cast())
        };
        *self = Self { data, capacity: len, context: Some(gpu.context.clone()) };
        Ok(())
    }

    /// Gives the whole buffer: as many elements as the largest `reserve` asked for.
    pub(crate) fn as_slice(&self) -> &[T] {
        // SAFETY: `data` is `capacity` initialised elements that `self` owns.
        unsafe { std::slice::from_raw_parts(self.data.as_ptr(), self.capacity) }
    }

    pub(crate) fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: as in `as_slice`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.data.as_ptr(), self.capacity) }
    }
}

impl<T: Pod> Drop for Pinned<T> {
    fn drop(&mut self) {
        let Some(context) = &self.context else { return };
        // SAFETY: the allocation is ours, and no queued copy is left to use it.
        context.release(|driver| unsafe { (driver.cuMemFreeHost)(self.data.as_ptr().cast()) });
    }
}

impl Gpu {
    /// Refuses an address that the driver does not know as one of this device.
    pub(crate) fn check_owns(&self, address: Ptr<u8>, ordinal: usize) -> Result<()> {
        let driver = self.context.enter()?;
        let (mut owner, asked) = (-1i32, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
        // SAFETY: it writes one integer, and reads nothing at the address.
        let status =
            unsafe { (driver.cuPointerGetAttribute)((&raw mut owner).cast(), asked, address.0) };
        if status != Status::INVALID_VALUE {
            status.or_explain("look up a view's memory")?;
        }
        if usize::try_from(owner) == Ok(ordinal) {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "a view reaches {:#x}, which is no memory of cuda:{ordinal}: check its device, shape \
             and strides",
            address.0
        )))
    }

    /// Copies `values` into a new buffer, and waits.
    pub(crate) fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = Buffer::default();
        buffer.reserve(self, values.len())?;
        // SAFETY: the buffer has room, and `values` stays borrowed until the copy is done.
        unsafe { self.upload_async(buffer.ptr(), values) }?;
        self.synchronize()?;
        Ok(buffer)
    }

    /// Waits for all queued work and returns `len` elements. The driver refuses a range that is
    /// not inside one allocation.
    pub(crate) fn download<T: Pod>(&self, from: Ptr<T>, len: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); len];
        // SAFETY: nothing touches `values` until the copy is done.
        unsafe { self.download_async(&mut values, from) }?;
        self.synchronize()?;
        Ok(values)
    }

    /// Queues a copy to the device. It overlaps with the host only if `from` is [`Pinned`].
    ///
    /// # Safety
    /// `to` has room for `from`, and `from` neither changes nor is freed until a wait has shown
    /// that the copy is done.
    pub(crate) unsafe fn upload_async<T: Pod>(&self, to: Ptr<T>, from: &[T]) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        let driver = self.context.enter()?;
        let (bytes, stream) = (size_of_val(from), self.context.stream);
        // SAFETY: the caller's promise.
        unsafe { (driver.cuMemcpyHtoDAsync_v2)(to.0, from.as_ptr().cast(), bytes, stream) }
            .or_explain("copy to the GPU")
    }

    /// Queues a copy to the host. It overlaps with the host only if `to` is [`Pinned`].
    ///
    /// # Safety
    /// `from` holds `to.len()` elements, and `to` is neither used nor freed until a wait has shown
    /// that the copy is done.
    pub(crate) unsafe fn download_async<T: Pod>(&self, to: &mut [T], from: Ptr<T>) -> Result<()> {
        if to.is_empty() {
            return Ok(());
        }
        let driver = self.context.enter()?;
        let (bytes, stream) = (size_of_val(to), self.context.stream);
        // SAFETY: the caller's promise.
        unsafe { (driver.cuMemcpyDtoHAsync_v2)(to.as_mut_ptr().cast(), from.0, bytes, stream) }
            .or_explain("copy from the GPU")
    }
}
