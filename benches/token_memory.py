"""Measures the peak memory of `gramlens train --per-token` as the tokens grow in number.

python benches/token_memory.py target/release/gramlens [ANSWERS ...]

Each answer has 200 random tokens, and the model is the tests' tiny Llama. It needs GNU time.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = Path(__file__).resolve().parents[1] / "tests/data/models/llama"
TOKENS = 200


def record(rng: random.Random) -> str:
    tokens, start = rng.choices(range(3, 320), k=8 + TOKENS), rng.randrange(TOKENS - 20)
    spans = [[start, start + 20]] if rng.random() < 0.5 else []
    return json.dumps({"tokens": tokens, "response_start": 8, "wrong_spans": spans}) + "\n"


def main() -> None:
    (gramlens, *counts), rng = sys.argv[1:], random.Random(0)
    for answers in map(int, counts or ["1000", "10000"]):
        with tempfile.TemporaryDirectory() as folder:
            train = [gramlens, "train", "--per-token", "--folds", "5", "--device", "cpu"]
            train += ["--model", str(MODEL), "-o", f"{folder}/probe"]
            lines = "".join(record(rng) for _ in range(answers)).encode()
            timed = ["/usr/bin/time", "-f", "%M %e", *train]
            ended = subprocess.run(timed, input=lines, capture_output=True, check=True)
        kibibytes, seconds = ended.stderr.decode().split()[-2:]
        print(f"{answers * TOKENS} tokens: {int(kibibytes) / 1024:.0f} MiB, {seconds} s")


if __name__ == "__main__":
    main()
