//! Wrong sequences of calls on the host are caught.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::cublas::{result as cublas, sys as blas};
use cudarc::driver::result as driver;

use crate::harness::simulate;
use crate::runtime::{Element, Gemm, Gpu, Pinned, Ptr};
use crate::{open, unwritten};

fn assert_fault(kind: &str, detail: &str, body: impl FnOnce(&Gpu)) {
    simulate(&[("GPU_SIM_CHIP", "sm_89")], || body(&open())).assert_fault(kind, &[detail]);
}

/// For calls to the driver that do not go through the runtime.
fn enter_context() {
    // SAFETY: the device is the driver's, and the context is never released.
    unsafe { driver::ctx::set_current(driver::primary_ctx::retain(0).unwrap()) }.unwrap();
}

/// Copies a float for each thread, with a kernel that is bounded to 64.
fn copy(gpu: &Gpu, grid: [usize; 3], threads: usize, shared: usize, from: Ptr<f32>) {
    let to = unwritten::<f32>(gpu, 128);
    let launch = gpu.kernel("planted_nothing").grid(grid).block(threads).shared(shared);
    // SAFETY: the simulator stops a wrong launch before any access.
    unsafe { launch.arg(from).arg(to.ptr()).launch() }.unwrap();
}

#[test]
fn block_beyond_launch_bounds() {
    assert_fault("launch limit", "allows 64", |gpu| copy(gpu, [1; 3], 96, 0, Ptr::null()));
}

#[test]
fn block_beyond_the_device() {
    assert_fault("launch limit", "allows 1024", |gpu| {
        // SAFETY: the launch is refused.
        unsafe { gpu.kernel("control_bytes").block(1025).arg(0u64).launch() }.unwrap();
    });
}

#[test]
fn grid_too_tall() {
    assert_fault("launch limit", "65536", |gpu| copy(gpu, [1, 65536, 1], 64, 0, Ptr::null()));
}

#[test]
fn shared_memory_beyond_the_chip() {
    assert_fault("launch limit", "sm_89 has 101376", |gpu| {
        copy(gpu, [1; 3], 64, gpu.shared_limit() + 1, Ptr::null());
    });
}

#[test]
fn shared_memory_not_opted_in_to() {
    // SAFETY: the simulator ignores the image, and refuses the launch.
    assert_fault("launch limit", "may have 49152", |_| unsafe {
        enter_context();
        let module = driver::module::load_data(c"".as_ptr().cast()).unwrap();
        let kernel = driver::module::get_function(module, c"planted_nothing".into()).unwrap();
        let _ = cudarc::driver::sys::cuLaunchKernel(
            kernel,
            1,
            1,
            1,
            1,
            1,
            1,
            49153,
            null_mut(),
            null_mut(),
            null_mut(),
        );
    });
}

#[test]
fn argument_left_out() {
    assert_fault("argument size", "takes 16 bytes of arguments, and was given 8", |gpu| {
        // SAFETY: the launch is refused.
        unsafe { gpu.kernel("planted_nothing").arg(0u64).launch() }.unwrap();
    });
}

#[test]
fn null_pointer() {
    assert_fault("invalid address", "not device memory", |gpu| {
        copy(gpu, [1; 3], 1, 0, Ptr::null())
    });
}

#[test]
fn pointer_from_before_a_buffer_grew() {
    assert_fault("invalid address", "freed", |gpu| {
        let mut buffer = gpu.upload(&[1f32; 64]).unwrap();
        let stale = buffer.ptr();
        buffer.reserve(gpu, 128).unwrap();
        copy(gpu, [1; 3], 64, 0, stale);
    });
}

#[test]
fn upload_overrun() {
    assert_fault("out of bounds", "an upload of 16 bytes at offset 4", |gpu| {
        let buffer = unwritten::<f32>(gpu, 4);
        // SAFETY: the copy is refused.
        unsafe { gpu.upload_async(buffer.ptr().add(1), &[0.0; 4]) }.unwrap();
    });
}

#[test]
fn download_of_an_unwritten_byte() {
    assert_fault("unwritten memory", "a download reads offset 37", |gpu| {
        let buffer = unwritten::<u8>(gpu, 100);
        // SAFETY: both ranges lie in the buffer, and the sources are constants.
        unsafe {
            gpu.upload_async(buffer.ptr(), &[0; 37]).unwrap();
            gpu.upload_async(buffer.ptr().add(38), &[0; 62]).unwrap();
        }
        gpu.download(buffer.ptr().add(38), 62).unwrap();
        gpu.download(buffer.ptr(), 100).unwrap();
    });
}

#[test]
fn upload_source_reused_too_early() {
    assert_fault("copy in flight", "source of an upload", |gpu| {
        let (buffer, mut staging) = (unwritten::<u8>(gpu, 4), Pinned::default());
        staging.reserve(gpu, 4).unwrap();
        // SAFETY: the simulator has read the source by the time it changes.
        unsafe { gpu.upload_async(buffer.ptr(), staging.as_slice()) }.unwrap();
        staging.as_mut_slice()[3] = 1;
        gpu.synchronize().unwrap();
    });
}

#[test]
fn thread_without_a_context() {
    assert_fault("no context", "cuMemGetInfo", |_| {
        std::thread::spawn(driver::mem_get_info).join().unwrap().unwrap();
    });
}

/// A 4 × 4 product of f32, from and into the first of these elements of one buffer.
fn product(gpu: &Gpu, written: usize, [operand, weight, product]: [usize; 3]) {
    let buffer = unwritten::<f32>(gpu, 48);
    let at = |first| buffer.ptr().add(first);
    let (operand, weight, product) = (at(operand).cast(), at(weight).cast(), at(product));
    let gemm = Gemm::plain(Element::F32, [4; 3], [operand, weight], product);
    // SAFETY: the upload fits and is from a constant, and a wrong product is refused.
    unsafe {
        gpu.upload_async(at(0), &[0.0; 48][..written]).unwrap();
        gpu.gemm(gemm).unwrap();
    }
}

#[test]
fn product_overrun() {
    assert_fault("out of bounds", "cuBLAS's C", |gpu| product(gpu, 32, [0, 16, 33]));
}

#[test]
fn product_of_unwritten_weights() {
    assert_fault("unwritten memory", "cuBLAS's A", |gpu| product(gpu, 31, [0, 16, 32]));
}

#[test]
fn product_in_place() {
    assert_fault("cuBLAS rule", "overlaps", |gpu| product(gpu, 32, [0, 16, 31]));
}

/// A 4 × 4 product with an f32 matrix A, in ways that `Gpu::gemm` cannot ask for.
fn raw_product(lda: i32, b_type: blas::cudaDataType) {
    let (plain, f32_type) = (blas::cublasOperation_t::CUBLAS_OP_N, blas::cudaDataType::CUDA_R_32F);
    let (scalar, none): (*const c_void, _) = (std::ptr::from_ref(&0f32).cast(), null_mut());
    enter_context();
    let handle = cublas::create_handle().unwrap();
    let stream = driver::stream::create(driver::stream::StreamKind::NonBlocking).unwrap();
    // SAFETY: the product is refused before a matrix is read.
    unsafe {
        cublas::set_stream(handle, stream.cast()).unwrap();
        let _ = cublas::gemm_ex(
            handle,
            plain,
            plain,
            4,
            4,
            4,
            scalar,
            none,
            f32_type,
            lda,
            none,
            b_type,
            4,
            scalar,
            none,
            f32_type,
            4,
            blas::cublasComputeType_t::CUBLAS_COMPUTE_32F,
            blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
        );
    }
}

#[test]
fn leading_dimension_too_small() {
    assert_fault("cuBLAS rule", "leading dimension of 3", |_| {
        raw_product(3, blas::cudaDataType::CUDA_R_32F)
    });
}

#[test]
fn product_of_mixed_types() {
    assert_fault("cuBLAS rule", "both be", |_| raw_product(4, blas::cudaDataType::CUDA_R_16BF));
}
