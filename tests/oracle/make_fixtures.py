#!/usr/bin/env python3
"""Writes the tiny checkpoints in tests/data/models, with requests and the oracle's results.

    make_fixtures.py [NAME...] [--output DIR]

Each fixture takes the first seed for which an emulation of both precisions stays within half of
the tolerances, so that a failing test means a fault and not an unlucky draw.
"""

import argparse
import json
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from compare import LIMITS, figures
from outliers import plant_massive_entry, plant_outliers
from parity import REQUESTS, RESULTS
from reference import Json, decoder_blocks, load_model, score_requests
from seeded import draw, perturbed, random_model, request, short_requests, write_lines
from tiny_configs import CONFIGS, LONG_AFTER, text

SEEDS = 20


def usual_requests(rng: random.Random) -> list[Json]:
    return [*short_requests(rng), perturbed("longer than the width", rng, 133, -4, count=4)]


def long_requests(rng: random.Random) -> list[Json]:
    """Spans too long for a GPU's shared memory, on both sides of a width of 312."""
    return [
        perturbed("under the width, late", rng, 285, -5, count=3),
        perturbed("under the width, early", rng, 262, 20, count=3),
        perturbed("over the width, late", rng, 401, -5, count=3),
        perturbed("over the width, early", rng, 390, 20, count=3),
    ]


def straddling_requests(rng: random.Random) -> list[Json]:
    """Sequences with a common prefix, on both sides of the length where the long RoPE begins."""
    tokens = draw(rng, LONG_AFTER + 2)
    lengths = (LONG_AFTER - 1, LONG_AFTER + 1, LONG_AFTER + 2)
    return [
        *usual_requests(rng),
        request("on both sides", tokens[:LONG_AFTER], (tokens[:length] for length in lengths)),
        request("just long", tokens[: LONG_AFTER + 1]),
    ]


def large_requests(rng: random.Random) -> list[Json]:
    lengths = (63, 64, 129, 300, 1200)
    return [*short_requests(rng), *(perturbed(f"{n} tokens", rng, n, -5) for n in lengths)]


@dataclass
class Fixture:
    config: Json
    dtype: torch.dtype = torch.bfloat16
    shard_size: str = "1GB"
    requests: Callable[[random.Random], list[Json]] = usual_requests
    beyond_f16: bool = False
    # Changes the random weights before they are saved.
    edit: Callable[[Any], None] | None = None


def gemma(width: int, mlp: int, heads: tuple[int, int, int], **more: Any) -> Json:
    ropes = {
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4},
    }
    return text("gemma3_text", width, mlp, heads, rope_parameters=ropes, **more)


FIXTURES = {
    "llama": Fixture(text("llama", 72, 100, (6, 2, 16), num_hidden_layers=3, eos_token_id=[2, 3])),
    "llama-f16-sharded": Fixture(
        text(
            "llama",
            56,
            88,
            (2, 1, 64),
            tie_word_embeddings=False,
            attention_bias=True,
            mlp_bias=True,
            rope_parameters={
                "rope_type": "llama3",
                "rope_theta": 5000.0,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        ),
        torch.float16,
        shard_size="90KB",
    ),
    "llama-f32": Fixture(text("llama", 50, 37, (2, 2, 24), rms_norm_eps=0.05), torch.float32),
    "llama-beyond-f16": Fixture(
        text("llama", 48, 64, (2, 1, 32)), torch.float16, requests=short_requests, beyond_f16=True
    ),
    "llama-wide": Fixture(text("llama", 312, 24, (1, 1, 16)), requests=long_requests),
    "mistral": Fixture(text("mistral", 48, 72, (2, 1, 80), sliding_window=7)),
    "qwen2": Fixture(
        text(
            "qwen2",
            56,
            80,
            (7, 1, 8),
            use_sliding_window=True,
            sliding_window=70,
            max_window_layers=1,
            rope_parameters={
                "rope_type": "yarn",
                "rope_theta": 1000.0,
                "factor": 4.0,
                "original_max_position_embeddings": 256,
            },
        )
    ),
    "qwen3": Fixture(text("qwen3", 48, 64, (2, 1, 128))),
    "gemma3-text": Fixture(
        gemma(48, 56, (2, 1, 256), sliding_window=9, sliding_window_pattern=2),
    ),
    "gemma3-massive": Fixture(
        gemma(48, 56, (2, 1, 32), sliding_window=9, sliding_window_pattern=2),
        requests=short_requests,
        edit=plant_massive_entry,
    ),
    "gemma3-multimodal": Fixture(
        {
            "model_type": "gemma3",
            "text_config": gemma(
                52,
                60,
                (4, 2, 12),
                num_hidden_layers=3,
                sliding_window=16,
                sliding_window_pattern=2,
                query_pre_attn_scalar=20,
            ),
            "vision_config": {
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
                "image_size": 4,
                "patch_size": 2,
            },
            "mm_tokens_per_image": 4,
        },
    ),
    **{name: Fixture(config) for name, config in CONFIGS.items()},
}
FIXTURES["phi3-long"].requests = straddling_requests

# These are made only when they are named.
ON_DEMAND = {
    # It is kept in tests/data, apart from the others, because the CPU's `fast` cannot hold it.
    "llama-outliers": Fixture(
        text("llama", 48, 64, (2, 1, 32)), requests=short_requests, edit=plant_outliers
    ),
    # It is too large to keep, and is for a GPU, where cuBLAS chooses its kernels by size.
    "llama-large": Fixture(
        text("llama", 1024, 2816, (8, 2, 128), num_hidden_layers=4, max_position_embeddings=2048),
        requests=large_requests,
    ),
}


def push_beyond_f16(model: Any) -> None:
    """Scales values, MLP activations and the residual stream; the weights still fit in f16."""
    model.get_input_embeddings().weight.data *= 1e4
    for block in decoder_blocks(model):
        block.self_attn.v_proj.weight.data *= 4e4
        block.mlp.up_proj.weight.data *= 4e4


def rounded_model(directory: Path, precision: str) -> Any:
    """The checkpoint, with the operands of its products rounded as a precision allows."""

    def narrow(x: torch.Tensor) -> torch.Tensor:
        if precision == "fast":
            # The 11 bits of f16, which scales give to values of any size.
            mantissa, exponent = torch.frexp(x)
            return torch.ldexp(mantissa.half().float(), exponent)
        high = x.bfloat16().float()
        return high + (x - high).bfloat16().float()

    model = load_model(directory)
    for name, module in decoder_blocks(model).named_modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.data = narrow(module.weight.data)
            module.register_forward_pre_hook(lambda _module, inputs: narrow(inputs[0]))
        if name.endswith(("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")):
            module.register_forward_hook(lambda _module, _inputs, output: narrow(output))
    return model


def write(fixture: Fixture, seed: int, directory: Path) -> float:
    """Returns the largest share of a tolerance that rounding alone takes."""
    shutil.rmtree(directory, ignore_errors=True)
    model = random_model(fixture.config, seed)
    if fixture.beyond_f16:
        push_beyond_f16(model)
    if fixture.edit:
        fixture.edit(model)
    model.to(fixture.dtype).save_pretrained(directory, max_shard_size=fixture.shard_size)
    (directory / "generation_config.json").unlink()
    requests = fixture.requests(random.Random(seed))
    write_lines(directory / REQUESTS, requests)
    if fixture.beyond_f16:
        in_f16 = load_model(directory, torch.float16)(torch.tensor([requests[0]["tokens"]]))
        assert not in_f16.logits.isfinite().all(), "the activations fit in f16"

    shares = []
    for file, options in RESULTS.items():
        expected = list(score_requests(load_model(directory), None, requests, *options))
        shortened = json.loads(json.dumps(expected), parse_float=lambda x: float(f"{float(x):.9g}"))
        write_lines(directory / file, shortened)
        for precision, limits in LIMITS.items():
            rounded = score_requests(rounded_model(directory, precision), None, requests, *options)
            found = figures(expected, list(rounded))
            shares += [found[name] / limit for name, limit in limits.items()]
    return max(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FIXTURES | ON_DEMAND))
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "data/models")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    for name in args.names or FIXTURES:
        for seed in range(SEEDS):
            share = write((FIXTURES | ON_DEMAND)[name], seed, args.output / name)
            print(f"{name}, seed {seed}: rounding takes {share:.0%} of a tolerance", flush=True)
            if share <= 0.5:
                break
        else:
            raise SystemExit(f"{name} is badly conditioned with every seed; change its sizes")


if __name__ == "__main__":
    main()
