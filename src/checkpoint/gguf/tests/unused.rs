//! Tensors that the model would run without.

use super::*;
use crate::{Device, Engine};

/// Copies a model with further keys, and further tensors of 8 zeros.
fn extended(name: &str, keys: &[(&str, u32)], tensors: &[&str]) -> Vec<u8> {
    let (old, files) = (bytes(name), open(&data(name)).unwrap());
    let stored = &files.gguf().unwrap().first().tensors;
    let ends = stored.iter().map(|(name, it)| after(&old, name) + 16 + 8 * it.shape.len());
    let start = stored.values().map(|it| it.range.start).min().unwrap();
    let mut values = old[start..].to_vec();
    let long = |number: usize| (number as u64).to_le_bytes();

    let mut new = old[..24].to_vec();
    new[8] += tensors.len() as u8;
    new[16] += keys.len() as u8;
    for (key, value) in keys {
        new.extend(
            [&long(key.len()), key.as_bytes(), &[4, 0, 0, 0], &value.to_le_bytes()].concat(),
        );
    }
    new.extend(&old[24..ends.max().unwrap()]);
    for name in tensors {
        let offset = values.len().next_multiple_of(32);
        let (one_axis, f32) = (&[1, 0, 0, 0], &[0; 4]);
        new.extend(
            [&long(name.len()), name.as_bytes(), one_axis, &long(8), f32, &long(offset)].concat(),
        );
        values.resize(offset + 32, 0);
    }
    new.resize(new.len().next_multiple_of(32), 0);
    [new, values].concat()
}

fn load(contents: &[u8]) -> Result<()> {
    let (_directory, path) = written("a.gguf", contents);
    Engine::builder(path.to_str().unwrap()).device(Device::Cpu).load().map(drop)
}

#[test]
fn each_converted_model_is_read_whole() {
    for record in records("models.jsonl") {
        let path = data(record["file"].as_str().unwrap());
        Engine::builder(path.to_str().unwrap()).device(Device::Cpu).load().unwrap();
    }
}

#[test]
fn block_past_the_count_is_refused_unless_it_predicts_further_tokens() {
    const NEXTN: &[(&str, u32)] = &[("qwen35.nextn_predict_layers", 1)];
    let block = ["blk.2.attn_norm.weight", "blk.2.nextn.eh_proj.weight"];
    let with_count = |count, keys, tensors| {
        let mut contents = extended("qwen35.gguf", keys, tensors);
        let at = after(&contents, "qwen35.block_count") + 4;
        contents[at] = count;
        load(&contents)
    };
    assert_eq!(with_count(3, NEXTN, &block), Ok(()));
    assert_eq!(with_count(3, NEXTN, &[]), Ok(()));
    assert_refused(with_count(1, &[], &[]), &["block_count leaves no block", "blk.1."]);
    assert_refused(with_count(2, NEXTN, &[]), &["block_count leaves no block", "blk.1."]);
    assert_refused(with_count(2, &[], &block), &["block_count leaves no block", "blk.2."]);
}

#[test]
fn tensor_without_a_place_is_refused() {
    for name in ["blk.0.attn_sinks.weight", "blk.1.attn_q.bias", "per_layer_proj_norm.weight"] {
        assert_refused(load(&extended("llama.gguf", &[], &[name])), &[name, "no place"]);
    }
}

#[test]
fn tensor_without_a_place_is_refused_under_an_adapter() {
    use crate::checkpoint::tensors::tests::safetensors;
    let factor = |name| format!("base_model.model.model.layers.0.self_attn.o_proj.{name}.weight");
    let (a, b) = (factor("lora_A"), factor("lora_B"));
    let factors =
        safetensors(&[(&a, "F32", &[1, 64], &[1; 256]), (&b, "F32", &[32, 1], &[1; 128])]);
    let (_directory, adapter) = directory(&[
        ("adapter_config.json", br#"{"peft_type": "LORA", "r": 1}"#),
        ("adapter_model.safetensors", &factors),
    ]);
    let load = |tensors| {
        let (_directory, path) = written("a.gguf", &extended("qwen3.gguf", &[], tensors));
        let builder = Engine::builder(path.to_str().unwrap()).device(Device::Cpu);
        builder.adapter(adapter.name()).load().map(drop)
    };
    assert_eq!(load(&[]), Ok(()));
    assert_refused(load(&["blk.0.attn_sinks.weight"]), &["attn_sinks", "no place"]);
}

#[test]
fn unused_tensors_that_llama_cpp_takes_are_taken() {
    let shared = ["blk.2.attn_k.weight", "blk.2.attn_v.weight", "blk.3.attn_k_norm.weight"];
    assert_eq!(load(&extended("gemma4.gguf", &[], &shared)), Ok(()));
    assert_eq!(load(&extended("qwen3.gguf", &[], &["blk.0.attn_qkv.weight"])), Ok(()));
}
