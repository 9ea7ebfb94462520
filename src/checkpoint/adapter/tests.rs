use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::checkpoint::files::tests::{Contents, assert_refused, directory};
use crate::checkpoint::tensors::mutation::{Editable, data, read_json};
use crate::checkpoint::{Weights, open_weights};

fn editable(name: &str) -> Editable {
    Editable::read(&format!("adapters/{name}"), [ADAPTER_CONFIG, TENSORS])
}

/// The fixtures name their bases by paths from the package's root, where tests run.
fn open(model: &str, adapter: Option<&str>) -> Result<Box<dyn Weights>> {
    open_weights(&Files::open_adapted(model, None, adapter, None)?, true)
}

fn open_edited(name: &str, edit: impl FnOnce(&mut Editable)) -> Result<Box<dyn Weights>> {
    let mut copy = editable(name);
    edit(&mut copy);
    open(copy.write().1.name(), None)
}

#[test]
fn fingerprint_is_the_same_however_the_adapter_is_given_and_follows_its_scale() {
    let (base, adapter) = ("tests/data/quantised/awq", "tests/data/adapters/dora");
    let beside = TempDir::new().unwrap();
    for file in [base, adapter].iter().flat_map(fs::read_dir).flatten().flatten() {
        fs::copy(file.path(), beside.path().join(file.file_name())).unwrap();
    }
    let beside = beside.path().to_str().unwrap();
    let expected = open(base, Some(adapter)).unwrap().fingerprint();
    for model in [adapter, beside] {
        assert_eq!(open(model, None).unwrap().fingerprint(), expected);
        assert_refused(open(model, Some(adapter)), &["an adapter of its own"]);
    }
    let others = [
        open(base, None),
        open_edited("dora", |it| it.settings["lora_alpha"] = 4.into()),
        open_edited("dora", |it| it.tensor("lora_A.weight").bytes[0] ^= 1),
    ];
    assert!(others.into_iter().all(|other| other.unwrap().fingerprint() != expected));
}

#[test]
fn settings_that_cannot_be_merged_are_refused() {
    for (key, value, phrase) in [
        ("peft_type", json!("IA3"), "peft_type \"IA3\" is not supported"),
        ("init_lora_weights", json!("pissa_niter_4"), "pissa"),
        ("target_parameters", json!(["experts.down_proj"]), "target_parameters"),
        ("alora_invocation_tokens", json!([5]), "alora_invocation_tokens"),
        ("alpha_pattern", json!({"(?!q)": 1}), "the pattern"),
        ("r", json!(4), "not of rank 4"),
        ("use_dora", json!(true), "config implies"),
        ("lora_bias", json!(false), "config implies"),
        ("base_model_name_or_path", Value::Null, "names no base"),
        ("base_model_name_or_path", json!("./moved"), "--adapter"),
        ("base_model_name_or_path", json!("tests/data/adapters/head"), "an adapter of its own"),
        ("base_model_name_or_path", json!("tests/data/quantised/awq"), "does not fit the model"),
    ] {
        assert_refused(open_edited("patterns", |it| it.settings[key] = value), &[phrase]);
    }
    assert_refused(open("tests/data/quantised/awq", Some("tests")), &["no adapter_config.json"]);
}

#[test]
fn no_tensor_of_the_text_model_is_ignored() {
    for name in ["score.weight", "model.layers.1.mlp.up_proj.weight", "model.norm.lora_E"] {
        let result = open_edited("patterns", |it| {
            let tensor = it.tensor("lora_A.weight").clone();
            it.tensors.insert(format!("base_model.model.{name}"), tensor);
        });
        assert_refused(result, &["does not fit", name.trim_start_matches("model.")]);
    }
    let lone = open_edited("patterns", |it| drop(it.remove("lora_B.weight")));
    assert_refused(lone, &["down_proj", "config implies"]);
    let grown = open_edited("tied-copies", |it| it.tensor("embed_tokens.weight").shape[0] += 1);
    assert_refused(grown, &["added tokens", "[65, 64]"]);
}

#[test]
fn routers_and_experts_are_changed_under_their_stored_names() {
    let base = "tests/data/quantised/gptq-v2";
    for (stored, presented, shape) in [
        ("block_sparse_moe.gate", "mlp.gate", [2, 64]),
        ("block_sparse_moe.experts.1.w3", "mlp.experts.1.up_proj", [64, 64]),
    ] {
        let mut copy = editable("embedding");
        let (a, mut b) = (copy.remove("lora_A.weight"), copy.remove("lora_B.weight"));
        b.shape[0] = shape[0];
        let name = |factor| format!("base_model.model.model.layers.0.{stored}.{factor}.weight");
        copy.tensors = [(name("lora_A"), a), (name("lora_B"), b)].into();
        let (_directory, adapter) = copy.write();
        let [plain, merged] = [None, Some(adapter.name())].map(|it| open(base, it).unwrap());
        let name = format!("layers.0.{presented}.weight");
        let row = |weights: &dyn Weights| weights.get(&name, &shape).unwrap().values(0, 64);
        assert_refused(merged.refuse_unused(), &[presented, "no place"]);
        assert_ne!(row(&*plain), row(&*merged));
        assert_eq!(merged.refuse_unused(), Ok(()));
    }
}

#[test]
fn adapters_own_tokenizer_and_template_win() {
    const NAMES: [&str; 4] =
        ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja", CONFIG];
    let (_directory, base) = directory(&NAMES.map(|name| (name, &b"1"[..])));
    let templated = json!({"chat_template": "own"});
    let text = templated.to_string();
    let cases: [(Contents, Value); _] = [
        (&[], json!([1, 1, 1, 1])),
        (&[(NAMES[2], b"2"), (CONFIG, b"2")], json!([1, 1, 2, 1])),
        (&[(NAMES[0], b"2"), (NAMES[1], b"2")], json!([2, 2, 1, 1])),
        (&[(NAMES[1], text.as_bytes())], json!([1, templated, null, 1])),
    ];
    for (own, expected) in cases {
        let settings = json!({"peft_type": "LORA", "base_model_name_or_path": base.name()});
        let settings = settings.to_string();
        let (_directory, adapter) =
            directory(&[own, &[(ADAPTER_CONFIG, settings.as_bytes())]].concat());
        let files = Files::open_adapted(adapter.name(), None, None, None).unwrap();
        assert_eq!(json!(NAMES.map(|name| files.json(name).unwrap())), expected);
    }
}

#[test]
fn mutated_adapters_are_merged_or_refused() {
    const ROUNDS: usize = 80;
    for name in ["dora", "embedding", "head", "patterns"] {
        let (original, rng) = (editable(name), &mut fastrand::Rng::with_seed(17));
        let base = original.settings["base_model_name_or_path"].as_str().unwrap();
        let matrices = read_json(&data("../..").join(base).join("values.json"));
        let mut refused = 0;
        for _ in 0..ROUNDS {
            let mut copy = original.clone();
            (0..rng.usize(1..=2)).for_each(|_| copy.mutate(rng, ""));
            let (_directory, adapter) = copy.write();
            let Ok(weights) = open(base, Some(adapter.name())) else {
                refused += 1;
                continue;
            };
            for (name, matrix) in matrices.as_object().unwrap() {
                let shape: [usize; 2] = serde_json::from_value(matrix["shape"].clone()).unwrap();
                let last = weights.get(name, &shape).unwrap().values(shape[0] - 1, shape[1]);
                assert_eq!(last.len(), shape[1]);
            }
        }
        assert!((1..ROUNDS).contains(&refused), "{name}: {refused} were refused");
    }
}
