"""Sets what was measured beside the project's targets for an H100."""

from dataclasses import dataclass

from .markdown import table
from .step import Json

CARD, SHAPE = "H100", "llama-3.1-8b"
REQUESTS_PER_SECOND = 680
SHARE_OF_CEILING = 0.88
SHARE_OF_STATISTICS = 0.05
SHARE_OF_BANDWIDTH = 0.80


@dataclass(frozen=True)
class Row:
    figure: str
    target: str
    # None if a command that it needs has failed.
    measured: str | None = None
    is_met: bool = False


def percent(share: float) -> str:
    return f"{100 * share:.1f} %"


def statistics_share(scoring: Json) -> float:
    """`overhead` is a share of the pass without the statistics, and this of the pass with them."""
    return scoring["overhead"] / (1 + scoring["overhead"])


def throughput(scoring: Json | None, ceiling: Json | None) -> Row:
    row = "scoring", f"{REQUESTS_PER_SECOND} requests/s, or {SHARE_OF_CEILING:.0%} of the ceiling"
    if not scoring:
        return Row(*row)
    rate = scoring["requests_per_second"]
    measured, is_met = f"{rate:.0f} requests/s", rate >= REQUESTS_PER_SECOND
    if ceiling:
        share = scoring["flops_per_second"] / ceiling["flops_per_second"]
        measured += f", {percent(share)} of {ceiling['flops_per_second'] / 1e12:.0f} TFLOP/s"
        is_met = is_met or share >= SHARE_OF_CEILING
    return Row(*row, measured, is_met)


def statistics(scoring: Json | None) -> Row:
    row = "statistics", f"at most {SHARE_OF_STATISTICS:.0%} of the pass"
    if not scoring:
        return Row(*row)
    share = statistics_share(scoring)
    return Row(*row, percent(share), share <= SHARE_OF_STATISTICS)


def decoding(alone: Json | None, ceiling: Json | None) -> Row:
    row = "decoding one sequence", f"{SHARE_OF_BANDWIDTH:.0%} of the memory's bandwidth"
    if not (alone and ceiling and (rate := alone["decoding_tokens_per_second"])):
        return Row(*row)
    # A token reads each weight once, which is two bytes for its two operations.
    bandwidth = ceiling["bytes_per_second"]
    share = rate * alone["token_flops"] / bandwidth
    measured = f"{rate:.0f} tokens/s, {percent(share)} of {bandwidth / 1e12:.2f} TB/s"
    return Row(*row, measured, share >= SHARE_OF_BANDWIDTH)


def targets(scoring: Json | None, alone: Json | None, ceiling: Json | None, withhold: bool) -> str:
    """From what `gramlens bench`, the same with `--generate`, and ceiling.py have printed."""
    caption = f"The targets are for an {CARD} at the shape {SHAPE} in `fast`."
    applies = False
    if run := scoring or alone:
        caption += f" This is the shape {run['model']} on {run['device']}."
        applies = CARD in run["device"] and run["model"] == SHAPE

    def cells(row: Row) -> list[str]:
        if row.measured is None or withhold:
            return ["withheld" if row.measured else "not measured", ""]
        verdict = "met" if row.is_met else "**missed**"
        return [row.measured, verdict if applies else "does not apply"]

    rows = throughput(scoring, ceiling), statistics(scoring), decoding(alone, ceiling)
    lines = [[row.figure, row.target.replace("%", " %"), *cells(row)] for row in rows]
    return f"{caption}\n\n{table(['figure', 'target', 'measured', 'verdict'], lines)}"
