"""The observers of a worker: one for the probe, and one for each kind of statistics or states."""

import json
from typing import Any

from .._errors import OutOfMemoryError, ProbeError, SpecError
from .._native import Observer, Probe
from ._settings import Settings

# So many sets of statistics can be under way at once, since each takes a share of the budget.
_MOST_KINDS = 2
_OPTIONS = ("statistics", "layers", "span", "ridge")
_NEEDS_ATTENTION = ("attention_score", "per_token")


class Reader:
    """An observer, what it reads, and which sequences it has."""

    def __init__(self, observer: Observer, layer_count: int) -> None:
        self.observer = observer
        self.blocks = [layer for layer in range(layer_count) if observer.reads(layer)[0]]
        self.reads_log_probs = observer.reads_log_probs()
        self.ids: set[int] = set()


class Readers:
    def __init__(
        self, settings: Settings, layer_count: int, width: int, cuda: tuple[int, int] | None
    ) -> None:
        self._shape, self._cuda = (layer_count, width), cuda
        # The probe has one half of the budget. The others share the rest, and saved states count
        # as one set of statistics.
        self._budget = settings.budget // (2 if settings.probe else 1)
        self._kinds: dict[str, Reader] = {}
        self.probe: Probe | None = None
        self.of_probe: Reader | None = None
        self.of_states: Reader | None = None
        if settings.probe:
            self.probe = Probe(settings.probe, revision=settings.probe_revision)
            if self.probe._reads_geometry:
                raise ProbeError(
                    "vLLM does not compute all that a risk with geometry reads: train the probe "
                    "with --features states,log_prob, or use `gramlens serve --upstream`"
                )
            self.of_probe = self._open(cuda, statistics=[], probe=self.probe)
        if settings.layers:
            self._open(cuda, statistics=["hidden_score"], layers=settings.layers)
        # The model hands out the states of these blocks, in this order.
        self.blocks = sorted({*settings.layers, *(self.of_probe.blocks if self.of_probe else [])})
        self._default_layers = sorted(settings.layers) or self.blocks

    def _open(self, cuda: tuple[int, int] | None, saved: Any = None, **options: object) -> Reader:
        layer_count, width = self._shape
        budget = self._budget // (1 if "probe" in options else _MOST_KINDS)
        observer = Observer(layer_count, width, (1, 1, 1), cuda, budget, saved, **options)
        return Reader(observer, layer_count)

    def checked(self, asked: object) -> dict[str, Any] | None:
        """Reads a request's `gramlens` object, and gives it whole if it asks for statistics."""
        if not isinstance(asked, dict):
            raise SpecError('"gramlens" must be an object such as {"statistics": ["hidden_score"]}')
        if unknown := sorted(asked.keys() - _OPTIONS):
            raise SpecError(f"there is no option {unknown[0]!r} in vLLM: use {', '.join(_OPTIONS)}")
        if not asked.get("statistics"):
            return None
        defaults = {"layers": self._default_layers, "span": "all", "ridge": 0.0}
        whole = defaults | {key: value for key, value in asked.items() if value is not None}
        for name in _NEEDS_ATTENTION:
            if name in str(whole["statistics"]).lower():
                raise SpecError(f"vLLM hands out no queries and keys, so there is no {name}")
        try:
            reader = self._open(None, **whole)
        except TypeError as error:
            raise SpecError(error) from None
        if missing := sorted(set(reader.blocks) - set(self.blocks)):
            raise SpecError(
                f"layer {missing[0]} is not among the {self.blocks} that the server reads: add it "
                'to the "layers" of its settings'
            )
        return whole

    def of_statistics(self, options: dict[str, Any]) -> Reader:
        """Finds or makes the reader for options that have been checked."""
        key = json.dumps(options, sort_keys=True)
        if key not in self._kinds:
            self._kinds = {key: reader for key, reader in self._kinds.items() if reader.ids}
            if len(self._kinds) >= _MOST_KINDS:
                raise OutOfMemoryError(f"{_MOST_KINDS} other sets of statistics are under way")
            self._kinds[key] = self._open(self._cuda, **options)
        return self._kinds[key]

    def start_saving(self, path: str, model: str) -> None:
        self._kinds.clear()
        self.of_states = self._open(
            self._cuda, (path, model), statistics=[], layers=self._default_layers
        )

    def finish_saving(self) -> None:
        reader, self.of_states = self.of_states, None
        if reader:
            reader.observer.write_states()
