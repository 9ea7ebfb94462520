"""Follows vLLM's requests through its steps, by position, and scores them when it is asked to.

A choice of a request is a *sequence*. It stays until it is released, because vLLM finishes a
request before its last token has reached whoever will ask for its scores.
"""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .._errors import Error
from .._sequences import Marks, Segment
from ._readers import Reader, Readers

# A request that was aborted may still reach the worker after its release. So many are remembered.
_REMEMBERED = 4096


@dataclass
class Sequence:
    id: int
    prompt_length: int
    readers: list[Reader] = field(default_factory=list)
    # This request of vLLM's now computes it, and gets a token once it has so many rows.
    request: str = ""
    sampled_from: int = 0
    # The positions before this one have been observed, or were taken from the prefix cache.
    length: int = 0
    # Each generated position has its token's log-probability, and the entropy.
    predictions: dict[int, tuple[float, float]] = field(default_factory=dict)
    warnings: list[dict[str, str]] = field(default_factory=list)


def warning(code: str, message: str) -> dict[str, str]:
    return {"code": code, "message": message}


def _plain(value: Any) -> Any:
    """Makes JSON's values of a result's, with lists for arrays and None for NaN."""
    if isinstance(value, dict):
        return {key: _plain(it) for key, it in value.items()}
    if isinstance(value, list) or hasattr(value, "tolist"):
        return [_plain(it) for it in (value if isinstance(value, list) else value.tolist())]
    return None if isinstance(value, float) and math.isnan(value) else value


class Tracker:
    def __init__(self, readers: Readers) -> None:
        self.readers = readers
        self._by_key: dict[str, dict[int, Sequence]] = {}
        self._by_request: dict[str, Sequence] = {}
        self._released: deque[str] = deque(maxlen=_REMEMBERED)
        self._ids = itertools.count()

    def __len__(self) -> int:
        return sum(map(len, self._by_key.values()))

    @property
    def is_busy(self) -> bool:
        return bool(self._by_request)

    def _new(self, statistics: dict[str, Any] | None, prompt_length: int) -> Sequence:
        sequence = Sequence(next(self._ids), prompt_length)
        sequence.readers = [it for it in (self.readers.of_probe, self.readers.of_states) if it]
        try:
            sequence.readers += [self.readers.of_statistics(statistics)] if statistics else []
        except Error as error:
            sequence.warnings.append(warning("no_statistics", str(error)))
        for reader in sequence.readers:
            reader.ids.add(sequence.id)
        return sequence

    def join(self, request: str, tag: dict[str, Any], prompt_length: int, known: int) -> None:
        """Notes a request that starts with so many `known` tokens. That may be a sequence's second
        one, or the same one after a preemption."""
        if tag["key"] in self._released:
            return
        # vLLM numbers the requests that it makes for `n` choices.
        index = int(request.partition("_")[0]) if tag["index"] is None else tag["index"]
        choices = self._by_key.setdefault(tag["key"], {})
        if index not in choices:
            choices[index] = self._new(tag["statistics"], prompt_length)
        sequence = choices[index]
        self._by_request.pop(sequence.request, None)
        self._by_request[request], sequence.request, sequence.sampled_from = (
            sequence,
            request,
            known,
        )
        # Rows from a step that ran ahead may be of tokens that vLLM has since dropped.
        sequence.length = min(sequence.length, known - 1)
        for reader in sequence.readers:
            reader.observer.truncate(sequence.id, sequence.length)

    def step(self, requests: Iterable[tuple[str, int, int, int]], states: list[Any]) -> None:
        """Takes the rows that are new. Each request has its first row, the row after its last, and
        the first one's position. `states` has a tensor for each of the readers' blocks."""
        segments: defaultdict[Reader, list[Segment]] = defaultdict(list)
        for request, row, end, position in requests:
            if (it := self._by_request.get(request)) is None:
                continue
            repeated = max(it.length - position, 0)
            if (count := end - row - repeated) > 0:
                it.length = position + end - row
                for reader in it.readers:
                    segment = it.id, row + repeated, count, position + repeated, it.prompt_length
                    segments[reader].append(segment)
        for reader, own in segments.items():
            try:
                self._show(reader, own, states)
            except Error as error:
                # No step of vLLM's fails for a risk. These sequences' results will say why.
                self._drop(reader, {segment[0] for segment in own}, error)

    def _show(self, reader: Reader, segments: list[Segment], states: list[Any]) -> None:
        from torch.utils.dlpack import to_dlpack

        reader.observer.begin(segments)
        try:
            for block in reader.blocks:
                reader.observer.states(block, to_dlpack(states[self.readers.blocks.index(block)]))
        finally:
            reader.observer.end()

    def _drop(self, reader: Reader, ids: set[int], error: Error) -> None:
        for sequence in self._by_request.values():
            if sequence.id in ids:
                sequence.readers.remove(reader)
                sequence.warnings.append(self._lack(reader, str(error.__context__ or error)))
                self._forget(reader, sequence)

    @staticmethod
    def _forget(reader: Reader, sequence: Sequence) -> None:
        reader.observer.remove(sequence.id)
        reader.ids.discard(sequence.id)

    def _lack(self, reader: Reader, cause: str) -> dict[str, str]:
        codes = {self.readers.of_probe: "no_risk", self.readers.of_states: "no_states"}
        return warning(codes.get(reader, "no_statistics"), f"the answer cannot be read: {cause}")

    def sampling(self, request: str, position: int) -> Sequence | None:
        """Gives the sequence that needs the log-probability of the token for this position."""
        sequence = self._by_request.get(request)
        if sequence is None or position < sequence.sampled_from:
            return None
        return sequence if any(reader.reads_log_probs for reader in sequence.readers) else None

    def token_risks(self, wanted: list[tuple[str, int, int, int]]) -> list[list[float | None]]:
        """Gives the risks of choices' generated tokens from a start to an end, as far as they have
        rows. One call serves them all, because each waits for the device."""
        reader, requests = self.readers.of_probe, list[tuple[Marks, list[Marks]] | None]()
        for key, index, start, end in wanted:
            requests.append(None)
            if (it := self._by_key.get(key, {}).get(index)) and reader in it.readers:
                start, end = it.prompt_length + start, min(it.prompt_length + end, it.length)
                if start < end:
                    requests[-1] = Marks(it.id, [0] * end, 0, (start, end), None), []
        results = reader.observer.score(requests) if reader else []
        return [[token["risk"] for token in it.get("token_risks", [])] for it in results]

    def _read(self, reader: Reader, sequence: Sequence, marks: Marks) -> dict[str, Any]:
        probe, prompt = self.readers.probe, sequence.prompt_length
        if reader is self.readers.of_probe and probe and not probe.reads_answer:
            marks = Marks(
                marks.id, marks.tokens[:prompt], marks.question_start, (prompt, prompt), None
            )
        predictions = [(position, *both) for position, both in sequence.predictions.items()]
        if predictions:
            reader.observer.log_probs(sequence.id, predictions)
        [result] = reader.observer.score([(marks, [])])
        if "error" in result:
            return {"warnings": [self._lack(reader, result["error"])]}
        if reader is self.readers.of_probe:
            # An observer cannot know whether a question was seen in training.
            kept = "risk", "token_risks", "sentence_risks", "warnings"
            return {key: result[key] for key in kept if key in result}
        return {} if reader is self.readers.of_states else _plain(result)

    def score(self, key: str, index: int, marks: Marks) -> dict[str, Any]:
        """Gives a choice's `gramlens` object, and saves its states if those are being saved."""
        unseen = Sequence(-1, 0, warnings=[warning("no_risk", "the answer has had no step")])
        sequence = self._by_key.get(key, {}).get(index, unseen)
        whole: dict[str, Any] = {"risk": None} if self.readers.probe else {}
        warnings = list(sequence.warnings)
        for reader in sequence.readers:
            result = self._read(reader, sequence, marks._replace(id=sequence.id))
            known = {it["code"] for it in warnings}
            warnings += [it for it in result.pop("warnings", []) if it["code"] not in known]
            whole |= result
        # The file of states has a record for each result, even one that failed.
        if self.readers.of_states and self.readers.of_states not in sequence.readers:
            self.readers.of_states.observer.score([None])
        return whole | {"warnings": warnings}

    def release(self, key: str) -> None:
        self._released.append(key)
        for sequence in self._by_key.pop(key, {}).values():
            self._by_request.pop(sequence.request, None)
            for reader in sequence.readers:
                self._forget(reader, sequence)
