"""pandas and pyarrow read the tables that the command writes, and it reads theirs."""

import json
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
from harness import LLAMA, as_lines, read_lines, run

SCORE = ["score", "--model", LLAMA, "--device", "cpu", "--statistics", "hidden_score,log_prob"]
REQUESTS = [
    {"tokens": [1, 2, 3], "response_start": 1, "variants": [[1, 2, 4], [1, 2, 5]], "note": "=A1"},
    {"tokens": [], "note": 'Où, "x"\r\ny', "weight": 1},
    {"tokens": [7, 8], "response_start": 1, "weight": 0.5, "meta": {"a": [1, None]}},
]


def scored(folder: Path, kind: str) -> Path:
    path = folder / f"out.{kind}"
    ended = run(*SCORE, "-o", path, "--format", kind, stdin=as_lines(REQUESTS))
    assert "scored 2 of 3" in ended.stderr
    return path


def without_nulls(value: object) -> object:
    """A table gives each row the keys of all rows, and each struct the fields of all structs."""
    if isinstance(value, dict):
        return {key: without_nulls(it) for key, it in value.items() if it is not None}
    return value


def test_pyarrow_reads_the_results_with_their_types(tmp_path: Path) -> None:
    results = read_lines(scored(tmp_path, "jsonl"))
    table = pq.read_table(scored(tmp_path, "parquet"))
    assert set(table.column_names) == {key for result in results for key in result}
    for row, result in zip(table.to_pylist(), results, strict=True):
        row["meta"] = row["meta"] and json.loads(row["meta"])
        assert without_nulls(row) == without_nulls(result)
    assert table.to_pandas()["weight"].sum() == 1.5


def test_pandas_reads_the_results_from_csv(tmp_path: Path) -> None:
    first, second, _ = read_lines(scored(tmp_path, "jsonl"))
    frame = pd.read_csv(scored(tmp_path, "csv"))
    assert list(frame["note"][:2]) == ["'=A1", second["note"]]
    assert list(frame["error"].notna()) == [False, True, False]
    for key in ["variants", "hidden_score", "log_prob", "normalized", "warnings"]:
        assert json.loads(frame[key][0]) == first[key]


def test_command_reads_what_pandas_saves(tmp_path: Path) -> None:
    messages = [
        {"role": "user", "content": 'It\'s "x"\n\xa0'},
        {"role": "assistant", "content": "007"},
    ]
    records = [
        {"messages": messages, "options": ["a, b", "c"], "risk": 0.25, "correct": True},
        {"messages": messages[:1], "options": [], "correct": False},
    ]
    frame = pd.DataFrame(records, index=[3, 1])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "b.csv.gz", sep=";", decimal=",")
    # Through Parquet, the lists have become NumPy's arrays.
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "c.csv")
    for path in tmp_path.iterdir():
        assert [json.loads(line) for line in run("label", path).stdout.splitlines()] == records
