//! Writes what the Rust side declares as `static_assert`s, and has g++ try them on the kernels.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use regex::Regex;

use crate::rust;

/// A file under `src/` and a type in it, then a file under `kernels/` and its twin there.
pub type Mirror = [&'static str; 4];

pub struct Project<'a> {
    pub root: &'a Path,
    pub structs: &'a [Mirror],
    pub enums: &'a [Mirror],
    /// The `Pod` structs that have no twin: a file under `src/`, and a name.
    pub unmirrored: &'a [[&'static str; 2]],
}

/// `Plain<T>` is the number that stands for an enum in Rust, and any other type itself.
const PRELUDE: &str = r#"
#include <type_traits>
#include "device/cuda.h"
template <class T>
using Plain = typename std::conditional_t<std::is_enum_v<T>, std::underlying_type<T>,
                                          std::enable_if<true, T>>::type;
"#;

/// A Rust type, as C++ has it.
struct Type {
    bytes: usize,
    /// `None` for any pointer. Rust's often lead to bytes that a kernel reads as something else.
    spelling: Option<String>,
}

impl Project<'_> {
    /// Every difference between the two sides, and every type that is in no list.
    pub fn differences(&self) -> Vec<String> {
        let mut assertions = BTreeMap::<&str, String>::new();
        for mirror in self.structs {
            *assertions.entry(mirror[2]).or_default() += &self.struct_assertions(mirror);
        }
        for &[file, name, kernel_file, twin] in self.enums {
            let constants = rust::constants(&self.read("src", file), name);
            assert!(!constants.is_empty(), "{name} in {file} has no constants");
            for (constant, value) in &constants {
                let condition = format!("uint32_t({twin}::{constant}) == {value}");
                let claim = format!("{twin}::{constant} is {value}");
                *assertions.entry(kernel_file).or_default() += &assertion(&condition, &claim);
            }
        }
        let failed = assertions.iter().flat_map(|(file, code)| self.compile(file, code));
        failed.chain(self.unlisted()).collect()
    }

    fn read(&self, directory: &str, file: &str) -> String {
        fs::read_to_string(self.root.join(directory).join(file)).unwrap()
    }

    fn struct_assertions(&self, &[file, name, _, twin]: &Mirror) -> String {
        let (mut code, mut offset) = (String::new(), 0);
        for rust::Field { name, type_name } in rust::fields(&self.read("src", file), name) {
            let Type { bytes, spelling } = self.resolve(&type_name);
            let member = format!("{twin}::{name}");
            let is_alike = match spelling {
                Some(it) => format!("std::is_same_v<Plain<decltype({member})>, {it}>"),
                None => format!("std::is_pointer_v<decltype({member})>"),
            };
            code += &assertion(
                &format!("offsetof({twin}, {name}) == {offset} && sizeof({member}) == {bytes}"),
                &format!("{member} has {bytes} bytes at offset {offset}"),
            );
            code += &assertion(&is_alike, &format!("{member} is {type_name}"));
            offset += bytes;
        }
        code + &assertion(
            &format!("sizeof({twin}) == {offset}"),
            &format!("{twin} has {offset} bytes"),
        )
    }

    fn resolve(&self, name: &str) -> Type {
        if let Some((element, len)) = name.strip_prefix('[').and_then(|it| it.split_once("; ")) {
            let len: usize = len.trim_end_matches(']').parse().expect("a length in digits");
            let Type { bytes, spelling } = self.resolve(element);
            let spelling = spelling.expect("no array of pointers");
            return Type { bytes: bytes * len, spelling: Some(format!("{spelling}[{len}]")) };
        }
        let (bytes, spelling) = match name {
            _ if name.starts_with("Ptr<") => return Type { bytes: 8, spelling: None },
            "u8" => (1, "uint8_t"),
            "u16" => (2, "uint16_t"),
            "i32" => (4, "int32_t"),
            "u32" => (4, "uint32_t"),
            "f32" => (4, "float"),
            "i64" => (8, "int64_t"),
            "u64" | "usize" => (8, "uint64_t"),
            "f64" => (8, "double"),
            _ => {
                let inner = self.structs.iter().find(|mirror| mirror[1] == name);
                let [file, .., twin] = inner.unwrap_or_else(|| panic!("{name} has no twin"));
                let fields = rust::fields(&self.read("src", file), name);
                (fields.iter().map(|field| self.resolve(&field.type_name).bytes).sum(), *twin)
            }
        };
        Type { bytes, spelling: Some(spelling.into()) }
    }

    /// The compiler's errors, when the assertions follow a kernel's file.
    fn compile(&self, file: &str, assertions: &str) -> Vec<String> {
        let mut compiler = Command::new("g++")
            .args(["-std=gnu++17", "-march=native", "-fsyntax-only", "-w", "-xc++", "-"])
            .arg(concat!("-I", env!("CARGO_MANIFEST_DIR"), "/tests/gpu-sim"))
            .arg("-I")
            .arg(self.root.join("kernels"))
            .env("LC_ALL", "C")
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("g++ is installed");
        let code = format!("{PRELUDE}#include \"{file}\"\n{assertions}");
        compiler.stdin.take().unwrap().write_all(code.as_bytes()).unwrap();
        let output = compiler.wait_with_output().unwrap();
        let messages = String::from_utf8_lossy(&output.stderr);
        let errors: Vec<String> = (messages.lines().filter_map(|line| line.split_once("error: ")))
            .map(|(_, error)| error.trim_start_matches("static assertion failed: ").into())
            .collect();
        assert_eq!(errors.is_empty(), output.status.success(), "{messages}");
        errors
    }

    fn unlisted(&self) -> Vec<String> {
        let mut unlisted = Vec::new();
        for file in files(&self.root.join("src"), &["rs"]) {
            for name in rust::plain_structs(&self.read("src", &file)) {
                let is_mirrored = self.structs.iter().any(|it| it[..2] == [&file, name]);
                if !is_mirrored && !self.unmirrored.contains(&[&file, name]) {
                    unlisted.push(format!("{name} in src/{file} is in no list"));
                }
            }
        }
        let head = Regex::new(r"(?m)^\s*enum (?:class )?(\w+)").unwrap();
        for file in files(&self.root.join("kernels"), &["cu", "cuh"]) {
            for (_, [name]) in
                head.captures_iter(&self.read("kernels", &file)).map(|it| it.extract())
            {
                let is_it = |it: &Mirror| it[2] == file && it[3].rsplit("::").next() == Some(name);
                if !self.enums.iter().any(is_it) {
                    unlisted.push(format!("{name} in kernels/{file} is in no list"));
                }
            }
        }
        unlisted
    }
}

fn assertion(condition: &str, claim: &str) -> String {
    format!("static_assert({condition}, \"Rust says that {claim}\");\n")
}

/// The files with these extensions at any depth, as paths from `root`.
fn files(root: &Path, extensions: &[&str]) -> Vec<String> {
    let (mut found, mut left): (Vec<String>, Vec<PathBuf>) = (Vec::new(), vec![root.into()]);
    while let Some(path) = left.pop() {
        if path.is_dir() {
            left.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| extensions.iter().any(|wanted| it == *wanted)) {
            found.push(path.strip_prefix(root).unwrap().display().to_string());
        }
    }
    found.sort();
    found
}
