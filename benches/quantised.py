#!/usr/bin/env python3
"""Times gramlens beside a native build of llama.cpp on the same GGUF files, or measures its memory.

    benches/quantised.py --llama path/to/llama-batched-bench model-Q8_0.gguf model-Q4_K_M.gguf
    benches/quantised.py --memory model-Q8_0.gguf model-Q4_K_M.gguf

The two take turns on the same number of threads, and a ratio is the median of the rounds' ratios.
In the prefill gramlens also computes all statistics at every layer, and counts only the rows that
it computes, not the tokens that they are shared among. Decoding leaves the prompts out. gramlens
chooses each token there, which llama.cpp's benchmark does not. llama.cpp runs with or without its
flash attention, whichever was faster in a trial.

The memory is the peak resident size of `gramlens score` and `gramlens generate`, loading included.
It includes the KV cache, which grows with the number of requests.
"""

import argparse
import json
import math
import os
import shlex
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/oracle"))
from parity import add_binary_options

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
MIB = 1 << 20


class Load(NamedTuple):
    """The lengths of the prompts are those of the requests that `gramlens bench` makes."""

    name: str
    target: float
    sequences: int
    prompt_tokens: int
    new_tokens: int


LOADS = [
    Load("prefill, 32 × 63 tokens", 2, 32, 63, 0),
    Load("decoding 96 sequences", 2, 96, 43, 24),
    Load("decoding one", 1, 1, 43, 128),
]


def model_options(args: argparse.Namespace, file: Path, precision: str) -> list[str]:
    return ["--model", str(file), "--device", args.device, "--precision", precision]


def own_rate(args: argparse.Namespace, file: Path, load: Load, precision: str) -> float:
    command = [*args.gramlens, "bench", *model_options(args, file, precision), "--json"]
    command += ["--requests", str(load.sequences), "--seconds", "0"]
    if load.new_tokens:
        # The first new token comes with the prompt, and is not counted.
        command += ["--generate", "--new-tokens", str(load.new_tokens + 1)]
    figures = json.loads(subprocess.check_output(command))
    key = "decoding_tokens_per_second" if load.new_tokens else "rows_per_second"
    return float(figures[key] or math.nan)


def peer_rate(args: argparse.Namespace, file: Path, load: Load, flash_attention: str) -> float:
    options = {
        "--model": file,
        "--threads": args.threads,
        "--flash-attn": flash_attention,
        "--ctx-size": load.sequences * (load.prompt_tokens + load.new_tokens),
        "-npp": load.prompt_tokens,
        "-ntg": max(load.new_tokens, 1),
        "-npl": load.sequences,
        "--output-format": "jsonl",
    }
    command = [*args.llama, *(str(word) for option in options.items() for word in option)]
    # Where only decoding is timed, one prompt is computed and copied to every sequence.
    command += ["-pps"] if load.new_tokens else []
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    lines = [line for line in ended.stdout.splitlines() if line.startswith("{")]
    if not lines:
        sys.exit(f"{shlex.join(command)} gave no figures:\n{ended.stderr[-2000:]}")
    return float(json.loads(lines[-1])["speed_tg" if load.new_tokens else "speed_pp"])


def compare(args: argparse.Namespace) -> None:
    print("| file | tokens a second | precision | gramlens | llama.cpp | ratio (range) | target |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for file in args.files:
        for load in LOADS:
            trials = {it: peer_rate(args, file, load, it) for it in ("on", "off")}
            print(f"{file.name}, {load.name}: flash attention {trials}", file=sys.stderr)
            flash_attention = max(trials, key=trials.__getitem__)
            ours: dict[str, list[float]] = {precision: [] for precision in args.precisions}
            peers = []
            for _ in range(args.rounds):
                for precision, rates in ours.items():
                    rates.append(own_rate(args, file, load, precision))
                peers.append(peer_rate(args, file, load, flash_attention))
            for precision, rates in ours.items():
                ratios = [own / peer for own, peer in zip(rates, peers, strict=True)]
                print(
                    f"| {file.name} | {load.name} | {precision}"
                    f" | {median(rates):.0f} | {median(peers):.0f}"
                    f" | **{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
                    f" | {load.target} |",
                    flush=True,
                )


def peak_bytes(command: list[str], records: list[bytes]) -> int:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        assert process.stdin
        process.stdin.writelines(records)
        process.stdin.close()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    # Linux counts KiB, and macOS bytes.
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_memory(args: argparse.Namespace) -> None:
    jobs = {"score": "arithmetic.jsonl", "generate": "new-questions.jsonl"}
    print("| file | its MiB | command | precision | peak MiB | 1.3 × file + 256 MiB |")
    print("| --- | --- | --- | --- | --- | --- |")
    for file in args.files:
        size = file.stat().st_size / MIB
        for job, name in jobs.items():
            records = (EXAMPLES / name).read_bytes().splitlines(keepends=True)[: args.requests]
            for precision in args.precisions:
                options = model_options(args, file, precision)
                peak = peak_bytes([*args.gramlens, job, *options], records) / MIB
                print(
                    f"| {file.name} | {size:.0f} | {job} | {precision}"
                    f" | {peak:.0f} | {1.3 * size + 256:.0f} |",
                    flush=True,
                )


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("files", nargs="+", type=Path, metavar="GGUF")
    add_binary_options(parser)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--llama", type=shlex.split, metavar="COMMAND", help="llama-batched-bench")
    mode.add_argument("--memory", action="store_true", help="measure memory instead of speed")
    option("--precisions", nargs="+", choices=("fast", "exact"), default=["fast"])
    option("--threads", type=int, default=os.cpu_count())
    option("--requests", type=int, default=12, help="for --memory (default: %(default)s)")
    option("--rounds", type=int, default=3)
    return parser.parse_args()


def main() -> None:
    args = arguments()
    os.environ["RAYON_NUM_THREADS"] = str(args.threads)
    (measure_memory if args.memory else compare)(args)


if __name__ == "__main__":
    main()
