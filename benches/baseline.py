#!/usr/bin/env python3
"""The same job in PyTorch, three ways: the peers that gramlens is timed against.

  loop     one variant at a time, as research code does it
  batched  all variants of several requests in one right-padded batch
  packed   each request's variants share their prefix through a tree mask: an expert's best

    baseline.py MODEL requests.jsonl --mode packed [--device cuda] [--dtype float32]

MODEL is a directory, a hub id, or a shape of `gramlens bench --shape` for random weights.
Prints requests per second, without model loading and tokenization.
"""

import argparse
import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
from gpu_check.shapes import SHAPES, shape_config
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/oracle"))
import reference
from reference import JITTER, STATISTICS, Json, decoder_blocks, length_warnings

MODES = ("loop", "batched", "packed")
DTYPES = ("bfloat16", "float32")

Sequences = list[list[int]]


def forward(model: Any, **inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Gram matrices [batch, layer, row, row] and mean log diagonals [batch, layer, row]."""
    grams, diagonals = [], []

    def on_block(_module: Any, _input: Any, out: Any) -> None:
        hidden = (out[0] if isinstance(out, tuple) else out).double()
        grams.append(hidden @ hidden.mT)

    def on_attention(_module: Any, _input: Any, out: Any) -> None:
        diagonals.append(out[1].diagonal(dim1=2, dim2=3).double().log().mean(1))

    blocks = decoder_blocks(model)
    hooks = [block.register_forward_hook(on_block) for block in blocks]
    hooks += [block.self_attn.register_forward_hook(on_attention) for block in blocks]
    model.model(**{name: x.to(model.device) for name, x in inputs.items()}, use_cache=False)
    for hook in hooks:
        hook.remove()
    return torch.stack(grams, 1), torch.stack(diagonals, 1)


def statistics(parts: list[tuple[torch.Tensor, torch.Tensor]]) -> torch.Tensor:
    """[sequence, statistic, layer], with one batched factorization for each sequence length."""
    results: dict[int, torch.Tensor] = {}
    for length in {diagonal.shape[-1] for _, diagonal in parts}:
        chosen = [i for i, (_, diagonal) in enumerate(parts) if diagonal.shape[-1] == length]
        gram = torch.stack([parts[i][0] for i in chosen])
        norms = gram.diagonal(dim1=2, dim2=3)
        factor = torch.linalg.cholesky_ex(gram + (JITTER * norms).diag_embed()).L
        shares = torch.linalg.eigvalsh(gram).clamp(min=0) / norms.sum(2, keepdim=True)
        scores = (
            2 * factor.diagonal(dim1=2, dim2=3).log().mean(2),
            torch.special.entr(shares).sum(2),
            torch.stack([parts[i][1] for i in chosen]).mean(2),
        )
        results.update(zip(chosen, torch.stack(scores, 1), strict=True))
    return torch.stack([results[i] for i in range(len(parts))])


def run_padded(model: Any, sequences: Sequences) -> torch.Tensor:
    tokens = pad_sequence([torch.tensor(s) for s in sequences], batch_first=True)
    grams, diagonals = forward(model, input_ids=tokens)
    lengths = enumerate(map(len, sequences))
    return statistics([(grams[i, :, :m, :m], diagonals[i, :, :m]) for i, m in lengths])


def pack(sequences: Sequences) -> tuple[list[int], Sequences]:
    """One row of tokens with the common prefix once, and each sequence's path through it."""
    prefix = list(os.path.commonprefix(sequences))
    row, paths = prefix.copy(), []
    for sequence in sequences:
        suffix = sequence[len(prefix) :]
        paths.append([*range(len(prefix)), *range(len(row), len(row) + len(suffix))])
        row += suffix
    return row, paths


def run_packed(model: Any, requests: list[Sequences]) -> torch.Tensor:
    packed = [pack(sequences) for sequences in requests]
    tokens = pad_sequence([torch.tensor(row) for row, _ in packed], batch_first=True)
    paths = [(i, torch.tensor(path)) for i, (_, own) in enumerate(packed) for path in own]
    positions = torch.zeros_like(tokens)
    visible = torch.eye(tokens.shape[1], dtype=torch.bool).repeat(len(packed), 1, 1)
    for i, path in paths:
        positions[i, path] = torch.arange(len(path))
        visible[i, path[:, None], path] = True
    mask = torch.where(visible.tril(), 0.0, -torch.inf).to(model.dtype)[:, None]
    grams, diagonals = forward(model, input_ids=tokens, position_ids=positions, attention_mask=mask)
    paths = [(i, path.to(model.device)) for i, path in paths]
    return statistics([(grams[i][:, p[:, None], p], diagonals[i][:, p]) for i, p in paths])


@torch.inference_mode()
def score(model: Any, requests: list[Sequences], mode: str) -> list[Json]:
    flat = [sequence for sequences in requests for sequence in sequences]
    if mode == "loop":
        scores = torch.cat([run_padded(model, [sequence]) for sequence in flat])
    else:
        scores = run_padded(model, flat) if mode == "batched" else run_packed(model, requests)
    records = []
    by_request = scores.cpu().split([len(sequences) for sequences in requests])
    for sequences, own in zip(requests, by_request, strict=True):
        record: Json = {"token_count": len(sequences[0])}
        record.update(zip(STATISTICS, own[0].tolist(), strict=True))
        if len(own) > 1:
            z = (own[0] - own[1:].mean(0)) / own[1:].std(0, correction=0)
            record["normalized"] = dict(zip(STATISTICS, z.tolist(), strict=True))
        records.append({**record, "warnings": length_warnings(sequences)})
    return records


def load_model(name: str, dtype: str, device: str) -> Any:
    if name not in SHAPES:
        return reference.load_model(name, getattr(torch, dtype)).to(device)
    config = AutoConfig.for_model(**shape_config(name))
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(
            config, dtype=getattr(torch, dtype), attn_implementation="eager"
        ).eval()


def read_requests(path: Path, model: str) -> tuple[list[Json], list[Sequences]]:
    """The requests, and the token sequences of each."""
    lines = path.read_bytes().splitlines()
    requests = [json.loads(line, parse_float=str) for line in lines]
    tokenizer = reference.load_tokenizer(model, requests)
    return requests, [reference.token_sequences(request, tokenizer) for request in requests]


def measure(
    model: Any, work: list[Sequences], mode: str, batch: int, seconds: float = math.inf
) -> tuple[float, list[Json]]:
    """Requests a second when warm, and the results. No batch is begun after `seconds`."""
    score(model, work[:batch], mode)
    records: list[Json] = []
    start = time.perf_counter()
    for first in range(0, len(work), batch):
        records += score(model, work[first : first + batch], mode)  # waits for the device
        if time.perf_counter() - start > seconds:
            break
    return len(records) / (time.perf_counter() - start), records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("requests", type=Path)
    parser.add_argument("--mode", choices=MODES, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=DTYPES, default="bfloat16")
    parser.add_argument("--batch", type=int, default=8, help="requests in a batch")
    parser.add_argument("--output", type=argparse.FileType("w"), help="write the scores here")
    args = parser.parse_args()
    requests, work = read_requests(args.requests, args.model)
    model = load_model(args.model, args.dtype, args.device)
    rate, records = measure(model, work, args.mode, args.batch)
    if args.output:
        for number, (request, record) in enumerate(zip(requests, records, strict=True), 1):
            print(json.dumps({"id": request.get("id", number), **record}), file=args.output)
    print(json.dumps({"mode": args.mode, "dtype": args.dtype, "requests_per_second": rate}))


if __name__ == "__main__":
    main()
