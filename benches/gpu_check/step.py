"""One step of the check: its commands, its time limit and its part of the report."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .effort import Effort
from .markdown import fenced

ROOT = Path(__file__).resolve().parents[2]
# As the check was started, before it adds the directory of PyTorch's cuBLAS.
OWN_LIBRARY_PATH = os.environ.get("LD_LIBRARY_PATH", "")
PASSED, FAILED, NOT_RUN = "passed", "FAILED", "not run"

Word = str | Path
Json = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    """What all the steps of a run share."""

    rehearsal: bool
    effort: Effort
    # The binary, which in a rehearsal is behind the simulator.
    gramlens: list[str]
    wheel: Path | None
    output: Path
    # A copy of SmolLM2-135M-Instruct, if the machine has one.
    smollm2: Path | None = None


class Step:
    def __init__(self, setting: Setting, seconds: float, scratch: Path) -> None:
        self.setting, self.effort, self.scratch = setting, setting.effort, scratch
        self.deadline = time.monotonic() + seconds
        self.text: list[str] = []
        # What belongs at the top of the report.
        self.opening: list[str] = []
        self.verdict = PASSED

    def fail(self, *text: str) -> None:
        self.verdict = FAILED
        self.text += text

    def skip(self, reason: str) -> None:
        self.verdict = NOT_RUN if self.verdict == PASSED else self.verdict
        self.text.append(reason)

    def show_timings(self, text: str) -> None:
        """The simulator's times are a CPU's, so a rehearsal withholds them."""
        if not self.setting.rehearsal:
            self.text.append(text)

    def output_of(self, *words: Word) -> str | None:
        """Runs a command. None means that it failed, which the report then shows."""
        command = list(map(str, words))
        shown = shlex.join(command).replace(sys.executable, "python3").replace(f"{ROOT}/", "")
        print(f"  {shown}", file=sys.stderr, flush=True)
        fault, out, errors = self._execute(command)
        # The report shortens a long output, and a second run on the GPU may not be had.
        if not self.setting.rehearsal:
            with (self.setting.output / "commands.log").open("a", encoding="utf-8") as log:
                print(f"$ {shown}", out, errors, sep="\n", file=log)
        if fault:
            self.fail(f"`{shown}`: **{fault}**", fenced(out + errors))
            return None
        self.text.append(f"`{shown}`: ran")
        return out

    def run(self, *words: Word) -> bool:
        """Quotes the output, which must hold no timing."""
        if out := self.output_of(*words):
            self.text.append(fenced(out))
        return out is not None

    def run_timed(self, *words: Word, markdown: bool = False) -> None:
        if out := self.output_of(*words):
            self.show_timings(out.strip() if markdown else fenced(out))

    def figures(self, *words: Word) -> Json | None:
        """Of a command that prints one JSON object."""
        out = self.output_of(*words)
        return None if out is None else json.loads(out)

    def run_under(self, tool: str, options: list[Word], *arguments: Word) -> None:
        """Runs gramlens under one of NVIDIA's tools, and in a rehearsal without it."""
        if self.setting.rehearsal:
            self.skip(f"`{shlex.join(map(str, [tool, *options]))}` needs a GPU. Without it:")
            prefix = []
        else:
            found = shutil.which(tool) or shutil.which(tool, path="/usr/local/cuda/bin")
            prefix = [found or tool, *options]
        self.run_timed(*prefix, *self.setting.gramlens, *arguments)

    def _execute(self, command: list[str]) -> tuple[str | None, str, str]:
        """The fault, if any, and the two output streams."""
        if time.monotonic() >= self.deadline:
            return "out of time", "", "The step's time was over before this command."
        out, errors = self.scratch / "stdout", self.scratch / "stderr"
        with out.open("w") as stdout, errors.open("w") as stderr:
            try:
                # In a group of its own, but not a session, which would outlive a job scheduler.
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    preexec_fn=os.setpgrp,
                )
            except OSError as error:
                return "cannot be started", "", str(error)
            try:
                status = process.wait(self.deadline - time.monotonic())
                fault = f"exit status {status}" if status else None
            except subprocess.TimeoutExpired:
                fault = "out of time"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)  # with its children, which hold the GPU
                    process.wait()
        return fault, out.read_text(errors="replace"), errors.read_text(errors="replace")
