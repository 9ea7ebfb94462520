"""Requests about a long passage, and a table of what they cost."""

import random

from .markdown import table
from .step import Json
from .targets import percent, statistics_share

VARIANTS = 6
# The answer is this far from the end.
TAIL = 4


def passage(length: int, vocabulary: int) -> Json:
    """Random tokens, with variants that differ in the answer."""
    tokens = random.Random(length).choices(range(vocabulary), k=length)
    answers = [(tokens[-TAIL] + step) % vocabulary for step in range(1, VARIANTS + 1)]
    variants = [[*tokens[:-TAIL], answer, *tokens[1 - TAIL :]] for answer in answers]
    return {"id": f"{length} tokens", "tokens": tokens, "variants": variants}


def passage_table(reports: dict[int, Json]) -> str:
    """From what `gramlens bench` has printed for one request of each length."""
    columns = {length: cells(report) for length, report in reports.items()}
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [[name, *(column.get(name, "") for column in columns.values())] for name in names]
    return table(["tokens", *map(str, columns)], rows)


def cells(report: Json) -> dict[str, str]:
    stages = report["batch"]["stage_seconds"]
    return {
        "the request, ms": f"{1e3 * report['latency_seconds']:.1f}",
        "statistics' share of the pass": percent(statistics_share(report)),
        "peak device memory, GiB": f"{report['peak_device_bytes'] / 2**30:.1f}",
        **{f"`{stage}`, ms": f"{1e3 * seconds:.2f}" for stage, seconds in stages.items()},
    }
