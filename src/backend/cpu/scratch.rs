//! Each thread's working memory for one task.

use std::cell::RefCell;

use super::Array;
use crate::error::Result;

thread_local! {
    static SCRATCH: RefCell<Array<f32>> = RefCell::default();
}

/// Lends `len` values, as the last task left them. `task` must not call rayon, which could start
/// another task on this thread.
pub(super) fn with_scratch(len: usize, task: impl FnOnce(&mut [f32])) -> Result<()> {
    SCRATCH.with_borrow_mut(|scratch| scratch.resize(len).map(|()| task(scratch)))
}
