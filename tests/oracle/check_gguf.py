#!/usr/bin/env python3
"""Checks `gramlens score` on real GGUF files, in both precisions. Exits 1 outside the tolerance.

    check_gguf.py LLAMA_CPP MODEL.gguf... [--gramlens COMMAND] [--requests FILE]

The oracle is transformers with the weights that gguf-py dequantises, on the token ids that
llama-tokenize gives. gramlens gets the requests as text, and also as those ids: the two must have
the same results to the last digit.

LLAMA_CPP is a built checkout. Needs torch, transformers, accelerate and gguf.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import torch
from compare import STATISTICS, Mismatch, check, records
from llama_cpp_tools import LlamaCpp
from reference import Json, conversations, render, score_requests
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[2]


def as_tokens(tools: LlamaCpp, model: Path, requests: list[Json]) -> list[Json]:
    """transformers renders the file's template, and llama.cpp tokenizes the text."""
    tokenizer = AutoTokenizer.from_pretrained(model.parent, gguf_file=model.name)
    added, bare = (tools.tokenize(model, "a", adds_bos)[:1] for adds_bos in (True, False))
    bos = added if added != bare else []

    def tokenize(text: str) -> list[int]:
        """As in llama.cpp's chat, a BOS that the file adds takes the place of the template's."""
        ids = tools.tokenize(model, text, adds_bos=False)
        return ids if ids[:1] == bos else bos + ids

    tokenized = []
    for number, request in enumerate(requests, 1):
        texts = [render(request, messages, tokenizer) for messages in conversations(request)]
        tokens, *variants = map(tokenize, texts)
        record = {"id": request.get("id", number), "tokens": tokens, "response_start": 1}
        tokenized.append(record | ({"variants": variants} if variants else {}))
    return tokenized


def score(command: str, model: Path, lines: str, precision: str) -> list[Json]:
    arguments = [command, "score", "--model", str(model), "--precision", precision, "-"]
    done = subprocess.run(arguments, input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return records(done.stdout.splitlines())


def check_model(tools: LlamaCpp, model: Path, lines: str, command: str) -> None:
    """The lines are requests with text."""
    tokenized = as_tokens(
        tools, model, [json.loads(it, parse_float=str) for it in lines.splitlines()]
    )
    token_lines = "".join(json.dumps(request) + "\n" for request in tokenized)
    oracle = AutoModelForCausalLM.from_pretrained(
        model.parent, gguf_file=model.name, dtype=torch.float32, attn_implementation="eager"
    )
    expected = list(score_requests(oracle, None, tokenized))
    of_tokens = {it: score(command, model, token_lines, it) for it in ("exact", "fast")}
    for precision, actual in of_tokens.items():
        print(f"{model.name}, {precision}: {check(expected, actual, precision)}", flush=True)

    of_text = score(command, model, lines, "exact")
    for text, tokens in zip(of_text, of_tokens["exact"], strict=True):
        if any(text.get(key) != tokens.get(key) for key in (*STATISTICS, "normalized")):
            raise Mismatch(f"{text['id']}: the text does not have llama.cpp's token ids")
    sequences = [it for r in tokenized for it in (r["tokens"], *r.get("variants", []))]
    print(f"{model.name}: {len(sequences)} texts have llama.cpp's {sum(map(len, sequences))} ids")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--gramlens", default=str(ROOT / "target/release/gramlens"))
    parser.add_argument("--requests", type=Path, default=ROOT / "tests/data/smollm2/requests.jsonl")
    args = parser.parse_args()
    tools, requests = LlamaCpp(args.checkout), args.requests.read_text(encoding="utf-8")
    lines = "".join(it for it in requests.splitlines(True) if "tokens" not in json.loads(it))
    try:
        for model in args.models:
            check_model(tools, model.resolve(), lines, args.gramlens)
    except Mismatch as mismatch:
        sys.exit(str(mismatch))


if __name__ == "__main__":
    main()
