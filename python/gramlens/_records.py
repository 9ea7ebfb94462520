"""The caller's dicts as the JSON that the engine reads.

Only the keys that mean something are encoded. Any other may hold any object, which its result
gets back as it is.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from . import _native

# A copy of the record, its JSON, and why that is not all of it.
Encoded = tuple[dict[Any, Any], str, str | None]

READ_KEYS = frozenset(_native.READ_KEYS)
OPTIONAL_KEYS = frozenset(_native.OPTIONAL_KEYS)
# Under this key a record names the key that holds its passages.
CONTEXT_KEY = "context_key"


class Passages(NamedTuple):
    """The keys under which a call's records may have their passages."""

    # The caller has named this one.
    named: str | None
    # The probe's training records had this one.
    trained: str | None

    @classmethod
    def of(cls, context: str | None, probe: object) -> "Passages":
        if not isinstance(context, str | None):
            raise TypeError(f"context must be the name of a key, not {type(context).__name__}")
        return cls(context, probe.context if isinstance(probe, _native.Probe) else None)


def is_missing(value: object) -> bool:
    """Whether the value is None, or what NumPy and pandas put in an empty cell."""
    if isinstance(value, float):
        return math.isnan(value)
    kind = type(value).__name__
    return value is None or kind in ("NAType", "NaTType") or kind == "float32" and value != value


def plain(value: Any) -> object:
    """Converts what `json` does not know: arrays, tensors, their scalars, and the like."""
    if type(value).__name__ in ("float16", "float32"):
        # This keeps its shortest digits. Widening would turn 0.1 into 0.10000000149.
        return float(str(value))
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=plain).encode
UNENCODABLE = (TypeError, ValueError, RecursionError)


def _fault(readable: dict[str, object]) -> str | None:
    """Names the first value that JSON cannot hold, and puts null in the place of each."""
    faults = []
    for key, value in readable.items():
        try:
            to_json(value)
        except UNENCODABLE as error:
            faults.append(f'"{key}" cannot be read ({error}): give text, numbers, lists and dicts')
            readable[key] = None
    return next(iter(faults), None)


def _or_stand_in(value: object) -> object:
    """Gives the value if JSON can hold it, for a key that may also be the caller's own."""
    try:
        if not isinstance(value, str):
            to_json(value)
    except UNENCODABLE:
        return 0
    return value


def _readable(key: str, value: object, passage_key: object) -> object:
    """Gives what the engine gets to see of a value."""
    if key in READ_KEYS or key == passage_key:
        return None if is_missing(value) else value
    if key in OPTIONAL_KEYS:
        return None if is_missing(value) else _or_stand_in(value)
    return None if value is None else 0


def mend_answer(readable: dict[str, object]) -> None:
    """Undoes what pandas does to a column of integers with an empty cell: it makes them floats."""
    answer = readable.get("answer")
    if isinstance(answer, float) and answer.is_integer():
        texts = (str(readable.get(key)) for key in ("response", "messages", "choices"))
        if not any(f"{answer:.1f}" in text for text in texts):
            readable["answer"] = int(answer)


def _encode_one(record: object, passages: Passages) -> Encoded:
    if not hasattr(record, "keys"):
        example = '{"prompt": "...", "response": "..."}'
        return {}, "{}", f"a request is a dict such as {example}, not {type(record).__name__}"
    given: dict[Any, Any] = dict(record)  # type: ignore[call-overload]
    if passages.named is not None:
        given[CONTEXT_KEY] = passages.named
    own = given.get(CONTEXT_KEY)
    passage_key = own if isinstance(own, str) else passages.trained
    readable = {
        key: _readable(key, value, passage_key)
        for key, value in given.items()
        if isinstance(key, str)
    }
    mend_answer(readable)
    try:
        return given, to_json(readable), None
    except UNENCODABLE:
        fault = _fault(readable)
        return given, to_json(readable), fault


def encode(records: Iterable[Mapping[str, Any]], passages: Passages) -> Iterator[Encoded]:
    """Encodes the records lazily, so that the engine starts on the first while the others are
    encoded."""
    if isinstance(records, str | bytes) or hasattr(records, "keys"):
        raise TypeError(
            f"give a list of dicts, not one {type(records).__name__}: put a single dict in a "
            'list, and convert a DataFrame with to_dict("records")'
        )
    return (_encode_one(record, passages) for record in records)
