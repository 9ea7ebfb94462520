//! `build.rs`, run with stand-ins for nvcc that answer as its releases do and compile nothing.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// A release, and the architectures that it lists, in its order.
type Nvcc = (&'static str, &'static str);

const V11_8: Nvcc = ("11.8", "35 37 50 52 53 60 61 62 70 72 75 80 86 87 89 90");
const V12_0: Nvcc = ("12.0", "50 52 53 60 61 62 70 72 75 80 86 87 89 90");
const V13_5: Nvcc = ("13.5", "75 80 86 87 88 89 90 100 110 103 120 121");
const WITHOUT_AMPERE: Nvcc = ("15.1", "90 100 110 103 120 121 130");
const WITHOUT_HOPPER: Nvcc = ("twenty", "140 130 150");

static SCRIPT: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = Path::new(env!("CARGO_TARGET_TMPDIR")).join("build-script");
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    assert!(
        rustc.args(["--edition=2024", "build.rs", "-o"]).arg(&script).status().unwrap().success()
    );
    script
});

struct Build {
    warnings: Vec<String>,
    /// What `gramlens --version` would list.
    architectures: Vec<String>,
    /// The values of `-gencode` that nvcc was given.
    compiled: Vec<String>,
    has_line_info: bool,
}

/// Builds with this nvcc on the path. A failure is its message.
fn build((release, numbers): Nvcc, variables: &[(&str, &str)]) -> Result<Build, String> {
    let directory = tempfile::tempdir().unwrap();
    let source = format!(
        r#"#!/bin/sh
        case $1 in
        --version) printf 'nvcc: NVIDIA (R) Cuda compiler driver\n'
            printf 'Cuda compilation tools, release {release}, V{release}.89\n' ;;
        --list-gpu-code) printf 'sm_%s\n' {numbers} ;;
        --list-gpu-arch) printf 'compute_%s\n' {numbers} ;;
        *) printf '%s\n' "$@" >"$OUT_DIR/kernels.fatbin" ;;
        esac"#
    );
    // Another process writes it. A file that we had open might still be open in a child that
    // another test has forked, and could not be run.
    let write = r#"printf %s "$0" >nvcc && chmod +x nvcc"#;
    let mut shell = Command::new("sh");
    assert!(shell.args(["-c", write, &source]).current_dir(&directory).status().unwrap().success());

    let output = Command::new(&*SCRIPT)
        .env_clear()
        .envs([("PATH", directory.path()), ("OUT_DIR", directory.path())])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    let after = |text: &str, prefix| {
        text.lines().filter_map(|line| line.strip_prefix(prefix)).map(String::from).collect()
    };
    Ok(Build {
        warnings: after(str::from_utf8(&output.stdout).unwrap(), "cargo::warning="),
        architectures: serde_json::from_str(&read("architectures.rs")[1..]).unwrap(),
        compiled: after(&read("kernels.fatbin"), "-gencode="),
        has_line_info: read("kernels.fatbin").contains("-lineinfo"),
    })
}

fn choosing(architectures: &str) -> [(&str, &str); 1] {
    [("GRAMLENS_CUDA_ARCHITECTURES", architectures)]
}

#[test]
fn nvcc_before_12_gives_a_cpu_only_build_and_a_warning() {
    let built = build(V11_8, &[]).unwrap();
    assert!(built.architectures.is_empty() && built.compiled.is_empty());
    let [warning] = &built.warnings[..] else { panic!("{:?}", built.warnings) };
    assert!(warning.contains("release 11.8") && warning.contains("CPU-only"), "{warning}");
}

#[test]
fn nvcc_before_12_is_an_error_where_cuda_is_required() {
    let message = build(V11_8, &[("GRAMLENS_REQUIRE_CUDA", "1")]).err().unwrap();
    assert!(message.contains("release 11.8, and the kernels need 12.0"), "{message}");
}

#[test]
fn blackwell_gets_machine_code_where_nvcc_has_it() {
    let (old, new) = (build(V12_0, &[]).unwrap(), build(V13_5, &[]).unwrap());
    assert_eq!(old.architectures, ["sm_80", "sm_89", "sm_90", "compute_90"]);
    assert_eq!(new.architectures, ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120", "compute_90"]);
    assert_eq!((old.warnings, new.warnings), (vec![], vec![]));
}

#[test]
fn line_information_is_left_out_only_where_it_crashes_ptxas() {
    assert!(!build(V12_0, &[]).unwrap().has_line_info);
    assert!(build(("12.1", V12_0.1), &[]).unwrap().has_line_info);
}

#[test]
fn future_nvcc_builds_without_what_it_has_dropped() {
    let built = build(WITHOUT_AMPERE, &[]).unwrap();
    assert_eq!(built.architectures, ["sm_90", "sm_100", "sm_120", "compute_90"]);
    let dropped: Vec<_> = built.warnings.iter().filter_map(|it| it.rsplit(' ').next()).collect();
    assert_eq!(dropped, ["sm_80", "sm_89"]);
    assert_eq!(build(WITHOUT_HOPPER, &[]).unwrap().architectures, ["compute_130"]);
}

#[test]
fn variable_chooses_the_architectures() {
    let built = build(V13_5, &choosing("sm_86, sm_121;compute_80 sm_86")).unwrap();
    assert_eq!(built.architectures, ["sm_86", "sm_121", "compute_80"]);
    let expected = [
        "arch=compute_86,code=sm_86",
        "arch=compute_121,code=sm_121",
        "arch=compute_80,code=compute_80",
    ];
    assert_eq!(built.compiled, expected);
}

#[test]
fn architecture_that_cannot_be_had_is_an_error_that_lists_the_others() {
    for wrong in ["sm_75", "sm_100", "90"] {
        let message = build(V12_0, &choosing(wrong)).err().unwrap();
        assert!(message.contains(&format!("has {wrong};")), "{message}");
        assert!(message.contains("can have sm_80, sm_86, sm_87, sm_89, sm_90, c"), "{message}");
    }
}
