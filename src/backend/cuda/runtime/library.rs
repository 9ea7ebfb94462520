//! Finds NVIDIA's libraries before cudarc does, because cudarc panics when one is missing.
//!
//! Every name here is one that cudarc tries. Its own list cannot be used: that function is not
//! compiled when another crate in the build turns on cudarc's `dynamic-linking`.

use cudarc::driver::sys::CUDA_VERSION;

use crate::error::{Error, Result};

pub(super) fn require_driver() -> Result<()> {
    require(
        "no NVIDIA driver was found",
        &driver_names(),
        "install the driver (in a container, pass the GPU through), or use the CPU",
    )
}

pub(super) fn require_cublas() -> Result<()> {
    require(
        "cuBLAS was not found",
        &cublas_names(),
        "install the CUDA toolkit and add its library directory to the loader's search path",
    )
}

fn driver_names() -> Vec<String> {
    let names: &[&str] =
        if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };
    names.iter().map(|&name| name.into()).collect()
}

fn cublas_names() -> Vec<String> {
    let mut majors = vec![CUDA_VERSION / 1000, 12];
    majors.dedup();
    if cfg!(windows) {
        return majors.iter().map(|major| format!("cublas64_{major}.dll")).collect();
    }
    let versioned = majors.iter().map(|major| format!("libcublas.so.{major}"));
    std::iter::once("libcublas.so".into()).chain(versioned).collect()
}

fn require(cause: &str, names: &[String], cure: &str) -> Result<()> {
    // SAFETY: loading runs the library's initialisers, which cudarc is about to run anyway.
    let found = names.iter().find_map(|name| unsafe { libloading::Library::new(name) }.ok());
    // Left loaded, so that cudarc does not map hundreds of megabytes a second time.
    found
        .map(std::mem::forget)
        .ok_or_else(|| Error::Device(format!("{cause} (tried {}): {cure}", names.join(", "))))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn cudarc_tries_every_name_that_we_accept() {
        for (library, names) in [("cuda", driver_names()), ("cublas", cublas_names())] {
            let tried = cudarc::get_lib_name_candidates(library);
            assert!(names.iter().all(|name| tried.contains(name)), "{names:?} against {tried:?}");
        }
    }

    #[test]
    fn missing_library_is_an_error_with_its_cure() {
        let error = require("no such thing", &["libgramlens-absent.so".into()], "install it");
        let message = "no such thing (tried libgramlens-absent.so): install it";
        assert_eq!(error, Err(Error::Device(message.into())));
    }
}
