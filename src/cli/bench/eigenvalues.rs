//! `gramlens bench --eigenvalues`: the batched eigenvalue solver alone, to set beside a library's.

use std::cell::RefCell;
use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::measure::median_seconds;
use crate::backend::Backend;
use crate::engine::Opened;
use crate::selftest::{eigenvalue_case, time};
use crate::spec::{Device, Precision};

#[derive(Serialize)]
pub(super) struct SolverSpeed {
    device: String,
    size: usize,
    matrices: usize,
    matrices_per_second: f64,
}

impl fmt::Display for SolverSpeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, size, matrices, matrices_per_second: rate } = self;
        writeln!(
            f,
            "{rate:.0} matrices a second, in batches of {matrices} of size {size}, on {device}"
        )
    }
}

fn measure_on<B: Backend>(
    backend: &B,
    size: usize,
    matrices: usize,
    seconds: f64,
) -> Result<SolverSpeed> {
    let (case, mut median) = (eigenvalue_case::<B>(size, matrices), [0.0]);
    let error = (case.body)(backend, &mut |solve| {
        solve()?;
        let solve = RefCell::new(solve);
        median = median_seconds(seconds, [&|| time(backend, *solve.borrow_mut()).map(drop)])?;
        Ok(())
    })?;
    ensure!(error <= case.tolerance, "the eigenvalues are wrong: an entropy is off by {error:.1e}");
    let matrices_per_second = matrices as f64 / median[0];
    Ok(SolverSpeed { device: backend.describe(), size, matrices, matrices_per_second })
}

pub(super) fn measure(
    device: Device,
    size: usize,
    matrices: usize,
    seconds: f64,
) -> Result<SolverSpeed> {
    match Opened::open(device, Precision::Exact)? {
        Opened::Cpu(cpu, _) => measure_on(&cpu, size, matrices, seconds),
        Opened::Cuda(_, cuda) => measure_on(&*cuda, size, matrices, seconds),
    }
}
