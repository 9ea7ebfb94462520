#!/usr/bin/env python3
"""reference.py for a mixture of experts, with its near ties broken as gramlens broke them.

    ties.py MODEL requests.jsonl actual.jsonl --precision fast > expected.jsonl

A near tie is a row whose last chosen logit and first unchosen logit are closer, in the oracle, than
a precision can tell apart. Either expert is then right, so the oracle takes the other one if that
explains its difference from the actual result. Every other choice stays its own, and compare.py
then applies the usual tolerances. docs/mixtures.md has the reasons.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from typing import Any

import torch
from compare import errors, records
from reference import Json, decoder_blocks, load_model, load_tokenizer, score_requests
from torch.overrides import TorchFunctionMode

# Sixteen times the rounding error of a precision's operands, which keep 16 bits and 11.
NEAR = {"exact": 2.0**-12, "fast": 2.0**-7}
# How much an error of a normalized score counts beside a raw one: their ratio in `exact`'s limits.
Z_WEIGHT = 0.01
# The most of a block's difference that its flips may leave. Otherwise they only fit the noise.
UNEXPLAINED = 0.25


@dataclass(frozen=True)
class Place:
    """A row in a block. Sequences with a common prefix share its rows, and so their choices."""

    block: int
    prefix: tuple[int, ...]


class Routers(TorchFunctionMode):  # type: ignore[misc]
    """Stands in for the `topk` that each router calls. It notes each row's margin, and at the
    `flipped` places takes the first unchosen expert instead of the last chosen one."""

    def __init__(self, model: Any, flipped: set[Place]) -> None:
        super().__init__()
        self.model, self.flipped = model, flipped
        self.margins: dict[Place, float] = {}
        self.tokens: tuple[int, ...] = ()
        self.block = 0

    def __enter__(self) -> "Routers":
        def start(_table: Any, inputs: Any) -> None:
            self.tokens, self.block = tuple(inputs[0][0].tolist()), 0

        def advance(*_: Any) -> None:
            self.block += 1

        self.hooks = [self.model.get_input_embeddings().register_forward_pre_hook(start)]
        self.hooks += [block.register_forward_hook(advance) for block in decoder_blocks(self.model)]
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        for hook in self.hooks:
            hook.remove()
        super().__exit__(*exception)

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is not torch.topk or result.values.shape == args[0].shape:
            return result
        scores, active = args[0], result.values.shape[-1]
        values, experts = scores.topk(active + 1)
        # Some routers choose among logits, and others among their softmax.
        is_softmax = scores.min() >= 0 and (scores.sum(-1) - 1).abs().max() < 1e-4
        logits = values.log() if is_softmax else values
        for row, margin in enumerate((logits[:, -2] - logits[:, -1]).tolist()):
            place = Place(self.block, self.tokens[: row + 1])
            self.margins[place] = margin
            if place in self.flipped:
                values[row, -2], experts[row, -2] = values[row, -1], experts[row, -1]
        return values[:, :-1].contiguous(), experts[:, :-1].contiguous()


def distance(expected: Json, actual: Json, block: int) -> float:
    """How far apart two results are at one block's output."""
    total = sum(error for _, layer, _, error in errors(expected, actual) if layer == block)
    if "normalized" in expected:
        each = errors(expected["normalized"], actual["normalized"])
        total += Z_WEIGHT * sum(error / max(1, z**2) for _, at, z, error in each if at == block)
    return total


@dataclass
class Trial:
    """The oracle's result for a request, with some choices flipped."""

    flipped: set[Place]
    result: Json
    margins: dict[Place, float]


def break_ties(
    model: Any, tokenizer: Any, request: Json, actual: Json, near: float, *options: Any
) -> Trial:
    """Goes through the blocks in turn, and flips near ties as long as one brings that block's
    scores closer to `actual`. The options are those of `score_requests`."""

    def attempt(flipped: set[Place]) -> Trial:
        with Routers(model, flipped) as routers:
            (result,) = score_requests(model, tokenizer, [request], *options)
        return Trial(flipped, result, routers.margins)

    best = attempt(set())
    for block in range(len(decoder_blocks(model))):
        ties = [it for it, margin in best.margins.items() if it.block == block and margin < near]
        found = best
        while True:
            others = [attempt(found.flipped ^ {tie}) for tie in ties]
            closest = min([found, *others], key=lambda it: distance(it.result, actual, block))
            if closest is found:
                break
            found = closest
        before, after = (distance(it.result, actual, block) for it in (best, found))
        if after <= UNEXPLAINED * before:
            best = found
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("requests", type=argparse.FileType(encoding="utf-8"))
    parser.add_argument("actual", type=argparse.FileType(encoding="utf-8"))
    parser.add_argument("--precision", choices=NEAR, default="exact")
    parser.add_argument("--span", choices=("all", "response"), default="all")
    parser.add_argument("--ridge", type=float, default=0.0)
    args = parser.parse_args()
    requests = [json.loads(line, parse_float=str) for line in args.requests]
    model, tokenizer = load_model(args.model), load_tokenizer(args.model, requests)
    options = NEAR[args.precision], args.span, args.ridge
    for number, (request, actual) in enumerate(zip(requests, records(args.actual), strict=True), 1):
        trial = break_ties(model, tokenizer, {"id": number} | request, actual, *options)
        print(json.dumps(trial.result), flush=True)
        for place in trial.flipped:
            where = f"{trial.result['id']}, block {place.block}, position {len(place.prefix) - 1}"
            print(f"{where}: flipped at a margin of {trial.margins[place]:.1e}", file=sys.stderr)


if __name__ == "__main__":
    main()
