"""A list of dicts or a DataFrame as the JSON Lines that a command reads, and back."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._errors import RequestError
from ._records import READ_KEYS, UNENCODABLE, is_missing, mend_answer, plain, to_json

Record = dict[Any, Any]


def _cleaned(value: object, is_read: bool) -> object:
    """Puts None for each missing or infinite value. What JSON does not know becomes its text,
    unless it `is_read`, since that text would be misread."""
    if is_missing(value) or isinstance(value, float) and math.isinf(value):
        return None
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_cleaned(it, is_read) for it in value]
    if isinstance(value, dict):
        return {str(key): _cleaned(it, is_read) for key, it in value.items()}
    try:
        return _cleaned(plain(value), is_read)
    except TypeError:
        if is_read:
            raise
        return str(value)


class Table:
    """The caller's records. They are never changed."""

    def __init__(self, records: Any, context: str | None, key: Mapping[str, str] | None) -> None:
        # Whoever has a DataFrame has imported pandas.
        self._pandas: Any = sys.modules.get("pandas")
        is_frame = self._pandas is not None and isinstance(records, self._pandas.DataFrame)
        self._frame: Any = records if is_frame else None
        if is_frame:
            if not records.columns.is_unique:
                twice = records.columns[records.columns.duplicated()][0]
                raise RequestError(f"two columns are named {twice!r}: rename or drop one")
            records = records.to_dict("records")
        if isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable):
            kind = type(records).__name__
            raise TypeError(f"give a list of dicts or a pandas DataFrame, not a {kind}")
        self._records: list[Record] = []
        for number, record in enumerate(records, 1):
            if not hasattr(record, "keys"):
                raise TypeError(f"record {number} must be a dict, not {type(record).__name__}")
            self._records.append(dict(record))
        self._read_keys = {*READ_KEYS, context, *(key or {}).values()}

    def _sent(self, number: int) -> dict[str, object]:
        """Gives what the command gets to see of a record. The first one has the number 1."""
        sent = {}
        for key, value in self._records[number - 1].items():
            try:
                sent[str(key)] = _cleaned(value, key in self._read_keys)
            except UNENCODABLE as error:
                cure = "give text, numbers, lists and dicts"
                message = f'record {number}: "{key}" cannot be read ({error}): {cure}'
                raise RequestError(message) from None
        mend_answer(sent)
        return sent

    def lines(self) -> Iterator[str]:
        return (to_json(self._sent(at + 1)) for at in range(len(self._records)))

    def updated(self, lines: Iterable[bytes]) -> Any:
        """Gives a copy of the records, or of their DataFrame, with the changes that a command has
        made in these lines. Records after the last line stay as they are."""
        records = [self._merged(at + 1, json.loads(line)) for at, line in enumerate(lines)]
        records += self._records[len(records) :]
        return records if self._frame is None else self._as_frame(records)

    def _merged(self, number: int, written: Record) -> Record:
        """Puts the caller's own objects in the place of the values that came back unchanged."""
        given, sent = self._records[number - 1], self._sent(number)
        # Of a record that it cannot read, a command may write only a part.
        if written.get("error") != sent.get("error") and not written.keys() >= sent.keys():
            return {**given, "error": written.get("error")}
        own = {str(key): key for key in given}
        merged = {}
        for name, value in written.items():
            is_same = name in sent and to_json(value) == to_json(sent[name])
            merged[own.get(name, name)] = given[own[name]] if is_same else value
        return merged

    def _as_frame(self, records: list[Record]) -> Any:
        """Replaces only the columns that have changed, so that the others keep their types."""
        keys = dict.fromkeys(key for record in records for key in record)
        frame = self._frame.drop(columns=[it for it in self._frame if records and it not in keys])
        for key in keys:
            pairs = zip(records, self._records, strict=True)
            if all(key in new and key in old and new[key] is old[key] for new, old in pairs):
                continue
            values = [None if is_missing(it.get(key)) else it[key] for it in records]
            has_gaps_in_flags = {type(it) for it in values} == {bool, type(None)}
            column = self._pandas.Series(values, dtype="boolean" if has_gaps_in_flags else None)
            frame[key] = column.set_axis(frame.index)
        return frame
