#!/usr/bin/env python3
"""Holds gramlens to the oracle on fresh random checkpoints of the newer families.

    check_families.py [NAME...] [--seeds N] [--gramlens COMMAND] [--device cuda]

Each seed draws other sizes, another element type and other weights for a config of
tiny_configs.py. No seed is left out, so this shows how the stored fixtures generalise.
"""

import argparse
import copy
import random
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from compare import LIMITS
from make_fixtures import usual_requests
from parity import REQUESTS, add_binary_options, agrees, score_command
from reference import Json, load_model, score_requests
from seeded import random_model, write_lines
from tiny_configs import CONFIGS


def redrawn(config: Json, rng: random.Random) -> Json:
    """Replaces each size that the config has, and that nothing else in it depends on."""
    config = copy.deepcopy(config)
    text = config.get("text_config", config)
    kv_heads, key_heads, experts = rng.randint(1, 3), rng.randint(1, 2), rng.randint(3, 20)
    heads = kv_heads * rng.randint(1, 4)
    sizes = {
        "hidden_size": heads * rng.randint(48 // heads, 200 // heads),
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": rng.randint(20, 150),
        "sliding_window": rng.randint(2, 80),
        "num_experts": experts,
        "num_local_experts": experts,
        "moe_intermediate_size": rng.randint(8, 70),
        "shared_expert_intermediate_size": rng.randint(8, 70),
        "linear_num_key_heads": key_heads,
        "linear_num_value_heads": key_heads * rng.randint(1, 3),
        "linear_key_head_dim": rng.choice([8, 20, 64, 128]),
        "linear_value_head_dim": rng.choice([8, 20, 64, 128]),
        "global_head_dim": rng.choice([16, 72, 272, 512]),
    }
    if {"mrope_section", "long_factor"} & set(text.get("rope_parameters", {})):
        # These settings fix a head's width, and transformers takes that from the model's width.
        sizes["hidden_size"] = heads * text["head_dim"]
    else:
        sizes["head_dim"] = rng.choice([8, 20, 64, 80, 128, 256])
    text.update({key: size for key, size in sizes.items() if key in text})
    return config


def write_case(name: str, seed: int, directory: Path) -> Path:
    """Returns the file of the oracle's results."""
    rng = random.Random(f"{name} {seed}")
    dtype = rng.choice([torch.bfloat16, torch.float16, torch.float32])
    random_model(redrawn(CONFIGS[name], rng), seed).to(dtype).save_pretrained(directory)
    requests = usual_requests(rng)
    write_lines(directory / REQUESTS, requests)
    expected = directory / "expected.jsonl"
    write_lines(expected, score_requests(load_model(directory), None, requests))
    return expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CONFIGS))
    parser.add_argument("--seeds", type=int, default=3)
    add_binary_options(parser)
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    agreements = []
    for name in args.names or CONFIGS:
        for seed in range(1, args.seeds + 1):
            with tempfile.TemporaryDirectory() as scratch:
                directory = Path(scratch, f"{name}-{seed}")
                expected = write_case(name, seed, directory)
                command = score_command(args, directory, directory)
                agreements += [agrees(command, expected, precision) for precision in LIMITS]
    if failures := agreements.count(False):
        sys.exit(f"{failures} of {len(agreements)} comparisons failed")


if __name__ == "__main__":
    main()
