"""The speed of shapes with other kinds of block than Llama's."""

from .markdown import table
from .step import Json

# The most that a mixture's pass may cost, in passes of a dense model with its active parameters.
MIXTURE_COST = 1.3


def figure(report: Json | None, key: str, unit: float = 1.0) -> str:
    return f"{report[key] / unit:.0f}" if report and report[key] else "not measured"


def family_table(reports: dict[str, tuple[Json | None, Json | None]]) -> str:
    """Each shape has a report of scoring and one of decoding. A mixture and its twin come first."""
    rows = [
        [
            shape,
            figure(scoring, "requests_per_second"),
            figure(scoring, "flops_per_second", 1e12),
            figure(alone, "decoding_tokens_per_second"),
        ]
        for shape, (scoring, alone) in reports.items()
    ]
    text = table(["shape", "requests/s", "active TFLOP/s", "tokens/s of one sequence"], rows)
    (mixture, _), (dense, _), *_ = reports.values()
    if mixture and dense:
        cost = dense["requests_per_second"] / mixture["requests_per_second"]
        text += f"\n\nThe first shape costs {cost:.2f} times the second."
        text += f" The target is at most {MIXTURE_COST}."
    return text
