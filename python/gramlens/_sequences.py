"""What is known of an observed sequence beside its rows, and how a request marks it."""

import itertools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ._errors import RequestError
from ._text import Text, decoded, hidden_tokens, placed_in

# An id, the first row, the number of rows, the first position, and the response's start.
Segment = tuple[int, int, int, int, int | None]


@dataclass
class Sequence:
    id: int
    # The token ids. An id is 0 where the model was given a cache or embeddings.
    tokens: list[int] = field(default_factory=list)
    response_start: int | None = None
    # Where `generate` has stopped it. A batch runs on until all have stopped.
    end: int | None = None
    # The token's log-probability and the entropy, at each position.
    predictions: dict[int, tuple[float, float]] = field(default_factory=dict)
    fault: str | None = None
    # A request has named it since its tokens last changed.
    is_scored: bool = False

    def write(self, start: int, tokens: list[int]) -> int:
        """Replaces the tokens from `start` on with these, and gives the first position that has
        changed."""
        known, self.is_scored = len(self.tokens), False
        are_same = map(operator.eq, self.tokens[start:], tokens)
        same = min(start, known) + sum(itertools.takewhile(bool, are_same))
        for position in range(same, known):
            self.predictions.pop(position, None)
        self.tokens[start:], self.end = [0] * (start - known) + tokens, None
        return same


class Marks(NamedTuple):
    id: int
    tokens: list[int]
    question_start: int
    response: tuple[int, int] | None
    answer: tuple[int, int] | None
    text: Text | None = None

    def with_text(self, tokenizer: Any, response: object) -> "Marks":
        """Adds the response's text, which is `response` if the caller has given one."""
        if self.response is None:
            return self
        text = decoded(tokenizer, self.tokens[slice(*self.response)], hidden_tokens(tokenizer))
        return self._replace(text=text if response is None else placed_in(response, *text))


def _count(name: str, value: Any, limit: int) -> int:
    try:
        if 0 <= (count := operator.index(value)) <= limit:
            return count
    except TypeError:
        pass
    raise RequestError(f'"{name}" is {value!r}, and must be an integer from 0 to {limit}')


def marks(
    request: Mapping[str, Any], held: list[Sequence], are_prompts: bool
) -> tuple[Marks, list[Marks]]:
    """Gives the marks of the original and of its variants. A variant differs only inside the
    answer, so its marks start where the original's do, and end as far from its own end. With
    `are_prompts`, a sequence whose response has no known start has an empty one."""
    if not held:
        raise RequestError("no sequence has been observed since the last results")

    def find(name: str, number: Any) -> Sequence:
        sequence = held[_count(name, number, len(held) - 1)]
        sequence.is_scored = True
        if sequence.fault or not sequence.tokens:
            raise RequestError(f"sequence {number} {sequence.fault or 'is all padding'}")
        return sequence

    original = find("sequence", request.get("sequence"))
    length = len(original.tokens[: original.end])

    def position(name: str, default: int) -> int:
        return default if request.get(name) is None else _count(name, request[name], length)

    def mark(sequence: Sequence) -> Marks:
        tokens = sequence.tokens[: sequence.end]

        def span(name: str, start: int | None) -> tuple[int, int] | None:
            if start is None and request.get(f"{name}_start") is None:
                if request.get(f"{name}_end") is not None:
                    raise RequestError(f'"{name}_end" needs "{name}_start"')
                return None
            end = position(f"{name}_end", length) + len(tokens) - length
            return position(f"{name}_start", start or 0), max(end, 0)

        start = sequence.response_start
        start = len(tokens) if start is None and are_prompts else start
        spans = span("response", start), span("answer", None)
        return Marks(sequence.id, tokens, position("question_start", 0), *spans)

    variants = request.get("variants")
    try:
        numbers = [] if variants is None else list(variants)
    except TypeError:
        raise RequestError('"variants" must be a list of sequences\' numbers') from None
    return mark(original), [mark(find("variants", number)) for number in numbers]
