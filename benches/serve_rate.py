#!/usr/bin/env python3
"""Times `gramlens serve` with a probe beside `gramlens generate` and llama.cpp's server.

    benches/serve_rate.py --llama "llama-server -m model-f16.gguf" [--precision fast]

Each gets the same greedy chats, in turn, with a new process for each round. A rate counts generated
tokens over the whole time, prompts included and loading left out. `generate` gets all the chats at
once, so its batches are larger than the clients can make a server's. A ratio is the median of the
rounds' ratios.
"""

import argparse
import http.client
import json
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/oracle"))
from parity import add_binary_options
from servers import running

TOPICS = "rivers volcanoes bread chess bees glass tides maps clocks salt wool kites".split()  # noqa: SIM905
FORMS = [
    "Explain {} to a child.",
    "Write a short history of {}.",
    "What do most people get wrong about {}?",
    "Tell a story about {}.",
    "List five facts about {}.",
    "Why do people study {}?",
    "Write a letter to a friend about {}.",
    "How have {} changed the world?",
]
CHATS = [[{"role": "user", "content": form.format(it)}] for form in FORMS for it in TOPICS]


class Reply(NamedTuple):
    text: str
    tokens: int
    first_token_seconds: float
    seconds: float


def ask(port: int, messages: list[dict[str, str]], max_tokens: int) -> Reply:
    """Streams one answer. It reads the events only afterwards, to leave the cores to the server."""
    call = {"messages": messages, "temperature": 0, "max_tokens": max_tokens, "stream": True}
    body = json.dumps(call | {"stream_options": {"include_usage": True}})
    connection, start = http.client.HTTPConnection("127.0.0.1", port), time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    lines = [(time.perf_counter() - start, line) for line in connection.getresponse()]
    connection.close()
    chunks = [(at, json.loads(line[6:])) for at, line in lines if line.startswith(b"data: {")]
    deltas = [(at, it["delta"].get("content")) for at, chunk in chunks for it in chunk["choices"]]
    said = [(at, text) for at, text in deltas if text]
    tokens = chunks[-1][1]["usage"]["completion_tokens"]
    return Reply("".join(text for _, text in said), tokens, said[0][0], lines[-1][0])


def measure(command: list[str], args: argparse.Namespace) -> tuple[dict[str, float], list[Reply]]:
    with running(command) as server, ThreadPoolExecutor(args.clients) as pool:
        ask(server.port, [{"role": "user", "content": "Hello"}], 4)
        start = time.perf_counter()
        replies = list(pool.map(lambda it: ask(server.port, it, args.max_tokens), CHATS))
        seconds = time.perf_counter() - start
        stories = [
            [{"role": "user", "content": f"Tell a long story of {it}."}] for it in TOPICS[:3]
        ]
        alone = [ask(server.port, it, 96) for it in stories]
    decoding = sum(it.seconds - it.first_token_seconds for it in alone)
    figures = {
        "tokens a second": sum(it.tokens for it in replies) / seconds,
        "ms to the first token": 1000 * median(it.first_token_seconds for it in replies),
        "tokens a second alone": sum(it.tokens - 1 for it in alone) / decoding,
        "ms to the first token alone": 1000 * median(it.first_token_seconds for it in alone),
    }
    return figures, replies


def generate(command: list[str], chats: list[list[dict[str, str]]]) -> tuple[float, list[str]]:
    lines, start = "".join(json.dumps({"messages": it}) + "\n" for it in chats), time.perf_counter()
    done = subprocess.run(command, input=lines, capture_output=True, check=True, text=True)
    seconds = time.perf_counter() - start
    return seconds, [json.loads(line)["response"] for line in done.stdout.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=shlex.split, required=True, metavar="COMMAND")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--probe", default="starter")
    parser.add_argument("--precision", default="fast")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    add_binary_options(parser)
    args = parser.parse_args()
    ours = ["--model", args.model, "--probe", args.probe, "--device", args.device]
    ours += ["--precision", args.precision]
    batch = [*args.gramlens, "generate", *ours, "--max-tokens", str(args.max_tokens)]
    slots = ["--parallel", str(args.clients), "--ctx-size", str(256 * args.clients)]

    rounds: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(args.rounds):
        peer, _ = measure([*args.llama, "--host", "127.0.0.1", *slots], args)
        own, replies = measure([*args.gramlens, "serve", *ours], args)
        seconds, texts = generate(batch, CHATS)
        if args.device == "cpu" and texts != [it.text for it in replies]:
            sys.exit("serve and generate give different answers")
        rate = sum(it.tokens for it in replies) / (seconds - generate(batch, [])[0])
        results = {"serve": own, "generate": {"tokens a second": rate}, "llama-server": peer}
        print(json.dumps(results), file=sys.stderr)
        for name, figures in results.items():
            for figure, value in figures.items():
                rounds[figure, name].append(value)

    for (figure, name), values in sorted(rounds.items()):
        ratios = [a / b for a, b in zip(rounds[figure, "serve"], values, strict=True)]
        ratio = (
            f"serve has {median(ratios):.2f} times that ({min(ratios):.2f} to {max(ratios):.2f})"
        )
        print(f"{figure:28} {name:13} {median(values):7.1f}  {'' if name == 'serve' else ratio}")


if __name__ == "__main__":
    main()
