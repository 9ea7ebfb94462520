//! The weight products, the one thing that cuBLAS does for us.

use std::ptr::null_mut;
use std::sync::Arc;

use super::context::Context;
use super::cublas::{self, Cublas};
use super::{Buffer, Gpu, Ptr};
use crate::error::Result;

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

    fn data_type(self) -> u32 {
        match self {
            Self::Bf16 => cublas::CUDA_R_16BF,
            Self::F16 => cublas::CUDA_R_16F,
            Self::F32 => cublas::CUDA_R_32F,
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
    /// The entries from one row of the product to the next.
    pub(crate) product_pitch: usize,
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
        Self {
            element,
            rows,
            outputs,
            inputs,
            operand,
            weight,
            product,
            product_pitch: outputs,
            result,
            alpha,
            accumulate,
        }
    }
}

pub(super) struct Blas {
    library: &'static Cublas,
    handle: cublas::Handle,
    /// cuBLAS's workspace. We allocate it, so that cuBLAS allocates nothing during a pass.
    workspace: Buffer<u8>,
    context: Arc<Context>,
}

// SAFETY: a handle may be used from any thread that has entered its context.
unsafe impl Send for Blas {}
// SAFETY: it may be shared too while its settings stay as they are, and only `new` sets them.
unsafe impl Sync for Blas {}

impl Blas {
    fn new(context: &Arc<Context>, compute_major: usize) -> Result<Self> {
        let driver = context.enter()?;
        let library = Cublas::load(&driver)?;
        // The sizes that cuBLAS's manual recommends, from Hopper on and before it.
        let workspace =
            Buffer::allocate(context, if compute_major >= 9 { 32 << 20 } else { 4 << 20 })?;
        let mut handle = null_mut();
        // SAFETY: it writes one handle, which `drop` destroys.
        unsafe { (library.cublasCreate_v2)(&mut handle) }.or_explain("start cuBLAS")?;
        let blas = Self { library, handle, workspace, context: context.clone() };

        let (workspace, bytes) = (blas.workspace.ptr().as_raw(), blas.workspace.capacity());
        // The default mode, which has no TF32, and partial sums kept in f32 as well.
        let mode = cublas::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: `blas` keeps the stream and the workspace alive for as long as the handle.
        unsafe {
            // The order matters, because setting the stream resets the workspace.
            (library.cublasSetStream_v2)(handle, context.stream).or_explain("set up cuBLAS")?;
            (library.cublasSetWorkspace_v2)(handle, workspace, bytes)
                .or_explain("set up cuBLAS")?;
            (library.cublasSetMathMode)(handle, mode).or_explain("set up cuBLAS")?;
        }
        Ok(blas)
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and none of its work is queued.
        self.context.release(|_| unsafe { (self.library.cublasDestroy_v2)(self.handle) });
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
        let [m, n, k, pitch] = [outputs, rows, inputs, gemm.product_pitch]
            .map(|size| i32::try_from(size).unwrap_or(-1));
        let beta = f32::from(gemm.accumulate);
        let &Blas { library, handle, .. } = self.blas()?;
        let _entered = self.context.enter()?;
        // cuBLAS is column-major, so it sees each matrix transposed: productᵀ = weight · operandᵀ.
        // SAFETY: the caller answers for the matrices. cuBLAS reads the two scalars at once.
        unsafe {
            (library.cublasGemmEx)(
                handle,
                cublas::CUBLAS_OP_T,
                cublas::CUBLAS_OP_N,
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
                pitch,
                cublas::CUBLAS_COMPUTE_32F,
                cublas::CUBLAS_GEMM_DEFAULT,
            )
        }
        .or_explain(format_args!(
            "multiply {rows} × {inputs} by {inputs} × {outputs} in {element:?}"
        ))
    }
}
