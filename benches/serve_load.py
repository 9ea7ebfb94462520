#!/usr/bin/env python3
"""Loads `gramlens serve` with clients that send good, bad and oversized requests, and hang up.

    benches/serve_load.py [--clients 200] [--seconds 600]

It starts the server itself. A good request that waits must get what `generate` gives, risks
included, or else a 429. At the end nothing may be left in the queue, and the resident memory of the
last third of the run may exceed that of the middle third by at most 5 %.
"""

import argparse
import http.client
import json
import random
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/oracle"))
from parity import add_binary_options
from servers import running

QUESTIONS = Path(__file__).resolve().parents[1] / "examples/questions.jsonl"
MAX_TOKENS = 12
COMPARED = ("risk", "token_risks", "sentence_risks")
OVERSIZED = b" " * (5 << 20)
BAD = [
    b'{"messages": [',
    b'{"messages": [{"role": "user", "content": "Hi"}], "frequency_penalty": 1}',
    b'{"messages": [{"role": "user"}]}',
    json.dumps({"messages": [{"role": "user", "content": "too long " * 20_000}]}).encode(),
]
KINDS = {"good": 10, "bad": 2, "oversized": 1, "hangs up": 5, "hangs up while sending": 1}

Json = dict[str, Any]


def is_right(body: bytes, is_streamed: bool, expected: Json) -> bool:
    if is_streamed:
        events = [json.loads(it[6:]) for it in body.splitlines() if it.startswith(b"data: {")]
        choices = [event["choices"][0] for event in events]
        text = "".join(it["delta"].get("content", "") for it in choices)
    else:
        choices = json.loads(body)["choices"]
        text = choices[0]["message"]["content"]
    risks = choices[-1]["gramlens"]
    return text == expected["response"] and all(risks[key] == expected[key] for key in COMPARED)


def outcome(port: int, kind: str, expected: Json, rng: random.Random) -> str:
    """Sends one request of this kind, and says what came of it."""
    is_streamed = rng.random() < 0.5
    call = {"messages": expected["messages"][:-1], "temperature": 0, "stream": is_streamed}
    body = json.dumps(call | {"max_tokens": MAX_TOKENS}).encode()
    if kind == "hangs up":
        # Its prompt is new to the cache, and its answer could go on to the model's limit.
        messages = [{"role": "user", "content": f"Tell the long story of {rng.getrandbits(32)}."}]
        body = json.dumps(call | {"messages": messages, "n": rng.randint(1, 2)}).encode()
    body = {"bad": rng.choice(BAD), "oversized": OVERSIZED}.get(kind, body)
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        headers = {"Content-Length": str(len(body))}
        sent = body[:-9] if kind == "hangs up while sending" else body
        connection.request("POST", "/v1/chat/completions", sent, headers)
        if kind.startswith("hangs up"):
            time.sleep(rng.uniform(0, 12))
            return "left"
        response = connection.getresponse()
        whole = response.read()
    if response.status == 200:
        return "right" if is_right(whole, is_streamed, expected) else "wrong"
    return str(response.status)


def client(port: int, seed: int, records: list[Json], end: float) -> Counter[tuple[str, str]]:
    rng, outcomes = random.Random(seed), Counter[tuple[str, str]]()
    while time.monotonic() < end:
        [kind] = rng.choices(list(KINDS), list(KINDS.values()))
        try:
            outcomes[kind, outcome(port, kind, rng.choice(records), rng)] += 1
        except (OSError, http.client.HTTPException) as error:
            outcomes[kind, type(error).__name__] += 1
        time.sleep(rng.uniform(0, 2))
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--probe", default="starter")
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--max-queue", default="160", help="fewer than the clients, to see 429s")
    add_binary_options(parser)
    args = parser.parse_args()
    model = ["--model", args.model, "--probe", args.probe, "--device", args.device]
    model += ["--precision", "fast"]
    questions = (json.loads(line)["question"] for line in QUESTIONS.read_text().splitlines())
    generated = subprocess.run(
        [*args.gramlens, "generate", *model, "--max-tokens", str(MAX_TOKENS)],
        input="".join(json.dumps({"prompt": it}) + "\n" for it in questions).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    records = [json.loads(line) for line in generated.stdout.splitlines()]

    command = [*args.gramlens, "serve", *model, "--max-queue", args.max_queue]
    with running(command) as server, ThreadPoolExecutor(args.clients) as pool:
        end, memory = time.monotonic() + args.seconds, []
        clients = [pool.submit(client, server.port, it, records, end) for it in range(args.clients)]
        while time.monotonic() < end:
            memory.append(server.resident_mib())
            time.sleep(1)
        outcomes = sum((it.result() for it in clients), Counter[tuple[str, str]]())
        time.sleep(1)
        queued = server.metric("gramlens_queued")

    allowed = {"good": ("right", "429"), "bad": ("400", "429"), "oversized": ("413",)}
    faults = [it for it in outcomes if it[1] not in allowed.get(it[0], ("left",))]
    for (kind, result), count in sorted(outcomes.items()):
        print(f"{kind:24} {result:8} {count:6}")
    peaks = [max(memory[len(memory) * at // 3 : len(memory) * (at + 1) // 3]) for at in range(3)]
    print("peak resident MiB in each third:", *(f"{it:.0f}" for it in peaks))
    if faults or queued or peaks[2] > 1.05 * peaks[1] or not outcomes["good", "right"]:
        sys.exit(f"failed, with {queued:.0f} still queued and these faults: {faults}")


if __name__ == "__main__":
    main()
