//! Compiles `kernels/*.cu` into one fatbin, which the CUDA runtime embeds.
//!
//! Leaves in `OUT_DIR` the image, `kernels.fatbin`, and the list of its architectures as a Rust
//! expression, `architectures.rs`. Without a usable nvcc both are empty and the build is CPU-only.

use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// nvcc's major and minor version.
type Release = (u32, u32);

/// The first major version of nvcc that compiles the kernels.
const OLDEST_NVCC: u32 = 12;

/// The first architecture that has the kernels' instructions: Ampere.
const OLDEST_ARCHITECTURE: u32 = 80;

/// Ampere, Ada, Hopper, and Blackwell for data centres and for desktops. Each one's code also runs
/// on the later chips of its major version.
const MACHINE_CODE: [&str; 5] = ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120"];

/// The driver compiles PTX only for chips that are no older than it, so a later one would serve
/// fewer. Nor would it gain anything, for the kernels use no later instruction.
const PTX: u32 = 90;

const CHOICE: &str = "GRAMLENS_CUDA_ARCHITECTURES";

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

    let nvcc = find_nvcc();
    let usable = match &nvcc {
        None => Err("nvcc was not found through NVCC, CUDA_HOME, CUDA_PATH or PATH".into()),
        Some(nvcc) => match release(nvcc)? {
            Some((major, minor)) if major < OLDEST_NVCC => Err(format!(
                "{} is release {major}.{minor}, and the kernels need {OLDEST_NVCC}.0 or later",
                nvcc.display()
            )),
            release => Ok((nvcc, release)),
        },
    };
    let architectures = match usable {
        Ok((nvcc, release)) => {
            let architectures = choose_architectures(nvcc)?;
            compile(nvcc, release, &architectures, &write_umbrella(&out)?, &image)?;
            // The test of the machine code looks for cuobjdump beside it.
            println!("cargo::rustc-env=GRAMLENS_NVCC={}", nvcc.display());
            architectures
        }
        Err(lack) if required => {
            return Err(format!("GRAMLENS_REQUIRE_CUDA is set, but {lack}").into());
        }
        Err(lack) => {
            println!("cargo::warning={lack}: this build is CPU-only");
            fs::write(&image, [])?;
            Vec::new()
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

/// Runs nvcc, and returns all that it printed.
fn run(command: &mut Command) -> Result<String> {
    let nvcc = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {nvcc}: {error}"))?;
    let messages = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if !output.status.success() {
        return Err(format!("{nvcc} failed:\n{messages}").into());
    }
    Ok(messages)
}

/// The version in "release 12.4, V12.4.131". Every old nvcc has that line, so one
/// without it is new enough.
fn release(nvcc: &Path) -> Result<Option<Release>> {
    let banner = run(Command::new(nvcc).arg("--version"))?;
    Ok(banner.split_once("release ").and_then(|(_, rest)| {
        let mut numbers = rest.split(['.', ',']).map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    }))
}

/// The 90 of `sm_90` or `compute_90`.
fn number(architecture: &str) -> Option<u32> {
    architecture.split_once('_')?.1.parse().ok()
}

/// Those that the variable names, or else the usual ones that this nvcc has.
fn choose_architectures(nvcc: &Path) -> Result<Vec<String>> {
    let list = |option| run(Command::new(nvcc).arg(option));
    let (machine_code, ptx) = (list("--list-gpu-code")?, list("--list-gpu-arch")?);
    let possible: Vec<&str> = (machine_code.split_whitespace().chain(ptx.split_whitespace()))
        .filter(|name| number(name) >= Some(OLDEST_ARCHITECTURE))
        .collect();

    let choice = watched(CHOICE).unwrap_or_default().to_string_lossy().into_owned();
    let mut chosen = Vec::new();
    for name in choice.split([',', ';', ' ']).filter(|name| !name.is_empty()) {
        if !possible.contains(&name) {
            let (nvcc, possible) = (nvcc.display(), possible.join(", "));
            return Err(format!("{CHOICE} has {name}; with {nvcc} it can have {possible}").into());
        }
        if !chosen.contains(&name) {
            chosen.push(name);
        }
    }
    if chosen.is_empty() {
        chosen.extend(MACHINE_CODE.iter().filter(|name| possible.contains(name)));
        let oldest = possible.iter().filter_map(|name| number(name)).min();
        for dropped in MACHINE_CODE.iter().filter(|name| number(name) < oldest) {
            println!("cargo::warning={} cannot compile for {dropped}", nvcc.display());
        }
        let later = ptx.split_whitespace().filter(|name| number(name) >= Some(PTX));
        let first = later.min_by_key(|name| number(name));
        chosen.push(first.ok_or(format!("{} has no PTX from compute_{PTX} on", nvcc.display()))?);
    }
    Ok(chosen.into_iter().map(String::from).collect())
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

fn compile(
    nvcc: &Path,
    release: Option<Release>,
    architectures: &[String],
    source: &Path,
    image: &Path,
) -> Result<()> {
    // nvcc reads these itself.
    for name in ["NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"] {
        watched(name);
    }
    let mut command = Command::new(nvcc);
    // No --use_fast_math: a kernel asks for each approximation by name.
    command.args(["--fatbin", "-std=c++17", "-Xfatbin=-compress-all", "-Ikernels"]);
    // Source lines for the profiler. Given them, 12.0's ptxas crashes on the sm_90 attention kernels.
    if release != Some((12, 0)) {
        command.arg("-lineinfo");
    }
    command.arg(format!("--threads={}", env::var("NUM_JOBS").as_deref().unwrap_or("1")));
    for code in architectures {
        command.arg(format!("-gencode=arch={},code={code}", code.replace("sm_", "compute_")));
    }
    let messages = run(command.arg("-o").arg(image).arg(source))?;
    for line in messages.lines().filter(|line| !line.is_empty()) {
        println!("cargo::warning={line}");
    }
    Ok(())
}
