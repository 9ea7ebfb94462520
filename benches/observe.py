#!/usr/bin/env python3
"""Times what `gramlens.observe` adds to a model's pass, against hooks and torch.linalg.

    observe.py HuggingFaceTB/SmolLM2-135M-Instruct benches/inputs/bench-paper.jsonl

All run the same padded batches, with each variant as a sequence of its own, and take turns.
The peer is baseline.py's `batched`. It needs eager attention, whose weights it reads, so its added
time is taken over the bare pass with that. `observe` runs with SDPA and an attention mask, as a
user's model does, and so does its bare pass.

On a shared CPU a pass varies by more than either adds to it. Most of that is in the weight
products, which are the same in every way, so the times are also given without them.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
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


def observed(observer: Any, model: Any, requests: list[Sequences]) -> list[dict[str, Any]]:
    with observer:
        bare(model, requests, is_masked=True)
    marks, first = [], 0
    for request in requests:
        marks.append({"sequence": first, "variants": range(first + 1, first + len(request))})
        first += len(request)
    return observer.results(marks)


def ways(model: Any) -> dict[str, tuple[str, Way]]:
    return {
        "bare, SDPA": ("sdpa", partial(bare, is_masked=True)),
        "observe": ("sdpa", partial(observed, gramlens.observe(model))),
        "bare, eager": ("eager", bare),
        "hooks": ("eager", partial(baseline.score, mode="batched")),
    }


class Products:
    """Adds up the time inside a model's weight products."""

    def __init__(self, model: Any) -> None:
        self.seconds = 0.0
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                module.forward = partial(self._timed, module.forward)

    def _timed(self, forward: Callable[[Any], Any], rows: Any) -> Any:
        started = time.perf_counter()
        result = forward(rows)
        self.seconds += time.perf_counter() - started
        return result


def report(title: str, seconds: dict[str, list[float]]) -> None:
    print(title)
    # The first pass warms up.
    times = {name: torch.tensor(each[1:]) * 1e3 for name, each in seconds.items()}
    for name, each in times.items():
        print(f"  {name:12} {each.median():7.1f} ms a pass ({each.min():.1f} to {each.max():.1f})")
    ours = median((times["observe"] - times["bare, SDPA"]).tolist())
    theirs = median((times["hooks"] - times["bare, eager"]).tolist())
    print(f"  observe adds {ours:.1f} ms and hooks {theirs:.1f} ms: a ratio of {ours / theirs:.2f}")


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

    products, turns = Products(model), ways(model)
    whole: dict[str, list[float]] = {name: [] for name in turns}
    rest: dict[str, list[float]] = {name: [] for name in turns}
    for at in range(0, len(sequences), args.batch):
        results = {}
        for name, (attention, way) in turns.items():
            model.set_attn_implementation(attention)
            started, products.seconds = time.perf_counter(), 0.0
            results[name] = way(model, sequences[at : at + args.batch])
            whole[name].append(time.perf_counter() - started)
            rest[name].append(whole[name][-1] - products.seconds)
        if args.dtype == "float32":
            check(numbered(results["hooks"]), numbered(results["observe"]), "exact")

    report("whole passes", whole)
    if args.device == "cpu":
        report("without the weight products", rest)


if __name__ == "__main__":
    main()
