#!/usr/bin/env python3
"""Writes tests/data/descriptions.jsonl: configs, and what transformers builds from each.

The values are read from the built modules, not from the config objects, so they are the ones
that a forward pass uses.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from reference import Json
from transformers import AutoConfig, AutoModel

OUTPUT = Path(__file__).parents[1] / "data/descriptions.jsonl"
TOKEN_LIMIT = 32_768
LOCAL, GLOBAL = "sliding_attention", "full_attention"

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
LINEAR = {"rope_type": "linear", "factor": 3.0}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
BIASES = {"attention_bias": True, "mlp_bias": True}


def small(model_type: str, **settings: Any) -> Json:
    sizes = {"hidden_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    return {"model_type": model_type, "num_hidden_layers": 3, **sizes, **settings}


CONFIGS: dict[str, Json] = {
    **{
        f"{family} with every default": {"model_type": family}
        for family in ("llama", "mistral", "qwen2", "qwen3", "gemma3_text", "gemma3")
    },
    **{
        f"{family} asked for biases": small(family, head_dim=16, **BIASES)
        for family in ("llama", "mistral", "qwen2", "qwen3", "gemma3_text")
    },
    "nulls and a list of end tokens": small(
        "llama", num_key_value_heads=None, head_dim=None, rope_scaling=None, eos_token_id=[1, 2]
    ),
    "llama has no window": small("llama", sliding_window=8, hidden_act="gelu_new"),
    "llama3 under rope_scaling": small(
        "llama", head_dim=128, rope_theta=5e5, rope_scaling=LLAMA3, max_position_embeddings=131072
    ),
    "llama3 under rope_parameters": small(
        "llama", rope_parameters={**LLAMA3, "rope_theta": 5e5}, max_position_embeddings=16384
    ),
    "the inner theta wins": small("llama", rope_theta=100.0, rope_parameters={"rope_theta": 1e5}),
    "rope_scaling wins": small("llama", rope_scaling=LINEAR, rope_parameters={"rope_theta": 1e5}),
    "linear by its older key": small("llama", rope_scaling={"type": "linear", "factor": 2.5}),
    "yarn": small("qwen2", head_dim=128, rope_theta=1e6, rope_scaling=YARN),
    "yarn from the lengths": small("qwen2", rope_scaling={**YARN, "factor": None}),
    "yarn with the outer length": small(
        "qwen2",
        rope_scaling={**YARN, "attention_factor": 1.5},
        original_max_position_embeddings=512,
    ),
    "yarn with every option": small(
        "qwen3",
        rope_parameters=YARN
        | {"beta_fast": 16, "beta_slow": 2, "truncate": False, "mscale": 1, "mscale_all_dim": 0.7},
    ),
    "mistral without a window": small("mistral", sliding_window=None),
    "mistral with layer types": small(
        "mistral", head_dim=24, sliding_window=8, layer_types=[LOCAL, GLOBAL, LOCAL]
    ),
    "qwen2 with its window off": small("qwen2", sliding_window=8, max_window_layers=1),
    "qwen2 with its window on": small(
        "qwen2", use_sliding_window=True, sliding_window=8, max_window_layers=1
    ),
    "qwen3 with layer types": small(
        "qwen3", head_dim=16, use_sliding_window=True, layer_types=[LOCAL, GLOBAL, LOCAL]
    ),
    "gemma3 with a short text_config": {
        "model_type": "gemma3",
        "text_config": {"hidden_size": 2560, "rope_scaling": LINEAR, "sliding_window": 1024},
    },
    "gemma3 with the keys of transformers 4": small(
        "gemma3_text",
        head_dim=32,
        rope_theta=5e4,
        rope_local_base_freq=500.0,
        sliding_window_pattern=2,
        query_pre_attn_scalar=168,
    ),
    "gemma3 with rope_parameters": small(
        "gemma3_text",
        head_dim=32,
        layer_types=[GLOBAL, LOCAL, GLOBAL],
        rope_parameters={GLOBAL: {**LINEAR, "rope_theta": 5e4}, LOCAL: {"rope_theta": 500.0}},
    ),
}


def load_config(config: Json) -> Any:
    """By way of a file, because `from_pretrained` has rules of its own."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "config.json").write_text(json.dumps(config))
        return AutoConfig.from_pretrained(directory)


def f32(value: float) -> float:
    return float(np.float32(value))


def describe(model: Any) -> Json:
    block = model.layers[0]
    attention, mlp, norm = block.self_attn, block.mlp, block.input_layernorm
    # Mistral keeps its window in the config; the others, if they have one, in the module.
    shared_window = model.config.sliding_window if model.config.model_type == "mistral" else None
    norm_of_zeros = type(norm)(1, eps=0.0)
    norm_of_zeros.weight.data.zero_()
    return {
        "vocabulary": model.embed_tokens.num_embeddings,
        "width": model.embed_tokens.embedding_dim,
        "mlp_width": mlp.up_proj.out_features,
        "heads": attention.q_proj.out_features // attention.head_dim,
        "kv_heads": attention.k_proj.out_features // attention.head_dim,
        "head_width": attention.head_dim,
        "max_tokens": min(model.config.max_position_embeddings, TOKEN_LIMIT),
        "windows": [getattr(b.self_attn, "sliding_window", shared_window) for b in model.layers],
        "silu": "SiLU" in type(mlp.act_fn).__name__,
        "norm_epsilon": f32(getattr(norm, "eps", None) or norm.variance_epsilon),
        "norm_offset": norm_of_zeros(torch.ones(1)).item(),
        "embedding_scale": f32(getattr(model.embed_tokens, "scalar_embed_scale", 1.0)),
        "query_scale": f32(attention.scaling),
        "head_norms": hasattr(attention, "q_norm"),
        "post_norms": hasattr(block, "post_feedforward_layernorm"),
        "biases": [p.bias is not None for p in (attention.q_proj, attention.o_proj, mlp.up_proj)],
    }


def ropes(model: Any) -> Json:
    """The distinct pairs of frequencies and amplitude, and each block's index into them."""
    rotary = type(model.rotary_emb)(model.config)
    prefixes = [""] * len(model.layers)
    if not hasattr(rotary, "inv_freq"):
        prefixes = [f"{kind}_" for kind in model.config.layer_types]
    distinct = list(dict.fromkeys(prefixes))
    return {
        "block_ropes": [distinct.index(prefix) for prefix in prefixes],
        "ropes": [
            (
                [float(str(x)) for x in getattr(rotary, f"{prefix}inv_freq").numpy()],
                f32(getattr(rotary, f"{prefix}attention_scaling")),
            )
            for prefix in distinct
        ],
    }


def main() -> None:
    with OUTPUT.open("w") as output:
        for name, config in CONFIGS.items():
            with torch.device("meta"):
                model = AutoModel.from_config(load_config(config).get_text_config())
            case = {"name": name, "config": config, "description": describe(model), **ropes(model)}
            print(json.dumps(case), file=output)


if __name__ == "__main__":
    main()
