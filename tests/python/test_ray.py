"""Ray Data on a real local Ray."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from harness import PATIENCE, ROOT, Json, as_lines, plain, sums

from gramlens import Engine

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
ray = pytest.importorskip("ray")

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def address(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    assert ray.util.get_node_ip_address() == "127.0.0.1", "conftest.py keeps Ray on loopback"
    home = tmp_path_factory.mktemp("home")
    # Without this file Ray asks the clouds' metadata servers where it runs, even with usage
    # statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # At Ray's default of 15 the workers starve beside a build.
        patch.setenv("RAY_worker_niceness", "0")
        cluster = ray.init(
            "local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=1 << 28
        )
        yield cluster.address_info["gcs_address"]
        ray.shutdown()


def values(results: list[Json]) -> dict[Any, list[Any]]:
    keys = ["token_count", "hidden_score", "matrix_entropy", "attention_score", "normalized"]
    by_id = {it["id"]: [it.get(key) for key in [*keys, "error"]] for it in plain(results)}
    assert len(by_id) == len(results)
    return by_id


def run_example(*words: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, ROOT / "examples/score_with_ray.py", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.usefixtures("address")
def test_results_are_one_engines_though_one_of_two_workers_is_killed(
    engine: Engine, chat_model: Path, tmp_path: Path
) -> None:
    from gramlens.ray import Scorer

    killed, patience = tmp_path / "killed", PATIENCE

    class Mortal(Scorer):
        """The first to have scored a batch while both are at work dies with it."""

        def __call__(self, batch: Any) -> Any:
            scored = super().__call__(batch)
            (tmp_path / f"worker-{os.getpid()}").touch()
            deadline = time.monotonic() + patience
            while len(list(tmp_path.glob("worker-*"))) < 2:
                assert time.monotonic() < deadline, "no second worker came"
                time.sleep(0.05)
            try:
                with killed.open("x") as note:
                    json.dump([os.getpid(), batch["id"].to_pylist()], note)
            except FileExistsError:
                return scored.append_column("worker", pa.array([os.getpid()] * len(scored)))
            os.kill(os.getpid(), signal.SIGKILL)

    requests = [*sums(23), {"id": 0, "prompt": "No response"}]
    table = pa.Table.from_pylist(requests)
    scored = ray.data.from_arrow([table.slice(at, 2) for at in range(0, 24, 2)]).map_batches(
        Mortal,
        fn_constructor_kwargs={"model": chat_model},
        batch_format="pyarrow",
        batch_size=2,
        compute=ray.data.ActorPoolStrategy(size=2),
    )
    rows = scored.take_all()
    assert values(rows) == values(engine.score(table.to_pylist()))

    victim, lost = json.loads(killed.read_text())
    workers = {row["id"]: row["worker"] for row in rows}
    assert lost and all(workers[id] != victim for id in lost)
    with pytest.raises(ProcessLookupError):
        os.kill(victim, 0)


def test_example_joins_a_cluster_and_scores_parquet(
    address: str, engine: Engine, chat_model: Path, tmp_path: Path
) -> None:
    source, output = tmp_path / "in.parquet", tmp_path / "out"
    parquet.write_table(pa.Table.from_pylist(sums(8)), source)
    words = [source, output, "--model", chat_model, "--address", address]
    ended = run_example(*words, "--workers", 2, "--batch-size", 2)
    assert ended.returncode == 0, ended.stderr
    assert values(parquet.read_table(output).to_pylist()) == values(engine.score(sums(8)))
    again = run_example(*words)
    assert again.returncode == 2 and "is taken" in again.stderr


@pytest.mark.usefixtures("address")
def test_example_starts_its_own_ray_and_reads_json_lines_as_they_are_saved(
    engine: Engine, chat_model: Path, tmp_path: Path
) -> None:
    odd = '{"id": 1, "prompt": "a\u2028b", "response": "2.50", "answer": 2.50}'
    text = f"\ufeff{as_lines(sums(2))}\n{odd}\n{{broken\n".replace("\n", "\r\n")
    (tmp_path / "in").write_bytes(text.encode() + b'{"prompt": "\xe9", "response": "a"}')
    ended = run_example(tmp_path / "in", tmp_path / "out", "--model", chat_model)
    assert ended.returncode == 1 and "2 of 5 requests failed" in ended.stderr, ended.stderr
    rows = parquet.read_table(tmp_path / "out").to_pylist()
    expected = engine.score([*sums(2), json.loads(odd, parse_float=str)])
    assert values([row for row in rows if row["error"] is None]) == values(expected)
