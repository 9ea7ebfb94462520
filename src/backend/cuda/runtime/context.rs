//! The context and stream that every resource keeps alive.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};

use super::device::Device;
use super::driver::{CU_STREAM_NON_BLOCKING, CUcontext, CUdevice, CUstream, Driver};
use crate::error::{Error, Result};

/// The handle of the per-thread default stream, which stands for a different stream on each thread.
const PER_THREAD_STREAM: usize = 2;

/// Someone else's stream, and its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CallerStream {
    ordinal: usize,
    context: usize,
    stream: usize,
}

impl CallerStream {
    /// # Safety
    /// `context` is a `CUcontext`, or null for the device's primary one, and `stream` is a
    /// `CUstream` of it. Both outlive all that is opened on them.
    pub(crate) unsafe fn new(ordinal: usize, context: *mut c_void, stream: *mut c_void) -> Self {
        Self { ordinal, context: context.expose_provenance(), stream: stream.expose_provenance() }
    }

    pub(crate) fn ordinal(&self) -> usize {
        self.ordinal
    }
}

/// A context and a stream. Unless they are the caller's, they are a share of the device's primary
/// context, which other libraries in the process use too, and a stream that does not wait for theirs.
pub(super) struct Context {
    driver: &'static Driver,
    handle: CUcontext,
    /// The device, if its primary context is ours to release.
    retained: Option<CUdevice>,
    pub(super) stream: CUstream,
    owns_stream: bool,
    /// The thread that last entered the context. It matters only with the per-thread stream.
    thread: Mutex<ThreadId>,
    pub(super) usage: Usage,
}

// SAFETY: the driver is thread-safe, and its handles are valid on any thread that calls `enter`.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn new(device: Device) -> Result<Self> {
        let mut context =
            Self::borrow(device, &CallerStream { ordinal: 0, context: 0, stream: 0 })?;
        let mut stream = null_mut();
        // SAFETY: it writes one handle, which `drop` destroys.
        unsafe { (context.enter()?.cuStreamCreate)(&mut stream, CU_STREAM_NON_BLOCKING) }
            .or_explain("create a CUDA stream")?;
        (context.stream, context.owns_stream) = (stream, true);
        Ok(context)
    }

    pub(super) fn borrow(device: Device, caller: &CallerStream) -> Result<Self> {
        let Device { driver, handle: device } = device;
        let retained = (caller.context == 0).then_some(device);
        let mut handle = with_exposed_provenance_mut(caller.context);
        if let Some(device) = retained {
            // SAFETY: the driver gave us `device`, and `drop` releases the context.
            unsafe { (driver.cuDevicePrimaryCtxRetain)(&mut handle, device) }
                .or_explain("create a CUDA context")?;
        }
        let context = Self {
            driver,
            handle,
            retained,
            stream: with_exposed_provenance_mut(caller.stream),
            owns_stream: false,
            thread: Mutex::new(thread::current().id()),
            usage: Usage::default(),
        };
        let mut own = device;
        // SAFETY: it writes one device.
        unsafe { (context.enter()?.cuCtxGetDevice)(&mut own) }
            .or_explain("read the context's device")?;
        if own != device {
            let ordinal = caller.ordinal;
            return Err(Error::Device(format!("the CUDA context is not one of device {ordinal}")));
        }
        Ok(context)
    }

    /// Makes this the calling thread's context, until the result is dropped.
    pub(super) fn enter(&self) -> Result<Entered<'_>> {
        // SAFETY: the context is retained for as long as `self` lives, or the caller keeps it.
        unsafe { (self.driver.cuCtxPushCurrent_v2)(self.handle) }
            .or_explain("enter the CUDA context")?;
        let driver = Entered(self.driver, PhantomData);
        if self.stream.addr() == PER_THREAD_STREAM {
            // What we queued on the last thread's stream must come before what follows on this one's.
            let mut last = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
            if std::mem::replace(&mut *last, thread::current().id()) != *last {
                // SAFETY: it only waits.
                unsafe { (driver.cuCtxSynchronize)() }.or_explain("finish the GPU's work")?;
            }
        }
        Ok(driver)
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { (self.enter()?.cuStreamSynchronize)(self.stream) }
            .or_explain("finish the GPU's work")
    }

    /// Waits until no queued work can use a resource, and then has `free` release it. Failures are
    /// ignored: they mean that the context is lost, and then nothing runs any more.
    pub(super) fn release<T>(&self, free: impl FnOnce(&Driver) -> T) {
        let _ = self.synchronize();
        let _ = self.enter().map(|driver| free(&driver));
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: only our own handles go, and whatever used them held this `Context` and is gone.
        unsafe {
            if self.owns_stream {
                let _ = self.enter().map(|driver| (driver.cuStreamDestroy_v2)(self.stream));
            }
            if let Some(device) = self.retained {
                let _ = (self.driver.cuDevicePrimaryCtxRelease_v2)(device);
            }
        }
    }
}

/// The driver, while our context is current. Dropping it gives the thread back the context that it
/// had, or none. The pointer keeps it on that thread.
#[must_use = "the context is left when this is dropped"]
pub(super) struct Entered<'a>(&'a Driver, PhantomData<*const ()>);

impl Deref for Entered<'_> {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.0
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        // SAFETY: it writes one handle, and takes off the context that `enter` pushed.
        let _ = unsafe { (self.cuCtxPopCurrent_v2)(&mut null_mut()) };
    }
}

/// Bytes of device memory in our buffers.
#[derive(Default)]
pub(super) struct Usage {
    now: AtomicUsize,
    peak: AtomicUsize,
}

impl Usage {
    pub(super) fn add(&self, bytes: usize) {
        self.peak.fetch_max(self.now.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    pub(super) fn remove(&self, bytes: usize) {
        self.now.fetch_sub(bytes, Relaxed);
    }

    pub(super) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }
}
