//! Reads the machine code that nvcc made of the kernels. With `--nocapture` it prints each kernel's
//! registers. In a build without nvcc there is nothing to read.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Those whose code is read, if the build has it.
const ARCHITECTURES: [&str; 2] = ["sm_80", "sm_90"];

const BUILT: &[&str] = include!(concat!(env!("OUT_DIR"), "/architectures.rs"));

/// A kernel whose name starts with the first must use the second, a tensor-core instruction.
const TENSOR_CORE_KERNELS: [(&str, &str); 3] =
    [("attend", "HMMA"), ("experts_", "HMMA"), ("gram", "DMMA")];

/// On both architectures a multiprocessor has four schedulers, each with its own registers.
const SCHEDULERS: usize = 4;
const REGISTERS_PER_SCHEDULER: usize = 16 << 10;
const MAX_WARPS: usize = 64;

struct Kernel {
    name: String,
    registers: usize,
    /// Spilled registers, and arrays that could not be kept in registers.
    local_bytes: usize,
    code: String,
}

impl Kernel {
    fn uses(&self, opcode: &str) -> bool {
        self.code.split_whitespace().any(|word| word.split('.').next() == Some(opcode))
    }

    /// How many warps a multiprocessor's registers hold. A thread gets registers in eights.
    fn resident_warps(&self) -> usize {
        let per_warp = 32 * self.registers.next_multiple_of(8);
        (REGISTERS_PER_SCHEDULER / per_warp * SCHEDULERS).min(MAX_WARPS)
    }

    fn defects(&self) -> Vec<String> {
        let mut defects = Vec::new();
        if self.local_bytes > 0 || self.uses("LDL") || self.uses("STL") {
            defects.push(format!("{} uses local memory", self.name));
        }
        for (prefix, opcode) in TENSOR_CORE_KERNELS {
            if self.name.starts_with(prefix) && !self.uses(opcode) {
                defects.push(format!("{} has no {opcode}", self.name));
            }
        }
        defects
    }
}

/// The nvcc that the build used.
struct Toolkit(&'static Path);

impl Toolkit {
    fn find() -> Option<Self> {
        let toolkit = option_env!("GRAMLENS_NVCC").map(|nvcc| Self(Path::new(nvcc)));
        if toolkit.is_none() {
            let required = std::env::var_os("GRAMLENS_REQUIRE_CUDA");
            assert!(required.is_none_or(|it| it.is_empty() || it == "0"), "built without nvcc");
            // Past the test harness, which would hide the line.
            std::io::stderr().write_all(b"skipped: built without nvcc\n").unwrap();
        }
        toolkit
    }

    fn run(tool: &Path, arguments: &[&dyn AsRef<OsStr>]) -> String {
        let output = Command::new(tool).args(arguments).output().unwrap_or_else(|error| {
            panic!("cannot run {}: {error}; see docs/testing-cuda.md", tool.display())
        });
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn cuobjdump(&self) -> PathBuf {
        let beside = self.0.with_file_name("cuobjdump");
        if beside.is_file() { beside } else { "cuobjdump".into() }
    }

    /// The kernels of an image, by name.
    fn kernels(&self, image: &Path, architecture: &str) -> Vec<Kernel> {
        let dump = |what| Self::run(&self.cuobjdump(), &[&what, &"-arch", &architecture, &image]);
        let (resources, listing) = (dump("-res-usage"), dump("-sass"));
        let read = |entry: &str| {
            // "name:\n  REG:32 STACK:0 SHARED:0 LOCAL:0 ..."
            let (name, usage) = entry.split_once(':').unwrap();
            let amount = |key: &str| -> usize {
                let field = usage.split_whitespace().find_map(|field| field.strip_prefix(key));
                field
                    .and_then(|it| it.parse().ok())
                    .unwrap_or_else(|| panic!("no {key} in {usage}"))
            };
            let code = listing.split("Function : ").find(|code| code.lines().next() == Some(name));
            Kernel {
                name: name.into(),
                registers: amount("REG:"),
                local_bytes: amount("STACK:") + amount("LOCAL:"),
                code: code.unwrap_or_else(|| panic!("no code for {name}")).into(),
            }
        };
        let mut kernels: Vec<Kernel> = resources.split(" Function ").skip(1).map(read).collect();
        assert!(!kernels.is_empty(), "no kernel for {architecture} in:\n{resources}");
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        kernels
    }

    fn embedded_kernels(&self, architecture: &str) -> Vec<Kernel> {
        self.kernels(Path::new(concat!(env!("OUT_DIR"), "/kernels.fatbin")), architecture)
    }
}

fn architectures() -> Vec<&'static str> {
    let found: Vec<_> = ARCHITECTURES.into_iter().filter(|it| BUILT.contains(it)).collect();
    assert!(!found.is_empty(), "the build is for {BUILT:?}, and none of {ARCHITECTURES:?}");
    found
}

#[test]
fn kernels_stay_in_registers_and_use_tensor_cores() {
    let Some(toolkit) = Toolkit::find() else { return };
    let mut defects = Vec::new();
    for architecture in architectures() {
        println!("\n{architecture:32} registers  warps  occupancy that registers allow");
        for kernel in toolkit.embedded_kernels(architecture) {
            let (name, registers, warps) =
                (&kernel.name, kernel.registers, kernel.resident_warps());
            println!("{name:32} {registers:9} {warps:6} {:8} %", 100 * warps / MAX_WARPS);
            defects.extend(kernel.defects().iter().map(|it| format!("{architecture}: {it}")));
        }
    }
    assert!(defects.is_empty(), "{defects:#?}");
}

#[test]
fn every_tensor_core_rule_has_a_kernel() {
    let Some(toolkit) = Toolkit::find() else { return };
    let kernels = toolkit.embedded_kernels(architectures()[0]);
    for (prefix, _) in TENSOR_CORE_KERNELS {
        assert!(kernels.iter().any(|it| it.name.starts_with(prefix)), "no kernel is {prefix}*");
    }
}

#[test]
fn planted_defects_are_found() {
    const SOURCE: &str = r#"
        #include "ptx.cuh"
        extern "C" __global__ void attend_on_tensor_cores(float (*d)[4], uint32_t (*a)[4]) {
            mma_bf16(d[threadIdx.x], a[threadIdx.x], 1, 2);
        }
        extern "C" __global__ void gram_on_tensor_cores(double (*d)[2]) {
            mma_f64(d[threadIdx.x], 1, 2);
        }
        extern "C" __global__ void attend_scalar(float* x) { x[0] += x[1] * x[2]; }
        extern "C" __global__ void gram_scalar(double* x) { x[0] += x[1] * x[2]; }
        extern "C" __global__ void indexed_array(int* x) {
            int counts[256] = {};
            for (int i = 1; i < x[0]; ++i) ++counts[x[i]];
            x[0] = counts[x[1]];
        }
        // 64 live values, where 2,048 resident threads leave each 32 registers.
        extern "C" __global__ void __launch_bounds__(1024, 2) spill(volatile float* x) {
            float held[64];
            _Pragma("unroll") for (int i = 0; i < 64; ++i) held[i] = x[i];
            _Pragma("unroll") for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
        }"#;
    let Some(toolkit) = Toolkit::find() else { return };
    let directory = tempfile::tempdir().unwrap();
    let [source, image] = ["planted.cu", "planted.fatbin"].map(|name| directory.path().join(name));
    std::fs::write(&source, SOURCE).unwrap();
    let include = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/kernels");
    Toolkit::run(toolkit.0, &[&"--fatbin", &"-arch=sm_90", &include, &"-o", &image, &source]);

    let defects: Vec<_> =
        toolkit.kernels(&image, "sm_90").iter().flat_map(Kernel::defects).collect();
    let expected = [
        "attend_scalar has no HMMA",
        "gram_scalar has no DMMA",
        "indexed_array uses local memory",
        "spill uses local memory",
    ];
    assert_eq!(defects, expected);
}
