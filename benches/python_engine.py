#!/usr/bin/env python3
"""Times the Python package's `Engine.score` against `gramlens score`, on the same requests.

    python_engine.py --model HuggingFaceTB/SmolLM2-135M-Instruct examples/arithmetic.jsonl

Both are timed from their first request to their last result, without loading the model, and take
turns. Build both from the same commit, with `cargo build --release` and `pip install .`.
"""

import argparse
import itertools
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import gramlens

# The command tells its time to a tenth of a second.
LEAST_SECONDS = 5


def distinct(requests: list[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    """Each copy of the file differs at the start, so that no two share their rows."""
    copies = ((copy, request) for copy in itertools.count() for request in requests)
    made = []
    for copy, request in itertools.islice(copies, count):
        if "tokens" in request:
            start = list(divmod(copy, 256))
            variants = [start + variant[2:] for variant in request.get("variants", [])]
            made.append(request | {"tokens": start + request["tokens"][2:], "variants": variants})
        else:
            made.append(request | {"prompt": f"{copy}. {request['prompt']}"})
    return made


def command_seconds(args: argparse.Namespace, file: Path) -> float:
    options = ["--model", args.model, "--device", args.device, "--precision", args.precision]
    command = [*args.gramlens, "score", *options, file]
    ended = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if not (told := re.search(r"scored \d+ requests? in ([\d.]+) s", ended.stderr)):
        sys.exit(ended.stderr)
    return float(told[1])


def python_seconds(args: argparse.Namespace, requests: list[dict[str, Any]]) -> float:
    # A new engine, which like the command's has not allocated its working memory yet.
    engine = gramlens.Engine(args.model, device=args.device, precision=args.precision)
    started = time.perf_counter()
    results = engine.score(requests)
    seconds = time.perf_counter() - started
    if error := next((result["error"] for result in results if "error" in result), None):
        sys.exit(error)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("requests", type=Path, help='JSON Lines with "prompt" or "tokens"')
    parser.add_argument("--model", required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=["exact", "fast"], default="exact")
    parser.add_argument("--count", type=int, default=96, help="requests in each run")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--gramlens", type=shlex.split, default="target/release/gramlens")
    args = parser.parse_args()

    given = [json.loads(line) for line in args.requests.read_bytes().splitlines()]
    requests = distinct(given, args.count)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "requests.jsonl")
        file.write_text("".join(json.dumps(request) + "\n" for request in requests))
        runs = [
            (command_seconds(args, file), python_seconds(args, requests)) for _ in range(args.runs)
        ]
    if min(map(min, runs)) < LEAST_SECONDS:
        sys.exit(
            f"a run took under {LEAST_SECONDS} s, which is too short to compare: raise --count"
        )
    for name, seconds in zip(("command", "Python"), zip(*runs, strict=True), strict=True):
        rates = sorted(args.count / each for each in seconds)
        print(f"{name:8} {median(rates):.1f} requests/s ({rates[0]:.1f} to {rates[-1]:.1f})")
    share = median(command / python for command, python in runs)
    print(f"Python has {share:.1%} of the command's rate: the median of {args.runs} pairs of runs")


if __name__ == "__main__":
    main()
