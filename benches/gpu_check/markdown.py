"""The report's tables and quoted output."""

import re
from collections.abc import Iterable, Sequence

SHOWN_LINES = 120
# A line of a failed check, or of a report by compute-sanitizer.
FAILURE = re.compile("FAILED|^=========")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def fenced(output: str) -> str:
    """A long output loses its middle, except the lines there that report a failure."""
    lines, end = output.strip().splitlines(), SHOWN_LINES // 2
    if len(lines) > SHOWN_LINES:
        failures = [line for line in lines[end:-end] if FAILURE.search(line)]
        lines[end:-end] = [*failures, f"[{len(lines) - 2 * end - len(failures)} more lines]"]
    return "\n".join(["```text", *lines, "```"])
