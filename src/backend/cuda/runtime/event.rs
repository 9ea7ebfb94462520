//! Marks in the stream, to wait for or to time.

use std::ptr::null_mut;
use std::sync::Arc;

use super::Gpu;
use super::context::Context;
use super::driver::{CU_EVENT_DEFAULT, CU_EVENT_DISABLE_TIMING, CUevent};
use crate::error::Result;

pub(crate) struct Event {
    handle: CUevent,
    context: Arc<Context>,
}

// SAFETY: the driver is thread-safe, and the handle is valid wherever its context is entered.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Gpu {
    /// A new event. One without `timing` is cheaper to record, but can only be waited for.
    pub(crate) fn event(&self, timing: bool) -> Result<Event> {
        let flags = if timing { CU_EVENT_DEFAULT } else { CU_EVENT_DISABLE_TIMING };
        let mut handle = null_mut();
        // SAFETY: it writes one handle, which `drop` destroys.
        unsafe { (self.context.enter()?.cuEventCreate)(&mut handle, flags) }
            .or_explain("create a CUDA event")?;
        Ok(Event { handle, context: self.context.clone() })
    }

    /// Moves the event to the end of the work queued so far.
    pub(crate) fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        unsafe { (self.context.enter()?.cuEventRecord)(event.handle, self.context.stream) }
            .or_explain("record a CUDA event")
    }
}

impl Event {
    /// Waits for the work that was queued before the event was last recorded, if it ever was.
    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { (self.context.enter()?.cuEventSynchronize)(self.handle) }
            .or_explain("finish the GPU's work")
    }

    /// The device's time between two timing events. It does not wait: both must have been reached.
    pub(crate) fn seconds_since(&self, earlier: &Event) -> Result<f64> {
        let (driver, mut milliseconds) = (self.context.enter()?, 0.0);
        // SAFETY: both events are alive.
        unsafe { (driver.cuEventElapsedTime)(&mut milliseconds, earlier.handle, self.handle) }
            .or_explain("time the GPU's work")?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let Ok(driver) = self.context.enter() else { return };
        // SAFETY: the event is ours. If it is still queued, the driver frees it once it is reached.
        let _ = unsafe { (driver.cuEventDestroy_v2)(self.handle) };
    }
}
