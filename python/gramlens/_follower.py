"""Follows a model's calls, and knows which sequences each of them continues."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch

from . import _native
from ._batch import Batch
from ._blocks import Blocks
from ._calls import Generation, Pass, cache_of, named
from ._engine import StrPath
from ._errors import RequestError, UsageError
from ._patches import method_wrapped
from ._sequences import Sequence

_FOLLOWED: WeakSet[Any] = WeakSet()


class Follower:
    def __init__(
        self, model: Any, budget: int, save_states: StrPath | None, options: dict[str, Any]
    ) -> None:
        self._model, self._blocks = model, Blocks(model, budget, save_states, options)
        # Threads take turns with the model.
        self._lock, self._attached = threading.RLock(), ExitStack()
        # A sequence's id is its index.
        self.held: list[Sequence] = []
        self._cached: WeakKeyDictionary[Any, Batch] = WeakKeyDictionary()
        self._in_pass = False
        self._generation: Generation | None = None
        self._generated: Batch | None = None

    def attach(self) -> None:
        blocks = self._blocks.modules
        if blocks in _FOLLOWED:
            raise UsageError("this model is being observed already")
        with ExitStack() as stack:
            _FOLLOWED.add(blocks)
            stack.callback(_FOLLOWED.discard, blocks)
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

    def detach(self) -> None:
        with self._lock:
            self._attached.close()

    @contextmanager
    def between_calls(self) -> Iterator[_native.Observer]:
        with self._lock, self._blocks.on_device():
            if self._generation or self._in_pass:
                raise UsageError("ask for results after the model's call, not during it")
            yield self._blocks.observer

    def release(self, first: int) -> None:
        """Frees the sequences from this one on."""
        for sequence in self.held[first:]:
            self._blocks.observer.remove(sequence.id)
        del self.held[first:]
        for cache, batch in list(self._cached.items()):
            if batch.sequences[-1].id >= first:
                del self._cached[cache]

    def _forward(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            given = {} if self._in_pass else named(forward, args, kwargs)
            # Guidance, for one, runs the model on the side, with a cache of its own.
            last = self._generation and self._generation.last_pass
            is_aside = last and last.cache is not cache_of(given)
            if is_aside or not given.keys() & {"input_ids", "inputs_embeds"}:
                return forward(*args, **kwargs)
            call, held = Pass(given), len(self.held)
            batch = self._batch_of(call)
            self._rewind(call, batch)
            segments = batch.segments(call)
            try:
                self._in_pass = True
                with self._blocks.step(call, segments) if segments else nullcontext():
                    output = forward(*args, **kwargs)
            except BaseException:
                self._rewind(call, batch)
                for sequence, start in zip(batch.sequences, call.starts, strict=True):
                    sequence.write(min(int(start), len(sequence.tokens)), [])
                self.release(held)
                raise
            finally:
                self._in_pass = False

            batch.write(call)
            if (cache := cache_of(output)) is not None:
                self._cached[cache] = batch
            # A tensor there would choose other columns than the last.
            are_last = isinstance(given.get("logits_to_keep", 0), int)
            logits = getattr(output, "logits", None) if are_last else None
            if logits is not None and logits.ndim == 3 and self._blocks.observer.reads_log_probs():
                batch.predict(call, logits, may_rewind=self._generation is not None)
            return output

    def _batch_of(self, call: Pass) -> Batch:
        batch = self._generated or (self._cached.get(call.cache) if call.past else None)
        if batch is None:
            batch = Batch([Sequence(len(self.held) + entry) for entry in range(call.size)])
            self.held += batch.sequences
        elif (size := len(batch.sequences)) != call.size:
            raise RequestError(f"a batch of {size} sequences goes on with {call.size}")
        if self._generation:
            self._generated, self._generation.last_pass = batch, call
            if (columns := self._generation.prompt_columns) <= call.past + call.columns:
                for sequence, start in zip(batch.sequences, call.positions(columns), strict=True):
                    sequence.response_start = start
        return batch

    def _rewind(self, call: Pass, batch: Batch) -> None:
        """Forgets the rows that a pass computes again."""
        for sequence, start in zip(batch.sequences, call.starts, strict=True):
            self._blocks.observer.truncate(sequence.id, start)

    def _generate(self, owner: Any, generate: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        with self._lock:
            if self._generation:
                return generate(*args, **kw)
            generation, held = Generation(owner, named(generate, args, kw), kw), len(self.held)
            try:
                self._generation = generation
                output = generate(*args, **kw)
                if self._generated:
                    self._finish(owner, generation, self._generated.sequences, output)
            except BaseException:
                self.release(held)
                raise
            finally:
                self._generation = self._generated = None
            return output

    def _finish(
        self, owner: Any, generation: Generation, sequences: list[Sequence], output: Any
    ) -> None:
        """Ends each sequence with its response's text."""
        responses = list(generation.responses(output))
        if len(responses) != len(sequences) or sequences[0].response_start is None:
            raise RequestError("observe cannot follow this way of generating")
        pairs = list(zip(sequences, responses, strict=True))

        def is_seen(sequence: Sequence, response: list[int]) -> bool:
            return sequence.tokens[sequence.response_start :][: len(response)] == response

        if not all(is_seen(*pair) for pair in pairs):
            with torch.no_grad():
                owner(**generation.closing_pass(output))
        for sequence, response in pairs:
            sequence.end = (sequence.response_start or 0) + len(response)
            if not is_seen(sequence, response):
                sequence.fault = "is not one that generate has returned"
