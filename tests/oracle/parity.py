#!/usr/bin/env python3
"""Holds the gramlens binary to the oracle's stored results, in both precisions. Needs no torch.

    parity.py tests/data/models/* [--device cuda]
    parity.py tests/data/smollm2 --model HuggingFaceTB/SmolLM2-135M-Instruct

Each directory has requests and their results, and the checkpoint unless --model names it.
"""

import argparse
import itertools
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compare import LIMITS, Mismatch, check, records

REQUESTS = "requests.jsonl"
# The options that each file of results is made with: span and ridge.
RESULTS = {"expected.jsonl": ("all", 0.0), "expected-response-ridge.jsonl": ("response", 0.001)}


def add_binary_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gramlens",
        type=shlex.split,
        default="target/release/gramlens",
        metavar="COMMAND",
        help="the binary, behind tests/gpu-sim/run for the simulator (default: %(default)s)",
    )
    parser.add_argument("--device", default="cpu")


def agrees(command: list[str], expected: Path, precision: str) -> bool:
    """Runs a `gramlens score` command and prints one line about its results, in one write."""
    label = f"{expected.parent.name}/{expected.name}, {precision}"
    run = subprocess.run([*command, "--precision", precision], capture_output=True)
    try:
        if run.returncode:
            raise Mismatch(f"exit status {run.returncode}: {run.stderr.decode().strip()}")
        wanted, found = expected.read_bytes().splitlines(), run.stdout.splitlines()
        verdict, is_equal = check(records(wanted), records(found), precision), True
    except Mismatch as mismatch:
        verdict, is_equal = f"FAILED: {mismatch}", False
    print(f"{label}: {verdict}\n", end="", flush=True)
    return is_equal


def score_command(args: argparse.Namespace, model: str | Path, directory: Path) -> list[str]:
    options = ["--model", str(model), "--device", args.device]
    return [*args.gramlens, "score", *options, str(directory / REQUESTS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--jobs", type=int, default=1, help="comparisons that run at once")
    add_binary_options(parser)
    args = parser.parse_args()

    def compare(case: tuple[Path, str, str]) -> bool:
        directory, file, precision = case
        span, ridge = RESULTS[file]
        command = score_command(args, args.model or directory, directory)
        command += ["--span", span, "--ridge", str(ridge)]
        return agrees(command, directory / file, precision)

    with ThreadPoolExecutor(args.jobs) as pool:
        agreements = list(pool.map(compare, itertools.product(args.directories, RESULTS, LIMITS)))
    if failures := agreements.count(False):
        sys.exit(f"{failures} comparisons failed")


if __name__ == "__main__":
    main()
