"""Tiny configs, each with what sets one family apart, at sizes where a slip would show."""

from typing import Any

from reference import Json
from seeded import VOCABULARY

LOCAL, GLOBAL, RECURRENT = "sliding_attention", "full_attention", "linear_attention"
# The length after which the long RoPE of `phi3-long` takes over.
LONG_AFTER = 64


def text(model_type: str, width: int, mlp: int, heads: tuple[int, int, int], **more: Any) -> Json:
    """`heads` is the number of query heads, the number of key heads and their width."""
    return {
        "model_type": model_type,
        "vocab_size": VOCABULARY,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": 2,
        **dict(zip(("num_attention_heads", "num_key_value_heads", "head_dim"), heads, strict=True)),
        "max_position_embeddings": 1024,
        "tie_word_embeddings": True,
        **more,
    }


def tiny(model_type: str, heads: tuple[int, int, int] = (4, 2, 12), **more: Any) -> Json:
    return text(model_type, 48, 40, heads, pad_token_id=None) | more


def multimodal(model_type: str, text_config: Json, **vision: Any) -> Json:
    sizes = {"hidden_size": 8, "intermediate_size": 8, "patch_size": 2}
    return {
        "model_type": model_type,
        "text_config": text_config,
        "vision_config": sizes | vision,
        "tie_word_embeddings": True,
    }


def yarn(**more: Any) -> Json:
    scaling = {"factor": 16.0, "original_max_position_embeddings": 64}
    return {"rope_type": "yarn", "rope_theta": 1000.0, **scaling, **more}


def qwen3_5(model_type: str, **more: Any) -> Json:
    rope = {"rope_type": "default", "rope_theta": 1000.0, "partial_rotary_factor": 0.25}
    return tiny(
        model_type,
        (2, 1, 24),
        num_hidden_layers=3,
        layer_types=[RECURRENT, GLOBAL, RECURRENT],
        rope_parameters=rope | {"mrope_section": [1, 1, 1], "mrope_interleaved": True},
        **more,
    )


def gemma4(layer_types: list[str], **more: Any) -> Json:
    proportional = {"rope_type": "proportional", "partial_rotary_factor": 0.25}
    return tiny(
        "gemma4_text",
        num_hidden_layers=len(layer_types),
        layer_types=layer_types,
        sliding_window=9,
        final_logit_softcapping=3.0,
        rope_parameters={
            LOCAL: {"rope_type": "default", "rope_theta": 100.0},
            GLOBAL: {**proportional, "rope_theta": 1000.0},
        },
        **more,
    )


QWEN_VISION = {"depth": 1, "num_heads": 1, "out_hidden_size": 48}
MROPE = {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": [2, 2, 2]}

DENSE = {
    "phi3": tiny("phi3", sliding_window=20, tie_word_embeddings=False),
    "phi3-long": tiny(
        "phi3",
        (2, 1, 24),
        original_max_position_embeddings=LONG_AFTER,
        rope_parameters={
            "rope_type": "longrope",
            "rope_theta": 1000.0,
            "partial_rotary_factor": 0.75,
            "short_factor": [1 + pair / 8 for pair in range(9)],
            "long_factor": [1.5 + pair for pair in range(9)],
        },
    ),
    "gemma2": tiny(
        "gemma2",
        sliding_window=9,
        query_pre_attn_scalar=8,
        attn_logit_softcapping=2.0,
        final_logit_softcapping=3.0,
    ),
    "smollm3": tiny(
        "smollm3", no_rope_layer_interval=2, use_sliding_window=True, sliding_window=11
    ),
    "olmo2": tiny("olmo2", attention_bias=True),
    "olmo3": tiny(
        "olmo3",
        layer_types=[LOCAL, GLOBAL],
        sliding_window=9,
        rope_parameters={LOCAL: {"rope_type": "default", "rope_theta": 1000.0}, GLOBAL: yarn()},
    ),
    "granite": tiny(
        "granite",
        embedding_multiplier=1.5,
        attention_multiplier=0.2,
        residual_multiplier=0.6,
        logits_scaling=3.0,
    ),
    "mistral3": multimodal(
        "mistral3",
        tiny(
            "ministral3",
            rope_parameters=yarn(original_max_position_embeddings=8, factor=128.0)
            | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.2},
        ),
        num_hidden_layers=1,
        num_attention_heads=1,
        head_dim=8,
        image_size=4,
    ),
    "qwen2-5-vl": multimodal(
        "qwen2_5_vl", tiny("qwen2_5_vl_text", rope_parameters=MROPE), **QWEN_VISION
    ),
    "qwen3-vl": multimodal(
        "qwen3_vl",
        tiny("qwen3_vl_text", rope_parameters=MROPE),
        **QWEN_VISION,
        num_position_embeddings=4,
        deepstack_visual_indexes=[],
    ),
}

MIXTURES = {
    "qwen3-moe": tiny(
        "qwen3_moe",
        num_hidden_layers=3,
        mlp_only_layers=[1],
        num_experts=6,
        num_experts_per_tok=3,
        moe_intermediate_size=20,
    ),
    "mixtral": tiny("mixtral", num_local_experts=3, sliding_window=15),
    "gpt-oss": tiny(
        "gpt_oss",
        intermediate_size=24,
        num_local_experts=4,
        num_experts_per_tok=2,
        swiglu_limit=1.5,
        sliding_window=9,
        rope_parameters=yarn(truncate=False),
    ),
}

RECURRENT_MODELS = {
    "qwen3-5": multimodal(
        "qwen3_5",
        qwen3_5(
            "qwen3_5_text",
            linear_num_key_heads=2,
            linear_key_head_dim=12,
            linear_num_value_heads=4,
            linear_value_head_dim=10,
        ),
        **QWEN_VISION,
        num_position_embeddings=4,
    ),
    "qwen3-5-moe": qwen3_5(
        "qwen3_5_moe_text",
        linear_num_key_heads=1,
        linear_key_head_dim=16,
        linear_num_value_heads=2,
        linear_value_head_dim=16,
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=16,
        shared_expert_intermediate_size=20,
    ),
}

GEMMA_4 = {
    # As E2B: an input for each block, and late blocks that read the keys of earlier ones.
    "gemma4": {
        "model_type": "gemma4",
        "text_config": gemma4(
            [LOCAL, GLOBAL, LOCAL, LOCAL, GLOBAL],
            global_head_dim=24,
            num_kv_shared_layers=2,
            pad_token_id=0,
            use_double_wide_mlp=True,
            vocab_size_per_layer_input=VOCABULARY,
            hidden_size_per_layer_input=10,
        ),
    },
    # As 31B: global heads that are 512 wide and fewer, and whose keys are their values.
    "gemma4-wide": gemma4(
        [LOCAL, GLOBAL],
        heads=(2, 2, 16),
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        hidden_size_per_layer_input=0,
    ),
    # As 12B, which is a model type of its own.
    "gemma4-unified": {
        "model_type": "gemma4_unified",
        "text_config": gemma4([LOCAL, GLOBAL], global_head_dim=24, pad_token_id=0)
        | {"model_type": "gemma4_unified_text"},
    },
    "gemma4-moe": gemma4(
        [LOCAL, GLOBAL],
        global_head_dim=24,
        hidden_size_per_layer_input=0,
        enable_moe_block=True,
        num_experts=4,
        top_k_experts=2,
        moe_intermediate_size=20,
    ),
}

CONFIGS = DENSE | MIXTURES | RECURRENT_MODELS | GEMMA_4
