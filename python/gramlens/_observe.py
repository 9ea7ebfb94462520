"""`observe`, which alone needs torch and transformers."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ._engine import StrPath
from ._errors import RequestError
from ._native import Probe
from ._sequences import Marks, marks

# Requests that are scored between two looks at Ctrl-C.
_TOGETHER = 64


def observe(
    model: Any,
    *,
    statistics: str | Iterable[str] | None = None,
    layers: int | Iterable[int] | None = None,
    span: Literal["all", "response"] = "all",
    ridge: float = 0.0,
    probe: Probe | StrPath | None = None,
    budget: int = 4 << 30,
) -> "Observer":
    """Follows a transformers model's calls inside a `with` block, and leaves its output as it is.

        with gramlens.observe(model) as observer:
            model.generate(**batch)
        results = observer.results()

    Args:
        model: A decoder-only model, on the CPU or on one CUDA device.
        statistics, layers, span, ridge, probe: As for `Engine.score`.
        budget: The most bytes of the model's device for the rows that wait to be scored.
    """
    from ._follower import Follower

    if isinstance(probe, str | os.PathLike):
        probe = Probe(probe)
    options = dict(statistics=statistics, layers=layers, span=span, ridge=ridge, probe=probe)
    return Observer(Follower(model, budget, options), probe is not None and not probe.reads_answer)


class Observer:
    """Only `observe` makes one. Each entry of a batch is a sequence, numbered from 0."""

    def __init__(self, follower: Any, reads_prompts: bool, /) -> None:
        self._follower, self._reads_prompts = follower, reads_prompts

    def __enter__(self) -> "Observer":
        self._follower.attach()
        return self

    def __exit__(self, *_: object) -> None:
        self._follower.detach()

    def __len__(self) -> int:
        """The number of sequences that wait for `results`."""
        return len(self._follower.held)

    def results(
        self, requests: Iterable[Mapping[str, Any]] | None = None, *, keep: bool = False
    ) -> list[dict[str, Any]]:
        """Gives a result for each sequence, or for each request, as `Engine.score` does.

        Args:
            requests: Dicts with a "sequence", and perhaps the numbers of its "variants" and the
                positions "question_start", "response_start", "response_end", "answer_start" and
                "answer_end". Positions count tokens, without padding.
            keep: Otherwise all sequences are freed, and the next one has the number 0.
        """
        if hasattr(requests, "keys"):
            raise TypeError("give a list of dicts, not one dict")
        with self._follower.between_calls() as native:
            held = self._follower.held
            for it in held:
                native.log_probs(it.id, [(at, *both) for at, both in it.predictions.items()])
            requests = ({"sequence": it.id} for it in held) if requests is None else requests
            results = [dict(request) for request in requests]
            marked: list[tuple[dict[str, Any], tuple[Marks, list[Marks]]]] = []
            for result in results:
                result.pop("error", None)
                try:
                    marked.append((result, marks(result, held, self._reads_prompts)))
                except RequestError as error:
                    result["error"] = str(error)
            for at in range(0, len(marked), _TOGETHER):
                some, wanted = zip(*marked[at : at + _TOGETHER], strict=True)
                for result, scores in zip(some, native.score(wanted), strict=True):
                    result.update(scores)
            if not keep:
                self._follower.release(0)
            return results
