"""`observe`, which alone needs torch and transformers."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ._engine import StrPath
from ._errors import RequestError, UsageError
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
    tokenizer: Any = None,
    save_states: StrPath | None = None,
) -> "Observer":
    """Follows a transformers model's calls inside a `with` block, and leaves its output as it is.

        with gramlens.observe(model) as observer:
            model.generate(**batch)
        results = observer.results()

    Args:
        model: A decoder-only model, on the CPU or on one CUDA device.
        statistics, layers, span, ridge, probe: As for `Engine.score`.
        budget: The most bytes of the model's device for the rows that wait to be scored.
        tokenizer: The model's tokenizer. With it a result has the text of its "response", and a
            token probe's risks count characters and cover sentences too.
        save_states: A file for `train` to read. It has the states at the `layers` for each result,
            and appears at the end of the `with` block.
    """
    from ._follower import Follower

    if isinstance(probe, str | os.PathLike):
        probe = Probe(probe)
    options = dict(statistics=statistics, layers=layers, span=span, ridge=ridge, probe=probe)
    follower = Follower(model, budget, save_states, options)
    reads_prompts = probe is not None and not probe.reads_answer
    return Observer(follower, reads_prompts, tokenizer, save_states is not None)


class Observer:
    """Only `observe` makes one. Each entry of a batch is a sequence, numbered from 0."""

    def __init__(self, follower: Any, reads_prompts: bool, tokenizer: Any, saves: bool, /) -> None:
        self._follower, self._reads_prompts, self._tokenizer = follower, reads_prompts, tokenizer
        self._saves, self._has_written = saves, False

    def __enter__(self) -> "Observer":
        self._refuse_after_writing("observe again, with another file")
        self._follower.attach()
        return self

    def __exit__(self, *_: object) -> None:
        self._follower.detach()
        # After an exception too, the file has a record for each result so far.
        if self._saves:
            waiting = [{"sequence": it.id} for it in self._follower.held if not it.is_scored]
            self.results(waiting, keep=True)
            with self._follower.between_calls() as native:
                self._has_written = True
                native.write_states()

    def _refuse_after_writing(self, cure: str) -> None:
        if self._has_written:
            raise UsageError(f"the states have been written already: {cure}")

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
        if requests is not None:
            self._refuse_after_writing("give requests inside the `with` block")
        with self._follower.between_calls() as native:
            held = self._follower.held
            for it in held:
                native.log_probs(it.id, [(at, *both) for at, both in it.predictions.items()])
            requests = ({"sequence": it.id} for it in held) if requests is None else requests
            results = [dict(request) for request in requests]
            marked = [self._marked(result) for result in results]
            for at in range(0, len(marked), _TOGETHER):
                some = slice(at, at + _TOGETHER)
                for result, scores in zip(results[some], native.score(marked[some]), strict=True):
                    result.update(scores)
            if not keep:
                self._follower.release(0)
            return results

    def _marked(self, result: dict[str, Any]) -> tuple[Marks, list[Marks]] | None:
        """Reads a request, and adds to it the response's text or an error."""
        result.pop("error", None)
        try:
            original, variants = marks(result, self._follower.held, self._reads_prompts)
            if self._tokenizer is not None:
                original = original.with_text(self._tokenizer, result.get("response"))
        except RequestError as error:
            result["error"] = str(error)
            return None
        if original.text is not None:
            result["response"] = original.text[0]
        return original, variants
