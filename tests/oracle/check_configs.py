#!/usr/bin/env python3
"""Proves that gramlens reads published configs as transformers does, without their weights.

    check_configs.py DIR [--gramlens COMMAND]

Each DIR/*/config.json is narrowed to a small random checkpoint that keeps its spelling, layers,
head width, windows and RoPE settings. gramlens must then agree with the oracle on it.
"""

import argparse
import copy
import json
import random
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from parity import REQUESTS, add_binary_options, agrees, score_command
from reference import Json, load_model, score_requests
from seeded import VOCABULARY, draw, random_model, request, write_lines

# Longer than Gemma's window, and long enough for the slow RoPE frequencies to turn.
LENGTHS = (20, 1100)
TINY_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}


def narrowed(published: Json) -> Json:
    config = copy.deepcopy(published)
    text = config.get("text_config", config)
    # With two heads, a head width that the config only implies stays implied.
    head_width = text["hidden_size"] // text.get("num_attention_heads", 8)
    text.update(hidden_size=2 * min(head_width, 128), num_attention_heads=2, num_key_value_heads=1)
    text.update(intermediate_size=64, vocab_size=VOCABULARY, pad_token_id=None)
    config.get("vision_config", {}).update(TINY_VISION)
    return config


def write_case(config: Json, directory: Path) -> Path:
    """Returns the file of the oracle's results."""
    random_model(config, seed=0).to(torch.bfloat16).save_pretrained(directory)
    (directory / "config.json").write_text(json.dumps(config))
    rng = random.Random(0)
    requests = [request(f"{length} tokens", draw(rng, length)) for length in LENGTHS]
    write_lines(directory / REQUESTS, requests)
    expected = directory / "expected.jsonl"
    write_lines(expected, score_requests(load_model(directory), None, requests))
    return expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path, metavar="DIR")
    add_binary_options(parser)
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    paths = sorted(args.configs.glob("*/config.json"))
    if not paths:
        sys.exit(f"there is no {args.configs}/*/config.json")
    failures = 0
    for path in paths:
        with tempfile.TemporaryDirectory() as scratch:
            directory = Path(scratch, path.parent.name)
            expected = write_case(narrowed(json.loads(path.read_text())), directory)
            failures += not agrees(score_command(args, directory, directory), expected, "exact")
    if failures:
        sys.exit(f"{failures} configs are read differently")


if __name__ == "__main__":
    main()
