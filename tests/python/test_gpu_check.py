"""What a rehearsal of benches/gpu-check cannot show: its arithmetic, and a command that fails."""

import sys
from pathlib import Path

import pytest
from gpu_check import ncu
from gpu_check.effort import REAL
from gpu_check.families import family_table
from gpu_check.markdown import fenced
from gpu_check.step import FAILED, Setting, Step
from gpu_check.steps import LIMITS, STEPS
from gpu_check.targets import targets

RUN = {"model": "llama-3.1-8b", "device": "cuda:0 (NVIDIA H100 80GB HBM3)"}
CEILING = {"flops_per_second": 700e12, "bytes_per_second": 3e12}


def scoring(rate: float, teraflops: float, overhead: float = 0.0) -> dict[str, object]:
    figures = {"requests_per_second": rate, "flops_per_second": teraflops * 1e12}
    return RUN | figures | {"overhead": overhead}


def alone(rate: float | None) -> dict[str, object]:
    return RUN | {"decoding_tokens_per_second": rate, "token_flops": 15e9}


@pytest.mark.parametrize(
    ("scored", "decoded", "cells"),
    [
        (scoring(680, 560), None, "680 requests/s, 80.0 % of 700 TFLOP/s | met"),
        (scoring(600, 630), None, "600 requests/s, 90.0 % of 700 TFLOP/s | met"),
        (scoring(679, 609), None, "679 requests/s, 87.0 % of 700 TFLOP/s | **missed**"),
        (scoring(1, 1, overhead=0.052), None, "of the pass | 4.9 % | met"),
        (scoring(1, 1, overhead=0.25), None, "of the pass | 20.0 % | **missed**"),
        (None, alone(170), "170 tokens/s, 85.0 % of 3.00 TB/s | met"),
        (None, alone(150), "150 tokens/s, 75.0 % of 3.00 TB/s | **missed**"),
        (None, alone(None), "bandwidth | not measured | "),
        (None, alone(170) | {"model": "tiny"}, "TB/s | does not apply"),
        (None, alone(170) | {"device": "cuda:0 (NVIDIA A100)"}, "TB/s | does not apply"),
    ],
)
def test_targets(scored: dict | None, decoded: dict | None, cells: str) -> None:
    assert f"{cells} |" in targets(scored, decoded, CEILING, withhold=False)


def test_rehearsal_gives_no_figure_and_no_verdict() -> None:
    rows = targets(scoring(700, 650), alone(170), CEILING, withhold=True).splitlines()[-3:]
    assert all(row.endswith("| withheld |  |") for row in rows)


def test_first_five_minutes_hold_the_selftest_parity_and_the_headline() -> None:
    first = list(STEPS)[:3]
    assert first == ["selftest", "parity", "headline"]
    assert sum(LIMITS[name] for name in first) <= 300 and sum(LIMITS.values()) < 600


def test_mixture_is_set_beside_its_dense_twin() -> None:
    reports = {"mixture": (scoring(80, 400), alone(90)), "dense": (scoring(100, 500), None)}
    shown = family_table(reports)
    assert (
        "| mixture | 80 | 400 | 90 |" in shown and "| dense | 100 | 500 | not measured |" in shown
    )
    assert "costs 1.25 times" in shown
    assert "costs" not in family_table(reports | {"mixture": (None, None)})


def test_kernel_table_has_the_means_of_the_numbers() -> None:
    assert "| `gate` | 2 | 2.5 | 32 |" in ncu.kernel_table(ncu.SAMPLE_LOG)
    assert ncu.kernel_table("==ERROR== no permission") is None


def test_long_output_keeps_a_failure_in_its_middle() -> None:
    shown = fenced("\n".join(["ok"] * 200 + ["FAILED gate"] + ["ok"] * 200))
    assert "FAILED gate\n[280 more lines]" in shown


def test_command_past_the_limit_is_ended_and_no_other_starts(tmp_path: Path) -> None:
    step = Step(Setting(False, REAL, [], None, tmp_path), 0.2, tmp_path)
    assert not step.run(sys.executable, "-c", "import time; time.sleep(600)")
    assert not step.run("touch", tmp_path / "started")
    assert step.verdict == FAILED and "**out of time**" in step.text[0]
    assert not (tmp_path / "started").exists()
