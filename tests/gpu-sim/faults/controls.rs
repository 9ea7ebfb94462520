//! The `control_*` kernels of `controls.cu` pass the checker, and compute what their formulas say.

use crate::{on_simulator, unwritten};

#[test]
fn barriers_order_shared_and_global_memory() {
    on_simulator(|gpu| {
        let input: Vec<f32> = (0..128u8).map(f32::from).collect();
        let from = gpu.upload(&input).unwrap();
        let (scratch, to) = (unwritten::<f32>(gpu, 128), unwritten::<f32>(gpu, 128));
        // Twice: one launch does not race with the next.
        for _ in 0..2 {
            let launch = gpu.kernel("control_barriers").grid([2, 1, 1]).block(96).shared(256);
            // SAFETY: each buffer has 64 floats for each block.
            unsafe { launch.arg(from.ptr()).arg(scratch.ptr()).arg(to.ptr()).launch() }.unwrap();
        }
        let expected: Vec<f32> = (0..128).map(|i| input[i ^ 63 ^ 1 ^ 32]).collect();
        assert_eq!(gpu.download(to.ptr(), 128).unwrap(), expected);
    });
}

#[test]
fn neighbouring_bytes_do_not_race() {
    on_simulator(|gpu| {
        let out = unwritten::<u8>(gpu, 12);
        // SAFETY: there is a byte for each thread.
        unsafe { gpu.kernel("control_bytes").grid([3, 1, 1]).block(4).arg(out.ptr()).launch() }
            .unwrap();
        let expected: Vec<u8> = (0..12).map(|i| (i / 3) * (i / 3) + i % 3).collect();
        assert_eq!(gpu.download(out.ptr(), 12).unwrap(), expected);
    });
}

#[test]
fn whole_structs_count_as_written() {
    on_simulator(|gpu| {
        let input: Vec<i32> = (0..96).collect();
        let from = gpu.upload(&input).unwrap();
        let (out, copy) = (unwritten::<i32>(gpu, 96), unwritten::<i32>(gpu, 96));
        let launch = gpu.kernel("control_structs").block(32).shared(96 * 4);
        // SAFETY: each buffer has three integers for each thread.
        unsafe { launch.arg(from.ptr()).arg(out.ptr()).arg(copy.ptr()).launch() }.unwrap();
        assert_eq!(gpu.download(out.ptr(), 96).unwrap(), Vec::from_iter((0..96).map(|i| 6 * i)));
        assert_eq!(gpu.download(copy.ptr(), 96).unwrap(), input);
    });
}

#[test]
fn shuffles_and_votes_follow_the_manual() {
    on_simulator(|gpu| {
        let out = unwritten::<f64>(gpu, 8 * 64);
        // SAFETY: there are eight results for each thread.
        unsafe { gpu.kernel("control_shuffles").block(64).arg(out.ptr()).launch() }.unwrap();
        let formulas: [fn(u32) -> f64; 8] = [
            |t| f64::from(t / 32 * 32 + 3),
            |t| f64::from(t / 4 * 4 + 1),
            |t| f64::from(t ^ 5) + 0.5,
            |t| f64::from(if t % 32 < 29 { t + 3 } else { t }) + 1e-9,
            |t| f64::from(if t % 8 >= 2 { t - 2 } else { t }),
            |t| f64::from(if t < 32 { 0b111 } else { 0b1111 }),
            |t| f64::from(t >= 32),
            |t| f64::from(t < 32),
        ];
        let expected: Vec<f64> = formulas.iter().flat_map(|formula| (0..64).map(formula)).collect();
        assert_eq!(gpu.download(out.ptr(), 8 * 64).unwrap(), expected);
    });
}

#[test]
fn arguments_reach_every_block_of_a_grid() {
    on_simulator(|gpu| {
        let out = unwritten::<f64>(gpu, 24);
        let launch = gpu.kernel("control_arguments").grid([2, 3, 4]).arg(1u8).arg(0.5f64);
        // SAFETY: there is a result for each block.
        unsafe { launch.arg([100, 200, 400i32]).arg(out.ptr()).arg(1000i32).launch() }.unwrap();
        let expected: Vec<f64> = (0..24).map(|block| 1701.5 + f64::from(block)).collect();
        assert_eq!(gpu.download(out.ptr(), 24).unwrap(), expected);
    });
}
