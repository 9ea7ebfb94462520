//! Work on a thread of its own, which never touches Python.
//!
//! The calling thread waits without the GIL and wakes for signals, so Ctrl-C ends a call at once.
//! The work then stops when it finds that nobody takes its results.

use std::panic::resume_unwind;
use std::process;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use pyo3::prelude::*;

use crate::error::{Error, Result};

const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(50);

/// Sends any number of `T` on its way, and ends with an `R`.
pub(super) struct Background<T, R> {
    sent: Receiver<T>,
    thread: JoinHandle<R>,
}

impl<T: Send + 'static, R: Send + 'static> Background<T, R> {
    pub fn start(work: impl FnOnce(&Sender<T>) -> R + Send + 'static) -> PyResult<Self> {
        refuse_fork()?;
        let (sender, sent) = mpsc::channel();
        let thread = thread::Builder::new().name("gramlens".into()).spawn(move || work(&sender))?;
        Ok(Self { sent, thread })
    }

    /// Gives `take` all that is sent, as it comes.
    pub fn finish(self, py: Python<'_>, mut take: impl FnMut(T) -> PyResult<()>) -> PyResult<R> {
        let Self { mut sent, thread } = self;
        loop {
            py.check_signals()?;
            // Winning the GIL back from a busy thread takes milliseconds, so it is kept if it can be.
            let next = sent.try_recv().or_else(|_| {
                let sent = &mut sent;
                py.detach(move || sent.recv_timeout(BETWEEN_SIGNAL_CHECKS))
            });
            match next {
                Ok(item) => take(item)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Ok(thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

/// Runs `work`, and waits for it.
pub(super) fn run<R: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<R> + Send + 'static,
) -> PyResult<R> {
    Ok(Background::start(|_| work())?.finish(py, Ok)??)
}

/// A forked child has neither rayon's threads nor the CUDA context, and would wait for ever.
pub(super) fn refuse_fork() -> Result<()> {
    static FIRST_USER: OnceLock<u32> = OnceLock::new();
    if *FIRST_USER.get_or_init(process::id) == process::id() {
        return Ok(());
    }
    Err(Error::Device(
        "this process was forked from one that had used gramlens: start workers with \
         multiprocessing.get_context(\"spawn\"), or share the engine between threads"
            .into(),
    ))
}
