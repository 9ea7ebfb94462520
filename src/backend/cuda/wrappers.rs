//! Checks each wrapper of `kernels/ptx.cuh` against a plain loop, through `kernels/wrappers.cu`.
//!
//! A wrong PTX string, or a fragment layout misread from the manual, shows only on hardware. These
//! checks name the wrapper, where a wrong product kernel would leave the cause open.

use bytemuck::Pod;
use fastrand::Rng;
use half::{bf16, f16};

use super::runtime::Gpu;
use crate::error::Result;

/// What a correct wrapper stays under: 2 ulp of f32, which is `exp2_approx`'s allowance. All the
/// others are given inputs on which they are exact.
pub(crate) const WRAPPER_TOLERANCE: f64 = 2.0 * f32::EPSILON as f64;

const WARP: usize = 32;

/// Each wrapper's name and worst relative error on seeded input. It is never NaN.
pub(crate) fn check_wrappers(gpu: &Gpu) -> Result<Vec<(&'static str, f64)>> {
    let rng = &mut Rng::with_seed(0);
    Ok(vec![
        ("mma_bf16", mma_halves(gpu, rng, "lone_mma_bf16", bf16::from_f32)?),
        ("mma_f16", mma_halves(gpu, rng, "lone_mma_f16", f16::from_f32)?),
        ("mma_f64", mma_f64(gpu, rng)?),
        ("ldmatrix_x4", ldmatrix(gpu, rng, false)?),
        ("ldmatrix_x4_trans", ldmatrix(gpu, rng, true)?),
        ("cp_async_16", cp_async(gpu, rng)?),
        ("pack_bf16", pack(gpu, rng, "lone_pack_bf16", bf16::from_f32)?),
        ("pack_f16", pack(gpu, rng, "lone_pack_f16", f16::from_f32)?),
        ("unpack_f16", unpack_f16(gpu)?),
        ("exp2_approx", exp2(gpu, rng)?),
    ])
}

fn mma_halves<Half: Pod + Into<f64>>(
    gpu: &Gpu,
    rng: &mut Rng,
    kernel: &'static str,
    round: fn(f32) -> Half,
) -> Result<f64> {
    let draw = |rng: &mut Rng| f32::from(rng.i8(..));
    mma(gpu, rng, kernel, [16, 16], |rng| round(draw(rng)), draw)
}

fn mma_f64(gpu: &Gpu, rng: &mut Rng) -> Result<f64> {
    let draw = |rng: &mut Rng| f64::from(rng.i16(..));
    mma(gpu, rng, "lone_mma_f64", [8, 4], draw, draw)
}

/// `d[rows][8] += a[rows][depth] b[8][depth]ᵀ`, on integers whose sums are exact in any order.
fn mma<Factor: Pod + Into<f64>, Sum: Pod + Into<f64>>(
    gpu: &Gpu,
    rng: &mut Rng,
    kernel: &'static str,
    [rows, depth]: [usize; 2],
    factor: impl Fn(&mut Rng) -> Factor,
    sum: impl Fn(&mut Rng) -> Sum,
) -> Result<f64> {
    let a: Vec<_> = (0..rows * depth).map(|_| factor(rng)).collect();
    let b: Vec<_> = (0..8 * depth).map(|_| factor(rng)).collect();
    let d: Vec<_> = (0..rows * 8).map(|_| sum(rng)).collect();
    let (on_a, on_b, on_d) = (gpu.upload(&a)?, gpu.upload(&b)?, gpu.upload(&d)?);
    let launch = gpu.kernel(kernel).block(WARP).arg(on_a.ptr()).arg(on_b.ptr()).arg(on_d.ptr());
    // SAFETY: both callers give their kernel's types and shape.
    unsafe { launch.launch() }?;

    let expected = (0..rows * 8).map(|at| {
        let products =
            (0..depth).map(|k| a[at / 8 * depth + k].into() * b[at % 8 * depth + k].into());
        d[at].into() + products.sum::<f64>()
    });
    Ok(worst_error(gpu.download(on_d.ptr(), d.len())?, expected))
}

fn ldmatrix(gpu: &Gpu, rng: &mut Rng, transpose: bool) -> Result<f64> {
    let matrices: Vec<u16> = (0..4 * 64).map(|_| rng.u16(..)).collect();
    // SAFETY: the kernel reads and writes four matrices, whatever its integer.
    let found: Vec<u16> =
        unsafe { run(gpu, "lone_ldmatrix", &matrices, transpose.into(), matrices.len()) }?;
    let expected = (0..4 * 64).map(|at| {
        let (matrix, row, column) = (at / 64, at / 8 % 8, at % 8);
        matrices[matrix * 64 + if transpose { column * 8 + row } else { row * 8 + column }].into()
    });
    Ok(worst_error(found, expected))
}

fn cp_async(gpu: &Gpu, rng: &mut Rng) -> Result<f64> {
    let (chunks, valid) = (2 * WARP, 41);
    let words: Vec<u32> = (0..4 * valid).map(|_| rng.u32(..)).collect();
    // SAFETY: the kernel reads `valid` chunks of four words and writes two for each lane.
    let found: Vec<u32> = unsafe { run(gpu, "lone_cp_async", &words, valid, 4 * chunks) }?;
    Ok(worst_error(found, words.iter().map(|&word| word.into()).chain(std::iter::repeat(0.0))))
}

fn pack<Half: Pod + Into<f64>>(
    gpu: &Gpu,
    rng: &mut Rng,
    kernel: &'static str,
    round: fn(f32) -> Half,
) -> Result<f64> {
    let mut values = vec![0.0, -0.0, f32::INFINITY, f32::NAN, f32::MAX, 1e-40, 65519.0, 65520.0];
    // The values range from under f16's subnormals to past its largest number. Short mantissas make
    // many ties.
    values.extend((0..4096).map(|_| {
        let bits = rng.u32(1..=23);
        rng.i32(-1 << bits..1 << bits) as f32 * 2f32.powi(rng.i32(-27..18) - bits as i32)
    }));
    // SAFETY: the kernel reads and writes as many pairs as it is told.
    let found: Vec<Half> = unsafe { run(gpu, kernel, &values, values.len() / 2, values.len()) }?;
    Ok(worst_error(found, values.iter().map(|&value| round(value).into())))
}

fn unpack_f16(gpu: &Gpu) -> Result<f64> {
    let all: Vec<f16> = (0..=u16::MAX).map(f16::from_bits).collect();
    // SAFETY: the kernel reads and writes as many pairs as it is told.
    let found: Vec<f32> = unsafe { run(gpu, "lone_unpack_f16", &all, all.len() / 2, all.len()) }?;
    Ok(worst_error(found, all.iter().map(|&half| half.into())))
}

fn exp2(gpu: &Gpu, rng: &mut Rng) -> Result<f64> {
    let mut powers = vec![0.0, f32::NEG_INFINITY, -130.0];
    powers.extend((0..1024).map(|_| rng.f32() * 250.0 - 125.0));
    // SAFETY: the kernel reads and writes as many values as it is told.
    let found: Vec<f32> = unsafe { run(gpu, "lone_exp2", &powers, powers.len(), powers.len()) }?;
    let expected = powers.iter().map(|&x| if x < -126.0 { 0.0 } else { f64::from(x).exp2() });
    Ok(worst_error(found, expected))
}

/// Runs one warp of `kernel(from, integer, to)`, with 1 KiB of shared memory.
///
/// # Safety
/// Given `integer`, the kernel stays within `from` and `len` elements of `to`.
unsafe fn run<In: Pod, Out: Pod>(
    gpu: &Gpu,
    kernel: &'static str,
    from: &[In],
    integer: usize,
    len: usize,
) -> Result<Vec<Out>> {
    let (from, to) = (gpu.upload(from)?, gpu.upload(&vec![Out::zeroed(); len])?);
    let launch = gpu.kernel(kernel).block(WARP).shared(1 << 10);
    // SAFETY: the caller's promise.
    unsafe { launch.arg(from.ptr()).arg(integer as i32).arg(to.ptr()).launch() }?;
    gpu.download(to.ptr(), len)
}

/// Gives the worst relative error. It is infinite where a zero, an infinity or a NaN is not matched
/// exactly.
fn worst_error<T: Into<f64>>(found: Vec<T>, expected: impl Iterator<Item = f64>) -> f64 {
    let error = |found: f64, expected: f64| match ((found - expected) / expected).abs() {
        _ if found == expected || (found.is_nan() && expected.is_nan()) => 0.0,
        error if error.is_nan() => f64::INFINITY,
        error => error,
    };
    found.into_iter().zip(expected).map(|(a, b)| error(a.into(), b)).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mismatch_hides_behind_nan_or_zero() {
        let error =
            |found: f64, expected: f64| worst_error(vec![1.0, found], [1.0, expected].into_iter());
        assert_eq!(error(3.0, 2.0), 0.5);
        assert_eq!(error(f64::NAN, f64::NAN), 0.0);
        for (found, expected) in
            [(f64::NAN, 1.0), (1.0, f64::NAN), (1.0, 0.0), (1.0, f64::INFINITY)]
        {
            assert_eq!(error(found, expected), f64::INFINITY);
        }
    }
}
