#!/usr/bin/env python3
"""Writes tests/data/spellings.jsonl: short and older configs, each beside its full form.

The full form is what transformers makes of the config, with every default written out. The tiny
checkpoints prove that full forms are read rightly, so gramlens must read the two alike.
"""

import json
from pathlib import Path
from typing import Any

from make_descriptions import load_config
from reference import Json

OUTPUT = Path(__file__).parents[1] / "data/spellings.jsonl"

LEFT_OUT = ("vision_config", "audio_config", "_name_or_path")
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
FAMILIES = """phi3 gemma2 smollm3 olmo2 olmo3 granite ministral3 qwen2_5_vl qwen3_vl qwen3_moe
    mixtral gpt_oss qwen3_5 qwen3_5_moe gemma4 gemma4_text gemma4_unified"""


def config(model_type: str, **settings: Any) -> Json:
    return {"model_type": model_type, "num_hidden_layers": 4, **settings}


def long_rope(name: str) -> Json:
    factors = {"short_factor": [1.0, 1.5, 2.0], "long_factor": [1.0, 4.0, 9.0]}
    return config(
        "phi3",
        hidden_size=256,
        partial_rotary_factor=0.75,
        max_position_embeddings=131072,
        original_max_position_embeddings=2048,
        rope_scaling={"type": name, **factors},
    )


CONFIGS = [
    *({"model_type": family} for family in FAMILIES.split()),
    *map(long_rope, ("longrope", "su", "yarn")),
    config("olmo3", rope_theta=1e5, rope_scaling=YARN, max_position_embeddings=32768),
    config("smollm3", no_rope_layer_interval=2, use_sliding_window=True, sliding_window=8),
    config("gpt_oss", rope_theta=1e4, rope_scaling=YARN, num_experts=32),
    config("qwen3_moe", num_experts=16, decoder_sparse_step=2, use_sliding_window=True),
    config(
        "qwen2_5_vl",
        hidden_size=2048,
        num_attention_heads=16,
        tie_word_embeddings=True,
        rope_scaling={"type": "mrope", "mrope_section": [16, 24, 24]},
    ),
    {"model_type": "mistral3", "text_config": config("mistral", head_dim=128, rope_theta=1e9)},
    {"model_type": "qwen3_5", "text_config": config("qwen3_5_text", full_attention_interval=2)},
    config(
        "gemma4_text",
        global_head_dim=128,
        num_global_key_value_heads=2,
        attention_k_eq_v=True,
        use_bidirectional_attention="vision",
    ),
    config("gemma4_text", num_hidden_layers=12, num_global_key_value_heads=2),
]


def full_form(short: Json) -> Json:
    full = json.loads(load_config(short).to_json_string(use_diff=False))
    return {key: value for key, value in full.items() if key not in LEFT_OUT}


def main() -> None:
    lines = (json.dumps({"short": short, "full": full_form(short)}) for short in CONFIGS)
    OUTPUT.write_text("".join(line + "\n" for line in lines))


if __name__ == "__main__":
    main()
