//! The files here are from llama.cpp's tools, by tests/oracle/make_gguf.py. The scores of its
//! models are tested in tests/oracle/gguf.rs.

mod damage;
mod fuzz;
mod tokenizer;
mod unused;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::Gguf;
use super::architectures::ARCHITECTURES;
use super::order::ValueHeads;
use crate::checkpoint::files::CONFIG;
use crate::checkpoint::files::tests::{assert_refused, directory};
use crate::checkpoint::{DeltaKind, Description, Files, MixerKind, Rope, Tensor, open_weights};
use crate::error::Result;

pub(in crate::checkpoint) const PARTS: [&str; 2] =
    ["mistral-00001-of-00002.gguf", "mistral-00002-of-00002.gguf"];

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/gguf").join(name)
}

pub(in crate::checkpoint) fn bytes(name: &str) -> Vec<u8> {
    fs::read(data(name)).unwrap()
}

fn records(name: &str) -> Vec<Value> {
    let text = String::from_utf8(bytes(name)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn open(path: &Path) -> Result<Files> {
    Files::open(path.to_str().unwrap(), None, None)
}

/// Writes a file into a new directory, and gives its path there.
fn written(name: &str, contents: &[u8]) -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join(name);
    fs::write(&path, contents).unwrap();
    (directory, path)
}

/// The offset at which a key or a tensor's name ends.
fn after(contents: &[u8], name: &str) -> usize {
    let text = [&(name.len() as u64).to_le_bytes(), name.as_bytes()].concat();
    contents.windows(text.len()).position(|it| it == text).unwrap() + text.len()
}

/// Gives one of the stored tensors, and its values.
fn whole<'a>(gguf: &'a Gguf, record: &Value) -> (Tensor<'a>, Vec<f32>) {
    let [rows, columns] = [0, 1].map(|axis| record["shape"][axis].as_u64().unwrap() as usize);
    let name = record["name"].as_str().unwrap();
    let tensor = gguf.rows(name, &[rows, columns], 0..rows, |row| row).unwrap();
    let values = (0..rows).flat_map(|row| tensor.values(row, columns)).collect();
    (tensor, values)
}

#[test]
fn each_type_has_the_values_that_gguf_py_gives() {
    let files = open(&data("types.gguf")).unwrap();
    let records = records("types.jsonl");
    assert_eq!(records.len(), 16);
    for record in records {
        let (_, values) = whole(files.gguf().unwrap(), &record);
        // Adding zero turns -0 into 0.
        let values = Vec::from_iter(values.iter().flat_map(|it| (it + 0.0).to_le_bytes()));
        let digest = String::from_iter(Sha256::digest(values).iter().map(|it| format!("{it:02x}")));
        assert_eq!(digest, record["sha256"], "{}", record["type"]);
    }
}

#[test]
fn value_heads_return_to_their_columns_in_each_type() {
    let files = open(&data("types.gguf")).unwrap();
    // The second heads are narrower than any group.
    for (key_heads, value_heads, value_width) in [(2, 8, 64), (16, 64, 8)] {
        let kind = DeltaKind { key_heads, key_width: 8, value_heads, value_width, taps: 4 };
        let heads = ValueHeads::of_columns("ssm_out", &MixerKind::Delta(kind)).unwrap();
        for record in records("types.jsonl") {
            let (tensor, stored) = whole(files.gguf().unwrap(), &record);
            let was_quantised = matches!(tensor, Tensor::Quantised { .. });
            let restored = heads.restore_columns(tensor);
            let is_quantised = matches!(restored, Tensor::Quantised { .. });
            assert_eq!(is_quantised, was_quantised && value_width == 64);
            // The file has a table of 4 × key_heads heads, and transformers its transpose.
            let stored = Vec::from_iter(stored[512..1024].chunks(value_width));
            let transposed = (0..key_heads).flat_map(|key| stored[key..].iter().step_by(key_heads));
            let expected = Vec::from_iter(transposed.copied().flatten().copied());
            assert_eq!(restored.values(1, 512), expected, "{}", record["type"]);
        }
    }
}

#[test]
fn each_architecture_has_the_description_of_the_model_that_it_was_made_from() {
    let mut unseen = Vec::from(ARCHITECTURES.map(|it| it.name));
    for record in records("models.jsonl") {
        let name = record["file"].as_str().unwrap();
        let files = open(&data(name)).unwrap();
        unseen.retain(|&it| it != files.gguf().unwrap().architecture.name);
        let mut actual = Description::read(&files).unwrap();
        let expected = Description::from_json(&record["config"]).unwrap();
        // The settings behind this file's divisors are those of no published model.
        if name == "llama-joined.gguf" {
            let [Rope { frequencies, .. }] = &mut actual.ropes[..] else { panic!() };
            for (actual, expected) in frequencies.iter_mut().zip(&expected.ropes[0].frequencies) {
                assert!((*actual / expected - 1.0).abs() < 1e-6, "{actual} is not {expected}");
                *actual = *expected;
            }
        }
        assert_eq!(actual, expected, "{name}");
    }
    assert_eq!(unseen, [""; 0]);
}

#[test]
fn fingerprint_follows_the_tensors_not_the_metadata() {
    let fingerprint = |contents: &[u8]| {
        let (_directory, path) = written("a.gguf", contents);
        open_weights(&open(&path).unwrap(), false).unwrap().fingerprint()
    };
    let original = bytes("qwen3.gguf");
    let (mut renamed, mut tuned) = (original.clone(), original.clone());
    renamed[after(&original, "general.name") + 12] ^= 1;
    *tuned.last_mut().unwrap() ^= 1;
    assert_eq!(fingerprint(&renamed), fingerprint(&original));
    assert_ne!(fingerprint(&tuned), fingerprint(&original));
}

#[test]
fn weight_element_holds_the_projection_of_the_blocks_inputs_too() {
    use crate::checkpoint::{Element, Weights};
    const F16: u8 = 1;
    const BF16: u8 = 30;
    for (kind, expected) in [(F16, Element::F16), (BF16, Element::F32)] {
        // Each matrix becomes a single row of 16-bit numbers, which fits where it was.
        let (mut contents, files) = (bytes("gemma4.gguf"), open(&data("gemma4.gguf")).unwrap());
        for (name, ..) in files.gguf().unwrap().tensors().filter(|it| it.2.shape.len() == 2) {
            let at = after(&contents, name);
            contents[at + 12..at + 20].copy_from_slice(&1u64.to_le_bytes());
            contents[at + 20] = if name == "per_layer_model_proj.weight" { kind } else { F16 };
        }
        let (_directory, path) = written("a.gguf", &contents);
        let gguf = open(&path).unwrap().gguf().unwrap().clone();
        let weights = super::GgufWeights::new(gguf, Description::read(&files).unwrap());
        assert_eq!(weights.weight_element(), expected);
    }
}

#[test]
fn directory_is_its_model_if_it_has_only_one() {
    let [first, second] = PARTS.map(bytes);
    let split = [(PARTS[0], &first[..]), (PARTS[1], &second), ("mmproj-f16.gguf", b"")];
    assert!(directory(&[&split[..], &[(CONFIG, b"{}")]].concat()).1.gguf().is_some());
    assert!(directory(&[&split[..], &[("model.safetensors", b"")]].concat()).1.gguf().is_none());
    let (_directory, files) = directory(&[&split[..], &[("b.gguf", b"")]].concat());
    assert_refused(Description::read(&files), &[&format!("one of these: b.gguf, {}", PARTS[0])]);
}

#[test]
fn file_is_known_by_its_contents_whatever_its_name() {
    let (_directory, path) = written("sha256-0123", &bytes("qwen3.gguf"));
    assert_eq!(Description::read(&open(&path).unwrap()).unwrap().width, 32);
    assert_refused(Files::open(path.to_str().unwrap(), Some("v2"), None), &["is a file", "v2"]);
}

#[cfg(target_os = "linux")]
#[test]
fn mapped_pages_are_released_after_use() {
    let files = open(&data("llama.gguf")).unwrap();
    let resident_kb = || {
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let start = format!("{:x}-", files.gguf().unwrap().first().map.as_ptr().addr());
        let mut lines = maps.lines().skip_while(|line| !line.starts_with(&start));
        let size = lines.find_map(|line| line.strip_prefix("Rss:")).unwrap();
        size.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    };
    let weights = open_weights(&files, false).unwrap();
    assert_eq!(resident_kb(), 0);
    let tensor = weights.get("embed_tokens.weight", &[280, 32]).unwrap();
    (0..280).for_each(|row| drop(tensor.values(row, 32)));
    assert!(resident_kb() > 0);
    drop(tensor);
    assert_eq!(resident_kb(), 0);
    weights.fingerprint();
    assert_eq!(resident_kb(), 0);
}
