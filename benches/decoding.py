#!/usr/bin/env python3
"""Times gramlens's decoding beside transformers' batched `generate`, on the same prompts.

    benches/decoding.py [--shape NAME] [--device cuda] [--precisions fast exact]

Both are greedy, and give every prompt the same number of tokens. The peer has SDPA attention and
the best of the given batch sizes and dtypes. All take turns, and a ratio is the median of the
rounds' ratios. "Decoding alone" leaves out the time that one token for each prompt takes.
"""

import argparse
import itertools
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import baseline
import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/oracle"))
from parity import add_binary_options

RATES = {"tokens_per_second": "with prompts", "decoding_tokens_per_second": "decoding alone"}


def peer_seconds(model: Any, prompts: torch.Tensor, batch: int, tokens: int) -> float:
    start = time.perf_counter()
    for ids in prompts.to(model.device).split(batch):
        mask, lengths = torch.ones_like(ids), {"max_new_tokens": tokens, "min_new_tokens": tokens}
        model.generate(ids, attention_mask=mask, do_sample=False, pad_token_id=0, **lengths).cpu()
    return time.perf_counter() - start


def peer_rates(model: Any, prompts: torch.Tensor, batch: int, tokens: int) -> dict[str, float]:
    whole, first = (peer_seconds(model, prompts, batch, count) for count in (tokens, 1))
    rates = len(prompts) * tokens / whole, len(prompts) * (tokens - 1) / (whole - first)
    return dict(zip(RATES, rates, strict=True))


def fastest_peer(args: argparse.Namespace, prompts: torch.Tensor) -> tuple[Any, int]:
    best: tuple[float, Any, int] = (0.0, None, 0)
    for dtype in args.dtypes:
        model = baseline.load_model(args.shape, dtype, args.peer_device or args.device)
        model.set_attn_implementation("sdpa")
        peer_seconds(model, prompts[:2], 2, 2)
        for batch in args.batches:
            sample = prompts[:batch]
            rate = (
                len(sample) * args.new_tokens / peer_seconds(model, sample, batch, args.new_tokens)
            )
            print(f"tuning {dtype}, batch {batch}: {rate:.1f} tokens/s", file=sys.stderr)
            best = max(best, (rate, model, batch), key=lambda tried: tried[0])
    return best[1:]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--shape", default="smollm2-135m", help="as for `gramlens bench`")
    add_binary_options(parser)
    option("--peer-device", help="default: --device")
    option("--precisions", nargs="+", choices=("fast", "exact"), default=["fast", "exact"])
    option("--dtypes", nargs="+", choices=baseline.DTYPES, default=baseline.DTYPES)
    option("--batches", nargs="+", type=int, default=[24, 48, 96])
    option("--requests", type=int, default=96)
    option("--new-tokens", type=int, default=32)
    option("--rounds", type=int, default=3)
    return parser.parse_args()


def main() -> None:
    args = arguments()
    bench = [*args.gramlens, "bench", "--shape", args.shape, "--requests", str(args.requests)]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "requests.jsonl")
        subprocess.run([*bench, "--write-requests", path], check=True)
        requests = [json.loads(line) for line in path.read_text().splitlines()]
    prompts = torch.tensor([each["tokens"][: each["response_start"]] for each in requests])
    model, batch = fastest_peer(args, prompts)

    bench += ["--generate", "--new-tokens", str(args.new_tokens), "--device", args.device]
    bench += ["--seconds", "0", "--json", "--precision"]
    rounds = []
    for _ in range(args.rounds):
        ours = {it: json.loads(subprocess.check_output([*bench, it])) for it in args.precisions}
        rounds.append({**ours, "peer": peer_rates(model, prompts, batch, args.new_tokens)})

    print(f"transformers: {model.dtype}, batch {batch}\n")
    print("| precision | tokens a second | gramlens | transformers | ratio (range) |")
    print("| --- | --- | --- | --- | --- |")
    for precision, (key, name) in itertools.product(args.precisions, RATES.items()):
        own, peers = (
            [each[who][key] or math.nan for each in rounds] for who in (precision, "peer")
        )
        ratios = [a / b for a, b in zip(own, peers, strict=True)]
        print(
            f"| {precision} | {name} | {median(own):.0f} | {median(peers):.0f}"
            f" | **{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f}) |"
        )


if __name__ == "__main__":
    main()
