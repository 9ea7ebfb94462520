"""Sequences that a model's passes take together, and their tokens' log-probabilities."""

from typing import Any, NamedTuple

import torch

from ._calls import Pass
from ._sequences import Segment, Sequence

# Rows of logits that are normalised at one time.
_TOGETHER = 64


class _Place(NamedTuple):
    """A row of logits, and the position that it predicts in a batch entry."""

    row: int
    entry: int
    position: int


class Batch:
    def __init__(self, sequences: list[Sequence]) -> None:
        self.sequences = sequences
        # Logits of the last pass that may predict a token of the next.
        self._logits: Any = None
        self._places: list[_Place] = []

    def segments(self, call: Pass) -> list[Segment]:
        runs = ((self.sequences[entry], run) for entry, *run in call.runs())
        return [(it.id, row, count, at, it.response_start) for it, (row, count, at) in runs]

    def write(self, call: Pass) -> None:
        """Notes the tokens of a pass that has succeeded."""
        firsts = {}
        for entry, (sequence, start) in enumerate(zip(self.sequences, call.starts, strict=True)):
            if (tokens := call.tokens(entry)) or start < len(sequence.tokens):
                changed = sequence.write(int(start), tokens)
                firsts[entry] = changed if call.has_tokens and start <= changed else None
        self._take([it for it in self._places if it.position == firsts.get(it.entry)])
        self._logits, self._places = None, []

    def predict(self, call: Pass, logits: Any, may_rewind: bool) -> None:
        """Notes a pass's logits. A model may have computed only the logits of the last columns."""
        kept = logits.shape[1]
        entries, columns = call.is_real[:, -kept:].nonzero()
        rows, positions = entries * kept + columns, call.lengths[:, -kept:][entries, columns]
        self._logits = logits.detach().flatten(0, 1)
        self._places = list(map(_Place, rows.tolist(), entries.tolist(), positions.tolist()))
        if call.has_tokens:
            self._take(self._places)
        if not may_rewind:
            last = {it.entry: it for it in self._places}.values()
            self._logits = self._logits[[it.row for it in last]]
            self._places = [it._replace(row=row) for row, it in enumerate(last)]

    def _take(self, places: list[_Place]) -> None:
        places = [it for it in places if it.position < len(self.sequences[it.entry].tokens)]
        for at in range(0, len(places), _TOGETHER):
            some = places[at : at + _TOGETHER]
            logs = self._logits[[it.row for it in some]].float().log_softmax(-1)
            tokens = [self.sequences[it.entry].tokens[it.position] for it in some]
            both = logs[range(len(some)), tokens], torch.special.entr(logs.exp()).sum(-1)
            for it, (log_prob, entropy) in zip(some, torch.stack(both, 1).tolist(), strict=True):
                self.sequences[it.entry].predictions[it.position] = log_prob, entropy
