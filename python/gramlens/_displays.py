"""What `train`, `evaluate` and `review` return. A notebook displays each of them."""

import tempfile
from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path
from typing import Any

from ._engine import StrPath
from ._native import Probe

Figures = dict[str, Any]


def _auroc(figure: Mapping[str, Any]) -> str:
    auroc, interval = figure.get("auroc"), figure.get("auroc_interval")
    if auroc is None:
        return "not measured"
    if interval is None or None in interval:
        return f"{auroc:.3f}"
    return f"{auroc:.3f} ({interval[0]:.3f} to {interval[1]:.3f})"


def _frame(page: str, title: str, allowed: str) -> str:
    """Shows a page apart from the notebook, which the page can neither read nor restyle."""
    style = "width: 100%; height: 44rem; border: 1px solid #8884; resize: vertical"
    attributes = f'title="{title}" sandbox="{allowed}" style="{style}"'
    return f'<iframe {attributes} srcdoc="{escape(page)}"></iframe>'


class TrainedProbe(Probe):
    """A probe, with what its training has measured.

    Attributes:
        figures: What `gramlens train --json` prints.
        messages: What the training has told, such as a doubt about its figures.
    """

    figures: Figures
    messages: list[str]
    _file: bytes

    def __new__(cls, file: bytes, figures: Figures, messages: list[str]) -> "TrainedProbe":
        with tempfile.TemporaryDirectory(prefix="gramlens-") as folder:
            path = Path(folder, "probe")
            path.write_bytes(file)
            self = super().__new__(cls, path)
        self._file, self.figures, self.messages = file, figures, messages
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._file, self.figures, self.messages)

    def save(self, path: StrPath) -> None:
        """Writes the probe's file, which `Probe` and `--probe` read."""
        Path(path).write_bytes(self._file)

    def _rows(self) -> Iterator[tuple[str, str]]:
        """Names each risk and control that was measured, with its AUROC."""
        levels = self.figures.get("levels") or {}
        if not levels:
            yield "this probe", _auroc(self.figures)
        for name, figure in self.figures.get("comparison", {}).items():
            yield name, _auroc(figure)
        for name, auroc in self.figures.get("baselines", {}).items():
            yield f"baseline: {name}", _auroc({"auroc": auroc})
        for level, figure in levels.items():
            yield f"each {level}", _auroc(figure or {})
            for name, auroc in (figure or {}).get("controls", {}).items():
                yield f"each {level}, control: {name}", _auroc({"auroc": auroc})

    def __repr__(self) -> str:
        rows = (f"\n  {name}: {auroc}" for name, auroc in self._rows())
        return f"{super().__repr__()}, with these held-out AUROCs:{''.join(rows)}"

    def _repr_html_(self) -> str:
        rows = (f"<tr><th>{escape(name)}</th><td>{auroc}</td></tr>" for name, auroc in self._rows())
        head = "<thead><tr><th></th><th>held-out AUROC (95 % interval)</th></tr></thead>"
        table = f"<table>{head}<tbody>{''.join(rows)}</tbody></table>"
        messages = "".join(f"<li>{escape(it)}</li>" for it in self.messages)
        # The classes keep a notebook from reading a text between dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(super().__repr__())}</p>'
            f"{table}<ul>{messages}</ul></div>"
        )


class _Page:
    def __init__(self, html: str, messages: list[str]) -> None:
        self.html = html
        self.messages = messages

    def save(self, path: StrPath) -> None:
        """Writes the page as one HTML file that works offline."""
        Path(path).write_bytes(self.html.encode())


class Evaluation(_Page):
    """How well each score tells wrong answers from right ones, or how a router did.

    Attributes:
        figures: What `gramlens eval --json` prints.
        html: The page of `gramlens eval --report`.
        messages: What the evaluation has told, such as how many records it left out.
    """

    def __init__(self, html: str, figures: Figures, messages: list[str]) -> None:
        super().__init__(html, messages)
        self.figures = figures

    def __repr__(self) -> str:
        detectors = self.figures.get("detectors", {})
        rows = (f"\n  AUROC of {name}: {_auroc(it)}" for name, it in detectors.items())
        return f"<gramlens.Evaluation of {self.figures['records']} records>{''.join(rows)}"

    def _repr_html_(self) -> str:
        return _frame(self.html, "Evaluation", "")


class Review(_Page):
    """A page that lists answers by risk, on which a reader can mark them right or wrong.

    Attributes:
        html: The page of `gramlens review`.
        messages: What was told while it was made.
    """

    def __repr__(self) -> str:
        return "<gramlens.Review: display it in a notebook, or save it and open it in a browser>"

    def _repr_html_(self) -> str:
        return _frame(self.html, "Review", "allow-scripts allow-downloads allow-modals")
