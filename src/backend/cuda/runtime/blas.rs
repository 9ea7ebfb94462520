//! The weight products, the one thing that cuBLAS does for us.

use std::fmt::Display;
use std::sync::Arc;

use cudarc::cublas::result::{self as cublas, CublasError};
use cudarc::cublas::sys::{
    self, cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t,
    cublasStatus_t, cudaDataType,
};

use super::context::{Context, OrExplain, out_of_memory};
use super::{Buffer, Gpu, Ptr, library};
use crate::error::{Error, Result};

/// The type of a matrix's entries. Kernels take it as a number: see `kernels/quad.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    Bf16,
    F16,
    F32,
}

impl Element {
    pub(crate) fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    fn data_type(self) -> cudaDataType {
        match self {
            Self::Bf16 => cudaDataType::CUDA_R_16BF,
            Self::F16 => cudaDataType::CUDA_R_16F,
            Self::F32 => cudaDataType::CUDA_R_32F,
        }
    }
}

/// `product[rows][outputs] = alpha · operand[rows][inputs] · weight[outputs][inputs]ᵀ`, summed in
/// f32.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gemm {
    /// The type of both factors.
    pub(crate) element: Element,
    pub(crate) rows: usize,
    pub(crate) outputs: usize,
    pub(crate) inputs: usize,
    pub(crate) operand: Ptr<u8>,
    pub(crate) weight: Ptr<u8>,
    pub(crate) product: Ptr<u8>,
    /// The type of the product: f32, or that of the factors.
    pub(crate) result: Element,
    pub(crate) alpha: f32,
    /// Whether the result is added to what `product` holds.
    pub(crate) accumulate: bool,
}

impl Gemm {
    /// A product that overwrites a matrix of f32. The shape is `[rows, outputs, inputs]`.
    pub(crate) fn plain(
        element: Element,
        [rows, outputs, inputs]: [usize; 3],
        [operand, weight]: [Ptr<u8>; 2],
        product: Ptr<f32>,
    ) -> Self {
        let (product, result, alpha, accumulate) = (product.cast(), Element::F32, 1.0, false);
        Self { element, rows, outputs, inputs, operand, weight, product, result, alpha, accumulate }
    }
}

pub(super) struct Blas {
    handle: cublasHandle_t,
    /// Ours, so that cuBLAS allocates nothing during a pass.
    workspace: Buffer<u8>,
    context: Arc<Context>,
}

// SAFETY: a handle may be used from any thread that has bound its context.
unsafe impl Send for Blas {}
// SAFETY: it may be shared too while its settings stay as they are, and only `new` sets them.
unsafe impl Sync for Blas {}

impl Blas {
    fn new(context: &Arc<Context>, compute_major: usize) -> Result<Self> {
        library::require_cublas()?;
        // The sizes that cuBLAS's manual recommends, from Hopper on and before it.
        let workspace =
            Buffer::allocate(context, if compute_major >= 9 { 32 << 20 } else { 4 << 20 })?;
        let handle = cublas::create_handle().or_explain("start cuBLAS")?;
        let blas = Self { handle, workspace, context: context.clone() };

        let (workspace, bytes) = (blas.workspace.ptr().as_raw(), blas.workspace.capacity());
        // The default mode, which has no TF32, and partial sums kept in f32 as well.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: `blas` keeps the stream and the workspace alive for as long as the handle.
        unsafe {
            // In this order: setting the stream resets the workspace.
            cublas::set_stream(handle, context.stream.cast())
                .and_then(|()| sys::cublasSetWorkspace_v2(handle, workspace, bytes).result())
                .and_then(|()| sys::cublasSetMathMode(handle, mode).result())
        }
        .or_explain("set up cuBLAS")?;
        Ok(blas)
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        self.context.drain();
        // SAFETY: the handle is ours, and none of its work is queued.
        let _ = unsafe { cublas::destroy_handle(self.handle) };
    }
}

impl Gpu {
    pub(super) fn blas(&self) -> Result<&Blas> {
        if let Some(blas) = self.blas.get() {
            return Ok(blas);
        }
        let blas = Blas::new(&self.context, self.compute_major)?;
        Ok(self.blas.get_or_init(|| blas))
    }

    /// Queues a product. An empty one does nothing.
    ///
    /// # Safety
    /// Each pointer is to a live matrix of its shape, and the product overlaps neither input.
    pub(crate) unsafe fn gemm(&self, gemm: Gemm) -> Result<()> {
        let Gemm {
            element, rows, outputs, inputs, operand, weight, product, result, alpha, ..
        } = gemm;
        if rows == 0 || outputs == 0 {
            return Ok(());
        }
        let input_type = element.data_type();
        // A size beyond 31 bits becomes one that cuBLAS refuses, not a small one.
        let [m, n, k] = [outputs, rows, inputs].map(|size| i32::try_from(size).unwrap_or(-1));
        let beta = f32::from(gemm.accumulate);
        let handle = self.blas()?.handle;
        self.context.bind()?;
        // cuBLAS is column-major, so it sees each matrix transposed: productᵀ = weight · operandᵀ.
        // SAFETY: the caller answers for the matrices. cuBLAS reads the two scalars at once.
        unsafe {
            sys::cublasGemmEx(
                handle,
                cublasOperation_t::CUBLAS_OP_T,
                cublasOperation_t::CUBLAS_OP_N,
                m,
                n,
                k,
                (&raw const alpha).cast(),
                weight.as_raw(),
                input_type,
                k,
                operand.as_raw(),
                input_type,
                k,
                (&raw const beta).cast(),
                product.as_raw(),
                result.data_type(),
                m,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
        .result()
        .or_explain(format_args!(
            "multiply {rows} × {inputs} by {inputs} × {outputs} in {element:?}"
        ))
    }
}

impl<T> OrExplain<T> for Result<T, CublasError> {
    fn or_explain(self, action: impl Display) -> Result<T> {
        self.map_err(|CublasError(status)| match status {
            cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => out_of_memory(action),
            cublasStatus_t::CUBLAS_STATUS_NOT_INITIALIZED => Error::Device(format!(
                "cannot {action}: {status:?}; check that the GPU has free memory, and that cuBLAS \
                 is no newer than the CUDA version that `nvidia-smi` shows"
            )),
            _ => Error::Device(format!("cannot {action}: {status:?}")),
        })
    }
}
