use serde_json::{Map, json};

use super::*;
use crate::checkpoint::files::tests::{Contents, assert_refused, directory};

/// A tensor's name, dtype, shape and data.
type Stored<'a> = (&'a str, &'a str, &'a [usize], &'a [u8]);

const TABLE: &str = "embed_tokens.weight";
const EMBED: Stored = ("model.embed_tokens.weight", "BF16", &[2, 1], &[1, 2, 3, 4]);
const NORM: Stored = ("model.norm.weight", "F32", &[1], &[5, 6, 7, 8]);

/// A file written from the format's description, with its data at whatever offset results.
pub fn safetensors(tensors: &[Stored]) -> Vec<u8> {
    let (mut header, mut data) = (Map::new(), Vec::new());
    for &(name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header
            .insert(name.into(), json!({"dtype": dtype, "shape": shape, "data_offsets": offsets}));
        data.extend(bytes);
    }
    let header = serde_json::to_vec(&header).unwrap();
    [(header.len() as u64).to_le_bytes().into(), header, data].concat()
}

fn open_files(contents: Contents) -> Result<Tensors> {
    Tensors::open(&directory(contents).1)
}

/// A plain tensor's element type and its first bytes.
pub fn stored(tensor: &Tensor, len: usize) -> (Element, Vec<u8>) {
    let Tensor::Plain { element, read } = tensor else { panic!("it is quantised") };
    let mut bytes = vec![0; len];
    read(0, &mut bytes);
    (*element, bytes)
}

fn open(tensors: &[Stored]) -> Result<Tensors> {
    open_files(&[(SINGLE, &safetensors(tensors))])
}

/// Opens `EMBED` and `NORM` from a shard each. The index gives `second` as the name of the second
/// shard.
fn open_sharded(second: &str) -> Result<Tensors> {
    let index = json!({"weight_map": {EMBED.0: "1.safetensors", NORM.0: second}});
    open_files(&[
        (INDEX, index.to_string().as_bytes()),
        ("1.safetensors", &safetensors(&[EMBED])),
        ("2.safetensors", &safetensors(&[NORM])),
    ])
}

#[test]
fn every_prefix_is_found_and_no_head_is_needed() {
    for prefix in ["", "model.", "language_model.model.", "model.language_model."] {
        let tensors = open(&[
            ("vision_tower.norm.weight", "F16", &[1], &[9, 9]),
            (&format!("{prefix}embed_tokens.weight"), "F16", &[1, 1], &[1, 2]),
            (&format!("{prefix}norm.weight"), "F16", &[1], &[3, 4]),
        ]);
        let tensors = tensors.unwrap();
        let norm = tensors.get("norm.weight", &[1]).unwrap();
        assert_eq!(stored(&norm, 2), (Element::F16, vec![3, 4]), "{prefix}");
    }
}

#[test]
fn shards_are_read_as_one_checkpoint() {
    let tensors = open_sharded("2.safetensors").unwrap();
    for (name, element, (_, _, shape, bytes)) in
        [(TABLE, Element::Bf16, EMBED), ("norm.weight", Element::F32, NORM)]
    {
        let tensor = tensors.get(name, shape).unwrap();
        assert_eq!(stored(&tensor, bytes.len()), (element, bytes.to_vec()));
        assert_eq!(bytes.len(), element.bytes() * shape.iter().product::<usize>());
    }
}

#[test]
fn missing_shard_is_named() {
    assert_refused(open_sharded("3.safetensors"), &["no 3.safetensors", "download it again"]);
}

#[test]
fn shard_names_cannot_leave_the_directory() {
    for name in ["../2.safetensors", "/2.safetensors", "a/../../2.safetensors"] {
        assert_refused(open_sharded(name), &[name, "leads out of its directory"]);
    }
}

#[test]
fn wrong_shape_and_missing_tensor_name_the_shapes() {
    let tensors = open(&[EMBED]).unwrap();
    assert_refused(tensors.get(TABLE, &[1, 2]), &[EMBED.0, "[2, 1]", "[1, 2]"]);
    assert_refused(tensors.get("norm.weight", &[7]), &["model.norm.weight", "[7]", "missing"]);
}

#[test]
fn file_truncated_anywhere_is_refused() {
    let whole = safetensors(&[EMBED, NORM]);
    for length in 0..whole.len() {
        let result = open_files(&[(SINGLE, &whole[..length])]);
        assert_refused(result, &[SINGLE, "is truncated", "download"]);
    }
}

#[test]
fn git_lfs_pointer_is_recognised() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:5af5\nsize 269060552\n";
    assert_refused(open_files(&[(SINGLE, pointer)]), &["Git LFS pointer", "git lfs pull"]);
}

#[test]
fn quantised_tensors_are_refused_without_a_hint_in_the_config() {
    for dtype in ["I8", "U8", "F8_E4M3"] {
        let tensors = open(&[EMBED, (NORM.0, dtype, &[1], &[0])]).unwrap();
        assert_refused(tensors.get("norm.weight", &[2]), &["quantised", dtype, "made from"]);
    }
    let packed: Stored = ("model.layers.0.mlp.up_proj.qweight", "I32", &[1], &[0; 4]);
    assert_refused(open(&[EMBED, packed]), &["quantised", "qweight", "made from"]);
}

#[test]
fn fingerprint_follows_the_weights_not_their_files() {
    let whole = open(&[NORM, EMBED]).unwrap().fingerprint();
    assert_eq!(whole, open_sharded("2.safetensors").unwrap().fingerprint());
    for changed in [(NORM.0, "F32", NORM.2, &[5, 6, 7, 9][..]), (NORM.0, "F16", &[2], NORM.3)] {
        assert_ne!(whole, open(&[EMBED, changed]).unwrap().fingerprint());
    }
}

#[cfg(target_os = "linux")]
#[test]
fn mapped_pages_are_released_after_use() {
    const SIZE: usize = 8 << 20;
    let tensors = open(&[(EMBED.0, "F32", &[SIZE / 4], &vec![1; SIZE])]).unwrap();
    let resident_kb = || {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let start = format!("{:x}-", tensors.store.maps[0].as_ptr().addr());
        let mut lines = maps.lines().skip_while(|line| !line.starts_with(&start));
        let size = lines.find_map(|line| line.strip_prefix("Rss:")).unwrap();
        size.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    };
    tensors.fingerprint();
    assert_eq!(resident_kb(), 0);
    let tensor = tensors.get(TABLE, &[SIZE / 4]).unwrap();
    let (_, bytes) = stored(&tensor, SIZE);
    assert!(bytes.iter().all(|&byte| byte == 1));
    assert!(resident_kb() >= SIZE >> 10);
    drop(tensor);
    assert_eq!(resident_kb(), 0);
    assert!(bytes.iter().all(|&byte| byte == 1));
}

fn floats(values: impl IntoIterator<Item = usize>) -> Vec<u8> {
    values.into_iter().flat_map(|value| (value as f32).to_le_bytes()).collect()
}

#[test]
fn head_is_that_of_the_text_model() {
    for (text, head) in [
        ("model.", ""),
        ("model.language_model.", ""),
        ("language_model.model.", "language_model."),
    ] {
        let file = safetensors(&[
            (&format!("{text}embed_tokens.weight"), "F32", &[1], &floats([1])),
            (&format!("{text}per_layer_projection_norm.weight"), "F32", &[1], &floats([2])),
            (&format!("{head}lm_head.weight"), "F32", &[1], &floats([3])),
            ("mtp.embed_tokens.weight", "F32", &[1], &floats([4])),
            ("mtp.lm_head.weight", "F32", &[1], &floats([5])),
            ("talker_of_a_long_name.lm_head.weight", "F32", &[1], &floats([6])),
        ]);
        let tensors = Tensors::open_with_head(&directory(&[(SINGLE, &file)]).1).unwrap();
        let values = [TABLE, "per_layer_projection_norm.weight", "lm_head.weight"]
            .map(|name| tensors.get(name, &[1]).unwrap().values(0, 1)[0]);
        assert_eq!(values, [1.0, 2.0, 3.0], "{text}");
    }
}

#[test]
fn stacked_experts_are_presented_one_by_one() {
    // Each stored number is its own offset. There are more units than one strip transposes.
    let (experts, units, width) = (2, 70, 3);
    let (both, down) = (floats(0..experts * 2 * units * width), floats(0..experts * units * width));
    let matrix = |tensors: &Tensors, name: &str, rows: usize, columns: usize| -> Vec<usize> {
        let name = format!("layers.0.mlp.experts.1.{name}.weight");
        let tensor = tensors.get(&name, &[rows, columns]).unwrap();
        (0..rows).flat_map(|row| tensor.values(row, columns)).map(|it| it as usize).collect()
    };
    let grid = |rows, columns, at: &dyn Fn(usize, usize) -> usize| -> Vec<usize> {
        (0..rows * columns).map(|it| at(it / columns, it % columns)).collect()
    };

    let by_rows = open(&[
        EMBED,
        ("model.layers.0.experts.gate_up_proj", "F32", &[experts, 2 * units, width], &both),
        ("model.layers.0.experts.down_proj", "F32", &[experts, width, units], &down),
    ]);
    let by_rows = by_rows.unwrap();
    let up = grid(units, width, &|unit, input| (3 * units + unit) * width + input);
    assert_eq!(matrix(&by_rows, "up_proj", units, width), up);
    let rows = grid(width, units, &|output, unit| (width + output) * units + unit);
    assert_eq!(matrix(&by_rows, "down_proj", width, units), rows);
    let third = by_rows.get("layers.0.mlp.experts.2.down_proj.weight", &[width, units]);
    assert_refused(third, &["experts.down_proj", "[2, 3, 70]", "expert 2"]);

    let biases = floats(0..experts * 2 * units);
    let by_columns = open(&[
        EMBED,
        ("model.layers.0.mlp.experts.gate_up_proj", "F32", &[experts, width, 2 * units], &both),
        ("model.layers.0.mlp.experts.gate_up_proj_bias", "F32", &[experts, 2 * units], &biases),
        ("model.layers.0.mlp.experts.down_proj", "F32", &[experts, units, width], &down),
    ]);
    let by_columns = by_columns.unwrap();
    let up = grid(units, width, &|unit, input| (width + input) * 2 * units + 2 * unit + 1);
    assert_eq!(matrix(&by_columns, "up_proj", units, width), up);
    let columns = grid(width, units, &|output, unit| (units + unit) * width + output);
    assert_eq!(matrix(&by_columns, "down_proj", width, units), columns);
    let bias = by_columns.get("layers.0.mlp.experts.1.gate_proj.bias", &[units]).unwrap();
    assert!(bias.values(0, units).into_iter().eq((0..units).map(|it| 2.0 * (units + it) as f32)));
}
