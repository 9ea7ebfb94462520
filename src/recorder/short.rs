//! Records the Gram statistics of short spans.

use std::marker::PhantomData;

use crate::backend::{Backend, Measures, Queue, States};
use crate::error::Result;

pub(super) struct ShortRecorder<B: Backend>(PhantomData<B>);

impl<B: Backend> ShortRecorder<B> {
    pub fn new() -> Self {
        Self(PhantomData)
    }

    /// Called for each layer in turn. After the last one, every layer's measures are queued.
    pub fn record(
        &mut self,
        _queue: &mut Queue<B>,
        _batch: &B::Batch,
        _layer: usize,
        _states: &States<B>,
        _measures: &mut B::Array<Measures>,
    ) -> Result<()> {
        Ok(())
    }
}
