//! The profile's counts for the `cost_*` kernels of `controls.cu`, against formulas.

use crate::harness::simulate_and_read;
use crate::runtime::Gpu;
use crate::{open, unwritten};

/// Asserts a one-launch profile's wavefronts and sectors, each as `[actual, ideal]`.
fn assert_cost(wavefronts: [usize; 2], sectors: [usize; 2], body: impl FnOnce(&Gpu)) -> String {
    let profile = simulate_and_read("GPU_SIM_PROFILE", || body(&open()));
    let [wavefronts, sectors] =
        [wavefronts, sectors].map(|[actual, ideal]| format!("{actual} (ideal {ideal})"));
    let expected = format!(": launches 1, wavefronts {wavefronts}, sectors {sectors}\n");
    assert!(profile.contains(&expected), "{expected:?} is not in:\n{profile}");
    profile
}

/// A write and a read of shared memory, where `share` lanes have each element of `bytes`.
fn assert_shared(bytes: usize, stride: i32, share: i32, wavefronts: [usize; 2]) {
    let kernel = ["cost_shared_4", "cost_shared_8", "cost_shared_16"][bytes / 8];
    // The result is 32 elements side by side, which is `bytes` sectors.
    assert_cost(wavefronts, [bytes; 2], |gpu| {
        let out = unwritten::<u8>(gpu, 32 * bytes);
        let launch = gpu.kernel(kernel).block(32).shared(32 * bytes * stride as usize);
        // SAFETY: there are 32 strides of shared memory and 32 elements of `out`.
        unsafe { launch.arg(stride).arg(share).arg(out.ptr()).launch() }.unwrap();
    });
}

// A phase of n lanes, with a stride of s elements, takes gcd(s, n) wavefronts.

#[test]
fn column_of_a_square_tile_is_a_32_way_conflict() {
    assert_shared(4, 32, 1, [2 * 32, 2]);
}

#[test]
fn padding_cures_the_conflict() {
    assert_shared(4, 33, 1, [2, 2]);
}

#[test]
fn broadcast_is_no_conflict() {
    assert_shared(4, 32, 32, [2, 2]);
}

#[test]
fn eight_byte_accesses_go_by_half_warps() {
    assert_shared(8, 4, 1, [2 * 2 * 4, 2 * 2]);
}

#[test]
fn sixteen_byte_accesses_go_by_quarter_warps() {
    assert_shared(16, 6, 1, [2 * 4 * 2, 2 * 4]);
}

#[test]
fn wide_load_shared_by_pairs_takes_half_the_phases() {
    assert_shared(16, 1, 2, [4 + 2, 4 + 2]);
}

#[test]
fn ldmatrix_of_128_byte_rows_is_an_8_way_conflict() {
    assert_cost([2 * 4 * 8, 2 * 4], [0, 0], |gpu| {
        // SAFETY: there are 32 rows of 8 chunks.
        unsafe { gpu.kernel("cost_ldmatrix").block(32).shared(32 * 128).arg(8i32).launch() }
            .unwrap();
    });
}

#[test]
fn strided_load_touches_a_sector_for_each_lane() {
    const COUNT: usize = 80;
    let profile = assert_cost([0, 0], [COUNT + COUNT / 8, 2 * COUNT / 8], |gpu| {
        let (from, to) = (gpu.upload(&[0f32; 8 * COUNT]).unwrap(), unwritten::<f32>(gpu, COUNT));
        let launch = gpu.kernel("cost_global").block(32).arg(from.ptr());
        // SAFETY: `from` has COUNT strides of 8, and `to` COUNT elements.
        unsafe { launch.arg(8i32).arg(COUNT as i32).arg(to.ptr()).launch() }.unwrap();
    });
    assert!(profile.contains("global read at controls.cu:"), "{profile}");
    assert!(!profile.contains("global write"), "{profile}");
}
