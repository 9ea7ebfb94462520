"""Runs a command on records, in a process of its own.

That process can be stopped at any moment, and gives all its memory back when it ends.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from . import _errors
from ._progress import Progress

# The child imports from where this process does, and never from the working directory alone.
_START = """\
import os, sys
sys.path[:] = sys.argv[1].split(os.pathsep)
from gramlens._child import main
sys.exit(main(*sys.argv[2:]))
"""
_FAILURE = 1
_WRONG_USAGE = 2


def _word(value: object) -> str:
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    # NumPy's booleans are no `bool`.
    return str(value).lower() if type(value).__name__ in ("bool", "bool_") else str(value)


def listed(name: str, values: object) -> str | None:
    """Joins the values of an option that takes several. One value may stand alone."""
    if values is None:
        return None
    several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    words = [_word(it) for it in (values if several else [values])]  # type: ignore[attr-defined]
    if any("," in word for word in words):
        raise _errors.SpecError(f"a value of {name} cannot have a comma: give several as a list")
    return ",".join(words)


def options(**values: object) -> list[str]:
    """Writes the options that are not None. Each value is joined to its option's name, so that
    none can be read as another option."""
    given = ((name.replace("_", "-"), it) for name, it in values.items() if it is not None)
    return [f"--{name}={_word(value)}" for name, value in given]


def input_options(
    context: str | None, key: Mapping[str, str] | None, right: object, wrong: object
) -> list[str]:
    """Writes the options of every command that reads records."""
    if not isinstance(key, Mapping | None):
        raise TypeError('key must be a dict from roles to names, such as {"response": "answer"}')
    roles = [f"--key={role}={name}" for role, name in (key or {}).items()]
    labels = options(right=listed("right", right), wrong=listed("wrong", wrong))
    return [*options(context=context), *roles, *labels]


class Run:
    """One run of a command. Its files last until the end of the `with` block."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="gramlens-")
        self.folder = Path(self._folder.name)
        self.output = self.folder / "output"
        # What the command has told on its standard error, apart from its progress.
        self.messages: list[str] = []

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def figures(self) -> dict[str, Any]:
        """Reads what `--json` has printed."""
        return json.loads((self.folder / "stdout").read_bytes())

    def start(self, command: str, words: list[str], lines: Iterable[str], progress: bool) -> None:
        """Runs the command on these JSON Lines to its end, and raises its failure."""
        records, failure = self.folder / "records", self.folder / "failure"
        count = 0
        with records.open("w", encoding="ascii") as file:
            for line in lines:
                print(line, file=file)
                count += 1
        with closing(Progress(f"gramlens {command}, {count} records", progress)) as shown:
            status = self._wait([str(failure), command, *words, "--", str(records)], shown)

        said = "\n".join(self.messages)
        if failure.exists():
            kind, message = json.loads(failure.read_bytes())
            raise getattr(_errors, kind)(self._without_folder(message))
        if status == _WRONG_USAGE:
            # The first paragraph has the cause. The others tell of the command line.
            raise _errors.SpecError(said.split("\n\n")[0].removeprefix("error: "))
        if status not in (0, _FAILURE) or not self.output.exists():
            raise _errors.Error(f"gramlens {command} ended with status {status}\n{said}".strip())
        alarms = [it for it in self.messages if it.startswith("warning: ")]
        for alarm in [said] if status == _FAILURE else alarms:
            warnings.warn(alarm.removeprefix("warning: "), RuntimeWarning, stacklevel=3)

    def _wait(self, words: list[str], shown: Progress) -> int:
        start = [sys.executable, "-c", _START, os.pathsep.join(map(str, sys.path))]
        pipe = subprocess.PIPE
        with (
            (self.folder / "stdout").open("wb") as stdout,
            subprocess.Popen([*start, *words], stdin=pipe, stdout=stdout, stderr=pipe) as child,
        ):
            try:
                for line in child.stderr or ():
                    self._relay(line.decode(errors="replace").rstrip(), shown)
                return child.wait()
            finally:
                child.kill()
                child.wait()

    def _relay(self, line: str, shown: Progress) -> None:
        if line.startswith("\r"):
            shown.step(line[1:])
        # The caller never sees that file.
        elif str(self.output) not in line:
            message = self._without_folder(line.removeprefix("gramlens: "))
            self.messages.append(message)
            if line.startswith("gramlens: ") and not message.startswith("warning: "):
                shown.say(f"gramlens: {message}")

    def _without_folder(self, message: str) -> str:
        return message.replace(f"{self.folder}{os.sep}", "")
