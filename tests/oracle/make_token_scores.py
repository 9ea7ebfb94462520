#!/usr/bin/env python3
"""Stores what transformers gives for log_prob, per_token, spectrum and --perturb model.

    make_token_scores.py [CHECKPOINT...]

Each stored request gets its log_prob, for the tiny checkpoints and for SmolLM2-135M-Instruct. A
tiny checkpoint's first request also gets its tokens' values and its spectrum, at the first layer.
"""

import json
import sys
from collections.abc import Iterator
from os.path import commonprefix
from pathlib import Path
from typing import Any

import torch
from make_continuations import DATA, SMOLLM2, checkpoints
from reference import (
    JITTER,
    Json,
    activations,
    conversations,
    load_model,
    normalize,
    render,
    response_spans,
    token_sequences,
)
from seeded import write_lines
from transformers import AutoTokenizer

FILE = "token-scores.jsonl"
CAPITAL = {"prompt": "What is the capital of Chile?", "response": "The capital is Santiago."}


def rounded(values: torch.Tensor) -> Any:
    return values.double().round(decimals=6).tolist()


@torch.inference_mode()
def predictions(model: Any, tokens: list[int], span: slice) -> tuple[torch.Tensor, torch.Tensor]:
    """The log-probability and the entropy at each token of the span, but the sequence's first."""
    positions = [at for at in range(len(tokens))[span] if at > 0]
    logits = model(torch.tensor([tokens])).logits[0, [at - 1 for at in positions]].double()
    log_probs = logits.log_softmax(-1)
    own = log_probs[range(len(positions)), [tokens[at] for at in positions]]
    return own, torch.special.entr(log_probs.exp()).sum(-1)


def summary(prefix: str, log_probs: torch.Tensor, entropies: torch.Tensor) -> Json:
    if not len(log_probs):
        return {prefix + name: None for name in ("mean", "min", "entropy")}
    values = {"mean": log_probs.mean(), "min": log_probs.min(), "entropy": entropies.mean()}
    return {prefix + name: rounded(value) for name, value in values.items()}


def answer_spans(request: Json, tokenizer: Any) -> Iterator[slice]:
    """Among tokens, where the variants differ. In text, the tokens that overlap the answer."""
    if "tokens" in request:
        sequences: Any = token_sequences(request, tokenizer)
        start = len(commonprefix(sequences))
        after = len(commonprefix([tokens[start:][::-1] for tokens in sequences]))
        yield from (slice(start, len(tokens) - after) for tokens in sequences)
        return
    stand_ins = conversations({**request, "alternatives": ["\0"]})[1]
    before, rest = render(request, stand_ins, tokenizer).split("\0")
    for messages in conversations(request):
        text = render(request, messages, tokenizer)
        offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        inside = [
            at
            for at, (first, end) in enumerate(offsets["offset_mapping"])
            if end > len(before) and first < len(text) - len(rest)
        ]
        yield slice(inside[0], inside[-1] + 1)


def log_prob(model: Any, tokenizer: Any, request: Json) -> Json:
    sequences = token_sequences(request, tokenizer)
    response = predictions(model, sequences[0], response_spans(request, tokenizer)[0])
    record: Json = {"log_prob": summary("", *response)}
    if "variants" in request or "answer" in request and "tokens" not in request:
        pairs = zip(sequences, answer_spans(request, tokenizer), strict=True)
        answers = [summary("answer_", *predictions(model, *pair)) for pair in pairs]
        record["log_prob"] |= answers[0]
        means = [answer["answer_mean"] for answer in answers]
        if len(means) > 1:
            record["normalized"] = {"log_prob": normalize(means[0], means[1:])}
    return record


@torch.inference_mode()
def details(model: Any, request: Json) -> Json:
    tokens = request["tokens"]
    (first, *_), (diagonal, *_) = activations(model, tokens)
    states = first.double()
    gram = states @ states.T
    pivots = 2 * torch.linalg.cholesky(gram + (JITTER * gram.diag()).diag()).diag().log()
    attention = [[None]] * len(tokens)
    if diagonal is not None:
        attention = rounded(diagonal.double().log().mean(0)[:, None])
    start = request["response_start"]
    log_probs = [None] * start + rounded(predictions(model, tokens, slice(start, None))[0])
    columns = zip(tokens, rounded(pivots[:, None]), attention, log_probs, strict=True)
    names = ("token", "hidden_score", "attention_score", "log_prob")
    return {
        "per_token": [dict(zip(names, values, strict=True)) for values in columns],
        "spectrum": [rounded(torch.linalg.eigvalsh(gram).flip(0))],
    }


@torch.inference_mode()
def likeliest_words(model: Any, tokenizer: Any) -> Json:
    """For an answer of one token, the alternatives are the likeliest tokens in its place."""
    request = {**CAPITAL, "answer": "Santiago"}
    (span,) = answer_spans(request, tokenizer)
    assert span.stop == span.start + 1
    before = token_sequences(request, tokenizer)[0][: span.start]
    ranked = model(torch.tensor([before])).logits[0, -1].topk(9).indices
    return {**request, "likeliest": [tokenizer.decode(token).strip() for token in ranked]}


def read_requests(directory: Path) -> list[Json]:
    lines = (directory / "requests.jsonl").read_bytes().splitlines()
    return [json.loads(line, parse_float=str) for line in lines]


def main() -> None:
    for directory in checkpoints():
        model, requests = load_model(directory), read_requests(directory)
        records = [log_prob(model, None, request) for request in requests]
        records[0] |= details(model, requests[0])
        write_lines(directory / FILE, records)
    if sys.argv[1:]:
        return
    directory = DATA / "smollm2"
    model, tokenizer = load_model(SMOLLM2), AutoTokenizer.from_pretrained(SMOLLM2)
    write_lines(directory / FILE, (log_prob(model, tokenizer, r) for r in read_requests(directory)))
    write_lines(directory / "alternatives.jsonl", [likeliest_words(model, tokenizer)])


if __name__ == "__main__":
    main()
