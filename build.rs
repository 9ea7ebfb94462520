//! Compiles `kernels/*.cu` into one fatbin, which the CUDA runtime embeds.
//!
//! Leaves in `OUT_DIR` the image, `kernels.fatbin`, and the list of its architectures as a Rust
//! expression, `architectures.rs`. Without nvcc both are empty and the build is CPU-only.

use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Machine code for Ampere, Ada and Hopper, and PTX that the driver compiles for later chips.
const ARCHITECTURES: [&str; 4] = ["sm_80", "sm_89", "sm_90", "compute_90"];

const NO_NVCC: &str = "nvcc was not found through NVCC, CUDA_HOME, CUDA_PATH or PATH";

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let image = out.join("kernels.fatbin");
    let required = watched("GRAMLENS_REQUIRE_CUDA").is_some_and(|value| value != "0");

    let architectures: &[&str] = match find_nvcc() {
        Some(nvcc) => {
            compile(&nvcc, &write_umbrella(&out)?, &image)?;
            // The test of the machine code looks for cuobjdump beside it.
            println!("cargo::rustc-env=GRAMLENS_NVCC={}", nvcc.display());
            &ARCHITECTURES
        }
        None if required => {
            return Err(format!("GRAMLENS_REQUIRE_CUDA is set, but {NO_NVCC}").into());
        }
        None => {
            println!("cargo::warning={NO_NVCC}: this build is CPU-only");
            fs::write(&image, [])?;
            &[]
        }
    };
    Ok(fs::write(out.join("architectures.rs"), format!("&{architectures:?}"))?)
}

/// An environment variable, unless it is empty. The build runs again when it changes.
fn watched(name: &str) -> Option<std::ffi::OsString> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty())
}

fn find_nvcc() -> Option<PathBuf> {
    // Taken as given, so that a mistyped path is an error and not a CPU-only build.
    if let Some(nvcc) = watched("NVCC") {
        return Some(nvcc.into());
    }
    let inside = |directory: PathBuf| {
        Some(directory.join(format!("nvcc{}", env::consts::EXE_SUFFIX))).filter(|it| it.is_file())
    };
    let in_toolkit = |name| inside(Path::new(&watched(name)?).join("bin"));
    in_toolkit("CUDA_HOME")
        .or_else(|| in_toolkit("CUDA_PATH"))
        .or_else(|| env::split_paths(&watched("PATH")?).find_map(inside))
}

/// Writes a file that includes every kernel source: one module, and one start of nvcc.
fn write_umbrella(out: &Path) -> Result<PathBuf> {
    println!("cargo::rerun-if-changed=kernels");
    let mut includes = Vec::new();
    for entry in fs::read_dir("kernels")? {
        let name = PathBuf::from(entry?.file_name());
        if name.extension().is_some_and(|extension| extension == "cu") {
            includes.push(format!("#include \"{}\"\n", name.display()));
        }
    }
    includes.sort();
    let umbrella = out.join("all_kernels.cu");
    fs::write(&umbrella, includes.concat())?;
    Ok(umbrella)
}

fn compile(nvcc: &Path, source: &Path, image: &Path) -> Result<()> {
    // nvcc reads these itself.
    for name in ["NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"] {
        watched(name);
    }
    let mut command = Command::new(nvcc);
    // No --use_fast_math: a kernel asks for each approximation by name.
    command.args(["--fatbin", "-std=c++17", "-lineinfo", "-Xfatbin=-compress-all", "-Ikernels"]);
    command.arg(format!("--threads={}", env::var("NUM_JOBS").as_deref().unwrap_or("1")));
    for code in ARCHITECTURES {
        command.arg(format!("-gencode=arch={},code={code}", code.replace("sm_", "compute_")));
    }
    let output = command
        .arg("-o")
        .arg(image)
        .arg(source)
        .output()
        .map_err(|error| format!("cannot run {}: {error}", nvcc.display()))?;

    let messages = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if !output.status.success() {
        return Err(format!("{} failed:\n{messages}", nvcc.display()).into());
    }
    for line in messages.lines().filter(|line| !line.is_empty()) {
        println!("cargo::warning={line}");
    }
    Ok(())
}
