#!/usr/bin/env python3
"""What a probe of the 16-bit weights loses on quantised copies, and what recalibrating brings back.

    quantised_probe.py QUESTIONS.jsonl FOLDER --model ID COPY.gguf...

The first questions train the probe on the model's own answers, the next ones are the pool that
recalibration draws its labels from, and the rest are held out. Every step's output stays in FOLDER,
and a step whose output is there does not run again. The tables are printed as Markdown.
"""

import argparse
import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

TRAINING, POOL = 1600, 600
LABELS, DRAWS = (50, 200), 10
RESAMPLES, BINS = 2000, 10

Json = dict[str, Any]
# A figure is computed from risks, and from whether each answer is wrong.
Figure = Callable[[np.ndarray, np.ndarray], float]


def auroc(risks: np.ndarray, wrong: np.ndarray) -> float:
    right = np.sort(risks[~wrong])
    below = sum(np.searchsorted(right, risks[wrong], side).sum() for side in ("left", "right"))
    return float(below / (2 * len(right) * wrong.sum()))


def brier(risks: np.ndarray, wrong: np.ndarray) -> float:
    return float(np.mean((risks - wrong) ** 2))


def ece(risks: np.ndarray, wrong: np.ndarray) -> float:
    """The expected calibration error, in bins of equally many answers."""
    bins = np.array_split((risks - wrong)[np.argsort(risks)], BINS)
    return float(sum(abs(errors.sum()) for errors in bins) / len(risks))


def excess(risks: np.ndarray, wrong: np.ndarray) -> float:
    """By how much the mean risk is above the share of wrong answers."""
    return float(np.mean(risks - wrong))


@dataclass
class Outcome:
    """The held-out answers of one model. `risks` has a row for each probe that judged them."""

    risks: np.ndarray
    wrong: np.ndarray

    def mean(self, figure: Figure, chosen: np.ndarray) -> float:
        return float(np.mean([figure(row[chosen], self.wrong[chosen]) for row in self.risks]))


@dataclass
class Study:
    gramlens: str
    folder: Path

    def run(self, command: str, model: str, source: Path, name: str, *options: str | Path) -> Path:
        output = self.folder / name
        if not output.exists():
            partial = output.with_stem("partial")
            words: list[str | Path] = [self.gramlens, command, source, "--model", model]
            words += ["--precision", "fast", "--device", "cpu", "-o", partial, *options]
            subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
            partial.rename(output)
        return output

    def write(self, name: str, records: list[Json]) -> Path:
        path = self.folder / name
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path


def read(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def calibration(probe: Path) -> Json:
    with safe_open(probe, "numpy") as file:
        return dict(json.loads(file.metadata()["gramlens_probe"])["calibration"])


def recalibrated(risks: np.ndarray, old: Json, new: Json) -> np.ndarray:
    """Gives the risks of the same logits under another calibration, as docs/probe-file.md does."""
    logits = (np.log(risks / (1 - risks)) - old["intercept"]) / old["slope"]
    return np.asarray(1 / (1 + np.exp(-(new["slope"] * logits + new["intercept"]))))


def cell(figure: Figure, outcome: Outcome, baseline: Outcome | None, digits: int) -> str:
    """Gives a figure with its 95 % interval, or with its paired difference from a baseline."""

    def value(chosen: np.ndarray) -> float:
        return outcome.mean(figure, chosen) - (baseline.mean(figure, chosen) if baseline else 0)

    everything = np.arange(len(outcome.wrong))
    resamples = np.random.default_rng(0).choice(everything, (RESAMPLES, len(everything)))
    low, high = np.quantile([value(chosen) for chosen in resamples], [0.025, 0.975])
    own = f"{outcome.mean(figure, everything):.{digits}f}"
    if baseline is None:
        return f"{own} ({low:.{digits}f} to {high:.{digits}f})"
    return f"{own}, {value(everything):+.{digits}f} ({low:+.{digits}f} to {high:+.{digits}f})"


def print_row(name: str, outcome: Outcome, baseline: Outcome | None) -> None:
    figures = ((auroc, 3), (brier, 4), (ece, 3), (excess, 3))
    cells = [cell(figure, outcome, baseline, digits) for figure, digits in figures]
    print(f"| {name} | {1 - outcome.wrong.mean():.3f} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("copies", nargs="*")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--gramlens", default="gramlens")
    args = parser.parse_intermixed_args()
    args.folder.mkdir(exist_ok=True)
    study, questions = Study(args.gramlens, args.folder), read(args.questions)

    training = study.write("training.jsonl", questions[:TRAINING])
    labelled = study.run("generate", args.model, training, "training-answers.jsonl")
    probe = study.run("train", args.model, labelled, "probe.safetensors")
    rest = study.write("rest.jsonl", questions[TRAINING:])
    models = {"16 bits": args.model} | {Path(copy).stem: copy for copy in args.copies}
    answers = {
        name: read(study.run("generate", model, rest, f"{name}.jsonl", "--probe", probe))
        for name, model in models.items()
    }

    def is_usable(record: Json) -> bool:
        return "correct" in record and record["risk"] is not None and not record["seen_in_training"]

    held_out = [
        at
        for at in range(POOL, len(questions) - TRAINING)
        if all(is_usable(records[at]) for records in answers.values())
    ]

    def outcome(records: list[Json]) -> Outcome:
        risks = np.array([[record["risk"] for record in records]])
        return Outcome(risks, np.array([not record["correct"] for record in records]))

    print(f"{len(held_out)} held-out questions\n")
    print(
        "| answers and states | right | AUROC | Brier | ECE | excess risk |\n" + "| --- " * 6 + "|"
    )
    original = [answers["16 bits"][at] for at in held_out]
    print_row("16 bits", outcome(original), None)
    same = study.write("held-out.jsonl", original)
    for name, model in list(models.items())[1:]:
        options = ("--probe", probe, "--statistics", "none")
        scored = read(study.run("score", model, same, f"{name}-scores.jsonl", *options))
        print_row(f"{name}, reading the 16-bit answers", outcome(scored), outcome(original))
        own = outcome([answers[name][at] for at in held_out])
        print_row(f"{name}, its own answers", own, outcome(original))
        pool = [record for record in answers[name][:POOL] if is_usable(record)]
        for count in LABELS:
            rows = []
            for draw in range(DRAWS):
                chosen = np.random.default_rng(draw).permutation(len(pool))[:count]
                labels = study.write("labels.jsonl", [pool[at] for at in chosen])
                file = f"{name}-{count}-{draw}.safetensors"
                new = study.run("train", model, labels, file, "--recalibrate", probe)
                rows.append(recalibrated(own.risks[0], calibration(probe), calibration(new)))
            print_row(f"{name}, after {count} labels", Outcome(np.array(rows), own.wrong), own)


if __name__ == "__main__":
    main()
