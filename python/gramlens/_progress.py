"""Progress and messages on standard error, which a notebook shows under its cell."""

import sys
import time

# A log gets a line of progress after so many seconds.
_LOG_INTERVAL = 30


class Progress:
    """Keeps one line up to date in a terminal or a notebook. A log gets a line now and then."""

    def __init__(self, title: str, is_shown: bool) -> None:
        self._title = title
        self._stream = stream = sys.stderr if is_shown else None
        # A notebook puts a stream of its own in the place of the process's.
        self._is_live = stream is not None and (stream.isatty() or stream is not sys.__stderr__)
        self._width = 0
        self._logged = time.monotonic()
        self.step("starting")

    def step(self, step: str) -> None:
        line = f"{self._title}: {step}"
        if self._is_live:
            self._write(f"\r{line:{self._width}}")
            self._width = len(line)
        elif time.monotonic() - self._logged >= _LOG_INTERVAL:
            self.say(line)
            self._logged = time.monotonic()

    def say(self, message: str) -> None:
        self.close()
        self._write(f"{message}\n")

    def close(self) -> None:
        """Wipes the line of progress."""
        if self._width:
            self._write(f"\r{'':{self._width}}\r")
            self._width = 0

    def _write(self, text: str) -> None:
        if self._stream is not None:
            print(text, end="", file=self._stream, flush=True)
