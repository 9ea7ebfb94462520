"""`gramlens.ray.Scorer` on single batches, without a cluster."""

from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from harness import DATA, Json, plain, sums

from gramlens import Engine, SpecError

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
Scorer = pytest.importorskip("gramlens.ray", exc_type=ImportError).Scorer

ALL = ["hidden_score", "matrix_entropy", "attention_score", "log_prob", "spectrum", "per_token"]
PROBE = DATA / "probes/mlp.safetensors"


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(it) for key, it in value.items() if it is not None}
    return [without_nulls(it) for it in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"statistics": ALL, "layers": [0, 2], "perturb": "numbers"},
        {"statistics": ["log_prob"], "perturb": "model", "probe": PROBE},
        {"statistics": [], "probe": PROBE},
    ],
)
def test_any_batch_has_one_schema_and_the_engines_results(
    engine: Engine, chat_model: Path, tmp_path: Path, options: Json
) -> None:
    requests = [
        *sums(1),
        {"id": 1, "prompt": "No variants", "response": "Hi"},
        {"id": 2, "prompt": "Longer than the width " * 4, "response": "Hi"},
        {"id": 3, "prompt": "No response", "answer": 4},
    ]
    table, scorer = pa.Table.from_pylist(requests), Scorer(chat_model, **options)
    batches = [scorer(table.slice(at, 1)) for at in range(len(table) + 1)]
    parquet.write_table(pa.concat_tables(batches), tmp_path / "scores")
    rows = parquet.read_table(tmp_path / "scores").to_pylist()
    expected = plain(engine.score(table.to_pylist(), **options))
    assert without_nulls(rows) == without_nulls(expected)
    assert [row["error"] is None for row in rows] == [True, True, True, False]


def test_input_columns_keep_their_types_and_old_results_go(chat_model: Path) -> None:
    table = pa.table(
        {
            "tokens": pa.array([[5, 6]], pa.list_(pa.uint16(), 2)),
            "at": pa.array([1], pa.timestamp("ns")),
            "risk": pa.array(["mine"]).dictionary_encode(),
        }
    )
    scored = Scorer(chat_model)(table)
    assert scored.select(table.column_names) == table
    assert Scorer(chat_model)(Scorer(chat_model, statistics=ALL, layers=0)(table)) == scored


@pytest.mark.parametrize(
    ("answer", "meant"),
    [(7.0, "7"), (np.float32(0.1), "0.1"), (Decimal("2.50"), "2.50")],
)
def test_number_in_a_typed_column_is_the_one_in_the_text(
    chat_model: Path, answer: Any, meant: str
) -> None:
    def normalized(answer: Any) -> list[Any]:
        table = pa.table({"prompt": ["?"], "response": ["7 0.1 2.50"], "answer": [answer]})
        return Scorer(chat_model, layers=0)(table)["normalized"].to_pylist()

    assert normalized(answer) == normalized(meant) != [None]


def test_fields_of_other_rows_do_not_reach_the_template(chat_model: Path) -> None:
    template = "{{ messages[0].content }}{% if x is defined %}{{ x }}{% endif %}"
    requests = [
        {"prompt": "a", "response": "b", "chat_template_kwargs": variables}
        for variables in ({"x": "--"}, {"y": 1})
    ]
    scored = Scorer(chat_model, template=template)(pa.Table.from_pylist(requests))
    assert scored["token_count"].to_pylist() == [len("a--"), len("a")]


def test_numpy_and_pandas_batches_give_arrows_results(chat_model: Path) -> None:
    table, scorer = pa.table({"tokens": [[5, 6], [7, 8]], "id": [1, None]}), Scorer(chat_model)
    arrays = {"tokens": np.array([[5, 6], [7, 8]]), "id": np.array([1, np.nan])}
    for batch in (arrays, table.to_pandas()):
        assert scorer(batch).to_pylist() == scorer(table).to_pylist()


def test_wrong_option_fails_the_start(chat_model: Path) -> None:
    with pytest.raises(SpecError, match="no layer 3"):
        Scorer(chat_model, layers=[3])
    with pytest.raises(TypeError, match='no option "layer"'):
        Scorer(chat_model, layer=0)
