"""The tiny models and the texts of make_gguf.py.

They differ from those of tiny_configs.py in that a GGUF file can hold all of their settings.
"""

from dataclasses import dataclass, field
from typing import Any

from reference import Json
from tiny_configs import GLOBAL, LOCAL, QWEN_VISION, RECURRENT, multimodal, text, yarn

VOCABULARY = 64


@dataclass
class Model:
    config: Json
    # A member of gguf-py's LlamaFileType.
    kind: str = "MOSTLY_Q8_0"
    # Further arguments of the converter.
    options: Json = field(default_factory=dict)
    has_text: bool = False


def small(model_type: str, heads: tuple[int, int, int] = (4, 2, 8), **more: Any) -> Json:
    no_tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
    return text(model_type, 32, 32, heads, vocab_size=VOCABULARY, **no_tokens) | more


def rope(rope_type: str = "default", **more: Any) -> Json:
    return {"rope_type": rope_type, "rope_theta": 1000.0, **more}


def llama3(trained: int, **more: Any) -> Json:
    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    return rope("llama3", factor=8.0, original_max_position_embeddings=trained, **bands, **more)


def qwen3_5(model_type: str, value_width: int, **more: Any) -> Json:
    return small(
        model_type,
        (2, 1, 16),
        layer_types=[RECURRENT, GLOBAL],
        rope_parameters=rope(partial_rotary_factor=0.5, mrope_section=[2, 1, 1]),
        linear_num_key_heads=2,
        linear_key_head_dim=8,
        linear_num_value_heads=6,
        linear_value_head_dim=value_width,
        **more,
    )


def gemma4(layer_types: list[str], **more: Any) -> Json:
    return small(
        "gemma4_text",
        num_hidden_layers=len(layer_types),
        layer_types=layer_types,
        sliding_window=5,
        global_head_dim=16,
        final_logit_softcapping=3.0,
        rope_parameters={
            LOCAL: rope(rope_theta=100.0),
            GLOBAL: rope("proportional", partial_rotary_factor=0.25),
        },
        **more,
    )


UNTIED: Json = {"tie_word_embeddings": False}
EXPERTS: Json = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
MROPE = rope(mrope_section=[2, 1, 1])

MODELS = {
    "llama": Model(
        small(
            "llama",
            vocab_size=280,
            max_position_embeddings=16384,
            rope_parameters=llama3(8192, rope_theta=500000.0),
        ),
        has_text=True,
    ),
    "llama-joined": Model(
        small("llama", attention_bias=True, mlp_bias=True, rope_parameters=llama3(64), **UNTIED),
        "MOSTLY_F16",
        {"fuse_qkv": True},
    ),
    "mistral": Model(small("mistral", sliding_window=None), options={"split_max_tensors": 12}),
    "mixtral": Model(small("mixtral", num_local_experts=3, intermediate_size=8)),
    "mistral3": Model(
        small(
            "ministral3",
            rope_parameters=yarn(original_max_position_embeddings=8, factor=128.0)
            | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.2},
        )
    ),
    "smollm3": Model(small("smollm3", no_rope_layer_interval=2)),
    "granite": Model(
        small(
            "granite",
            embedding_multiplier=1.5,
            attention_multiplier=0.2,
            residual_multiplier=0.22,
            logits_scaling=3.0,
        )
    ),
    "qwen2": Model(small("qwen2", rope_parameters=yarn())),
    "qwen2vl": Model(
        multimodal("qwen2_5_vl", small("qwen2_5_vl_text", rope_parameters=MROPE), **QWEN_VISION)
    ),
    "qwen3": Model(small("qwen3", (2, 1, 32))),
    "qwen3vl": Model(
        multimodal(
            "qwen3_vl",
            small("qwen3_vl_text", rope_parameters=MROPE),
            **QWEN_VISION,
            num_position_embeddings=4,
            deepstack_visual_indexes=[],
        )
    ),
    "qwen3moe": Model(small("qwen3_moe", norm_topk_prob=True, **EXPERTS)),
    "qwen35": Model(qwen3_5("qwen3_5_text", 32)),
    "qwen35moe": Model(
        qwen3_5("qwen3_5_moe_text", 8, shared_expert_intermediate_size=12, **EXPERTS),
        "MOSTLY_BF16",
        {"fuse_gate_up_exps": True},
    ),
    "gemma2": Model(
        small(
            "gemma2",
            (2, 1, 8),
            sliding_window=5,
            query_pre_attn_scalar=8,
            attn_logit_softcapping=2.0,
            final_logit_softcapping=3.0,
        )
    ),
    "gemma3": Model(
        small(
            "gemma3_text",
            (2, 1, 8),
            num_hidden_layers=6,
            intermediate_size=8,
            sliding_window=5,
            query_pre_attn_scalar=8,
            rope_parameters={LOCAL: rope(rope_theta=100.0), GLOBAL: rope("linear", factor=8.0)},
        )
    ),
    "gemma4": Model(
        gemma4(
            [LOCAL, GLOBAL, LOCAL, GLOBAL],
            intermediate_size=8,
            num_kv_shared_layers=2,
            use_double_wide_mlp=True,
            vocab_size_per_layer_input=VOCABULARY,
            hidden_size_per_layer_input=8,
        )
    ),
    "gemma4-moe": Model(
        gemma4(
            [LOCAL, GLOBAL],
            attention_k_eq_v=True,
            num_global_key_value_heads=1,
            hidden_size_per_layer_input=0,
            enable_moe_block=True,
            num_experts=3,
            top_k_experts=2,
            moe_intermediate_size=8,
        )
    ),
    "phi3": Model(
        small(
            "phi3",
            sliding_window=12,
            original_max_position_embeddings=16,
            rope_parameters=rope(
                "longrope",
                partial_rotary_factor=0.75,
                short_factor=[1.0, 1.25, 1.5],
                long_factor=[1.5, 2.5, 3.5],
            ),
            **UNTIED,
        )
    ),
    "olmo2": Model(small("olmo2", **UNTIED)),
    "olmo3": Model(
        small(
            "olmo3",
            layer_types=[LOCAL, GLOBAL],
            sliding_window=5,
            rope_parameters={LOCAL: rope(), GLOBAL: yarn(attention_factor=1.2)},
        )
    ),
    "gpt-oss": Model(
        small(
            "gpt_oss",
            intermediate_size=8,
            num_local_experts=3,
            num_experts_per_tok=2,
            sliding_window=5,
            rope_parameters=yarn(truncate=False),
            **UNTIED,
        ),
        "MOSTLY_BF16",
    ),
}

# The vocabularies are trained on all but the last.
TEXTS = [
    "She's sure that they'll say it's 1234567.89, and I'M not; WE'VE seen the others there.",
    " The  sum   of 12 and    345 is 357!\n\n\tThen:  \n   x += y**2 // (a|b) $5 <= ~c^d \n",
    "camelCaseName HTTPServer's path/to/file.txt\r\n./\n/usr ?!\n\n\nend       of the line   ",
    "Größe café cafe\u0301 приветМир नमस्ते दुनिया 你好，世界 ٣٤٥ ½ 🙂🙂\u00a0\u3000x",
    "<s>user\nthe other <think> one</s> and<|im_end|>\n  then<|endoftext|> more",
    "Nothing unmerged here: ξένο 𝔘 \x07 they're 2024 theirs",
]
