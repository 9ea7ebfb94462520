#!/usr/bin/env python3
"""Times greedy `gramlens generate` with a probe beside the same run without one.

    benches/risk_cost.py --model ID --probe FILE QUESTIONS [--rounds 7]

The two take turns, in alternating order, and the ratio is the median of the rounds' ratios. The
time that a run takes without any question, which is loading, is left out of both.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/oracle"))
from parity import add_binary_options


def timed(command: list[str], questions: str) -> tuple[float, list[str]]:
    """The seconds of one run, and its responses."""
    start = time.perf_counter()
    done = subprocess.run([*command, questions], capture_output=True, check=True)
    seconds = time.perf_counter() - start
    return seconds, [json.loads(line)["response"] for line in done.stdout.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions")
    parser.add_argument("--model", required=True)
    parser.add_argument("--probe", required=True)
    parser.add_argument("--precision", default="exact")
    parser.add_argument("--rounds", type=int, default=7)
    add_binary_options(parser)
    args = parser.parse_args()
    plain = [*args.gramlens, "generate", "--model", args.model, "--device", args.device]
    plain += ["--precision", args.precision]
    commands = {"without": plain, "with": [*plain, "--probe", args.probe]}
    loading = min(timed(plain, "/dev/null")[0] for _ in range(3))

    ratios = []
    for number in range(args.rounds):
        order = sorted(commands, reverse=number % 2 == 1)
        runs = {name: timed(commands[name], args.questions) for name in order}
        if runs["with"][1] != runs["without"][1]:
            sys.exit("the probe changes the answers, so the two runs are not the same work")
        with_probe, without = (runs[name][0] - loading for name in ("with", "without"))
        ratios.append(with_probe / without)
        print(f"{with_probe:.2f} s with the probe, {without:.2f} s without", file=sys.stderr)
    print(f"ratio {median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})")


if __name__ == "__main__":
    main()
