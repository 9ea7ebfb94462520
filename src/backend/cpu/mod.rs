//! The CPU backend, on rayon's global thread pool. An operation has run when it returns.
//!
//! Every sum has one order, whatever the batch and the number of threads, so a request always
//! gives the same bytes on one machine.

mod array;
mod attend;
mod attention_score;
mod block_inputs;
mod cholesky;
mod dense;
mod details;
mod dot_rows;
mod eigenvalues;
mod embed;
mod exp;
mod experts;
mod few_rows;
mod fixed;
mod gains;
mod gate;
mod gram;
mod householder;
mod isa;
mod lanes;
mod linear;
mod long;
mod lookahead;
mod normalize;
mod operand;
mod pca;
#[cfg(feature = "cli")]
mod peak;
mod pool;
mod predict;
mod probing;
mod quantised;
mod recurrence;
mod rms_norm;
mod rotate;
mod scratch;
mod sliver;
mod statistics;
mod take;
mod transformer;
mod triangles;
mod unpack;
mod weight;
mod words;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use isa::Isa;
pub(crate) use normalize::standard_score;
#[cfg(feature = "cli")]
pub(crate) use pool::pool_span;

use self::array::Array;
use super::{Item, Memory};
use crate::error::Result;
use crate::plan::{Plan, Tuning};
use crate::spec::Precision;

pub(crate) struct Cpu {
    isa: Isa,
    precision: Precision,
}

impl Cpu {
    pub fn new(precision: Precision) -> Self {
        Self::with(Isa::available()[0], precision)
    }

    pub fn with(isa: Isa, precision: Precision) -> Self {
        Self { isa, precision }
    }
}

impl Memory for Cpu {
    type Array<T: Item> = Array<T>;
    type Batch = Arc<Plan>;
    type Pending = Vec<Vec<u8>>;
    type Mark = Instant;

    fn describe(&self) -> String {
        let threads = rayon::current_num_threads();
        let plural = if threads == 1 { "" } else { "s" };
        format!("cpu ({}, {threads} thread{plural})", self.isa.name())
    }

    fn tuning(&self) -> Result<Tuning> {
        Ok(Tuning {
            batch_rows: 2048,
            chunk_rows: 768,
            attention_pairs: attend::PAIRS,
            // Eight such triangles, one for each lane of AVX-512, take half a MiB of L2 cache.
            short_span: 128,
            matrix_budget: 32 << 20,
            head_rows: 96,
            answers: 96,
            key_budget: 1 << 30,
            runs_ahead: false,
        })
    }

    fn peak_bytes(&self) -> Option<usize> {
        None
    }

    /// Runs `work` on rayon's pool. From inside the pool, an operation's tasks start without waking
    /// a thread.
    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        rayon::scope(|_| work())
    }

    fn array<T: Item>(&self, values: &[T]) -> Result<Array<T>> {
        let mut array = Array::zeros(values.len())?;
        array.copy_from_slice(values);
        Ok(array)
    }

    fn reserve<T: Item>(&self, array: &mut Array<T>, len: usize) -> Result<()> {
        array.resize(len)
    }

    fn read<T: Item>(&self, array: &Array<T>, len: usize) -> Result<Vec<T>> {
        Ok(array[..len].to_vec())
    }

    fn upload(&self, plan: Arc<Plan>) -> Result<Arc<Plan>> {
        Ok(plan)
    }

    fn pending(&self, _: Vec<Arc<Plan>>) -> Vec<Vec<u8>> {
        Vec::new()
    }

    fn download<T: Item>(&self, to: &mut Vec<Vec<u8>>, from: &Array<T>, len: usize) -> Result<()> {
        to.push(bytemuck::cast_slice(&from[..len]).to_vec());
        Ok(())
    }

    fn wait(&self, pending: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        Ok(pending)
    }

    fn mark(&self) -> Result<Instant> {
        Ok(Instant::now())
    }

    fn seconds(&self, from: &Instant, to: &Instant) -> Result<f64> {
        Ok((*to - *from).as_secs_f64())
    }
}
