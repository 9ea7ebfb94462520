#!/usr/bin/env python3
"""Measures what an answer's risk gains from other inputs than one layer's last state.

    benches/risk_inputs.py ANSWERS STATES [--other ANSWERS STATES] [--lookback MODEL]

ANSWERS are labelled records of `gramlens generate`, and STATES what `score --save-states` saved of
them. Each input gets a logistic regression, whose logit is combined with the log-probabilities.
The AUROCs are out of fold, and with --other also on a second set, by the probes of the first.
It needs scikit-learn, and for --lookback PyTorch and transformers.
"""

import argparse
import json
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

Array = Any
# The variance of a logit under the prior on the weights.
PRIOR = 3.0
RESAMPLES = 500


class Answers(NamedTuple):
    records: list[dict[str, Any]]
    wrong: Array
    groups: Array
    log_probs: Array
    # Each input has a row for each record. Its name is a pooling and a block.
    inputs: dict[tuple[str, int], Array]


def read(answers: str, states: str) -> Answers:
    with open(answers, encoding="utf-8") as lines:
        records = [json.loads(line) for line in lines]
    file = safe_open(states, "numpy")
    spans = file.get_tensor("offsets")[:-1, None] + file.get_tensor("response")
    kept = [at for at, it in enumerate(records) if "correct" in it and np.ptp(spans[at])]
    records, spans = [records[at] for at in kept], spans[kept].tolist()

    def rows(name: str) -> list[Array]:
        return [file.get_slice(name)[start:end] for start, end in spans]

    inputs = {}
    for name in (it for it in file.keys() if it.startswith("block:")):  # noqa: SIM118
        own, block = rows(name), int(name.removeprefix("block:"))
        inputs["last", block] = np.stack([it[-1] for it in own])
        inputs["mean", block] = np.stack([it.mean(0) for it in own])
    pairs = zip(rows("log_prob"), rows("entropy"), strict=True)
    log_probs = np.array([[it.mean(), it.min(), entropy.mean()] for it, entropy in pairs])
    names = [it.get("context") or it["question_id"] for it in records]
    wrong = np.array([not it["correct"] for it in records])
    return Answers(records, wrong, np.unique(names, return_inverse=True)[1], log_probs, inputs)


def lookback(name: str, records: list[dict[str, Any]]) -> Array:
    """Gives each head's share of attention on the passage, as a mean over the response's tokens."""
    import torch
    from transformers import AutoModel, AutoTokenizer, DynamicCache

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModel.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    cache, shares = DynamicCache(), []
    earlier: list[int] = []
    for record in records:
        text = tokenizer.apply_chat_template(record["messages"], tokenize=False)
        encoding = tokenizer(text, add_special_tokens=False)
        passage, response = (
            [encoding.char_to_token(text.rindex(it) + at) for at in (0, len(it) - 1)]
            for it in (record["context"].strip(), record["response"].strip())
        )
        tokens = encoding.input_ids[: response[1] + 1]
        # Consecutive questions are mostly about one passage, which is then computed once.
        shared = sum(takewhile(bool, map(eq, earlier, tokens[: response[0]])))
        if shared < len(earlier):
            cache.crop(shared - len(earlier))
        with torch.inference_mode():
            new = torch.tensor([tokens[shared:]])
            maps = torch.cat(model(new, past_key_values=cache, output_attentions=True).attentions)
        own = maps[:, :, response[0] - shared :, passage[0] : passage[1] + 1]
        shares.append(own.sum(3).mean(2).flatten().numpy())
        earlier = tokens
    return np.stack(shares)


def logits(x: Array, answers: Answers, other_x: Array | None, c: float) -> tuple[Array, Array]:
    """Gives the out-of-fold logits, and those of the other set."""
    model = make_pipeline(StandardScaler(), LogisticRegression(C=c, max_iter=1000))
    folds = GroupKFold(5, shuffle=True, random_state=0).split(x, groups=answers.groups)
    own = cross_val_predict(model, x, answers.wrong, cv=folds, method="decision_function")
    return own, np.zeros(0) if other_x is None else model.fit(x, answers.wrong).decision_function(
        other_x
    )


def gain(answers: Answers, risks: Array, baseline: Array) -> str:
    """Gives the AUROC, and its lead over the baseline with a 95 % bootstrap interval."""
    rng, count = np.random.default_rng(0), answers.groups.max() + 1

    def lead(weights: Array) -> float:
        own, base = (
            roc_auc_score(answers.wrong, it, sample_weight=weights) for it in (risks, baseline)
        )
        return own - base

    draws = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES)
    )
    low, high = np.quantile([lead(it[answers.groups]) for it in draws], [0.025, 0.975])
    return (
        f"{roc_auc_score(answers.wrong, risks):.3f} ({lead(None):+.3f}, {low:+.3f} to {high:+.3f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2)
    parser.add_argument("--other", nargs=2)
    parser.add_argument("--lookback", metavar="MODEL")
    given = parser.parse_args()
    sets = [read(*files) for files in (given.files, given.other) if files]
    first, other = sets[0], sets[1] if given.other else None
    if given.lookback:
        for answers in sets:
            answers.inputs["lookback", 0] = lookback(given.lookback, answers.records)
    fits = {
        key: logits(x, first, other and other.inputs[key], PRIOR / x.shape[1])
        for key, x in first.inputs.items()
    }

    def of(*poolings: str) -> list[tuple[str, int]]:
        return [key for key in fits if key[0] in poolings]

    # The baseline gets the best layer in hindsight, which favours it.
    best = max(of("last"), key=lambda key: roc_auc_score(first.wrong, fits[key][0]))
    # The logits of an inner list are averaged, and each mean joins the log-probabilities.
    ideas = {
        f"the last state at block {best[1]}": [[best]],
        "no states": [],
        "the last states of all blocks": [of("last")],
        "the mean of the answer's states": [[("mean", best[1])]],
        "both, at all blocks": [of("last"), of("mean")],
    }
    if given.lookback:
        ideas |= {
            "lookback": [of("lookback")],
            "lookback and the last state": [of("lookback"), [best]],
        }
    baselines = None
    for name, groups in ideas.items():
        columns = [
            np.column_stack(
                [it.log_probs, *(np.mean([fits[key][at] for key in keys], 0) for keys in groups)]
            )
            for at, it in enumerate(sets)
        ]
        risks = logits(columns[0], first, columns[1] if other else None, 1.0)
        baselines = baselines or risks
        print(name, *map(gain, sets, risks, baselines), sep=" | ", flush=True)
    lengths = (roc_auc_score(it.wrong, [len(own["response"]) for own in it.records]) for it in sets)
    print("the response's length alone", *(f"{it:.3f}" for it in lengths), sep=" | ")


if __name__ == "__main__":
    main()
