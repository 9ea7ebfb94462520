#!/usr/bin/env python3
"""Times what `gramlens.observe` adds to a model's pass, against hooks and torch.linalg.

    observe.py HuggingFaceTB/SmolLM2-135M-Instruct benches/inputs/bench-paper.jsonl

All run the same padded batches, with each variant as a sequence of its own, and take turns.
The peer is baseline.py's `batched`. It needs eager attention, whose weights it reads, so its added
time is taken over the bare pass with that. `observe` runs with SDPA, as a user's model does.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import baseline
import reference
import torch
from baseline import Sequences
from compare import check
from torch.nn.utils.rnn import pad_sequence

import gramlens

Way = Callable[[Any, list[Sequences]], Any]


def bare(model: Any, requests: list[Sequences], is_masked: bool = False) -> None:
    sequences = [torch.tensor(it) for request in requests for it in request]
    tokens = pad_sequence(sequences, batch_first=True, padding_value=-1).to(model.device)
    mask = tokens >= 0 if is_masked else None
    model.model(tokens.clamp(min=0), attention_mask=mask, use_cache=False)[0][0, 0, 0].item()


def observed(model: Any, requests: list[Sequences]) -> list[dict[str, Any]]:
    with gramlens.observe(model) as observer:
        bare(model, requests, is_masked=True)
    marks, first = [], 0
    for request in requests:
        marks.append({"sequence": first, "variants": range(first + 1, first + len(request))})
        first += len(request)
    return observer.results(marks)


WAYS: dict[str, tuple[str, Way]] = {
    "bare, SDPA": ("sdpa", bare),
    "observe": ("sdpa", observed),
    "bare, eager": ("eager", bare),
    "hooks": ("eager", lambda model, requests: baseline.score(model, requests, "batched")),
}


def numbered(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return json.loads(json.dumps([it | {"id": at} for at, it in enumerate(results)], default=list))


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("requests", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=baseline.DTYPES, default="float32")
    parser.add_argument("--batch", type=int, default=2, help="requests in a pass")
    parser.add_argument("--passes", type=int, default=12)
    args = parser.parse_args()

    lines = args.requests.read_bytes().splitlines()[: args.batch * (args.passes + 1)]
    requests = [json.loads(line, parse_float=str) for line in lines]
    tokenizer = reference.load_tokenizer(args.model, requests)
    sequences = [reference.token_sequences(it, tokenizer) for it in requests]
    model = reference.load_model(args.model, getattr(torch, args.dtype)).to(args.device)

    seconds: dict[str, list[float]] = {name: [] for name in WAYS}
    for at in range(0, len(sequences), args.batch):
        results = {}
        for name, (attention, way) in WAYS.items():
            model.set_attn_implementation(attention)
            started = time.perf_counter()
            results[name] = way(model, sequences[at : at + args.batch])
            seconds[name].append(time.perf_counter() - started)
        if args.dtype == "float32":
            check(numbered(results["hooks"]), numbered(results["observe"]), "exact")

    # The first pass warms up.
    times = {name: torch.tensor(each[1:]) * 1e3 for name, each in seconds.items()}
    for name, each in times.items():
        print(f"{name:12} {each.median():7.1f} ms a pass ({each.min():.1f} to {each.max():.1f})")
    ours = median((times["observe"] - times["bare, SDPA"]).tolist())
    theirs = median((times["hooks"] - times["bare, eager"]).tolist())
    print(f"observe adds {ours:.1f} ms and hooks {theirs:.1f} ms: a ratio of {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
