#!/usr/bin/env python3
"""Writes a checkpoint of a real shape, and runs `score` and `generate` on it as a user does.

    from_disk.py DIR [--shape llama-3.1-8b] [--device cuda]

Each command first gets a few requests, whose results are held to the float32 oracle's. The time to
the first result is the time to load, from files that the system still has in its cache. It then
gets many distinct text requests, which give its rate. Exits 1 outside a tolerance.
"""

import argparse
import gc
import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

import torch
import transformers
from gpu_check.passages import passage
from gpu_check.shapes import SHAPES, shape_config
from text_checkpoint import products, write_checkpoint

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/oracle"))
import reference
from compare import Mismatch, check, records
from make_continuations import continuation
from parity import add_binary_options
from reference import Json

# A token that leads the next by less than this log-probability may lose to it by rounding.
# tests/oracle/continuations.rs allows the same.
TIES = {"exact": 1e-3, "fast": 0.03}

# Gives the errors of some results in a precision as text, or raises Mismatch.
Judge = Callable[[list[Json], str], str]


@dataclass
class Run:
    checked: list[Json]
    loading_seconds: float
    rate: float


def send(pipe: IO[bytes], requests: list[Json]) -> None:
    pipe.write("".join(json.dumps(request) + "\n" for request in requests).encode())
    pipe.flush()


def run(command: list[str], checked: list[Json], timed: list[Json]) -> Run:
    """Feeds one process through a pipe, so that loading and the rate can be told apart."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        stdin, stdout = process.stdin, process.stdout
        assert stdin and stdout

        def ask(requests: list[Json]) -> tuple[list[bytes], list[float]]:
            """The results, and when each came."""
            threading.Thread(target=send, args=(stdin, requests), daemon=True).start()
            arrivals = [(stdout.readline(), time.perf_counter()) for _ in requests]
            return [line for line, _ in arrivals], [moment for _, moment in arrivals]

        first, warming = ask(checked)
        rest, arrivals = ask(timed) if all(first) else ([], [])
    if process.returncode:
        errors = (it["error"] for it in records(filter(None, first + rest)) if "error" in it)
        raise Mismatch(f"exit status {process.returncode}: {next(errors, 'see its message')}")
    return Run(records(first), warming[0] - started, len(timed) / (arrivals[-1] - warming[-1]))


def greedy_texts(model: Any, tokenizer: Any, question: Json, most: int) -> dict[str, str]:
    """For each precision, the oracle's answer up to its first tie."""
    messages = [{"role": "user", "content": question["prompt"]}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    answer = continuation(model, prompt, most)

    def before(tie: float) -> str:
        count = len(list(takewhile(lambda lead: lead >= tie, answer["leads"])))
        text = tokenizer.decode(answer["tokens"][:count], skip_special_tokens=True)
        # The next token may have completed a character.
        return (text if count == len(answer["tokens"]) else text.rstrip("\ufffd")).strip()

    return {precision: before(tie) for precision, tie in TIES.items()}


def check_answers(texts: list[dict[str, str]], answers: list[Json], precision: str) -> str:
    expected = [each[precision] for each in texts]
    if not any(expected):
        raise Mismatch("the oracle has no text to compare with")
    for text, answer in zip(expected, answers, strict=True):
        if not answer["response"].startswith(text):
            raise Mismatch(f"{answer['id']}: {answer['response']!r} does not start with {text!r}")
    return f"{len(expected)} answers repeat the oracle's {sum(map(len, expected))} characters"


def ask_oracle(
    args: argparse.Namespace, requests: list[Json], questions: list[Json]
) -> tuple[list[Json], list[dict[str, str]]]:
    torch.set_float32_matmul_precision("highest")  # some containers turn TF32 on
    model = reference.load_model(args.directory).to(args.peer_device or args.device)
    tokenizer = reference.load_tokenizer(args.directory, requests)
    scores = list(reference.score_requests(model, tokenizer, requests))
    return scores, [greedy_texts(model, tokenizer, it, args.new_tokens) for it in questions]


def free_device() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("directory", type=Path, metavar="DIR", help="where to write; 16 GB at the default shape")
    option("--shape", choices=SHAPES, default="llama-3.1-8b")
    add_binary_options(parser)
    option("--peer-device", help="where PyTorch runs (default: --device)")
    option("--checked", type=int, default=6, help="text requests that are held to the oracle")
    option("--passage", type=int, default=500, help="the tokens of one more such request")
    option("--requests", type=int, default=4096, help="how many `score` is timed on")
    option("--questions", type=int, default=1024, help="how many `generate` is timed on")
    option("--new-tokens", type=int, default=32)
    return parser.parse_args()


def main() -> None:
    args = arguments()
    transformers.logging.disable_progress_bar()
    config, few = shape_config(args.shape), args.checked
    write_checkpoint(config, args.directory, args.peer_device or args.device)
    free_device()
    requests = products(few + max(args.requests, args.questions))
    questions = [{key: it[key] for key in ("id", "prompt")} for it in requests]
    checked = [*requests[:few], passage(args.passage, config["vocab_size"])]
    scores, texts = ask_oracle(args, checked, questions[:few])
    free_device()

    def row(words: str, precision: str, judge: Judge) -> bool:
        command = [*args.gramlens, *words.split(), "--model", str(args.directory)]
        command += ["--device", args.device, "--precision", precision]
        work = checked, requests[few:][: args.requests]
        if words != "score":
            work = questions[:few], questions[few:][: args.questions]
        figures, agrees = " | ", False
        try:
            done = run(command, *work)
            figures = f"{done.loading_seconds:.1f} | {done.rate:.1f}"
            parity, agrees = judge(done.checked, precision), True
        except (Mismatch, BrokenPipeError) as fault:
            parity = f"**FAILED**: {fault}"
        print(f"| `{words}` | {precision} | {figures} | {parity} |", flush=True)
        return agrees

    print(f"A request has {scores[0]['token_count']} tokens, and six variants.\n")
    print("| command | precision | first result, s | results a second | against the oracle |")
    print("| --- " * 5 + "|", flush=True)
    judges: dict[str, Judge] = {
        "score": partial(check, scores),
        f"generate --max-tokens {args.new_tokens}": partial(check_answers, texts),
    }
    agreements = [row(words, it, judge) for words, judge in judges.items() for it in TIES]
    if not all(agreements):
        sys.exit(f"{agreements.count(False)} runs failed")


if __name__ == "__main__":
    main()
