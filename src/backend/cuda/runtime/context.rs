//! The context and stream that every resource keeps alive, and the driver's errors as ours.

use std::ffi::c_void;
use std::fmt::Display;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};

use cudarc::driver::result::{self as driver, DriverError};
use cudarc::driver::sys::{self, CUcontext, CUdevice, CUresult, CUstream};

use crate::error::{Error, Result};

pub(super) trait OrExplain<T> {
    /// Makes "cannot `action`: the cause" of a failure.
    fn or_explain(self, action: impl Display) -> Result<T>;
}

impl<T> OrExplain<T> for Result<T, DriverError> {
    fn or_explain(self, action: impl Display) -> Result<T> {
        self.map_err(|error| match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => out_of_memory(action),
            _ => Error::Device(format!("cannot {action}: {}", describe(error))),
        })
    }
}

pub(super) fn out_of_memory(action: impl Display) -> Error {
    Error::OutOfMemory(format!(
        "too little memory to {action}: stop other programs on the GPU, or use a smaller model or \
         shorter requests"
    ))
}

pub(super) fn describe(error: DriverError) -> String {
    match error.error_string() {
        Ok(text) => format!("{} ({:?})", text.to_string_lossy(), error.0),
        Err(_) => format!("{:?}", error.0),
    }
}

/// Starts the driver and finds the device with this number.
pub(super) fn find_device(ordinal: usize) -> Result<CUdevice> {
    let count = match driver::init() {
        Ok(()) => driver::device::get_count().or_explain("count the CUDA devices")? as usize,
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
        // The toolkit's link-time stub, which knows no error strings either.
        Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => {
            return Err(Error::Device(
                "the libcuda that was found is the toolkit's stub: take its `stubs` directory off \
                 the loader's search path"
                    .into(),
            ));
        }
        Err(error) => {
            return Err(Error::Device(format!(
                "the NVIDIA driver does not start: {}; check that `nvidia-smi` works",
                describe(error)
            )));
        }
    };
    if ordinal >= count {
        return Err(Error::Device(format!(
            "there is no CUDA device {ordinal}: the driver sees {count}, numbered from 0; check \
             `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        )));
    }
    driver::device::get(ordinal as i32).or_explain("open the device")
}

/// Stands for another stream on each thread.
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
    handle: CUcontext,
    /// The device, if its primary context is ours to release.
    retained: Option<CUdevice>,
    pub(super) stream: CUstream,
    owns_stream: bool,
    /// With the per-thread stream: whose it was last.
    thread: Mutex<ThreadId>,
    pub(super) usage: Usage,
}

// SAFETY: the driver is thread-safe, and its handles are valid on any thread that calls `bind`.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn new(device: CUdevice) -> Result<Self> {
        let mut context =
            Self::borrow(device, &CallerStream { ordinal: 0, context: 0, stream: 0 })?;
        context.stream = driver::stream::create(driver::stream::StreamKind::NonBlocking)
            .or_explain("create a CUDA stream")?;
        context.owns_stream = true;
        Ok(context)
    }

    pub(super) fn borrow(device: CUdevice, caller: &CallerStream) -> Result<Self> {
        let retained = (caller.context == 0).then_some(device);
        let handle = match retained {
            // SAFETY: the driver gave us `device`, and `drop` releases the context.
            Some(device) => unsafe { driver::primary_ctx::retain(device) }
                .or_explain("create a CUDA context")?,
            None => with_exposed_provenance_mut(caller.context),
        };
        let context = Self {
            handle,
            retained,
            stream: with_exposed_provenance_mut(caller.stream),
            owns_stream: false,
            thread: Mutex::new(thread::current().id()),
            usage: Usage::default(),
        };
        context.bind()?;
        let mut own = device;
        // SAFETY: it writes one device.
        unsafe { sys::cuCtxGetDevice(&mut own) }
            .result()
            .or_explain("read the context's device")?;
        if own != device {
            let ordinal = caller.ordinal;
            return Err(Error::Device(format!("the CUDA context is not one of device {ordinal}")));
        }
        Ok(context)
    }

    /// Makes this the calling thread's context. Every entry point starts with it.
    pub(super) fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives, or the caller keeps it.
        unsafe { driver::ctx::set_current(self.handle) }.or_explain("enter the CUDA context")?;
        if self.stream.addr() == PER_THREAD_STREAM {
            // What we queued on the last thread's stream must come before what follows on this one's.
            let mut last = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
            if std::mem::replace(&mut *last, thread::current().id()) != *last {
                driver::ctx::synchronize().or_explain("finish the GPU's work")?;
            }
        }
        Ok(())
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        self.bind()?;
        // SAFETY: the stream lives as long as `self`.
        unsafe { driver::stream::synchronize(self.stream) }.or_explain("finish the GPU's work")
    }

    /// Waits until no queued work can use a resource that is about to be released. It fails only
    /// when the context is lost, and then nothing runs any more.
    pub(super) fn drain(&self) {
        let _ = self.synchronize();
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _ = self.bind();
        // SAFETY: only our own handles go, and whatever used them held this `Context` and is gone.
        unsafe {
            if self.owns_stream {
                let _ = driver::stream::destroy(self.stream);
            }
            if let Some(device) = self.retained {
                let _ = driver::primary_ctx::release(device);
            }
        }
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
