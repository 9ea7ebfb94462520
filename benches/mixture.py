#!/usr/bin/env python3
"""Times a mixture's pass beside that of a dense model with the same active parameters.

    benches/mixture.py [--device cuda] [--precisions fast exact] [--rounds 2]

Both have random weights, and score the same requests with every statistic. They take turns, in
alternating order, and a ratio is the median of the rounds' ratios.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/oracle"))
from parity import add_binary_options

SHAPES = ("mixture-small", "mixture-small-dense")
PASSES = ("a batch", "one request alone")


def seconds(command: list[str]) -> dict[str, float]:
    """The time of each kind of pass."""
    figures = json.loads(subprocess.check_output(command))
    times = figures["requests"] / figures["requests_per_second"], figures["latency_seconds"]
    return dict(zip(PASSES, times, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_binary_options(parser)
    option = parser.add_argument
    option("--shapes", nargs=2, default=SHAPES, metavar=("MIXTURE", "DENSE"))
    option("--precisions", nargs="+", choices=("fast", "exact"), default=["fast", "exact"])
    option("--requests", type=int, default=32, help="the default makes one batch on the CPU")
    option("--rounds", type=int, default=2)
    args = parser.parse_args()
    bench = [*args.gramlens, "bench", "--device", args.device, "--requests", str(args.requests)]
    bench += ["--seconds", "0", "--json"]

    print("| precision | pass | mixture | dense | ratio (range) |")
    print("| --- | --- | --- | --- | --- |")
    for precision in args.precisions:
        rounds = []
        for number in range(args.rounds):
            order = args.shapes[:: -1 if number % 2 else 1]
            command = [*bench, "--precision", precision, "--shape"]
            rounds.append({shape: seconds([*command, shape]) for shape in order})
        for name in PASSES:
            mixture, dense = ([each[shape][name] for each in rounds] for shape in args.shapes)
            ratios = [a / b for a, b in zip(mixture, dense, strict=True)]
            print(
                f"| {precision} | {name} | {1e3 * median(mixture):.0f} ms"
                f" | {1e3 * median(dense):.0f} ms"
                f" | **{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
