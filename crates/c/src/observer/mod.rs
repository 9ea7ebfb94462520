//! The observer: how it is made, and what is done between steps.

mod scoring;
mod step;

use std::ffi::{c_char, c_void};
use std::sync::Mutex;

use gramlens::{Device, Observer};

use crate::arguments::{Output, one, refuse};
use crate::engine::gramlens_probe;
use crate::error::{Result, gramlens_error, guarded};
use crate::handles::{self, lock};
use crate::options;

/// The host keeps its tensors in the CPU's memory.
pub const GRAMLENS_CPU: u32 = 0;
/// The host keeps its tensors on a CUDA device.
pub const GRAMLENS_CUDA: u32 = 1;

/// A step needs a block's states.
pub const GRAMLENS_READS_STATES: u32 = 1;
/// A step needs a block's attention.
pub const GRAMLENS_READS_ATTENTION: u32 = 2;
/// A score needs the log-probabilities of the response's tokens.
pub const GRAMLENS_READS_LOG_PROBS: u32 = 4;

/// The model that you run, and where you run it.
#[repr(C)]
pub struct gramlens_host {
    /// The number of its blocks.
    pub layers: usize,
    /// The width of its residual stream.
    pub width: usize,
    /// The number of its query heads. Only the attention score needs this and the next two.
    pub query_heads: usize,
    /// The number of its key heads.
    pub key_heads: usize,
    /// The width of one head.
    pub head_width: usize,
    /// If this is not 0, each attention comes with its log-sum-exp, and no keys are kept.
    pub has_log_sum_exp: u32,
    /// The most bytes for the rows that are kept, or 0 for 4 GiB.
    pub budget: usize,
    /// GRAMLENS_CPU or GRAMLENS_CUDA.
    pub device: u32,
    /// The number of the CUDA device.
    pub ordinal: u32,
    /// A CUcontext that outlives the observer, or NULL for the device's primary one.
    pub context: *mut c_void,
    /// A CUstream that outlives the observer, or NULL for the default one.
    pub stream: *mut c_void,
}

/// Gives scores and risks for a model that you run yourself.
pub struct gramlens_observer {
    state: Mutex<Observer>,
    device: Device,
}

/// Runs the body of an exported function on an observer and its device.
fn with(
    observer: *const gramlens_observer,
    body: impl FnOnce(&mut Observer, Device) -> Result<()>,
) -> *mut gramlens_error {
    guarded(|| {
        let observer = handles::get(observer)?;
        body(&mut *lock(&observer.state)?, observer.device)
    })
}

/// Makes an observer. `options` and `probe` are as for gramlens_engine_score.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_observer_new(
    host: *const gramlens_host,
    options: *const c_char,
    probe: *const gramlens_probe,
    observer: *mut *mut gramlens_observer,
) -> *mut gramlens_error {
    guarded(|| {
        // SAFETY: the library's contract.
        let (host, spec, output) = unsafe {
            (one("host", host)?, options::spec(options, probe)?, Output::new("observer", observer)?)
        };
        let mut builder = Observer::builder(host.layers, host.width).spec(&spec);
        if host.query_heads > 0 {
            builder = builder.heads(host.query_heads, host.key_heads, host.head_width);
        }
        if host.has_log_sum_exp != 0 {
            builder = builder.with_log_sum_exp();
        }
        if host.budget > 0 {
            builder = builder.budget(host.budget);
        }
        let ordinal = host.ordinal as usize;
        let (builder, device) = match host.device {
            GRAMLENS_CPU => (builder, Device::Cpu),
            GRAMLENS_CUDA => {
                // SAFETY: the header asks for such a context and such a stream.
                (unsafe { builder.cuda(ordinal, host.context, host.stream) }, Device::Cuda(ordinal))
            }
            _ => return refuse("host", "has a device that is neither of the two constants"),
        };
        output.set(handles::insert(gramlens_observer { state: builder.build()?.into(), device }))
    })
}

/// Gives the GRAMLENS_READS flags of a block. What a step does not need can be left out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gramlens_observer_reads(
    observer: *const gramlens_observer,
    layer: usize,
    flags: *mut u32,
) -> *mut gramlens_error {
    with(observer, |it, _| {
        let all = (u32::from(it.reads_states(layer)) * GRAMLENS_READS_STATES)
            | (u32::from(it.reads_attention(layer)) * GRAMLENS_READS_ATTENTION)
            | (u32::from(it.reads_log_probs()) * GRAMLENS_READS_LOG_PROBS);
        // SAFETY: the library's contract.
        unsafe { Output::new("flags", flags) }?.set(all)
    })
}

/// Starts sequence `id` with the first `length` positions of sequence `from`, and copies no row.
#[unsafe(no_mangle)]
pub extern "C" fn gramlens_observer_fork(
    observer: *mut gramlens_observer,
    from: u64,
    id: u64,
    length: usize,
) -> *mut gramlens_error {
    with(observer, |it, _| it.fork(from, id, length))
}

/// Forgets a sequence's positions from `length` on, such as rejected draft tokens.
#[unsafe(no_mangle)]
pub extern "C" fn gramlens_observer_truncate(
    observer: *mut gramlens_observer,
    id: u64,
    length: usize,
) -> *mut gramlens_error {
    with(observer, |it, _| it.truncate(id, length))
}

/// Frees a sequence's rows and its id.
#[unsafe(no_mangle)]
pub extern "C" fn gramlens_observer_remove(
    observer: *mut gramlens_observer,
    id: u64,
) -> *mut gramlens_error {
    with(observer, |it, _| it.remove(id))
}
