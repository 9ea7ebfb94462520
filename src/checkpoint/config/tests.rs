use serde_json::json;

use super::mixers::{GLOBAL, LOCAL};
use super::*;
use crate::checkpoint::files::tests::{assert_refused, directory};
use crate::checkpoint::{FeedForwardKind, HeadNorms, Norms};

/// Configs, each with what transformers builds from it. See `tests/oracle/make_descriptions.py`.
const DESCRIPTIONS: &str = include_str!("../../../tests/data/descriptions.jsonl");

fn cases() -> impl Iterator<Item = (Value, Description)> {
    DESCRIPTIONS.lines().map(|line| {
        let case: Value = serde_json::from_str(line).unwrap();
        let description = Description::from_json(&case["config"]);
        let description = description.unwrap_or_else(|error| panic!("{}: {error}", case["name"]));
        (case, description)
    })
}

#[test]
fn sizes_windows_and_scales_are_those_of_transformers() {
    for (case, model) in cases() {
        let attentions: Vec<_> = model.blocks.iter().filter_map(BlockKind::attention).collect();
        let (first, windows) = (attentions[0], attentions.iter().map(|it| it.window));
        let FeedForwardKind::Mlp { width: mlp_width, bias } = model.blocks[0].feed_forward else {
            panic!("it is a mixture")
        };
        let found = json!({
            "vocabulary": model.vocabulary, "width": model.width, "mlp_width": mlp_width,
            "heads": model.heads, "kv_heads": model.kv_heads, "head_width": first.head_width,
            "max_tokens": model.max_tokens, "windows": windows.collect::<Vec<_>>(),
            "silu": model.activation == Activation::Silu,
            "norm_epsilon": model.norm_epsilon, "norm_offset": model.norm_offset,
            "embedding_scale": model.embedding_scale, "query_scale": first.scale,
            "head_norms": first.head_norms != HeadNorms::None,
            "post_norms": model.norms != Norms::Before,
            "biases": [first.qkv_bias, first.output_bias, bias],
        });
        assert_eq!(found, case["description"], "{}", case["name"]);
    }
}

#[test]
fn rope_frequencies_are_those_of_transformers() {
    let (mut identical, mut total) = (0, 0);
    for (case, model) in cases() {
        let name = &case["name"];
        let chosen: Vec<_> =
            model.blocks.iter().filter_map(|it| Some(it.attention()?.rope)).collect();
        assert_eq!(json!(chosen), case["block_ropes"], "{name}");
        let expected: Vec<(Vec<f32>, f32)> = serde_json::from_value(case["ropes"].clone()).unwrap();
        for (rope, (frequencies, amplitude)) in model.ropes.iter().zip(expected) {
            assert_eq!((rope.frequencies.len(), rope.amplitude), (frequencies.len(), amplitude));
            for (found, expected) in rope.frequencies.iter().zip(frequencies) {
                // PyTorch's vectorised pow is not always correctly rounded; ours is.
                let units = found.to_bits().abs_diff(expected.to_bits());
                assert!(units <= 2, "{name}: {found} for {expected}");
                identical += usize::from(units == 0);
                total += 1;
            }
        }
    }
    assert!(identical * 100 >= total * 98, "{identical} of {total} are identical");
}

/// See `tests/oracle/make_spellings.py`.
#[test]
fn defaults_and_older_keys_mean_what_they_do_in_transformers() {
    for line in include_str!("../../../tests/data/spellings.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let full = Description::from_json(&case["full"]).unwrap();
        assert_eq!(Description::from_json(&case["short"]), Ok(full), "{}", case["short"]);
    }
}

#[test]
fn settings_of_the_newer_families_are_checked() {
    for (family, key, value, phrase) in [
        ("mixtral", "num_experts_per_tok", json!(9), "at most 8"),
        ("mixtral", "num_local_experts", json!(0), "num_experts is 0"),
        ("qwen3_moe", "num_experts", json!(5000), "at most 1024"),
        ("qwen3_5_text", "linear_num_value_heads", json!(24), "no multiple"),
        ("qwen3_5_text", "linear_key_head_dim", json!(256), "at most 128"),
        ("qwen3_5_text", "layer_types", json!(vec![LOCAL; 32]), "linear_attention are"),
        ("phi3", "partial_rotary_factor", json!(1.5), "an even share"),
        ("gemma2", "attn_logit_softcapping", json!(0), "attn_logit_softcapping is 0"),
        ("granite", "residual_multiplier", json!(1e30), "residual_multiplier"),
        ("smollm3", "no_rope_layers", json!([1]), "too few"),
        ("gemma4_text", "num_kv_shared_layers", json!(28), "no keys"),
        ("gemma4_text", "use_bidirectional_attention", json!("all"), "bidirectional"),
        ("gemma4_text", "per_layer_config", json!({"5": {"hidden_size": 8}}), "hidden_size"),
        ("gemma4_text", "vocab_size_per_layer_input", json!(8), "less than vocab_size"),
    ] {
        assert_refused(
            Description::from_json(&json!({"model_type": family, key: value})),
            &[phrase],
        );
    }
}

#[test]
fn what_cannot_be_computed_is_refused_by_name() {
    let llama = |key: &str, value: Value| json!({"model_type": "llama", key: value});
    let gemma =
        |key: &str, value: Value| json!({"model_type": "gemma3", "text_config": {key: value}});
    let dynamic = || json!({"rope_type": "dynamic", "factor": 2});
    for (config, phrase) in [
        (json!({"model_type": "phi", "architectures": ["Phi"]}), "\"phi\" (Phi) is not"),
        (json!([]), "no model_type"),
        (llama("rope_scaling", dynamic()), "\"dynamic\" is not supported"),
        (llama("rope_parameters", dynamic()), "\"dynamic\" is not supported"),
        (llama("rope_scaling", json!({"type": "longrope"})), "needs a long_factor of 64"),
        (llama("rope_scaling", json!({"type": "yarn", "rope_type": "linear"})), "set them alike"),
        (llama("rope_scaling", json!({"rope_type": "llama3", "factor": 8})), "low_freq_factor"),
        (llama("rope_scaling", json!({"rope_type": "linear", "factor": 0})), "must be positive"),
        (llama("rope_parameters", json!({GLOBAL: dynamic()})), "each layer type"),
        (llama("rope_theta", json!(-1)), "rope_theta"),
        (llama("partial_rotary_factor", json!(0.5)), "partial_rotary_factor 0.5"),
        (llama("rope_parameters", json!({"partial_rotary_factor": 0.5})), "partial_rotary_factor"),
        (llama("hidden_act", json!("relu")), "hidden_act \"relu\""),
        (llama("is_causal", json!(false)), "bidirectional"),
        (llama("per_layer_config", json!({"0": {"head_dim": 8}})), "per_layer_config"),
        (gemma("rope_scaling", dynamic()), "\"dynamic\" is not supported"),
        (gemma("rope_parameters", json!({LOCAL: dynamic()})), "\"dynamic\" is not supported"),
        (gemma("rope_parameters", dynamic()), "must be under full_attention"),
        (gemma("hidden_activation", json!("gelu")), "hidden_activation \"gelu\""),
        (gemma("use_bidirectional_attention", json!(true)), "bidirectional"),
        (gemma("layer_types", json!(vec!["linear_attention"; 26])), "\"linear_attention\""),
        (gemma("layer_types", json!([LOCAL])), "1 entries for 26 layers"),
        (gemma("sliding_window", Value::Null), "no sliding_window"),
    ] {
        assert_refused(Description::from_json(&config), &[phrase]);
    }
}

#[test]
fn absurd_sizes_are_refused_not_allocated() {
    let sizes = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "head_dim"];
    for key in sizes.into_iter().chain(["num_attention_heads", "num_key_value_heads"]) {
        for value in [json!(0), json!(-1), json!(1.5), json!("8"), json!(u64::MAX)] {
            let config = json!({"model_type": "llama", key: value});
            assert_refused(Description::from_json(&config), &[key]);
        }
    }
    for (key, value) in [("head_dim", 514), ("head_dim", 15), ("num_key_value_heads", 5)] {
        assert_refused(Description::from_json(&json!({"model_type": "llama", key: value})), &[key]);
    }
}

#[test]
fn refusal_names_the_model_and_the_file() {
    let (_directory, files) = directory(&[(CONFIG, br#"{"model_type": "bert"}"#)]);
    assert_refused(
        Description::read(&files),
        &[files.name(), CONFIG, "\"bert\"", "llama, mistral"],
    );
}
