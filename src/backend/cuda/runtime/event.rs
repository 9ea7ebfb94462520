//! Marks in the stream, to wait for or to time.

use std::sync::Arc;

use cudarc::driver::result as driver;
use cudarc::driver::sys::{self, CUevent, CUevent_flags};

use super::Gpu;
use super::context::{Context, OrExplain};
use crate::error::{Error, Result};

pub(crate) struct Event {
    handle: CUevent,
    context: Arc<Context>,
}

// SAFETY: the driver is thread-safe, and the handle is valid wherever its context is bound.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Gpu {
    /// A new event. One without `timing` is cheaper to record, but can only be waited for.
    pub(crate) fn event(&self, timing: bool) -> Result<Event> {
        let flags = match timing {
            true => CUevent_flags::CU_EVENT_DEFAULT,
            false => CUevent_flags::CU_EVENT_DISABLE_TIMING,
        };
        self.context.bind()?;
        let handle = driver::event::create(flags).or_explain("create a CUDA event")?;
        Ok(Event { handle, context: self.context.clone() })
    }

    /// Moves the event to the end of the work queued so far.
    pub(crate) fn record(&self, event: &Event) -> Result<()> {
        self.context.bind()?;
        // SAFETY: the event and the stream are alive.
        unsafe { driver::event::record(event.handle, self.context.stream) }
            .or_explain("record a CUDA event")
    }
}

impl Event {
    /// Waits for the work that was queued before the event was last recorded, if it ever was.
    pub(crate) fn wait(&self) -> Result<()> {
        self.context.bind()?;
        // SAFETY: the event is alive.
        unsafe { driver::event::synchronize(self.handle) }.or_explain("finish the GPU's work")
    }

    /// The device's time between two timing events. It does not wait: both must have been reached.
    pub(crate) fn seconds_since(&self, earlier: &Event) -> Result<f64> {
        self.context.bind()?;
        require_timer()?;
        // SAFETY: both events are alive.
        let milliseconds = unsafe { driver::event::elapsed(earlier.handle, self.handle) };
        Ok(f64::from(milliseconds.or_explain("time the GPU's work")?) / 1e3)
    }
}

/// cudarc's bindings for CUDA 13 time events with a function from 12.8, and panic without it.
fn require_timer() -> Result<()> {
    let mut version = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }
        .result()
        .or_explain("read the driver's version")?;
    if sys::CUDA_VERSION >= 13000 && version < 12080 {
        return Err(Error::Device(
            "timing needs a driver for CUDA 12.8 or later: update the NVIDIA driver".into(),
        ));
    }
    Ok(())
}

impl Drop for Event {
    fn drop(&mut self) {
        let _ = self.context.bind();
        // SAFETY: the event is ours. If it is still queued, the driver frees it once it is reached.
        let _ = unsafe { driver::event::destroy(self.handle) };
    }
}
