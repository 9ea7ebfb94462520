use std::collections::BTreeMap;

use safetensors::Dtype;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::checkpoint::files::CONFIG;
use crate::checkpoint::files::tests::{assert_refused, directory};
use crate::checkpoint::tensors::SINGLE;
use crate::checkpoint::tensors::mutation::{Editable, data, read_json};
use crate::checkpoint::{Element, Files, Format, QuantisedRow, Tensor, Weights, open_weights};
use crate::error::Result;

/// A matrix as the format's own tool reads it.
#[derive(Deserialize)]
struct Expected {
    shape: [usize; 2],
    /// The hash of its values in f32, with 0 for -0.
    sha256: String,
}

fn fixtures() -> impl Iterator<Item = (String, BTreeMap<String, Expected>)> {
    let folders = std::fs::read_dir(data("quantised")).unwrap().map(Result::unwrap);
    folders.filter(|it| it.path().is_dir()).map(|folder| {
        let matrices = serde_json::from_value(read_json(&folder.path().join("values.json")));
        (folder.file_name().into_string().unwrap(), matrices.unwrap())
    })
}

fn open(name: &str) -> Box<dyn Weights> {
    let files = Files::open(data("quantised").join(name).to_str().unwrap(), None, None);
    open_weights(&files.unwrap(), true).unwrap()
}

fn editable(name: &str) -> Editable {
    let mut copy = Editable::read(&format!("quantised/{name}"), [CONFIG, SINGLE]);
    if name == "gptq-act-order" {
        copy.settings["quantization_config"] = json!({"quant_method": "gptq", "group_size": 32});
    }
    copy
}

fn open_edited(name: &str, edit: impl FnOnce(&mut Editable)) -> Result<Box<dyn Weights>> {
    let mut copy = editable(name);
    edit(&mut copy);
    open_weights(&copy.write().1, true)
}

#[test]
fn every_value_is_the_one_that_the_formats_own_tool_reads() {
    assert_eq!(fixtures().count(), 10);
    for (fixture, matrices) in fixtures() {
        let weights = open(&fixture);
        assert!(weights.is_quantised() && weights.weight_element() == Element::F32);
        for (name, Expected { shape, sha256 }) in matrices {
            let tensor = weights.get(&name, &shape).unwrap();
            let values = (0..shape[0]).flat_map(|row| tensor.values(row, shape[1]));
            let bytes: Vec<_> = values.flat_map(|it| (it + 0.0).to_le_bytes()).collect();
            let hash: String = Sha256::digest(bytes).iter().map(|it| format!("{it:02x}")).collect();
            assert_eq!(hash, sha256, "{fixture}: {name}");
        }
    }
}

#[test]
fn only_scattered_and_short_groups_are_widened() {
    for (fixture, matrices) in fixtures() {
        let weights = open(&fixture);
        for (name, Expected { shape, .. }) in matrices {
            let format = weights.get(&name, &shape).unwrap().format();
            let is_due = match fixture.as_str() {
                "gptq-act-order" => name.contains("_proj"),
                "compressed-packed" => name.contains("o_proj"),
                _ => false,
            };
            assert_eq!(format == Format::Plain(Element::F32), is_due, "{fixture}: {name}");
        }
    }
}

#[test]
fn bytes_are_not_cut_to_the_bits_of_another_group() {
    let row = |weights: Box<dyn Weights>| {
        weights.get("layers.0.self_attn.k_proj.weight", &[32, 64]).unwrap().values(0, 64)
    };
    let edited = open_edited("compressed-bytes", |it| {
        let groups = &mut it.settings["quantization_config"]["config_groups"];
        groups["last"] = groups["group_1"].clone();
        groups["group_1"]["weights"]["num_bits"] = 4.into();
    });
    assert_eq!(row(edited.unwrap()), row(open("compressed-bytes")));
}

#[test]
fn other_methods_are_refused_by_their_config_alone() {
    let compressed =
        |key: &str, value: Value| json!({"quant_method": "compressed-tensors", key: value});
    let gptq = |key: &str, value: Value| json!({"quant_method": "gptq", key: value});
    let groups = |weights: Value| compressed("config_groups", json!({"g": {"weights": weights}}));
    for (settings, phrase) in [
        (json!({"quant_method": "hqq"}), "with hqq"),
        (json!({"load_in_4bit": true}), "with bitsandbytes"),
        (json!({"bits": 4}), "no quant_method"),
        (json!({"quant_method": "awq", "version": "GEMV"}), "version \"GEMV\""),
        (json!({"quant_method": "fp8", "weight_block_size": [0, 128]}), "weight_block_size 0"),
        (gptq("checkpoint_format", json!("marlin")), "marlin"),
        (gptq("dynamic", json!({"+:.*": {"bits": 5}})), "bits 5"),
        (gptq("rotation", json!("hadamard")), "rotation"),
        (compressed("sparsity_config", json!({"format": "sparse-24-bitmask"})), "sparse-24"),
        (compressed("transform_config", json!({"config_groups": {}})), "transform_config"),
        (compressed("format", json!("marlin-24")), "marlin-24"),
        (groups(json!({"type": "float", "num_bits": 6})), "num_bits 6"),
    ] {
        let config = json!({"text_config": {"quantization_config": settings}}).to_string();
        let (_directory, files) = directory(&[(CONFIG, config.as_bytes())]);
        assert_refused(open_weights(&files, false), &[phrase, "made from"]);
    }
    let (_directory, files) = directory(&[(CONFIG, br#"{"quantization": {"bits": 4}}"#)]);
    assert_refused(open_weights(&files, false), &["with MLX"]);
}

#[test]
fn parts_that_do_not_fit_are_refused_when_the_files_are_opened() {
    type Edit = fn(&mut Editable);
    const MISFIT: &str = "do not fit the quantization_config";
    let cases: [(&str, Edit, &str); _] = [
        ("awq", |it| drop(it.remove("down_proj.scales")), "has no layers.0.mlp.down_proj.scales"),
        ("awq", |it| drop(it.remove("qzeros")), MISFIT),
        ("awq", |it| it.settings["quantization_config"]["group_size"] = 16.into(), MISFIT),
        ("gptq-v2", |it| it.settings["quantization_config"]["bits"] = 8.into(), MISFIT),
        ("gptq-act-order", |it| it.tensor("g_idx").bytes[0] = 3, "names group 3"),
        ("fp8-tensor", |it| drop(it.remove("weight_scale_inv")), "weight_scale_inv"),
        ("fp8-tensor", |it| it.tensor("q_proj.weight_scale_inv").shape = vec![3], MISFIT),
        ("fp8-channels", |it| it.tensor("q_proj.weight").dtype = Dtype::F8_E5M2, "F8_E5M2"),
        ("fp8-channels", |it| it.tensor("q_proj.weight").dtype = Dtype::BF16, "without being"),
        ("compressed-packed", |it| drop(it.remove("gate_proj.weight_zero_point")), MISFIT),
        ("compressed-packed", |it| it.tensor("weight_shape").bytes[8..].fill(127), MISFIT),
        ("compressed-bytes", |it| drop(it.remove("weight_global_scale")), MISFIT),
        ("mxfp4", |it| it.tensor("down_proj_scales").shape[0] = 1, "no stack of experts"),
    ];
    for (fixture, edit, phrase) in cases {
        assert_refused(open_edited(fixture, edit), &[phrase, "of one model"]);
    }
}

/// Checks what the backends rely on: that no code is longer than its scheme says.
fn read_all(tensor: &Tensor, [rows, columns]: [usize; 2]) {
    let Tensor::Quantised { scheme, read } = tensor else {
        return (0..rows).for_each(|row| drop(tensor.values(row, columns)));
    };
    assert!(scheme.group.is_multiple_of(16));
    let mut unpacked = QuantisedRow::new(*scheme, columns);
    for row in 0..rows {
        read(row, &mut unpacked);
        let mut codes = unpacked.codes.iter().chain(&unpacked.zeros);
        assert!(codes.all(|&code| usize::from(code) >> scheme.levels.bits() == 0));
    }
}

#[test]
fn mutated_checkpoints_are_read_or_refused() {
    const ROUNDS: usize = 150;
    for (fixture, matrices) in fixtures() {
        let (original, rng) = (editable(&fixture), &mut fastrand::Rng::with_seed(17));
        let mut refused = 0;
        for _ in 0..ROUNDS {
            let mut copy = original.clone();
            (0..rng.usize(1..=2)).for_each(|_| copy.mutate(rng, "/quantization_config"));
            let (_directory, files) = copy.write();
            let Ok(weights) = open_weights(&files, true) else {
                refused += 1;
                continue;
            };
            for (name, Expected { shape, .. }) in &matrices {
                weights.get(name, shape).iter().for_each(|tensor| read_all(tensor, *shape));
            }
        }
        assert!((1..ROUNDS).contains(&refused), "{fixture}: {refused} were refused");
    }
}
