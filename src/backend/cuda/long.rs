//! Long spans.

use super::runtime::Buffer;
use super::{Batch, Cuda};
use crate::backend::{Jobs, LongSpans, Matrices, Measures, States};
use crate::error::{Error, Result};
use crate::plan::long::{Problem, TILE};

fn unsupported() -> Result<()> {
    Err(Error::Device("CUDA cannot score long spans: use the CPU".into()))
}

impl LongSpans for Cuda {
    fn matrix_len(problem: &Problem) -> usize {
        problem.tiles() * TILE * TILE
    }

    fn least_jobs(&self) -> usize {
        1
    }

    fn long_gram(
        &self,
        _: &Batch,
        _: &Jobs,
        _: usize,
        _: &States<Self>,
        _: &mut Matrices<Self>,
    ) -> Result<()> {
        unsupported()
    }

    fn long_hidden(
        &self,
        _: &Batch,
        _: &Jobs,
        _: &mut Matrices<Self>,
        _: &mut Buffer<Measures>,
    ) -> Result<()> {
        unsupported()
    }

    fn long_entropy(
        &self,
        _: &Batch,
        _: &Jobs,
        _: &mut Matrices<Self>,
        _: &mut Buffer<Measures>,
    ) -> Result<()> {
        unsupported()
    }
}
