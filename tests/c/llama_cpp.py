#!/usr/bin/env python3
"""Holds the risks of examples/llama-cpp against `score`'s, for SmolLM2-135M-Instruct in F16.

    tests/c/llama_cpp.py EXAMPLE MODEL.gguf [GRAMLENS]

docs/c.md says how to build the example. llama.cpp's `convert_hf_to_gguf.py` writes the model.
"""

import json
import subprocess
import sys
from pathlib import Path

TOLERANCE = 0.02
QUESTIONS = Path(__file__).parents[2] / "examples/new-questions.jsonl"

example, gguf, gramlens = [*sys.argv[1:], "target/release/gramlens"][:3]
questions = [json.loads(it)["question"] for it in QUESTIONS.read_text().splitlines()[::5]]
printed = subprocess.run([example, gguf, "starter", *questions], capture_output=True, check=True)
answers = [line.split("\t", 1) for line in printed.stdout.decode().splitlines()]
records = [
    {"system": "You are a helpful assistant.", "prompt": it, "response": text.replace("\\n", "\n")}
    for it, (_, text) in zip(questions, answers, strict=True)
]
scored = subprocess.run(
    [gramlens, "score", "-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "--probe", "starter"],
    input="".join(json.dumps(it) + "\n" for it in records).encode(),
    stdout=subprocess.PIPE,
    check=True,
)
risks = [json.loads(line)["risk"] for line in scored.stdout.splitlines()]
worst = max(abs(float(ours) - it) for (ours, _), it in zip(answers, risks, strict=True))
print(f"{len(risks)} risks from {min(risks):.2f} to {max(risks):.2f} differ by at most {worst:.4f}")
sys.exit(worst > TOLERANCE)
