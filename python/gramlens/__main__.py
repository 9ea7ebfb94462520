"""The `gramlens` command."""

import signal
import sys

from ._native import run


def main() -> int:
    # Python's own handlers are undone, so that signals end the command as they end the binary.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return run(["gramlens", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
