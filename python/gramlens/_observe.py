"""Scores from the activations of a transformers model that is loaded already."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary, WeakSet

from ._calls import Generation, Pass, cache_of, named
from ._engine import StrPath
from ._errors import RequestError, UsageError
from ._native import Probe
from ._sequences import Marks, Sequence, marks

# Requests that are scored between two looks at Ctrl-C.
_TOGETHER = 64
_OBSERVED: WeakSet[Any] = WeakSet()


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
    if isinstance(probe, str | os.PathLike):
        probe = Probe(probe)
    options = dict(statistics=statistics, layers=layers, span=span, ridge=ridge, probe=probe)
    return Observer(model, budget, options)


class Observer:
    """What `observe` returns. Each entry of a batch is a sequence, numbered from 0 as they come."""

    def __init__(self, model: Any, budget: int, options: dict[str, Any]) -> None:
        # Here, since torch is optional.
        from ._blocks import Blocks

        self._model, self._blocks = model, Blocks(model, budget, options)
        self._native = self._blocks.observer
        self._reads_prompts = options["probe"] is not None and not options["probe"].reads_answer
        # Threads take turns with the model.
        self._lock, self._attached = threading.RLock(), ExitStack()
        self._held: list[Sequence] = []
        self._cached: WeakKeyDictionary[Any, list[Sequence]] = WeakKeyDictionary()
        self._in_pass = False
        self._generation: Generation | None = None
        self._generated: list[Sequence] = []

    def __enter__(self) -> "Observer":
        from ._patches import method_wrapped

        blocks = self._blocks.modules
        if blocks in _OBSERVED:
            raise UsageError("this model is being observed already")
        with ExitStack() as stack:
            _OBSERVED.add(blocks)
            stack.callback(_OBSERVED.discard, blocks)
            for attachment in self._blocks.attachments():
                stack.enter_context(attachment)
            # A caller may start at any model around the blocks, with its head or without.
            for owner in self._model.modules():
                if hasattr(type(owner), "get_decoder") and blocks in owner.modules():
                    stack.enter_context(method_wrapped(owner, "forward", self._forward))
                    if hasattr(owner, "generate"):
                        generate = partial(self._generate, owner)
                        stack.enter_context(method_wrapped(owner, "generate", generate))
            self._attached = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._attached.close()

    def __len__(self) -> int:
        """The number of sequences that wait for `results`."""
        return len(self._held)

    def _forward(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            given = {} if self._in_pass else named(forward, args, kwargs)
            if not given.keys() & {"input_ids", "inputs_embeds"}:
                return forward(*args, **kwargs)
            if "pixel_values" in given and self._blocks.reads_attention:
                raise RequestError("attention within images is not causal: leave out its score")
            call, held = Pass(given), len(self._held)
            batch = self._batch_of(call)
            try:
                self._in_pass = True
                output = self._run(call, batch, partial(forward, *args, **kwargs))
            except BaseException:
                self._release(held)
                raise
            finally:
                self._in_pass = False
            if (cache := cache_of(output)) is not None:
                self._cached[cache] = batch
            # A tensor there would choose other columns than the last.
            if self._native.reads_log_probs() and isinstance(given.get("logits_to_keep", 0), int):
                self._predict(call, batch, output)
            return output

    def _batch_of(self, call: Pass) -> list[Sequence]:
        batch = self._generated or (self._cached.get(call.cache, []) if call.past else [])
        if not batch:
            batch = [Sequence(id) for id in range(len(self._held), len(self._held) + call.size)]
            self._held += batch
        elif len(batch) != call.size:
            raise RequestError(f"a batch of {len(batch)} sequences goes on with {call.size}")
        if self._generation:
            self._generated = batch
            if (columns := self._generation.prompt_columns) <= call.past + call.columns:
                for entry, sequence in enumerate(batch):
                    sequence.response_start = call.position(entry, columns)
        return batch

    def _run(self, call: Pass, batch: list[Sequence], forward: Callable[[], Any]) -> Any:
        starts = [call.position(entry, call.past) for entry in range(call.size)]
        segments = []
        for entry, (sequence, start) in enumerate(zip(batch, starts, strict=True)):
            if start < len(sequence.tokens):
                self._native.truncate(sequence.id, start)
            segments += [(sequence.id, *run, sequence.response_start) for run in call.runs(entry)]
        try:
            if segments:
                with self._blocks.step(segments, call.gapped):
                    output = forward()
            else:
                output = forward()
        except BaseException:
            for sequence, start in zip(batch, starts, strict=True):
                self._cut(sequence, start)
            raise
        for entry, (sequence, start) in enumerate(zip(batch, starts, strict=True)):
            if tokens := call.tokens(entry):
                sequence.write(start, tokens)
            elif start < len(sequence.tokens):
                self._cut(sequence, start)
        return output

    def _predict(self, call: Pass, batch: list[Sequence], output: Any) -> None:
        logits = getattr(output, "logits", None)
        if logits is not None and logits.ndim == 3:
            for entry, sequence in enumerate(batch):
                own = call.logits(entry, logits)[0 if call.has_tokens else -1 :]
                sequence.predict(len(sequence.tokens) + 1 - len(own), own)

    def _generate(self, owner: Any, generate: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        with self._lock:
            if self._generation:
                return generate(*args, **kw)
            self._generation, held = Generation(owner, named(generate, args, kw)), len(self._held)
            try:
                output = generate(*args, **kw)
                self._finish(self._generated, list(self._generation.responses(output)))
            except BaseException:
                self._release(held)
                raise
            finally:
                self._generation, self._generated = None, []
            return output

    def _finish(self, batch: list[Sequence], responses: list[list[int]]) -> None:
        """Leaves each sequence with its response's text, less a last token that had no pass."""
        for sequence, response in itertools.zip_longest(batch, responses[: len(batch)]):
            start = sequence.response_start
            seen = sequence.tokens[start:][: len(response or [])]
            if len(batch) != len(responses) or start is None or seen != response[: len(seen)]:
                sequence.fault = "is not one that generate has returned"
            else:
                self._cut(sequence, start + len(seen))

    def _cut(self, sequence: Sequence, length: int) -> None:
        # The native observer refuses if it has fewer, which is as good.
        with suppress(UsageError):
            self._native.truncate(sequence.id, length)
        if length < len(sequence.tokens):
            sequence.write(length, [])

    def _release(self, first: int) -> None:
        for sequence in self._held[first:]:
            self._native.remove(sequence.id)
        del self._held[first:]
        for cache, batch in list(self._cached.items()):
            if batch[-1].id >= first:
                del self._cached[cache]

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
        with self._lock, self._blocks.on_device():
            if self._generation or self._in_pass:
                raise UsageError("ask for results after the model's call, not during it")
            all_held = ({"sequence": it.id} for it in self._held)
            results = [dict(it) for it in (all_held if requests is None else requests)]
            for it in self._held:
                self._native.log_probs(it.id, [(at, *two) for at, two in it.predictions.items()])
            marked: list[tuple[dict[str, Any], tuple[Marks, list[Marks]]]] = []
            for result in results:
                try:
                    marked.append((result, marks(result, self._held, self._reads_prompts)))
                except RequestError as error:
                    result["error"] = str(error)
            for at in range(0, len(marked), _TOGETHER):
                some, wanted = zip(*marked[at : at + _TOGETHER], strict=True)
                for result, scores in zip(some, self._native.score(wanted), strict=True):
                    result.update(scores)
            if not keep:
                self._release(0)
            return results
