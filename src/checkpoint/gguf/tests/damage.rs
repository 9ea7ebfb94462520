//! Files that must be refused, with the cause.

use super::*;

const MODEL: &str = "qwen3.gguf";
const TENSOR: &str = "blk.0.attn_q.weight";

/// Reads everything that loading reads of the model's metadata, and one tensor.
fn load(path: &Path) -> Result<()> {
    let files = open(path)?;
    open_weights(&files, true)?.get("layers.0.self_attn.q_proj.weight", &[64, 32]).map(drop)
}

/// Overwrites bytes so far after a name, or after the file's start if the name is empty.
fn patched(name: &str, offset: isize, patch: &[u8]) -> Vec<u8> {
    let mut contents = bytes(MODEL);
    let end = if name.is_empty() { 0 } else { after(&contents, name) };
    contents[end.strict_add_signed(offset)..][..patch.len()].copy_from_slice(patch);
    contents
}

#[track_caller]
fn assert_contents_refused(contents: &[u8], phrases: &[&str]) {
    let (_directory, path) = written("damaged.gguf", contents);
    assert_refused(load(&path), &[phrases, &["damaged.gguf"]].concat());
}

#[test]
fn file_that_is_cut_anywhere_is_refused() {
    let contents = bytes(MODEL);
    assert_eq!(load(&data(MODEL)), Ok(()));
    for length in (0..contents.len()).step_by(61).chain([contents.len() - 1]) {
        assert_contents_refused(&contents[..length], &["is truncated", "download"]);
    }
}

#[test]
fn other_formats_and_versions_are_named() {
    assert_contents_refused(b"version https://git-lfs.github.com/spec/v1", &["git lfs pull"]);
    for (offset, patch, phrase) in [
        (0, b"<htm", "is not a GGUF file"),
        (0, b"tjgg", "GGML format"),
        (4, &[1, 0, 0, 0], "version 1"),
        (4, &[4, 0, 0, 0], "unknown version 4"),
        (4, &[0, 0, 0, 3], "big-endian"),
    ] {
        assert_contents_refused(&patched("", offset, patch), &[phrase]);
    }
}

#[test]
fn absurd_counts_and_lengths_are_refused() {
    let huge = &(1u64 << 60).to_le_bytes()[..];
    let list = &[&[9, 0, 0, 0, 0, 0, 0, 0], huge].concat()[..];
    for (name, offset, patch, phrase) in [
        ("", 8, huge, "1152921504606846976 tensors"),
        ("", 16, huge, "1152921504606846976 keys"),
        ("", 24, huge, "bytes for a name"),
        ("general.name", 4, huge, "needs 1152921504606846976 bytes"),
        ("general.name", 0, list, "entries for a list"),
        ("general.name", 0, &[13], "unknown type 13"),
        ("general.type", -4, b"name", "the key general.name twice"),
        ("general.type", -4, b"\xff", "is no text"),
        (TENSOR, 0, &[5], "claims 5 axes"),
        (TENSOR, 12, huge, "its type cannot have"),
        (TENSOR, 4, &[33], "its type cannot have"),
        (TENSOR, 24, huge, "ends at byte"),
        ("qwen3.block_count", 7, &[1], "16777218 blocks"),
        ("qwen3.attention.head_count", 4, &[0], "head_count is missing or is 0"),
    ] {
        assert_contents_refused(&patched(name, offset, patch), &[phrase]);
    }
}

#[test]
fn misplaced_tensors_are_refused() {
    assert_contents_refused(&patched(TENSOR, 24, &[0; 8]), &["overlap", TENSOR]);
    assert_contents_refused(&patched(TENSOR, 24, &[1, 0, 0]), &["not aligned to 32", TENSOR]);
    assert_contents_refused(&patched(TENSOR, -8, b"k"), &["blk.0.attn_k.weight twice"]);
    assert_contents_refused(&patched("general.file_type", -9, b"alignment"), &["no power of two"]);
}

#[test]
fn unknown_type_is_refused_with_the_known_ones() {
    assert_contents_refused(&patched(TENSOR, 20, &[16]), &[TENSOR, "IQ2_XXS", "Q4_K, Q5_K"]);
    assert_contents_refused(&patched(TENSOR, 20, &[200]), &[TENSOR, "unknown type 200"]);
}

#[test]
fn file_of_another_model_is_refused() {
    for (name, offset, patch, phrase) in [
        ("qwen3", -5, &b"mamba"[..], "the architecture \"mamba\" is not supported"),
        (TENSOR, -8, b"x", "no supported model has its tensor blk.0.attn_x.weight"),
        (TENSOR, 12, &[32], "has shape [32, 32] where its keys imply [64, 32]"),
        ("qwen3.context_length", -1, b"x", "qwen3.context_length is missing"),
        ("qwen3.context_length", 0, &[6], "qwen3.context_length is not a whole number"),
        ("qwen3.attention.head_count_kv", 4, &[3], "no multiple"),
        ("qwen3.attention.value_length", 4, &[16], "different widths"),
    ] {
        assert_contents_refused(&patched(name, offset, patch), &[phrase]);
    }
}

#[test]
fn split_model_needs_its_first_file_and_all_the_others() {
    assert_refused(open(&data(PARTS[1])), &["part 2 of a split model", "first file"]);
    let (_directory, renamed) = written("mistral.gguf", &bytes(PARTS[0]));
    assert_refused(open(&renamed), &["first of 2 files", "-00001-of-00002.gguf"]);
    let (_directory, first) = written(PARTS[0], &bytes(PARTS[0]));
    assert_refused(open(&first), &[PARTS[1], "is missing"]);
    fs::copy(&first, first.with_file_name(PARTS[1])).unwrap();
    assert_refused(open(&first), &[PARTS[1], "is not part 2"]);
    fs::write(first.with_file_name(PARTS[1]), &bytes(PARTS[1])[..3000]).unwrap();
    assert_refused(open(&first), &[PARTS[1], "is truncated"]);
}
