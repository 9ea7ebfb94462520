"""The model that vLLM runs here, and what `score` gives for the same tokens."""

import os
from functools import cache
from pathlib import Path

import pytest

import gramlens

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 0.001
# A step has 48 rows and the cache 320, so prompts come in chunks and answers are preempted.
ARGUMENTS = {
    "dtype": "float32",
    "max_model_len": 256,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 48,
    "block_size": 32,
    "num_gpu_blocks_override": 10,
    "kv_cache_memory_bytes": 1 << 27,
    "compilation_config": {"custom_ops": ["none"]},
}


def folder():
    """Gives the model's place in the hub's cache, where `run` has put it."""
    from huggingface_hub import hf_hub_download

    return os.fspath(Path(hf_hub_download(NAME, "config.json")).parent)


@cache
def engine():
    return gramlens.Engine(NAME, device="cpu")


def scored(prompt, tokens, probe="starter", **options):
    """Scores generated tokens, less the one that ends the turn."""
    whole = [*prompt, *(tokens[:-1] if tokens[-1] == 2 else tokens)]
    request = {"tokens": whole, "response_start": len(prompt)}
    return engine().score([request], probe=probe, **({"statistics": []} | options))[0]


def assert_equals_score(ours, expected):
    """Holds the risks against `score`'s, and prints how far off they are."""
    pairs = [(ours, expected), *zip(ours["token_risks"], expected["token_risks"], strict=True)]
    worst = max(abs(it["risk"] - other["risk"]) for it, other in pairs)
    print(f"{len(pairs)} risks differ by at most {worst:.1e}")
    assert worst == pytest.approx(0, abs=TOLERANCE) and not ours["warnings"]
