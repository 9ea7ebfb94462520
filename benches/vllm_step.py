#!/usr/bin/env python3
"""Times vLLM's step with the plugin beside the same step without it.

    tests/vllm/run WHEEL benches/vllm_step.py [--sequences 16]

Two engines in one process decode the same prompts, and take their steps in turn, in alternating
order. The plugin's engine has the starter probe. The time inside the plugin's hook is given too,
against the model's pass alone, because on a CPU the rest of a step is slower than it would be. So
is that of fetching all streams' token risks, which a server does ten times a second.
"""

import argparse
import os
import time
from collections.abc import Callable
from statistics import median, quantiles
from typing import Any

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams

import gramlens.vllm
from gramlens.vllm._placing import Placer
from gramlens.vllm._request import Request


def timed(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        seconds.append(time.perf_counter() - start)
        return result

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--sequences", type=int, default=16)
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()
    options = dict(dtype="float32", max_model_len=256, kv_cache_memory_bytes=1 << 29)
    options |= dict(max_num_seqs=args.sequences, compilation_config={"custom_ops": ["none"]})
    plain = LLM(args.model, **options)
    probed = LLM(args.model, **options, **gramlens.vllm.options("starter"))

    [plan] = probed.collective_rpc("gramlens_plan", args=({},))
    sampling = SamplingParams(temperature=0, max_tokens=args.steps + 4, ignore_eos=True)
    placer, keys = Placer(probed.get_tokenizer()), []
    for number in range(args.sequences):
        messages = [{"role": "user", "content": f"Tell story number {number}."}]
        plain.enqueue_chat(messages, sampling, use_tqdm=False)
        request = Request(plan, placer, 256, messages)
        probed.enqueue_chat(messages, request.tagged(sampling), use_tqdm=False)
        keys.append(request.key)
    for llm in (plain, probed) * 3:
        llm.llm_engine.step()

    seconds: dict[str, list[float]] = {
        it: [] for it in ("without", "with", "hook", "pass", "risks")
    }
    [worker] = probed.collective_rpc(lambda worker: worker)
    tracker, runner = worker._gramlens_tracker, worker.model_runner
    if len(tracker) != args.sequences:
        raise SystemExit("the plugin does not follow all the sequences")
    tracker.step = timed(tracker.step, seconds["hook"])
    runner.execute_model = timed(runner.execute_model, seconds["pass"])
    steps = [
        timed(plain.llm_engine.step, seconds["without"]),
        timed(probed.llm_engine.step, seconds["with"]),
    ]
    fetch = timed(worker.gramlens_token_risks, seconds["risks"])
    for number in range(args.steps):
        fetch([(key, 0, number, number + 1) for key in keys])
        for step in steps[:: -1 if number % 2 else 1]:
            step()

    for name, values in seconds.items():
        print(f"{name:8} {1000 * median(values):8.2f} ms")
    low, middle, high = quantiles(
        a / b for a, b in zip(seconds["with"], seconds["without"], strict=True)
    )
    print(f"a step takes {middle:.3f} times as long (quartiles {low:.3f} and {high:.3f})")
    share = median(seconds["hook"]) / median(seconds["pass"])
    print(f"the hook takes {100 * share:.2f} % of the pass")


if __name__ == "__main__":
    main()
