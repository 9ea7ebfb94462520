#!/usr/bin/env python3
"""What a card can do at best: a block's four weight products alone, and its memory's bandwidth.

    ceiling.py [--shape llama-3.1-8b] [--rows 4096] [--device cuda]

The products are PyTorch's, in f16 with f32 sums, on random numbers: zeros draw less power and run
faster. They are repeated for seconds, so that the card runs at the clock that it can keep.
Prints one JSON object.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial

import torch
from gpu_check.shapes import SHAPES, shape_config
from gpu_check.step import Json

# Calls between two waits for the device, whose delay then does not count.
CALLS = 8


def product_sizes(config: Json) -> dict[str, tuple[int, int]]:
    """The inputs and outputs of each product, as gramlens fuses them."""
    width, units = config["hidden_size"], config["intermediate_size"]
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    head_width = config.get("head_dim", width // heads)
    return {
        "qkv": (width, (heads + 2 * key_heads) * head_width),
        "output": (heads * head_width, width),
        "gate_up": (width, 2 * units),
        "down": (units, width),
    }


def seconds_each(works: list[Callable[[], object]], device: torch.device, seconds: float) -> float:
    """The mean time of one turn of all the works, when warm."""

    def turns() -> None:
        for work in works * CALLS:
            work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    turns()
    started, count = time.perf_counter(), 0
    while not count or time.perf_counter() - started < seconds:
        turns()
        count += CALLS
    return (time.perf_counter() - started) / count


def product_rates(config: Json, rows: int, device: torch.device, seconds: float) -> Json:
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    random = partial(torch.randn, dtype=torch.float16, device=device)
    works: dict[str, Callable[[], object]] = {}
    flops = {}
    for name, (inputs, outputs) in product_sizes(config).items():
        operands = random(rows, inputs), (random(outputs, inputs) * inputs**-0.5).T
        works[name] = partial(torch.mm, *operands, out=random(rows, outputs))
        flops[name] = 2 * rows * inputs * outputs
    together = sum(flops.values()) / seconds_each(list(works.values()), device, seconds)
    apart = {it: flops[it] / seconds_each([works[it]], device, seconds / 8) for it in works}
    return {"flops_per_second": together, "product_flops_per_second": apart}


def memory_rates(config: Json, device: torch.device, seconds: float) -> Json:
    """Over as many bytes as eight blocks' weights, which for a real model no cache holds."""
    size = 8 * 2 * sum(inputs * outputs for inputs, outputs in product_sizes(config).values())
    source = torch.rand(size // 4, device=device)
    target = torch.empty_like(source)
    reading = size / seconds_each([source.sum], device, seconds / 8)
    copying = 2 * size / seconds_each([partial(target.copy_, source)], device, seconds / 8)
    return {
        "bytes_per_second": max(reading, copying),
        "reading_bytes_per_second": reading,
        "copying_bytes_per_second": copying,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="llama-3.1-8b")
    parser.add_argument("--rows", type=int, default=4096)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--seconds", type=float, default=3, help="for the four products together")
    args = parser.parse_args()
    config = shape_config(args.shape)
    figures = {"torch": torch.__version__, "rows": args.rows}
    figures |= product_rates(config, args.rows, args.device, args.seconds)
    print(json.dumps(figures | memory_rates(config, args.device, args.seconds)))


if __name__ == "__main__":
    main()
