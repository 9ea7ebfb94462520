"""The fixtures of tests/data, and the installed command."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
LLAMA = DATA / "models/llama"
COMMAND = [str(Path(sys.executable).with_name("gramlens"))]
# A wait this long is a hang, however busy the machine.
PATIENCE = 600

Json = dict[str, Any]


def read_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def smollm2_cases() -> tuple[list[Json], list[Json]]:
    """Requests and the oracle's results. The long ones take minutes, and are left to parity.py."""
    lines = (DATA / "smollm2/requests.jsonl").read_bytes().splitlines()
    # As a float, the answer 2.50 would no longer be the one in its response.
    requests = [json.loads(line, parse_float=str) for line in lines]
    expected = [it for it in read_lines(DATA / "smollm2/expected.jsonl") if it["token_count"] < 100]
    short = {it["id"] for it in expected}
    return [it for it in requests if it["id"] in short], expected


def as_lines(records: list[Json]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def plain(value: Any) -> Any:
    """Results as the command writes them: lists for arrays, and None for NaN."""
    if isinstance(value, dict):
        return {key: plain(it) for key, it in value.items()}
    if isinstance(value, list | np.ndarray):
        return [plain(it) for it in value]
    return None if value != value else value


def sums(count: int) -> list[Json]:
    """Distinct requests with six variants each."""
    return [
        {"id": at, "prompt": f"Où: 2 × {at}?", "response": f"It is {2 * at}.", "answer": 2 * at}
        for at in range(20, 20 + count)
    ]


def run(*words: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
    command = [*COMMAND, *map(str, words)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=PATIENCE)


def command_results(name: str, model: Path, records: list[Json], *words: object) -> list[Json]:
    """Without the line in each error, which Python's results do not have."""
    ended = run(name, "--model", model, "--device", "cpu", *words, stdin=as_lines(records))
    results = [json.loads(line) for line in ended.stdout.splitlines()]
    assert results, ended.stderr
    return [
        it | {"error": it["error"].split(": ", 1)[1]} if "error" in it else it for it in results
    ]
