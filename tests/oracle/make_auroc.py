#!/usr/bin/env python3
"""Writes tests/data/auroc.jsonl: scores, labels and weights, and scikit-learn's AUROC of them.

Needs scikit-learn; the stored file is from 1.9.1.
"""

import json
import random
from collections.abc import Callable
from pathlib import Path

from sklearn.metrics import roc_auc_score

OUTPUT = Path(__file__).parents[1] / "data/auroc.jsonl"
COUNT = 60

# A name, the share of wrong answers, and the score for a noisy sign of a wrong answer.
CASES: list[tuple[str, float, Callable[[float], float]]] = [
    ("no ties", 0.5, lambda sign: round(sign, 6)),
    ("many ties", 0.5, lambda sign: round(sign)),
    ("two scores", 0.3, lambda sign: sign > 0.5),
    ("one score", 0.5, lambda sign: 0.25),
    ("zeros of both signs", 0.5, lambda sign: round(sign / 3, 0)),
    ("apart by less than f32 resolves", 0.5, lambda sign: 1 + 1e-12 * sign),
    ("reversed", 0.5, lambda sign: round(-sign, 1)),
    ("few right", 0.9, lambda sign: round(sign, 1)),
]


def main() -> None:
    rng = random.Random(0)
    with OUTPUT.open("w") as file:
        for name, share, score in CASES:
            wrong = [rng.random() < share for _ in range(COUNT)]
            scores = [float(score(rng.gauss(label, 1))) for label in wrong]
            weights = [rng.randrange(4) for _ in wrong]
            case = {
                "name": name,
                "auroc": roc_auc_score(wrong, scores),
                "weighted_auroc": roc_auc_score(wrong, scores, sample_weight=weights),
                "scores": scores,
                "wrong": wrong,
                "weights": weights,
            }
            print(json.dumps(case, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main()
