//! Each kernel of `planted.cu` is caught, as the kind of fault that it is.

use crate::harness::simulate;
use crate::runtime::Gpu;
use crate::{open, unwritten};

fn launch(gpu: &Gpu, kernel: &'static str) {
    let (input, output) = (gpu.upload(&[1f32; 128]).unwrap(), unwritten::<f32>(gpu, 128));
    let launch = gpu.kernel(kernel).grid([2, 1, 1]).block(64).shared(256);
    // SAFETY: the simulator stops the kernel before its faulty access.
    unsafe { launch.arg(input.ptr()).arg(output.ptr()).launch() }.unwrap();
}

macro_rules! planted {
    ($($kernel:ident: $kind:literal, $details:expr;)*) => {$(
        #[test]
        fn $kernel() {
            let kernel = concat!("planted_", stringify!($kernel));
            let outcome = simulate(&[], || launch(&open(), kernel));
            outcome.assert_fault($kind, &[kernel, "planted.cu:"]);
            outcome.assert_fault($kind, &$details);
        }
    )*};
}

planted! {
    global_overrun: "out of bounds", ["offset 512 of 512 in global", "block (1, 0, 0), thread 63"];
    global_underrun: "out of bounds", ["write of 4 bytes at offset -4"];
    shared_overrun: "out of bounds", ["offset 256 of 256 in shared"];
    struct_overrun: "out of bounds", ["offset 512 of 512 in global"];
    misaligned_vector: "misaligned access", ["read of 16 bytes at offset 8"];
    misaligned_scalar: "misaligned access", ["read of 8 bytes at offset 4"];
    unwritten_global: "unwritten memory", ["in global memory"];
    unwritten_shared: "unwritten memory", ["in shared memory", "block (1, 0, 0)"];
    unwritten_half: "unwritten memory", ["read of 4 bytes"];
    read_after_write: "race in shared memory", ["thread 0 wrote", "thread 32"];
    write_after_read: "race in shared memory", ["several warps read", "thread 63"];
    write_after_write: "race in shared memory", ["write of 4 bytes", "thread 0 wrote"];
    shuffle_as_barrier: "race in shared memory", ["thread 1 wrote"];
    mixed_widths: "race in shared memory", ["write of 2 bytes at offset 30"];
    race_within_block: "race in global memory", ["thread 0 wrote", "thread 63"];
    blocks_write: "race between blocks", ["another block wrote"];
    block_overwrites_input: "race between blocks", ["another block read"];
    divergent_barrier: "divergent barrier", ["thread 32 waits at"];
    exited_lane: "missing lane", ["thread 37, which has exited"];
    divergent_mma: "missing lane", ["thread 5 waits at"];
    partial_mask: "partial mask", ["0xffff"];
    ldmatrix_without_barrier: "race in shared memory", ["thread 0 wrote"];
    ldmatrix_from_global: "wrong address space", ["ldmatrix"];
    copy_read_early: "copy in flight", ["read of 4 bytes"];
    copy_not_committed: "copy in flight", ["read of 4 bytes"];
    copy_without_barrier: "race in shared memory", ["thread 0 wrote"];
    copy_overwritten: "copy in flight", ["written again"];
    copy_overrun: "out of bounds", ["read of 16 bytes at offset 512"];
}

#[test]
fn kernel_without_a_fault_passes() {
    simulate(&[], || launch(&open(), "planted_nothing")).assert_finished();
}

#[test]
fn switch_turns_the_checks_off() {
    simulate(&[("GPU_SIM_CHECKS", "0")], || launch(&open(), "planted_blocks_write"))
        .assert_finished();
}
