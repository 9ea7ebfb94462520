"""`Engine.score`: its values, its keys and its errors."""

import datetime
import pickle
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from compare import check
from harness import DATA, LLAMA, Json, command_results, plain, read_lines, smollm2_cases, sums
from parity import RESULTS

import gramlens
from gramlens import Engine

TOKENS = {"tokens": [5, 6, 7], "response_start": 2}
LINEAR = DATA / "probes/linear.safetensors"


@pytest.mark.parametrize("file", RESULTS)
def test_values_are_the_oracles(engine: Engine, file: str) -> None:
    span, ridge = RESULTS[file]
    results = engine.score(read_lines(LLAMA / "requests.jsonl"), span=span, ridge=ridge)
    check(read_lines(LLAMA / file), plain(results), "exact")


def test_adapter_on_a_quantised_model_gives_the_oracles_values() -> None:
    engine = Engine(DATA / "quantised/awq", adapter=DATA / "adapters/dora", device="cpu")
    results = engine.score(read_lines(DATA / "quantised/requests.jsonl"))
    check(read_lines(DATA / "adapters/dora/expected.jsonl"), plain(results), "exact")


@pytest.mark.hub
def test_values_of_a_real_model_are_the_oracles() -> None:
    engine = Engine("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")
    requests, expected = smollm2_cases()
    check(expected, plain(engine.score(requests)), "exact")


@pytest.mark.parametrize("name", ["linear", "mlp", "transformer"])
def test_pickled_probe_gives_pytorchs_risks(engine: Engine, name: str) -> None:
    probe = pickle.loads(pickle.dumps(gramlens.Probe(DATA / f"probes/{name}.safetensors")))
    assert probe.reads_answer == (name != "linear")
    requests = read_lines(DATA / "probes/risks.jsonl")[:3]
    risks = [result["risk"] for result in engine.score(requests, probe=probe, statistics=[])]
    assert risks == pytest.approx([request[name] for request in requests], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, ""),
        ({"layers": range(2), "probe": LINEAR}, f"--layers 0-1 --probe {LINEAR}"),
        ({"statistics": "Log_Prob", "perturb": "model"}, "--statistics log_prob --perturb model"),
        (
            {"statistics": ("spectrum", "per_token"), "layers": np.int64(1), "span": "response"},
            "--statistics spectrum,per_token --layers 1 --span response",
        ),
        ({"perturb": "numbers", "ridge": 1}, "--perturb numbers --ridge 1"),
    ],
)
def test_results_are_the_commands(
    engine: Engine, chat_model: Path, options: Json, words: str
) -> None:
    requests = [
        {"risk": "mine", "note": {"a": [1]}, "hidden_score": 1, **sums(1)[0]},
        {"Prompt": "Hi", "response": "Hello!"},
        {"prompt": "Hi", "response": "Hello!", "Answer": "Hello", "alternatives": None},
        {"id": None, **TOKENS},
    ]
    results = plain(engine.score(iter(requests), **options))
    expected = command_results("score", chat_model, requests, *words.split())
    assert [list(it.items()) for it in results] == [list(it.items()) for it in expected]


def test_values_by_layer_are_arrays_with_nan_for_null(engine: Engine) -> None:
    longer_than_width = {"tokens": range(80), "variants": [[1, 2], [1, 3]]}
    [result] = engine.score([longer_than_width], statistics=["hidden_score", "spectrum"])
    for values in (result["hidden_score"], result["normalized"]["hidden_score"]):
        assert (values.dtype, values.shape) == (np.float64, (3,))
        assert np.isnan(values).all() and values.flags.writeable
    assert result["spectrum"].shape == (3, 80)


def test_other_keys_come_back_as_the_same_objects(engine: Engine) -> None:
    request = {"id": datetime.date.today(), "image": np.ones(9), 7: b"", **TOKENS}
    [result] = engine.score([request])
    assert all(result[key] is value for key, value in request.items())
    assert result["token_count"] == 3 and "token_count" not in request


def test_results_can_be_scored_again(engine: Engine) -> None:
    earlier = engine.score(sums(1), statistics=["log_prob", "spectrum"], layers=0)
    assert plain(engine.score(earlier)) == plain(engine.score(sums(1)))


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"answer": np.int32(7)}, {"answer": "7"}),
        ({"answer": 7.0}, {"answer": "7"}),
        ({"answer": 3.0}, {"answer": "3.0"}),
        ({"answer": np.float32(0.1)}, {"answer": "0.1"}),
        ({"answer": Decimal("2.50")}, {"answer": "2.50"}),
        ({"answer": float("nan"), "tokens": np.float32("nan")}, {}),
        ({"answer": 7, "alternatives": np.array([8, 9])}, {"answer": 7, "alternatives": [8, 9]}),
    ],
)
def test_values_from_tables_are_read_as_meant(engine: Engine, given: Json, meant: Json) -> None:
    text = {"prompt": "?", "response": "7 3.0 0.1 2.50"}
    got, want = plain(engine.score([text | given, text | meant], layers=0))
    assert "error" not in got and got.get("normalized") == want.get("normalized")


def test_bad_request_loses_no_other(engine: Engine) -> None:
    loop: list[Any] = []
    loop.append(loop)
    bad: list[tuple[Any, str]] = [
        ("What is 2 + 2?", "a request is a dict"),
        ({"prompt": b"Hi", "response": "Hello"}, '"prompt" cannot be read (JSON has no bytes)'),
        ({"messages": loop}, '"messages" cannot be read'),
        ({"prompt": "\ud83d", "response": "Hello"}, "surrogate"),
        ({"tokens": [5, 320]}, "320"),
    ]
    *failed, good = engine.score([*(request for request, _ in bad), TOKENS])
    for result, (_, phrase) in zip(failed, bad, strict=True):
        assert phrase in result["error"]
    assert (good["id"], good["token_count"]) == (6, 3)


def test_one_dict_that_is_refilled_gives_each_result_its_own_keys(engine: Engine) -> None:
    request = dict(TOKENS)
    results = engine.score(request.update(label=at) or request for at in range(3))
    assert [result["label"] for result in results] == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "error", "phrase"),
    [
        ({"layers": [3]}, gramlens.SpecError, "layers are 0 to 2"),
        ({"layers": range(10**12)}, gramlens.SpecError, "layers are 0 to 2"),
        ({"layers": -1}, gramlens.SpecError, "a layer must not be negative"),
        ({"layers": "0-1"}, TypeError, "a layer must be an integer"),
        ({"statistics": ["entropy"]}, gramlens.SpecError, "choose from hidden_score"),
        ({"span": "answer"}, gramlens.SpecError, "choose from all, response"),
        ({"ridge": -1}, gramlens.SpecError, "the ridge is -1"),
        ({"probe": LLAMA / "config.json"}, gramlens.ProbeError, "gramlens train"),
    ],
)
def test_wrong_option_raises_even_without_requests(
    engine: Engine, options: Json, error: type[Exception], phrase: str
) -> None:
    with pytest.raises(error, match=phrase):
        engine.score([], **options)


def test_single_request_is_refused_with_its_cure(engine: Engine) -> None:
    with pytest.raises(TypeError, match="put a single dict in a list"):
        engine.score(TOKENS)


def test_failed_load_raises_the_error_of_its_cause(tmp_path: Path) -> None:
    with pytest.raises(gramlens.ModelError, match="config.json"):
        Engine(tmp_path, device="cpu")
    with pytest.raises(gramlens.DeviceError):
        Engine(LLAMA, device="cuda:99")
    with pytest.raises(gramlens.ProbeError):
        Engine(DATA / "models/qwen3", device="cpu").score([], probe=LINEAR)


def test_template_is_source_a_file_or_none(chat_model: Path, tmp_path: Path) -> None:
    source = "{% for it in messages %}{{ it.content }}....{% endfor %}"
    (tmp_path / "file").write_text(source, encoding="utf-8-sig")
    counts = [
        Engine(chat_model, template=it).score([{"prompt": "a", "response": "b"}])[0]["token_count"]
        for it in (source, tmp_path / "file", "none")
    ]
    assert counts[:2] == [len("a....b....")] * 2 and counts[2] < counts[0]
