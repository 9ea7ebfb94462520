"""The steps, in the order in which they run. Each one's docstring is its heading in the report."""

import itertools
import json
import shlex
import sys
import zipfile
from collections.abc import Callable

from . import ncu
from .families import family_table
from .markdown import fenced
from .passages import passage, passage_table
from .shapes import shape_config
from .step import OWN_LIBRARY_PATH, ROOT, Json, Step, Word
from .targets import targets

# The time limits in seconds. The first three make five minutes, and all five fit a job of ten.
LIMITS = {"selftest": 130, "parity": 70, "headline": 100, "passages": 90, "observe": 180}
LATER_LIMIT = 540
# About the rows of a full batch on a GPU. The ceiling takes them if the benchmark has failed.
BATCH_ROWS = 4096


def python(path: str) -> list[Word]:
    return [sys.executable, "-u", ROOT / path]


def script(step: Step, path: str) -> list[Word]:
    """The start of a command for one of the scripts that run gramlens."""
    return [*python(path), "--gramlens", shlex.join(step.setting.gramlens), "--device", "cuda"]


def beside_torch(step: Step, path: str) -> list[Word]:
    return [*script(step, path), "--peer-device", step.effort.torch_device]


def bench_arguments(
    step: Step, *more: Word, precision: str = "fast", shape: str | None = None
) -> list[Word]:
    options = ["--shape", shape or step.effort.shape, "--device", "cuda", "--precision", precision]
    return ["bench", *options, "--seconds", str(step.effort.seconds), *more]


def bench_figures(step: Step, *more: Word, shape: str | None = None) -> Json | None:
    return step.figures(
        *step.setting.gramlens, *bench_arguments(step, *more, "--json", shape=shape)
    )


def one_sequence(step: Step) -> list[Word]:
    return ["--generate", "--requests", "1", "--new-tokens", str(step.effort.new_tokens)]


def usual_requests(step: Step) -> list[Word]:
    return ["--requests", str(step.effort.requests)]


def selftest_arguments(step: Step) -> list[Word]:
    return ["selftest", *step.effort.checks.split(), "--device", "cuda", "--shapes", "small"]


def selftest(step: Step) -> None:
    """Each PTX wrapper, each kernel and a whole pass against the CPU backend"""
    step.run(*step.setting.gramlens, "--version")
    if not step.setting.rehearsal:
        step.run("nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv")
    step.run(*step.setting.gramlens, *selftest_arguments(step))
    # These come last, because their plain loops take most of the time.
    large = [step.effort.large_checks, "--device", "cuda", "--shapes", "all"]
    step.run(*step.setting.gramlens, "selftest", *large)


def compare_with_oracle(step: Step, *arguments: Word) -> None:
    # Most of each comparison's time is the start of CUDA, which several can do at once.
    step.run(*script(step, "tests/oracle/parity.py"), "--jobs", "4", *arguments)


def parity(step: Step) -> None:
    """Parity with the oracle's stored results"""
    found = (sorted((ROOT / "tests/data").glob(pattern)) for pattern in step.effort.stored)
    compare_with_oracle(step, *itertools.chain(*found))
    if model := step.setting.smollm2:
        compare_with_oracle(step, "--model", model, ROOT / "tests/data/smollm2")


def headline(step: Step) -> None:
    """The figures behind the targets, and the card's own ceiling"""
    effort = step.effort
    scoring = bench_figures(step, *usual_requests(step))
    alone = bench_figures(step, *one_sequence(step))
    rows = scoring["batch"]["rows"] if scoring else BATCH_ROWS
    options = ["--shape", effort.shape, "--rows", str(rows), "--seconds", str(effort.seconds)]
    ceiling = step.figures(*python("benches/ceiling.py"), *options, "--device", effort.torch_device)
    for figures in filter(None, (scoring, alone, ceiling)):
        step.show_timings(fenced(json.dumps(figures, indent=2)))
    step.opening.append(targets(scoring, alone, ceiling, withhold=step.setting.rehearsal))


def passages(step: Step) -> None:
    """One request about a long passage, with six variants"""
    vocabulary, reports = shape_config(step.effort.shape)["vocab_size"], {}
    for length in step.effort.passages:
        path = step.scratch / f"{length}-tokens.jsonl"
        path.write_text(json.dumps(passage(length, vocabulary)) + "\n")
        # Without a ridge, a span longer than the model's width would skip `hidden_score`.
        if report := bench_figures(step, path, "--ridge", "0.001"):
            reports[length] = report
    if reports:
        step.show_timings(passage_table(reports))


def observe(step: Step) -> None:
    """`observe` inside transformers, for parity and cost"""
    if not step.setting.wheel:
        step.skip("There is no wheel: give `--wheel`.")
        return
    effort, package, requests = step.effort, step.scratch / "wheel", step.scratch / "requests.jsonl"
    with zipfile.ZipFile(step.setting.wheel) as wheel:
        wheel.extractall(package)
    # The wheel's own command must find a cuBLAS that pip installed, without PyTorch's help.
    alone: list[Word] = ["env", f"PYTHONPATH={package}", f"LD_LIBRARY_PATH={OWN_LIBRARY_PATH}"]
    alone += [*step.setting.gramlens[:-1], sys.executable, "-m", "gramlens"]
    step.run(*alone, "selftest", "linear/one-row", "--device", "cuda")
    if step.setting.rehearsal:
        step.text.append("The model and the observer are on the CPU, not on the simulator.")
    if step.run(*step.setting.gramlens, *bench_arguments(step, "--write-requests", requests)):
        command = ["env", f"PYTHONPATH={package}", *python("benches/observe.py")]
        command += [effort.shape, requests, "--device", effort.torch_device]
        for dtype in effort.observed_dtypes:
            step.run_timed(*command, "--dtype", dtype, *effort.observe.split())


def families(step: Step) -> None:
    """Mixtures of experts and Qwen3.5, in scoring and in decoding one sequence"""
    reports = {
        shape: (
            bench_figures(step, *usual_requests(step), shape=shape),
            bench_figures(step, *one_sequence(step), shape=shape),
        )
        for shape in step.effort.other_shapes
    }
    step.show_timings(family_table(reports))


def checkpoint(step: Step) -> None:
    """A checkpoint on disk through `score` and `generate`, from text"""
    options = ["--shape", step.effort.shape, *step.effort.from_disk.split()]
    command = beside_torch(step, "benches/from_disk.py")
    step.run_timed(*command, *options, step.scratch / "checkpoint", markdown=True)


def sanitizer(step: Step) -> None:
    """The selftest at small shapes under compute-sanitizer"""
    for tool in ("memcheck", "racecheck"):
        options: list[Word] = ["--tool", tool, "--error-exitcode", "1", "--print-limit", "20"]
        step.run_under("compute-sanitizer", options, *selftest_arguments(step))


def profile(step: Step) -> None:
    """The kernels, ours and cuBLAS's, under Nsight Compute"""
    log = step.setting.output / "ncu.csv"
    # The first launches fill the weights and warm up; then comes about one pass.
    options: list[Word] = ["--launch-skip", "1000", "--launch-count", "400"]
    options += ["--metrics", ",".join([ncu.DURATION, *ncu.METRICS]), "--clock-control", "none"]
    options += ["--csv", "--print-units", "base", "--log-file", log]
    if step.setting.rehearsal:
        log = step.scratch / log.name
    log.write_text(ncu.SAMPLE_LOG if step.setting.rehearsal else "")
    step.run_under("ncu", options, *bench_arguments(step, *usual_requests(step)))
    if table := ncu.kernel_table(log.read_text()):
        step.show_timings(table)
    else:
        step.fail("**No kernel was profiled.**", fenced(log.read_text()))


def bench(step: Step) -> None:
    """Speed in `exact`, and beside PyTorch and cuSOLVER"""
    setting, effort = step.setting, step.effort
    exact = bench_arguments(step, *usual_requests(step), precision="exact")
    step.run_timed(*setting.gramlens, *exact)
    eigenvalues = beside_torch(step, "benches/eigenvalues.py")
    eigenvalues += ["--seconds", str(effort.seconds), *effort.eigenvalues.split()]
    step.run_timed(*eigenvalues, markdown=True)
    results = (step.scratch if setting.rehearsal else setting.output) / "compare.json"
    options = ["--shape", effort.shape, "--dtypes", "bfloat16", *effort.compare.split()]
    command = beside_torch(step, "benches/compare")
    step.run_timed(*command, *options, "--json", results, markdown=True)


def decoding(step: Step) -> None:
    """Decoding many sequences, beside transformers"""
    options = ["--shape", step.effort.shape, "--dtypes", "bfloat16", "--precisions", "fast"]
    command = beside_torch(step, "benches/decoding.py")
    step.run_timed(*command, *options, *step.effort.decoding.split(), markdown=True)


def lengths(step: Step) -> None:
    """Parity with the oracle at lengths on both sides of a model's width"""
    maker = python("tests/oracle/make_fixtures.py")
    if step.run(*maker, step.effort.made, "--output", step.scratch):
        compare_with_oracle(step, step.scratch / step.effort.made)


FIRST = (selftest, parity, headline, passages, observe)
LATER = (families, checkpoint, sanitizer, profile, bench, decoding, lengths)
STEPS: dict[str, Callable[[Step], None]] = {step.__name__: step for step in FIRST + LATER}
