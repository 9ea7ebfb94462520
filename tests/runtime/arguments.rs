//! A launch compares its arguments with the kernel's parameters, as it would on a GPU.

use crate::runtime::{Gpu, Launch};
use crate::{device_error, on_simulator, unwritten};

/// Why the launch of a kernel that takes two pointers is refused.
fn refusal(gpu: &Gpu, arguments: impl FnOnce(Launch) -> Launch) -> String {
    // SAFETY: the launch is refused.
    device_error(unsafe { arguments(gpu.kernel("planted_nothing")).launch() })
}

#[test]
fn argument_of_the_wrong_size_is_refused_though_the_total_is_right() {
    on_simulator(|gpu| {
        let expected = "cannot launch planted_nothing: argument 0 is 4 bytes at offset 0, and it \
                        takes 8 bytes at offset 0";
        assert_eq!(refusal(gpu, |launch| launch.arg(0u32).arg(0u64)), expected);
    });
}

#[test]
fn argument_at_the_wrong_offset_is_refused() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct Unaligned([u32; 2]);

    on_simulator(|gpu| {
        let launch = gpu.kernel("takes_number_and_pointer").arg(0u32).arg(Unaligned([0; 2]));
        // SAFETY: the launch is refused.
        let message = device_error(unsafe { launch.launch() });
        let expected = "argument 1 is 8 bytes at offset 4, and it takes 8 bytes at offset 8";
        assert!(message.ends_with(expected), "{message}");
    });
}

#[test]
fn argument_too_many_is_refused() {
    on_simulator(|gpu| {
        let message = refusal(gpu, |launch| launch.arg(0u64).arg(0u64).arg(0u32));
        assert!(message.ends_with("it takes 2 arguments, and was given 3"), "{message}");
    });
}

#[test]
fn every_launch_is_checked_and_not_only_the_first() {
    on_simulator(|gpu| {
        let result = unwritten::<u32>(gpu, 1);
        let launch = || gpu.kernel("takes_number_and_pointer");
        // SAFETY: the kernel writes one number, and the second launch is refused.
        unsafe {
            launch().arg(7u32).arg(result.ptr()).launch().unwrap();
            assert!(
                device_error(launch().arg(8u64).arg(result.ptr()).launch()).contains("argument 0")
            );
        }
        assert_eq!(gpu.download(result.ptr(), 1), Ok(vec![7]));
    });
}
