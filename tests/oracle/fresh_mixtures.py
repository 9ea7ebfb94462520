#!/usr/bin/env python3
"""Holds the gramlens binary to the oracle on new random mixtures, whose seeds nobody has picked.

    fresh_mixtures.py [NAME...] [--seeds 5] [--device cuda]

It prints how often rounding flips a choice of experts, and how many checkpoints are within the
tolerances before and after ties.py has broken their near ties.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from compare import Mismatch, check, figures, records
from make_fixtures import usual_requests
from parity import REQUESTS, add_binary_options, score_command
from reference import Json, load_model, score_requests
from seeded import random_model, write_lines
from ties import NEAR, break_ties
from tiny_configs import CONFIGS, tiny

MIXTURES = {
    **{it: CONFIGS[it] for it in ("qwen3-moe", "mixtral", "gpt-oss", "qwen3-5-moe", "gemma4-moe")},
    # The more experts there are, the closer their logits lie.
    "many-experts": tiny(
        "qwen3_moe",
        num_experts=32,
        num_experts_per_tok=4,
        moe_intermediate_size=20,
        norm_topk_prob=True,
    ),
}


@dataclass
class Tally:
    """What the checkpoints have shown in one precision. A pair is before and after ties.py."""

    margins: list[float] = field(default_factory=list)
    flipped_margins: list[float] = field(default_factory=list)
    passes: list[tuple[bool, bool]] = field(default_factory=list)
    worst: list[tuple[float, float]] = field(default_factory=list)

    def row(self, precision: str) -> str:
        cells = [
            len(self.margins),
            sum(margin < NEAR[precision] for margin in self.margins),
            len(self.flipped_margins),
            f"{max(self.flipped_margins):.1e}" if self.flipped_margins else "",
            " → ".join(f"{max(it):.1e}" for it in zip(*self.worst, strict=True)),
            " → ".join(str(sum(it)) for it in zip(*self.passes, strict=True)),
        ]
        return f"| {precision} | {' | '.join(map(str, cells))} of {len(self.passes)} |"


def passes(label: str, expected: list[Json], actual: list[Json], precision: str) -> bool:
    try:
        check(expected, actual, precision)
    except Mismatch as mismatch:
        print(f"{label}: {mismatch}", file=sys.stderr, flush=True)
        return False
    return True


def try_checkpoint(
    args: argparse.Namespace, name: str, seed: int, directory: Path, tallies: dict[str, Tally]
) -> None:
    random_model(MIXTURES[name], seed).to(torch.bfloat16).save_pretrained(directory)
    requests, model = usual_requests(random.Random(seed)), load_model(directory)
    write_lines(directory / REQUESTS, requests)
    own = list(score_requests(model, None, requests))
    for precision, tally in tallies.items():
        command = [*score_command(args, directory, directory), "--precision", precision]
        actual = records(
            subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        )
        pairs = zip(requests, actual, strict=True)
        trials = [break_ties(model, None, *pair, NEAR[precision]) for pair in pairs]
        tally.margins += {at: it for trial in trials for at, it in trial.margins.items()}.values()
        flips = {place: trial.margins[place] for trial in trials for place in trial.flipped}
        tally.flipped_margins += flips.values()

        label, broken = f"{name}, seed {seed}, {precision}", [trial.result for trial in trials]
        before = passes(f"{label}, the oracle's choices", own, actual, precision)
        tally.passes.append((before, passes(f"{label}, ties broken", broken, actual, precision)))
        tally.worst.append(
            (figures(own, actual)["raw worst"], figures(broken, actual)["raw worst"])
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MIXTURES))
    parser.add_argument("--seeds", type=int, default=5, help="how many to try for each config")
    parser.add_argument("--first-seed", type=int, default=200, help="the fixtures' are lower")
    add_binary_options(parser)
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    tallies = {precision: Tally() for precision in NEAR}
    for name in args.names or MIXTURES:
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            with tempfile.TemporaryDirectory() as directory:
                try_checkpoint(args, name, seed, Path(directory), tallies)

    heads = (
        "rows routed | near ties | flips | their widest margin | worst raw error | checkpoints pass"
    )
    print(f"| precision | {heads} |\n{'| --- ' * 7}|")
    for precision, tally in tallies.items():
        print(tally.row(precision))


if __name__ == "__main__":
    main()
