"""Requests from an Arrow table, and results as Arrow columns."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy
import pyarrow as pa

from ._records import CONTEXT_KEY, OPTIONAL_KEYS, READ_KEYS, Passages

_GEOMETRIC = ("hidden_score", "matrix_entropy", "attention_score")
_SERIES = pa.list_(pa.float64())
_LOG_PROB = ("mean", "min", "entropy")


def result_schema(optional: Collection[str]) -> pa.Schema:
    """Every key that a result may have, of which the `optional` ones depend on the options."""

    def wanted(*fields: tuple[str, pa.DataType]) -> list[tuple[str, pa.DataType]]:
        return [field for field in fields if field[0] in optional]

    def floats(*names: str) -> pa.DataType:
        return pa.struct((name, pa.float64()) for name in names)

    def records(*fields: tuple[str, pa.DataType]) -> pa.DataType:
        return pa.list_(pa.struct(fields))

    geometric = wanted(*((name, _SERIES) for name in _GEOMETRIC))
    compared = geometric + wanted(("log_prob", pa.float64()))
    # Parquet has no empty struct.
    normalized = [("normalized", pa.struct(compared))] if compared else []
    span = [("start", pa.int64()), ("end", pa.int64())]
    place = [("text", pa.string()), *span]
    risks = records(*span, ("risk", pa.float64()))
    token = [("token", pa.int64()), ("text", pa.string())]
    shares = [("hidden_score", _SERIES), ("attention_score", _SERIES), ("log_prob", pa.float64())]
    return pa.schema(
        [
            ("token_count", pa.int64()),
            *wanted(("layers", pa.list_(pa.int64()))),
            *geometric,
            *wanted(("log_prob", floats(*_LOG_PROB, *(f"answer_{it}" for it in _LOG_PROB)))),
            *normalized,
            *wanted(
                (
                    "numbers",
                    records(*place, *wanted(("log_prob", floats(*_LOG_PROB))), *normalized),
                ),
                ("model_alternatives", pa.list_(pa.string())),
                ("spectrum", pa.list_(_SERIES)),
                ("per_token", records(*token, *shares)),
                ("risk", pa.float64()),
                ("seen_in_training", pa.bool_()),
                ("token_risks", risks),
                ("sentence_risks", risks),
            ),
            ("warnings", records(("code", pa.string()), ("message", pa.string()))),
            ("error", pa.string()),
        ]
    )


def result_column(results: list[dict[str, Any]], field: pa.Field) -> pa.Array:
    """Makes one column of the results. It is null where a result lacks the key, and in the place of
    NaN."""
    values = [result.get(field.name) for result in results]
    if field.name == "spectrum":
        values = [None if matrix is None else list(matrix) for matrix in values]
    return pa.array(values, field.type, from_pandas=True)


def as_table(batch: Any) -> pa.Table:
    """Converts a batch in any of Ray's formats to an Arrow table."""
    if isinstance(batch, pa.Table):
        return batch
    if not isinstance(batch, Mapping):
        return pa.Table.from_pandas(batch, preserve_index=False)
    # Lists of one length come as one array with more dimensions.
    columns = {name: it.tolist() if it.ndim > 1 else it for name, it in batch.items()}
    return pa.table({name: pa.array(it, from_pandas=True) for name, it in columns.items()})


def _without_nulls(value: Any) -> Any:
    """Drops the null fields of structs. A struct has every field that any row has, and a template
    would otherwise see them all."""
    if isinstance(value, dict):
        kept = ((key, it) for key, it in value.items() if it is not None or key == "content")
        return {key: _without_nulls(it) for key, it in kept}
    if isinstance(value, list):
        return [_without_nulls(it) for it in value]
    return value


def _holds_structs(kind: pa.DataType) -> bool:
    inner = (kind.field(at).type for at in range(kind.num_fields))
    return pa.types.is_struct(kind) or any(map(_holds_structs, inner))


def _cells(column: pa.ChunkedArray) -> list[Any]:
    cells: list[Any] = column.to_pylist(maps_as_pydicts="strict")
    if pa.types.is_float32(column.type):
        return [None if cell is None else numpy.float32(cell) for cell in cells]
    return [_without_nulls(cell) for cell in cells] if _holds_structs(column.type) else cells


def requests_of(table: pa.Table, passages: Passages) -> list[dict[str, Any]]:
    """Makes one request for each row. A column that the engine does not read gives only its name,
    with a stand-in for the value."""
    named = table[CONTEXT_KEY].to_pylist() if CONTEXT_KEY in table.column_names else []
    read = {*READ_KEYS, *OPTIONAL_KEYS, *passages, *named}
    columns = [
        _cells(table[name]) if name in read else [0] * len(table) for name in table.column_names
    ]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]
