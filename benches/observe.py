#!/usr/bin/env python3
"""Times what `gramlens.observe` adds to a model's pass, against hooks and torch.linalg.

    observe.py HuggingFaceTB/SmolLM2-135M-Instruct benches/inputs/bench-paper.jsonl

The model may also be a shape of `gramlens bench --shape`. Its results are first held to the
oracle's formulas on the tensors of the very pass that was observed, which works in any dtype.

All run the same padded batches, with each variant as a sequence of its own, and take turns.
The peer is baseline.py's `batched`. It needs eager attention, whose weights it reads, so its added
time is taken over the bare pass with that. `observe` runs with SDPA and an attention mask, as a
user's model does, and so does its bare pass.

On a shared CPU a pass varies by more than either adds to it. Most of that is in the weight
products, which are the same in every way, so the times are also given without them.
"""

import argparse
import itertools
import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import baseline
import reference
import torch
from baseline import Sequences
from compare import check
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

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


def parity(model: Any, requests: list[Sequences]) -> str:
    """The errors of one observed pass with SDPA, if they are within the tolerance of `exact`."""
    states: list[torch.Tensor] = []
    diagonals: list[torch.Tensor] = []
    attend = ALL_ATTENTION_FUNCTIONS["sdpa"]

    def on_block(_block: Any, _input: Any, out: Any) -> None:
        states.append(out[0] if isinstance(out, tuple) else out)

    def recording(module: Any, queries: Any, keys: Any, values: Any, mask: Any, **more: Any) -> Any:
        repeated = keys.double().repeat_interleave(queries.shape[1] // keys.shape[1], dim=1)
        logits = more["scaling"] * queries.double() @ repeated.mT
        visible = torch.ones_like(logits, dtype=torch.bool).tril() if mask is None else mask
        diagonals.append(logits.where(visible, -torch.inf).softmax(-1).diagonal(dim1=2, dim2=3))
        return attend(module, queries, keys, values, mask, **more)

    model.set_attn_implementation("sdpa")
    with ExitStack() as stack:
        stack.enter_context(patch.dict(ALL_ATTENTION_FUNCTIONS._global_mapping, sdpa=recording))
        for block in reference.decoder_blocks(model):
            stack.enter_context(block.register_forward_hook(on_block))
        actual = observed(gramlens.observe(model), model, requests)

    expected, entries = [], itertools.count()
    for sequences in requests:
        places = [(next(entries), len(sequence)) for sequence in sequences]
        scores = [
            reference.score_span([h[i, :m] for h in states], [d[i, :, :m] for d in diagonals], 0.0)
            for i, m in places
        ]
        expected.append(reference.result({}, sequences, scores))
    return check(numbered(expected), numbered(actual), "exact")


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
    torch.set_float32_matmul_precision("highest")  # some containers turn TF32 on
    model = baseline.load_model(args.model, args.dtype, args.device)
    # With padding, PyTorch attends by another kernel and the observer leaves rows out.
    shortened = [sequence[:-2] for sequence in sequences[0]]
    for name, batch in {"one request": sequences[:1], "padded": [sequences[0], shortened]}.items():
        print(f"errors, {name}: {parity(model, batch)}", flush=True)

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
