//! cuBLAS's functions that we call, and which cuBLAS is loaded. Names and numbers are those of
//! `cublas_api.h`, and the same in versions 12 and 13.

use std::ffi::c_void;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::Library;

use super::driver::{CUstream, Driver, out_of_memory};
use super::library::{self, functions};
use crate::error::{Error, Result};

pub(super) type Handle = *mut c_void;

pub(super) const CUDA_R_32F: u32 = 0;
pub(super) const CUDA_R_16F: u32 = 2;
pub(super) const CUDA_R_16BF: u32 = 14;
pub(super) const CUBLAS_OP_N: u32 = 0;
pub(super) const CUBLAS_OP_T: u32 = 1;
pub(super) const CUBLAS_COMPUTE_32F: u32 = 68;
pub(super) const CUBLAS_GEMM_DEFAULT: i32 = -1;
pub(super) const CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION: u32 = 16;

/// A `cublasStatus_t`.
#[must_use]
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Status(u32);

impl Status {
    /// Turns a failure into the error "cannot `action`: the cause".
    pub(super) fn or_explain(self, action: impl Display) -> Result<()> {
        let cause = match self.0 {
            0 => return Ok(()),
            1 => {
                "CUBLAS_STATUS_NOT_INITIALIZED; check that the GPU has free memory, and that \
                 cuBLAS is no newer than the CUDA version that `nvidia-smi` shows"
            }
            3 => return Err(out_of_memory(action)),
            7 => "CUBLAS_STATUS_INVALID_VALUE",
            8 => "CUBLAS_STATUS_ARCH_MISMATCH",
            11 => "CUBLAS_STATUS_MAPPING_ERROR",
            13 => "CUBLAS_STATUS_EXECUTION_FAILED",
            14 => "CUBLAS_STATUS_INTERNAL_ERROR",
            15 => "CUBLAS_STATUS_NOT_SUPPORTED",
            other => &format!("cuBLAS status {other}"),
        };
        Err(Error::Device(format!("cannot {action}: {cause}")))
    }
}

functions! {
    struct Cublas returns Status, as in cudarc::cublas::sys {
        fn cublasCreate_v2(handle: *mut Handle);
        fn cublasDestroy_v2(handle: Handle);
        fn cublasSetStream_v2(handle: Handle, stream: CUstream);
        fn cublasSetWorkspace_v2(handle: Handle, workspace: *mut c_void, bytes: usize);
        fn cublasSetMathMode(handle: Handle, mode: u32);
        fn cublasGemmEx(
            handle: Handle,
            op_a: u32, op_b: u32,
            m: i32, n: i32, k: i32,
            alpha: *const c_void,
            a: *const c_void, a_type: u32, lda: i32,
            b: *const c_void, b_type: u32, ldb: i32,
            beta: *const c_void,
            c: *mut c_void, c_type: u32, ldc: i32,
            compute_type: u32,
            algorithm: i32,
        );
    }
}

/// The directories of Python's `nvidia` package, where pip installs NVIDIA's libraries.
static PIP_DIRECTORIES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Adds these directories to those in which cuBLAS is looked for. Only the first call counts.
#[cfg(feature = "python")]
pub(crate) fn set_pip_directories(directories: Vec<PathBuf>) {
    PIP_DIRECTORIES.get_or_init(|| directories);
}

impl Cublas {
    /// The latest cuBLAS that is installed and that the driver can run.
    pub(super) fn load(driver: &Driver) -> Result<&'static Self> {
        static CUBLAS: OnceLock<Cublas> = OnceLock::new();
        if let Some(cublas) = CUBLAS.get() {
            return Ok(cublas);
        }
        let (latest, minor) = driver.version()?;
        let mut causes = Vec::new();
        let mut majors = (super::OLDEST_CUDA..=latest).rev();
        let library = majors.find_map(|major| open(major, &mut causes)).ok_or_else(|| {
            let package = if latest == 12 { "nvidia-cublas-cu12" } else { "nvidia-cublas" };
            Error::Device(format!(
                "cuBLAS was not found for the driver's CUDA {latest}.{minor} ({}): install the \
                 CUDA toolkit and add its library directory to the loader's search path, or for \
                 the Python package run `pip install '{package}=={latest}.*'`",
                causes.join("; ")
            ))
        })?;
        // SAFETY: the library is cuBLAS, and the declarations are its header's.
        let cublas = unsafe { Self::find(library) }
            .map_err(|function| Error::Device(format!("cuBLAS has no {function}")))?;
        Ok(CUBLAS.get_or_init(|| cublas))
    }
}

/// Opens this major version, or adds to `causes` why not.
///
/// cuBLAS needs the cuBLASLt of its own release, and a process has only one of each major version.
/// So a copy that is loaded already comes first. pip's comes before the system's, because a
/// PyTorch that is imported later would have to use the one that we load.
fn open(major: i32, causes: &mut Vec<String>) -> Option<Library> {
    let [name, companion] = ["cublas", "cublasLt"].map(|stem| match cfg!(windows) {
        true => format!("{stem}64_{major}.dll"),
        false => format!("lib{stem}.so.{major}"),
    });
    if let Some(library) = library::loaded(&name) {
        return Some(library);
    }
    let from_pip = pip_library_directories(major).filter(|it| it.join(&name).is_file()).map(|it| {
        // cuBLASLt is opened by its path, or the loader would look on its search path first. cuBLAS
        // then keeps it loaded.
        let _companion = library::open(it.join(&companion))?;
        library::open(it.join(&name))
    });
    from_pip
        .chain(std::iter::once_with(|| library::open(&name)))
        .find_map(|opened| opened.map_err(|cause| causes.push(cause)).ok())
}

fn pip_library_directories(major: i32) -> impl Iterator<Item = PathBuf> {
    let inside = match (major, cfg!(windows)) {
        (12, false) => "cublas/lib".into(),
        (12, true) => r"cublas\bin".into(),
        (_, false) => format!("cu{major}/lib"),
        (_, true) => format!(r"cu{major}\bin\x86_64"),
    };
    PIP_DIRECTORIES.get().into_iter().flatten().map(move |directory| directory.join(&inside))
}

#[cfg(test)]
mod tests {
    use cudarc::cublas::sys::{self, cublasStatus_t::*};

    use super::*;

    #[test]
    fn numbers_are_those_of_the_generated_bindings() {
        macro_rules! assert_same {
            ($($name:ident in $theirs:ty,)*) => {
                $(assert_eq!(i64::from($name), <$theirs>::$name as i64);)*
            };
        }
        assert_same! {
            CUDA_R_32F in sys::cudaDataType,
            CUDA_R_16F in sys::cudaDataType,
            CUDA_R_16BF in sys::cudaDataType,
            CUBLAS_OP_N in sys::cublasOperation_t,
            CUBLAS_OP_T in sys::cublasOperation_t,
            CUBLAS_COMPUTE_32F in sys::cublasComputeType_t,
            CUBLAS_GEMM_DEFAULT in sys::cublasGemmAlgo_t,
            CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION in sys::cublasMath_t,
        }
    }

    #[test]
    fn each_status_is_told_by_its_name() {
        let explain = |status| Status(status as u32).or_explain("multiply");
        assert_eq!(explain(CUBLAS_STATUS_SUCCESS), Ok(()));
        assert!(matches!(explain(CUBLAS_STATUS_ALLOC_FAILED), Err(Error::OutOfMemory(_))));
        for status in [
            CUBLAS_STATUS_NOT_INITIALIZED,
            CUBLAS_STATUS_INVALID_VALUE,
            CUBLAS_STATUS_ARCH_MISMATCH,
            CUBLAS_STATUS_MAPPING_ERROR,
            CUBLAS_STATUS_EXECUTION_FAILED,
            CUBLAS_STATUS_INTERNAL_ERROR,
            CUBLAS_STATUS_NOT_SUPPORTED,
        ] {
            let message = explain(status).unwrap_err().to_string();
            assert!(message.contains(&format!("cannot multiply: {status:?}")), "{message}");
        }
    }
}
