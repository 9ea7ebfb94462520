//! The families of models. This is the only place that knows their names.

use crate::checkpoint::{HeadNorms, Norms};

/// Which blocks attend within a window, unless the config lists them in `layer_types`.
#[derive(Clone, Copy)]
pub(super) enum Windows {
    All,
    /// The blocks from number `max_window_layers` on.
    Late,
    /// All but the last of every so many, or of every `sliding_window_pattern`.
    Period(usize),
    /// The blocks that have no RoPE.
    WithoutRope,
}

/// How a family's config spells RoPE.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ropes {
    /// One setting serves all blocks.
    Shared,
    /// The same, but `partial_rotary_factor` counts, and the types `su` and `yarn` mean `longrope`.
    PartialOrLong,
    /// One setting serves all blocks, and `partial_rotary_factor` counts.
    Partial,
    /// Blocks with a window have a setting of their own, whose `rope_theta` defaults to this.
    ByWindow(f64),
}

/// The form of a family's mixture of experts. The keys are those of its config.
#[derive(Clone, Copy)]
pub(super) struct Experts {
    pub active_key: &'static str,
    pub width_key: &'static str,
    pub bias: bool,
}

/// What transformers' code fixes for a family, and what its config may set.
#[derive(Clone, Copy)]
pub(super) struct Family {
    /// The values of `model_type` that mean this text model.
    pub types: &'static [&'static str],
    /// JSON objects with transformers' values for the keys that a config leaves out, over
    /// [`SHARED`]. A family reads only the keys that it has a default for, which may be null.
    pub defaults: &'static [&'static str],
    pub norms: Norms,
    /// Whether each norm weight is stored minus one.
    pub offsets_norms: bool,
    /// Whether embeddings are multiplied by the root of the width.
    pub scales_embeddings: bool,
    /// Whether each block has a `layer_scalar`.
    pub scales_blocks: bool,
    /// Whether attention's logits are divided by the root of a head's width, unless the config has
    /// another factor.
    pub scales_queries: bool,
    pub head_norms: HeadNorms,
    /// Whether queries, keys and values have biases whatever `attention_bias` says.
    pub qkv_bias: bool,
    pub has_sinks: bool,
    pub is_gated: bool,
    pub is_fused: bool,
    pub windows: Windows,
    pub ropes: Ropes,
    pub experts: Option<Experts>,
}

/// The defaults of all families.
pub(super) const SHARED: &str = r#"{
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
    "rms_norm_eps": 1e-6, "max_position_embeddings": 2048, "tie_word_embeddings": false,
    "rope_theta": 10000, "rope_parameters": null, "rope_scaling": null,
    "partial_rotary_factor": null, "original_max_position_embeddings": null,
    "is_causal": null, "use_bidirectional_attention": null, "per_layer_config": null
}"#;

const LLAMA: Family = Family {
    types: &["llama"],
    defaults: &[r#"{"attention_bias": false, "mlp_bias": false}"#],
    norms: Norms::Before,
    offsets_norms: false,
    scales_embeddings: false,
    scales_blocks: false,
    scales_queries: true,
    head_norms: HeadNorms::None,
    qkv_bias: false,
    has_sinks: false,
    is_gated: false,
    is_fused: false,
    windows: Windows::All,
    ropes: Ropes::Shared,
    experts: None,
};

const MISTRAL_DEFAULTS: &str = r#"{
    "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "sliding_window": null
}"#;

const MISTRAL: Family = Family {
    types: &["mistral", "ministral"],
    defaults: &[MISTRAL_DEFAULTS, r#"{"sliding_window": 4096, "layer_types": null}"#],
    ..LLAMA
};

const MINISTRAL_3: Family = Family {
    types: &["ministral3"],
    defaults: &[
        MISTRAL_DEFAULTS,
        r#"{
            "vocab_size": 131072, "num_hidden_layers": 34, "head_dim": 128, "rms_norm_eps": 1e-5,
            "max_position_embeddings": 262144, "llama_4_scaling_beta": null,
            "rope_parameters": {
                "rope_type": "yarn", "rope_theta": 1000000, "factor": 16, "mscale": 1,
                "mscale_all_dim": 1, "original_max_position_embeddings": 16384,
                "llama_4_scaling_beta": 0.1
            }
        }"#,
    ],
    ..LLAMA
};

const MIXTRAL: Family = Family {
    types: &["mixtral"],
    defaults: &[
        MISTRAL_DEFAULTS,
        r#"{
            "rms_norm_eps": 1e-5, "rope_theta": 1000000, "num_experts": 8, "num_experts_per_tok": 2
        }"#,
    ],
    experts: Some(Experts { width_key: "intermediate_size", ..QWEN_EXPERTS }),
    ..LLAMA
};

const QWEN_DEFAULTS: &str = r#"{
    "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
    "max_position_embeddings": 32768
}"#;

const QWEN_WINDOWS: &str = r#"{
    "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28, "layer_types": null
}"#;

const QWEN_EXPERTS: Experts =
    Experts { active_key: "num_experts_per_tok", width_key: "moe_intermediate_size", bias: false };

const QWEN_2: Family = Family {
    types: &["qwen2"],
    defaults: &[QWEN_DEFAULTS, QWEN_WINDOWS],
    qkv_bias: true,
    windows: Windows::Late,
    ..LLAMA
};

/// In text all three axes of its RoPE have the same position, which makes that an ordinary one.
const QWEN_2_5_VL: Family = Family {
    types: &["qwen2_5_vl_text"],
    defaults: &[
        QWEN_DEFAULTS,
        QWEN_WINDOWS,
        r#"{
            "vocab_size": 152064, "hidden_size": 8192, "intermediate_size": 29568,
            "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8,
            "rms_norm_eps": 1e-5, "max_window_layers": 80, "rope_theta": 1000000
        }"#,
    ],
    ..QWEN_2
};

const QWEN_3: Family = Family {
    types: &["qwen3"],
    defaults: &[QWEN_DEFAULTS, QWEN_WINDOWS, r#"{"head_dim": 128, "attention_bias": false}"#],
    head_norms: HeadNorms::EachHead,
    windows: Windows::Late,
    ..LLAMA
};

const QWEN_3_VL: Family = Family {
    types: &["qwen3_vl_text"],
    defaults: &[
        QWEN_DEFAULTS,
        r#"{
            "head_dim": 128, "attention_bias": false, "max_position_embeddings": 128000,
            "rope_theta": 500000
        }"#,
    ],
    windows: Windows::All,
    ..QWEN_3
};

const QWEN_3_MOE: Family = Family {
    types: &["qwen3_moe"],
    defaults: &[
        QWEN_DEFAULTS,
        r#"{
            "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
            "num_key_value_heads": 4, "attention_bias": false, "use_sliding_window": false,
            "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
            "moe_intermediate_size": 768, "norm_topk_prob": false, "decoder_sparse_step": 1,
            "mlp_only_layers": null
        }"#,
    ],
    windows: Windows::All,
    experts: Some(QWEN_EXPERTS),
    ..QWEN_3
};

const QWEN_3_5_DEFAULTS: &str = r#"{
    "vocab_size": 248320, "intermediate_size": 12288, "num_attention_heads": 16,
    "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
    "attention_bias": false, "partial_rotary_factor": 0.25, "layer_types": null,
    "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32
}"#;

const QWEN_3_5: Family = Family {
    types: &["qwen3_5_text"],
    defaults: &[QWEN_3_5_DEFAULTS],
    offsets_norms: true,
    head_norms: HeadNorms::EachHead,
    is_gated: true,
    ropes: Ropes::Partial,
    ..LLAMA
};

const QWEN_3_5_MOE: Family = Family {
    types: &["qwen3_5_moe_text"],
    defaults: &[
        QWEN_3_5_DEFAULTS,
        r#"{
            "hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2,
            "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
            "shared_expert_intermediate_size": 512
        }"#,
    ],
    experts: Some(QWEN_EXPERTS),
    ..QWEN_3_5
};

const GEMMA_DEFAULTS: &str = r#"{
    "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072,
    "tie_word_embeddings": true, "attention_bias": false, "sliding_window": 4096,
    "layer_types": null, "final_logit_softcapping": null
}"#;

const GEMMA_2: Family = Family {
    types: &["gemma2"],
    defaults: &[
        GEMMA_DEFAULTS,
        r#"{
            "vocab_size": 256000, "max_position_embeddings": 8192, "query_pre_attn_scalar": 256,
            "attn_logit_softcapping": 50, "final_logit_softcapping": 30
        }"#,
    ],
    norms: Norms::Both,
    offsets_norms: true,
    scales_embeddings: true,
    windows: Windows::Period(2),
    ..LLAMA
};

const GEMMA_3: Family = Family {
    types: &["gemma3_text"],
    defaults: &[
        GEMMA_DEFAULTS,
        r#"{
            "vocab_size": 262208, "query_pre_attn_scalar": 256, "sliding_window_pattern": 6,
            "rope_theta": 1000000, "rope_local_base_freq": 10000
        }"#,
    ],
    head_norms: HeadNorms::EachHead,
    windows: Windows::Period(6),
    ropes: Ropes::ByWindow(10_000.0),
    ..GEMMA_2
};

const GEMMA_4_DEFAULTS: &str = r#"{
    "vocab_size": 262144, "num_hidden_layers": 30, "global_head_dim": 512,
    "num_global_key_value_heads": null, "attention_k_eq_v": false, "num_kv_shared_layers": 0,
    "use_double_wide_mlp": false, "rope_theta": 1000000,
    "rope_parameters": {
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}
    }
}"#;

const GEMMA_4: Family = Family {
    types: &["gemma4_text"],
    defaults: &[
        GEMMA_DEFAULTS,
        GEMMA_4_DEFAULTS,
        r#"{
            "sliding_window": 512, "vocab_size_per_layer_input": 262144,
            "hidden_size_per_layer_input": 256, "enable_moe_block": false, "num_experts": null,
            "top_k_experts": null, "moe_intermediate_size": null
        }"#,
    ],
    offsets_norms: false,
    scales_blocks: true,
    scales_queries: false,
    head_norms: HeadNorms::WithValues,
    experts: Some(Experts { active_key: "top_k_experts", ..QWEN_EXPERTS }),
    ..GEMMA_3
};

const GEMMA_4_UNIFIED: Family = Family {
    types: &["gemma4_unified_text"],
    defaults: &[
        GEMMA_DEFAULTS,
        GEMMA_4_DEFAULTS,
        r#"{"sliding_window": 1024, "max_position_embeddings": 262144}"#,
    ],
    experts: None,
    ..GEMMA_4
};

const PHI_3: Family = Family {
    types: &["phi3"],
    defaults: &[r#"{
        "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
        "sliding_window": null
    }"#],
    is_fused: true,
    ropes: Ropes::PartialOrLong,
    ..LLAMA
};

const SMOLLM_3: Family = Family {
    types: &["smollm3"],
    defaults: &[r#"{
        "vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36,
        "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768,
        "rope_theta": 2000000, "tie_word_embeddings": true, "attention_bias": false,
        "mlp_bias": false, "use_sliding_window": false, "sliding_window": null,
        "layer_types": null, "no_rope_layers": null, "no_rope_layer_interval": 4
    }"#],
    windows: Windows::WithoutRope,
    ..LLAMA
};

const OLMO_DEFAULTS: &str =
    r#"{"vocab_size": 50304, "rms_norm_eps": 1e-5, "attention_bias": false}"#;

const OLMO_2: Family = Family {
    types: &["olmo2"],
    defaults: &[OLMO_DEFAULTS],
    norms: Norms::After,
    head_norms: HeadNorms::AcrossHeads,
    ..LLAMA
};

const OLMO_3: Family = Family {
    types: &["olmo3"],
    defaults: &[
        OLMO_DEFAULTS,
        r#"{"rope_theta": 500000, "sliding_window": 4096, "layer_types": null}"#,
    ],
    windows: Windows::Period(4),
    ropes: Ropes::ByWindow(500_000.0),
    ..OLMO_2
};

const GRANITE: Family = Family {
    types: &["granite"],
    defaults: &[r#"{
        "attention_bias": false, "mlp_bias": false, "embedding_multiplier": 1,
        "attention_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1
    }"#],
    ..LLAMA
};

const GPT_OSS: Family = Family {
    types: &["gpt_oss"],
    defaults: &[r#"{
        "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
        "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
        "head_dim": 64, "rms_norm_eps": 1e-5, "max_position_embeddings": 131072,
        "attention_bias": true, "sliding_window": 128, "layer_types": null, "num_experts": 128,
        "num_experts_per_tok": 4, "swiglu_alpha": 1.702, "swiglu_limit": 7, "rope_theta": 150000,
        "rope_parameters": {
            "rope_type": "yarn", "factor": 32, "truncate": false,
            "original_max_position_embeddings": 4096
        }
    }"#],
    has_sinks: true,
    windows: Windows::Period(2),
    experts: Some(Experts { width_key: "intermediate_size", bias: true, ..QWEN_EXPERTS }),
    ..LLAMA
};

pub(super) const FAMILIES: [Family; 21] = [
    LLAMA,
    MISTRAL,
    MINISTRAL_3,
    MIXTRAL,
    QWEN_2,
    QWEN_2_5_VL,
    QWEN_3,
    QWEN_3_VL,
    QWEN_3_MOE,
    QWEN_3_5,
    QWEN_3_5_MOE,
    GEMMA_2,
    GEMMA_3,
    GEMMA_4,
    GEMMA_4_UNIFIED,
    PHI_3,
    SMOLLM_3,
    OLMO_2,
    OLMO_3,
    GRANITE,
    GPT_OSS,
];

/// A model that also reads images or sound. Its text model is under `text_config` or, in older
/// files, beside the other keys.
pub(super) struct Multimodal {
    pub model_type: &'static str,
    /// The text model's type. With `None` its config names it, and the default is `mistral`.
    pub text_type: Option<&'static str>,
    /// The default of its own `tie_word_embeddings`.
    pub is_tied: bool,
}

pub(super) const MULTIMODAL: [Multimodal; 8] = [
    Multimodal { model_type: "gemma3", text_type: Some("gemma3_text"), is_tied: true },
    Multimodal { model_type: "gemma4", text_type: Some("gemma4_text"), is_tied: true },
    Multimodal {
        model_type: "gemma4_unified",
        text_type: Some("gemma4_unified_text"),
        is_tied: true,
    },
    Multimodal { model_type: "mistral3", text_type: None, is_tied: true },
    Multimodal { model_type: "qwen2_5_vl", text_type: Some("qwen2_5_vl_text"), is_tied: false },
    Multimodal { model_type: "qwen3_vl", text_type: Some("qwen3_vl_text"), is_tied: false },
    Multimodal { model_type: "qwen3_5", text_type: Some("qwen3_5_text"), is_tied: false },
    Multimodal { model_type: "qwen3_5_moe", text_type: Some("qwen3_5_moe_text"), is_tied: false },
];
