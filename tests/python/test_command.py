"""The package's `gramlens` command ends as the binary does."""

import os
import signal
import subprocess
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import pytest
from compare import check
from harness import COMMAND, LLAMA, PATIENCE, read_lines, run

import gramlens

SCORE = ["score", "--model", str(LLAMA), "--device", "cpu"]
REQUEST = b'{"tokens": [1, 2, 3]}\n'


@pytest.fixture
def live() -> Iterator[subprocess.Popen[bytes]]:
    """It has given one result, and waits for more requests."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [*COMMAND, *SCORE],
        bufsize=0,
        # A shell's background job ignores the signal, and so would the command.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    ) as process:
        process.stdin.write(REQUEST)
        assert b'"token_count":3' in process.stdout.readline()
        yield process
        process.kill()


def test_values_are_the_oracles_under_a_name_that_is_not_utf8(tmp_path: Path) -> None:
    output = tmp_path / os.fsdecode(b"r\xe9sultat")
    subprocess.run([*COMMAND, *SCORE, LLAMA / "requests.jsonl", "-o", output], check=True)
    check(read_lines(LLAMA / "expected.jsonl"), read_lines(output), "exact")


def test_exit_status_tells_failure_from_wrong_usage() -> None:
    assert run(*SCORE, stdin="{}").returncode == 1
    wrong = run("score")
    assert wrong.returncode == 2 and "Usage: gramlens score" in wrong.stderr


def test_one_version_is_told_everywhere() -> None:
    assert run("--version").stdout.split()[1] == gramlens.__version__ == version("gramlens")


def test_ctrl_c_ends_it_without_a_traceback(live: subprocess.Popen[bytes]) -> None:
    live.send_signal(signal.SIGINT)
    assert (live.wait(PATIENCE), live.stderr.read()) == (-signal.SIGINT, b"")


def test_closed_output_ends_it_quietly(live: subprocess.Popen[bytes]) -> None:
    live.stdout.close()
    live.stdin.write(REQUEST)
    assert (live.wait(PATIENCE), live.stderr.read()) == (0, b"")
