//! The CUDA runtime on the simulator, and the simulator itself against planted faults.
#![cfg(target_os = "linux")]

#[path = "gpu-sim/faults/mod.rs"]
mod faults;
#[path = "gpu-sim/harness.rs"]
mod harness;
#[path = "runtime/mod.rs"]
mod runtime_tests;
// These two are private to the library, so they are compiled here once more.
#[allow(dead_code, unused_imports)]
#[path = "../src/backend/cuda/runtime/mod.rs"]
mod runtime;
#[path = "../src/backend/cuda/wrappers.rs"]
mod wrappers;

mod error {
    pub(crate) use gramlens::Error;
    pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
}

use bytemuck::Pod;
use gramlens::Error;
use half::{bf16, f16};

use harness::{simulate, simulate_and_read};
use runtime::{Buffer, Element, Event, Gemm, Gpu, Pinned, Ptr};

fn open() -> Gpu {
    let gpu = Gpu::open(0).unwrap();
    // No planted fault may reach a real device.
    assert!(gpu.name().contains("simulated"), "{}", gpu.name());
    gpu
}

fn on_simulator(body: impl FnOnce(&Gpu)) {
    simulate(&[], || body(&open())).assert_finished();
}

fn unwritten<T: Pod>(gpu: &Gpu, len: usize) -> Buffer<T> {
    let mut buffer = Buffer::default();
    buffer.reserve(gpu, len).unwrap();
    buffer
}

fn device_error<T>(result: Result<T, Error>) -> String {
    match result.err() {
        Some(Error::Device(message)) => message,
        other => panic!("expected a device error, found {other:?}"),
    }
}

#[test]
fn host_twins_match_plain_loops() {
    on_simulator(|gpu| {
        for (wrapper, error) in wrappers::check_wrappers(gpu).unwrap() {
            assert!(error <= wrappers::WRAPPER_TOLERANCE, "{wrapper}: {error}");
        }
    });
}

fn assert_product<T: Pod>(gpu: &Gpu, element: Element, convert: fn(f32) -> T) {
    // No multiple of any tile, and integers, so that every sum is exact.
    let (rows, outputs, inputs) = (13, 37, 19);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut matrix = |len| {
        let values: Vec<f32> = (0..len).map(|_| rng.i8(..).into()).collect();
        let converted: Vec<T> = values.iter().copied().map(convert).collect();
        (values, gpu.upload(&converted).unwrap())
    };
    let ((x, on_x), (w, on_w)) = (matrix(rows * inputs), matrix(outputs * inputs));
    let result = unwritten(gpu, rows * outputs);
    let (operand, weight, product) = (on_x.ptr().cast(), on_w.ptr().cast(), result.ptr());
    let gemm = Gemm::plain(element, [rows, outputs, inputs], [operand, weight], product);
    // SAFETY: each buffer has its matrix's size.
    unsafe { gpu.gemm(gemm) }.unwrap();

    let dot = |x: &[f32], w: &[f32]| x.iter().zip(w).map(|(x, w)| x * w).sum::<f32>();
    let expected: Vec<f32> =
        x.chunks(inputs).flat_map(|x| w.chunks(inputs).map(move |w| dot(x, w))).collect();
    assert_eq!(gpu.download(product, rows * outputs).unwrap(), expected, "{element:?}");
}

#[test]
fn product_is_operand_times_transposed_weight() {
    on_simulator(|gpu| {
        assert_product(gpu, Element::Bf16, bf16::from_f32);
        assert_product(gpu, Element::F16, f16::from_f32);
        assert_product(gpu, Element::F32, |value| value);
    });
}

#[test]
fn download_arrives_only_at_the_wait_that_covers_it() {
    on_simulator(|gpu| {
        let (buffer, mut host) = (gpu.upload(&[1f32, 2.0]).unwrap(), Pinned::default());
        host.reserve(gpu, 2).unwrap();
        let between = gpu.event(false).unwrap();
        // SAFETY: the simulator writes the destination only inside calls on this thread.
        unsafe {
            gpu.download_async(&mut host.as_mut_slice()[..1], buffer.ptr()).unwrap();
            gpu.record(&between).unwrap();
            gpu.download_async(&mut host.as_mut_slice()[1..], buffer.ptr().add(1)).unwrap();
        }
        assert!(host.as_slice()[0].is_nan());
        between.wait().unwrap();
        assert!(host.as_slice()[0] == 1.0 && host.as_slice()[1].is_nan());
        gpu.synchronize().unwrap();
        assert_eq!(host.as_slice(), [1.0, 2.0]);
    });
}

#[test]
fn events_give_a_time_only_once_reached() {
    on_simulator(|gpu| {
        let [start, end]: [Event; 2] = [(); 2].map(|()| gpu.event(true).unwrap());
        gpu.record(&start).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(20));
        gpu.record(&end).unwrap();
        assert!(device_error(end.seconds_since(&start)).contains("not ready"));
        end.wait().unwrap();
        assert!((0.019..19.0).contains(&end.seconds_since(&start).unwrap()));
    });
}

#[test]
fn counters_show_that_warm_passes_allocate_nothing() {
    const PASSES: usize = 5;
    let counters = simulate_and_read("GPU_SIM_COUNTERS", || {
        let gpu = open();
        let (mut host, mut device) = (Pinned::<f32>::default(), Buffer::default());
        for _ in 0..PASSES {
            host.reserve(&gpu, 64).unwrap();
            device.reserve(&gpu, 129).unwrap();
            let [input, copy, product] = [0, 64, 128].map(|first| device.ptr().add(first));
            let (operand, weight) = (input.cast(), copy.cast());
            let gemm = Gemm::plain(Element::F32, [1, 1, 64], [operand, weight], product);
            host.as_mut_slice()[..63].fill(2.0);
            host.as_mut_slice()[63] = 0.0;
            // SAFETY: all three parts lie in `device`, and the download ends in a wait.
            unsafe {
                gpu.upload_async(input, host.as_slice()).unwrap();
                gpu.kernel("planted_nothing").block(64).arg(input).arg(copy).launch().unwrap();
                gpu.gemm(gemm).unwrap();
                let mut sum = [0.0];
                gpu.download_async(&mut sum, product).unwrap();
                assert_eq!(sum, [63.0 * 4.0]);
            }
        }
        // Dropping a resource waits too.
        std::mem::forget((gpu, host, device));
    });
    let expected = serde_json::json!({
        "uploads": PASSES, "upload_bytes": PASSES * 256,
        "downloads": PASSES, "download_bytes": PASSES * 4,
        "synchronizations": PASSES, "launches": PASSES, "products": PASSES, "streams": 1,
        // cuBLAS's workspace, `host` and `device`.
        "allocations": 3,
        "overlapped_waits": 0,
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&counters).unwrap(), expected);
}

#[test]
fn refused_allocation_is_out_of_memory_and_leaves_the_device_usable() {
    const MIB: usize = 1 << 20;
    simulate(&[("GPU_SIM_MEMORY_MIB", "40"), ("GPU_SIM_CHIP", "sm_90")], || {
        let gpu = open();
        assert_eq!(gpu.free_memory(), Ok(8 * MIB));
        let mut buffer = unwritten::<u8>(&gpu, 5 * MIB);
        // This fits only because the old memory goes first.
        buffer.reserve(&gpu, 6 * MIB).unwrap();
        for len in [9 * MIB, usize::MAX] {
            assert!(matches!(buffer.reserve(&gpu, len), Err(Error::OutOfMemory(_))));
            assert_eq!((buffer.capacity(), buffer.ptr()), (0, Ptr::null()));
        }
        buffer.reserve(&gpu, MIB).unwrap();
        assert_eq!((gpu.free_memory(), gpu.peak_bytes()), (Ok(7 * MIB), 38 * MIB));
    })
    .assert_finished();
}

#[test]
fn all_of_the_chips_shared_memory_can_be_had() {
    simulate(&[("GPU_SIM_CHIP", "sm_90")], || {
        let gpu = open();
        assert_eq!(gpu.shared_limit(), 227 << 10);
        let launch = gpu.kernel("cost_ldmatrix").block(32).shared(gpu.shared_limit());
        // SAFETY: the last row ends at 31 × 468 × 16 + 16 bytes, just under the limit.
        unsafe { launch.arg(468i32).launch() }.unwrap();
    })
    .assert_finished();
}

#[test]
fn empty_work_does_nothing() {
    on_simulator(|gpu| {
        let empty = gpu.upload::<f32>(&[]).unwrap();
        assert_eq!(gpu.download(empty.ptr(), 0), Ok(vec![]));
        // SAFETY: no block runs.
        unsafe { gpu.kernel("planted_global_overrun").grid([1, 0, 1]).launch() }.unwrap();
    });
}

#[test]
fn resources_work_on_other_threads_and_outlive_the_gpu() {
    fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| scope.spawn(work).join().unwrap())
    }
    simulate(&[], || {
        let gpu = elsewhere(open);
        let buffer = elsewhere(|| gpu.upload(&[7u32]).unwrap());
        let event = elsewhere(|| gpu.event(false).unwrap());
        elsewhere(|| gpu.record(&event).unwrap());
        elsewhere(|| event.wait().unwrap());
        elsewhere(|| assert_product(&gpu, Element::F32, |value| value));
        assert_eq!(elsewhere(|| gpu.download(buffer.ptr(), 1)), Ok(vec![7]));
        elsewhere(|| drop(gpu));
        elsewhere(|| drop(event));
        elsewhere(|| drop(buffer));
    })
    .assert_finished();
}

#[test]
fn missing_device_and_missing_kernel_are_named() {
    on_simulator(|gpu| {
        assert!(device_error(Gpu::open(1)).contains("no CUDA device 1: the driver sees 1"));
        // SAFETY: there is no such kernel.
        let message = device_error(unsafe { gpu.kernel("absent").launch() });
        assert!(message.contains("find the kernel absent"), "{message}");
    });
}

#[test]
fn chip_before_ampere_is_turned_down() {
    simulate(&[("GPU_SIM_CHIP", "sm_75")], || {
        assert!(device_error(Gpu::open(0)).contains("compute capability 7.5"));
    })
    .assert_finished();
}
