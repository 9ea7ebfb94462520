//! The driver's version decides which cuBLAS is loaded. The simulator's own is `libcublas.so.12`.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::harness::simulate;
use crate::runtime::{Element, Gpu};
use crate::{assert_product, device_error, open};

/// Runs `body` under a driver of this version, with what `install` makes as `libcublas.so.13`.
fn with_cublas_13(driver: &str, install: fn(&Path), body: impl FnOnce()) {
    let test = std::thread::current().name().unwrap().replace("::", "-");
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
    fs::create_dir_all(&directory).unwrap();
    install(&directory.join("libcublas.so.13"));
    let inherited = env::var("LD_LIBRARY_PATH").map_or(String::new(), |path| format!(":{path}"));
    let path = format!("{}{inherited}", directory.display());
    simulate(&[("GPU_SIM_DRIVER", driver), ("LD_LIBRARY_PATH", &path)], body).assert_finished();
}

/// A library without functions, which shows itself by an error if it is chosen.
fn empty_library(path: &Path) {
    let mut compiler = Command::new("g++");
    assert!(
        compiler.args(["-shared", "-xc", "/dev/null", "-o"]).arg(path).status().unwrap().success()
    );
}

fn multiply() {
    assert_product(&open(), Element::F32, |value| value);
}

#[test]
fn driver_13_takes_cublas_13() {
    with_cublas_13("13000", empty_library, || {
        assert_eq!(device_error(Gpu::open(0)), "cuBLAS has no cublasCreate_v2");
    });
}

#[test]
fn driver_12_passes_over_cublas_13() {
    with_cublas_13("12090", empty_library, multiply);
}

#[test]
fn later_driver_takes_cublas_12_when_no_other_loads() {
    with_cublas_13("14020", |path| fs::write(path, "no library").unwrap(), multiply);
}

#[test]
fn driver_before_12_is_turned_down() {
    simulate(&[("GPU_SIM_DRIVER", "11080")], || {
        assert!(device_error(Gpu::open(0)).contains("is for CUDA 11.8, and the kernels need 12.0"));
    })
    .assert_finished();
}
