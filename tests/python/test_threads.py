"""Threads, signals and processes around a running engine."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import PATIENCE, plain, sums

from gramlens import Engine

# Another thread sends the signal, which it can do only if the call has released the GIL.
INTERRUPTED = """
import os, signal, sys, threading, time
import gramlens

signal.signal(signal.SIGINT, signal.default_int_handler)
engine = gramlens.Engine(sys.argv[1], device="cpu")

def long_work():
    global due
    yield from ({"prompt": f"{at} " + "a" * 900, "response": "b"} for at in range(5000))
    due = time.monotonic() + 0.2
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()

try:
    getattr(engine, sys.argv[2])(long_work())
except KeyboardInterrupt:
    print(time.monotonic() - due, engine.score([{"tokens": [1, 2]}])[0]["token_count"])
"""

FORKED = """
import os, sys
import gramlens

engine = gramlens.Engine(sys.argv[1], device="cpu")
if os.fork():
    os.wait()
else:
    try:
        engine.score([{"tokens": [1, 2]}])
    except gramlens.DeviceError as error:
        print(error)
"""


def output_of(program: str, *words: object) -> str:
    command = [sys.executable, "-c", program, *map(str, words)]
    return subprocess.check_output(command, text=True, timeout=PATIENCE)


def test_threads_that_share_an_engine_get_one_calls_results(engine: Engine) -> None:
    requests = sums(6)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda request: engine.score([request])[0], requests))
    assert plain(results) == plain(engine.score(requests))


@pytest.mark.parametrize("method", ["score", "generate"])
def test_ctrl_c_ends_a_call_and_leaves_the_engine_usable(chat_model: Path, method: str) -> None:
    delay, token_count = output_of(INTERRUPTED, chat_model, method).split()
    assert float(delay) < 3 and token_count == "2"


def test_exception_among_the_requests_comes_through(engine: Engine) -> None:
    with pytest.raises(ZeroDivisionError):
        engine.score({"tokens": [1, 1 // left]} for left in range(70, -1, -1))


def test_forked_process_gets_an_error_and_does_not_hang(chat_model: Path) -> None:
    assert "spawn" in output_of(FORKED, chat_model)


def test_import_brings_in_no_heavy_package() -> None:
    program = "import sys, gramlens; print({'numpy', 'ray', 'torch'} & set(sys.modules))"
    assert output_of(program) == "set()\n"
