"""`label`, `train`, `evaluate` and `review`: the commands, on lists of dicts and DataFrames.

An option that is None has the command's default.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ._command import Run, input_options, listed, options
from ._displays import Evaluation, Review, TrainedProbe
from ._engine import StrPath
from ._table import Table

# A pandas DataFrame is taken too. The package does not depend on pandas, and so cannot name it.
Records = Iterable[Mapping[str, Any]] | Any
# One value of a label, or several.
LabelValues = str | float | Iterable[str | float]


def _written_lines(run: Run) -> list[bytes]:
    """Gives the whole lines of the output. A run that was stopped may have left half of one."""
    return run.output.read_bytes().split(b"\n")[:-1] if run.output.exists() else []


def label(
    records: Records,
    *,
    judge: StrPath | None = None,
    judge_model: str | None = None,
    against: Literal["references", "context"] | None = None,
    keep: Literal["given", "all", "none"] | None = None,
    spans: bool = False,
    timeout: float | None = None,
    device: str | None = None,
    context: str | None = None,
    key: Mapping[str, str] | None = None,
    right: LabelValues | None = None,
    wrong: LabelValues | None = None,
    progress: bool = True,
) -> Any:
    """Marks responses as right or wrong, as `gramlens label` does.

    It returns a copy of the records with "correct" and "labelled_by", or with "unlabelled" and the
    cause. A DataFrame gives a DataFrame with the same index, and anything else a list. If the run
    fails or is interrupted, the exception's `labelled` is that copy with the labels so far.

    Args:
        records: Dicts or a DataFrame, with a question, a "response" and "references" or passages.
        judge: A language model to judge by: an OpenAI-compatible URL, a Hugging Face id or a
            directory. The default judge looks for a reference's words.
        judge_model: The model behind the judge's URL.
        against: What a response must agree with. "context" needs a judge.
        keep: Which labels stay: those that no judge of gramlens made, all, or none.
        spans: Asks the judge to quote what is wrong, for "wrong_spans".
        timeout: The seconds that one call to the URL may take.
        device: Where a local judge runs.
        context: The key that holds a record's passages.
        key: The name of the key that plays each role, as in {"response": "answer"}.
        right: The values of "correct" that mean right.
        wrong: The values of "correct" that mean wrong.
        progress: Whether progress and messages are shown on standard error.
    """
    words = input_options(context, key, right, wrong) + ["--spans"] * bool(spans)
    words += options(judge=judge, judge_model=judge_model, timeout=timeout, device=device)
    table = Table(records, context, key)
    with Run() as run:
        words += options(against=against, keep=keep, output=run.output)
        try:
            run.start("label", words, table.lines(), progress)
        except BaseException as error:
            error.labelled = table.updated(_written_lines(run))  # type: ignore[attr-defined]
            raise
        return table.updated(_written_lines(run))


def train(
    records: Records,
    model: StrPath | None = None,
    *,
    states: StrPath | None = None,
    per_token: bool = False,
    features: str | Iterable[str] | None = None,
    arch: Literal["linear", "mlp", "transformer"] | None = None,
    pooling: Literal["last", "mean", "max", "pca"] | None = None,
    span: Literal["question", "answer", "response"] | None = None,
    answer_fraction: float | None = None,
    layer: int | Literal["auto"] | None = None,
    width: int | None = None,
    depth: int | None = None,
    folds: int | None = None,
    seed: int | None = None,
    perturb: Literal["numbers", "model"] | None = None,
    locate: StrPath | None = None,
    locate_model: str | None = None,
    timeout: float | None = None,
    device: str | None = None,
    precision: Literal["exact", "fast"] | None = None,
    revision: str | None = None,
    template: StrPath | None = None,
    adapter: StrPath | None = None,
    context: str | None = None,
    key: Mapping[str, str] | None = None,
    right: LabelValues | None = None,
    wrong: LabelValues | None = None,
    progress: bool = True,
) -> TrainedProbe:
    """Trains a probe on a model's labelled answers, as `gramlens train` does.

    `device`, `precision`, `revision`, `template` and `adapter` are as for `Engine`, and `context`,
    `key`, `right`, `wrong` and `progress` as for `label`.

    Args:
        records: Dicts or a DataFrame, each a request with "correct" or "wrong_spans".
        model: A Hugging Face id or a directory. It is loaded for this call, and freed after it.
        states: A file of saved states. With it no model runs.
        per_token: Trains a token probe, which tells which words are wrong.
        features: What the risk is made of: any of "states", "log_prob" and "geometry".
        arch: The network that reads the states.
        pooling: How "linear" and "mlp" make one vector of the span's states.
        span: What the probe reads: the question, the question and its answer, or the response.
        answer_fraction: The share of the answer's tokens that it reads, from the start.
        layer: The block to read, from 0. The default chooses it by cross-validation.
        width: The width of an mlp or a transformer.
        depth: The hidden layers of an mlp, or the blocks of a transformer.
        folds: Measures on all questions, by training so many more times.
        seed: Decides the splits and the first weights.
        perturb: How the variants of a combined risk are made.
        locate: A language model to find the answer in the response, named as a judge is.
        locate_model: The model behind that URL.
        timeout: The seconds that one call to that URL may take.
    """
    if not isinstance(model, str | os.PathLike | None):
        raise TypeError(f"model must be an id or a directory, not {type(model).__name__}")
    if isinstance(features, str):
        features = features.split(",")
    words = input_options(context, key, right, wrong) + ["--per-token"] * bool(per_token)
    words += options(model=model, states=states, device=device, precision=precision)
    words += options(features=listed("features", features), arch=arch, pooling=pooling, span=span)
    words += options(answer_fraction=answer_fraction, layer=layer, width=width, depth=depth)
    words += options(perturb=perturb, locate=locate, locate_model=locate_model, timeout=timeout)
    table = Table(records, context, key)
    with Run() as run:
        if isinstance(template, str) and template.lower() != "none":
            source, template = template, run.folder / "template"
            template.write_bytes(source.encode())
        words += options(
            revision=revision, template=template, adapter=adapter, folds=folds, seed=seed
        )
        run.start("train", [*words, "--json", *options(output=run.output)], table.lines(), progress)
        return TrainedProbe(run.output.read_bytes(), run.figures(), run.messages)


def evaluate(
    records: Records,
    *,
    coverage: float | Iterable[float] | None = None,
    accuracy: float | None = None,
    max_error: float | None = None,
    context: str | None = None,
    key: Mapping[str, str] | None = None,
    right: LabelValues | None = None,
    wrong: LabelValues | None = None,
    progress: bool = True,
) -> Evaluation:
    """Measures how well each score tells wrong answers from right ones, as `gramlens eval` does.

    `context`, `key`, `right`, `wrong` and `progress` are as for `label`.

    Args:
        records: Results of `Engine.score` or `Engine.generate` that have "correct", as dicts or
            a DataFrame.
        coverage: Gives the accuracy of these shares of the answers, the least risky ones.
        accuracy: Finds the highest risk at which the accepted answers have this accuracy.
        max_error: Finds a risk under which, with 95 % confidence, at most this share of the
            answers to new questions is wrong.
    """
    words = input_options(context, key, right, wrong)
    words += options(coverage=listed("coverage", coverage), accuracy=accuracy, max_error=max_error)
    table = Table(records, context, key)
    with Run() as run:
        run.start("eval", [*words, "--json", *options(report=run.output)], table.lines(), progress)
        return Evaluation(run.output.read_bytes().decode(), run.figures(), run.messages)


def review(
    records: Records,
    *,
    context: str | None = None,
    key: Mapping[str, str] | None = None,
    right: LabelValues | None = None,
    wrong: LabelValues | None = None,
    progress: bool = True,
) -> Review:
    """Makes a page that lists answers by risk, to read and mark them, as `gramlens review` does.

    The options are as for `label`.

    Args:
        records: Results of `Engine.score` or `Engine.generate`, as dicts or a DataFrame. They
            need no labels.
    """
    words = input_options(context, key, right, wrong)
    table = Table(records, context, key)
    with Run() as run:
        run.start("review", words + options(output=run.output), table.lines(), progress)
        return Review(run.output.read_bytes().decode(), run.messages)
