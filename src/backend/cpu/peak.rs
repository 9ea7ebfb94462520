//! The processor's own limit, for a benchmark to stand beside.

use std::hint::black_box;
use std::time::Instant;

use pulp::Simd;

use super::Cpu;
use super::isa::vectorize;
use super::lanes::F32;

/// Chains of multiply-adds that do not wait for each other: enough to fill two pipelines.
const CHAINS: usize = 12;
const STEPS: usize = 1 << 22;

/// Returns the operations that it did.
#[inline(always)]
fn multiply_add<S: Simd>(simd: S) -> usize {
    let mut sums = black_box([F32::splat(simd, 1.0); CHAINS]);
    let half = black_box(F32::splat(simd, 0.5));
    for _ in 0..STEPS {
        for sum in &mut sums {
            *sum = sum.mul_add(half, half);
        }
    }
    black_box(sums);
    2 * STEPS * CHAINS * S::F32_LANES
}

impl Cpu {
    /// f32 operations a second on all threads, without touching memory: the best of a few tries.
    pub fn peak_flops(&self) -> f64 {
        let rate = |_| {
            let start = Instant::now();
            let done = rayon::broadcast(|_| vectorize!(self.isa, |simd| multiply_add(simd)));
            done.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64()
        };
        (0..8).map(rate).fold(0.0, f64::max)
    }
}
