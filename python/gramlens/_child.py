"""The process in which `_command.Run` runs one command."""

import json
import os
import threading
from pathlib import Path

from ._errors import Error
from ._native import run_relayed


def _end_with_parent() -> None:
    """Waits on standard input. The parent never writes to it, and holds it open while it lives."""
    os.read(0, 1)
    os._exit(1)


def main(failure: str, *words: str) -> int:
    """Runs the command. An exception's name and message go to the file `failure`."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        return run_relayed(["gramlens", *words])
    except Error as error:
        Path(failure).write_text(json.dumps([type(error).__name__, str(error)]))
        return 1
