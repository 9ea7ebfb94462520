"""A Python program that was written against a release keeps working in every later one.

A later release adds its new names below, and changes none that are there. The stored probes and
results are those of tests/promises, whose header says how they are made.
"""

import inspect
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from harness import DATA, LLAMA, Json, read_lines

import gramlens

RELEASES = sorted((DATA / "released").iterdir())

# Each function of release 0.1.0, with its parameters and their defaults.
ENGINE = "model, *, device='auto', precision='exact', revision=None, template=None"
SPEC = "statistics=None, layers=None, span='all', ridge=0.0, probe=None"
SIGNATURES = {
    "gramlens:Engine": ENGINE,
    "gramlens:Engine.score": f"self, requests, *, {SPEC}, perturb=None",
    "gramlens:Engine.generate": (
        "self, questions, *, samples=1, temperature=None, top_p=1.0, seed=0, max_tokens=None, "
        "system=None, probe=None, max_risk=None, fallback=None"
    ),
    "gramlens:Probe": "path",
    "gramlens:observe": f"model, *, {SPEC}, budget=4 << 30",
    "gramlens:Observer.results": "self, requests=None, *, keep=False",
    "gramlens.ray:Scorer": f"{ENGINE}, json_column=None, **options",
    "gramlens.ray:Scorer.__call__": "self, batch",
}
# Each exception of release 0.1.0, and the classes by which a program can catch it.
EXCEPTIONS = {
    "Error": [Exception],
    "RequestError": [gramlens.Error, ValueError],
    "SpecError": [gramlens.Error, ValueError],
    "UsageError": [gramlens.Error, ValueError],
    "ModelError": [gramlens.Error],
    "ProbeError": [gramlens.Error],
    "DeviceError": [gramlens.Error],
    "OutOfMemoryError": [gramlens.Error, MemoryError],
}
# Calls of release 0.1.0. Each is listed under the end of the command that gave its results.
CALLS: dict[str, Json] = {
    **{
        f"few.jsonl --probe {name}.safetensors": {"probe": f"{name}.safetensors"}
        for name in ("linear", "question", "mlp", "transformer", "combined")
    },
    "few.jsonl --statistics log_prob,spectrum,per_token --span response --layers 1": {
        "statistics": ["log_prob", "spectrum", "per_token"],
        "span": "response",
        "layers": 1,
    },
    "few.jsonl --perturb numbers --statistics hidden_score,log_prob --ridge 0.01": {
        "perturb": "numbers",
        "statistics": ["hidden_score", "log_prob"],
        "ridge": 0.01,
    },
    "few.jsonl --perturb model --layers 0-1": {"perturb": "model", "layers": range(2)},
    "questions.jsonl --max-tokens 4 --samples 2 --seed 3": {
        "max_tokens": 4,
        "samples": 2,
        "seed": 3,
    },
    "questions.jsonl --max-tokens 4 --probe question.safetensors --max-risk 0": {
        "max_tokens": 4,
        "probe": "question.safetensors",
        "max_risk": 0,
    },
}
BY_LAYER = ("hidden_score", "matrix_entropy", "attention_score")


def assert_keeps(old: Any, new: Any, path: str = "results") -> None:
    """New keys and warnings are free. In an array, NaN stands for the command's null."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{path}.{key} is gone"
            if key == "warnings":
                assert {it["code"] for it in value} <= {it["code"] for it in new[key]}, path
                continue
            if key in BY_LAYER:
                assert isinstance(new[key], np.ndarray), f"{path}.{key} is no array"
            assert_keeps(value, new[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), path
        for at, value in enumerate(old):
            assert_keeps(value, new[at], f"{path}[{at}]")
    elif isinstance(old, float):
        assert new == pytest.approx(old, rel=5e-3, abs=5e-3), path
    else:
        assert new == old or (old is None and new != new), path


@pytest.mark.parametrize("name", SIGNATURES)
def test_function_takes_its_released_arguments(name: str) -> None:
    module, path = name.split(":")
    if module == "gramlens.ray":
        pytest.importorskip("ray")
    function: Any = import_module(module)
    for part in path.split("."):
        function = getattr(function, part)
    released = eval(f"lambda {SIGNATURES[name]}: None")
    old, new = (inspect.signature(it).parameters for it in (released, function))

    for at, was in enumerate(old.values()):
        if was.kind is was.VAR_KEYWORD:
            assert any(it.kind is was.kind for it in new.values()), f"**{was.name} is gone"
            continue
        now = new[was.name]
        assert now.kind in (was.kind, was.POSITIONAL_OR_KEYWORD), was.name
        assert was.kind is was.KEYWORD_ONLY or list(new).index(was.name) == at, was.name
        assert was.default in (was.empty, now.default), was.name
    for added in (it for it in new.values() if it.name not in old):
        is_variadic = added.kind in (added.VAR_POSITIONAL, added.VAR_KEYWORD)
        assert is_variadic or added.default is not added.empty, f"{added.name} is required"


def test_released_names_are_exported() -> None:
    names = {"Engine", "Observer", "Probe", "observe", "__version__", *EXCEPTIONS}
    assert names <= set(gramlens.__all__) & set(vars(gramlens))
    for name, bases in EXCEPTIONS.items():
        assert all(issubclass(getattr(gramlens, name), base) for base in bases), name


def test_released_properties_keep_their_values(engine: gramlens.Engine) -> None:
    assert (engine.device, engine.layer_count) == ("cpu", 3)
    for name, reads_answer in {"linear": True, "question": False}.items():
        probe = gramlens.Probe(DATA / f"released/0.1.0/{name}.safetensors")
        assert probe.reads_answer is reads_answer


@pytest.mark.parametrize("release", RELEASES, ids=lambda it: it.name)
@pytest.mark.parametrize("ending", CALLS)
def test_call_gives_the_released_results(
    ending: str, release: Path, chat_model: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(release)
    cases = read_lines(release / "expected-values.jsonl")
    [case] = (it for it in cases if it["command"].endswith(ending))
    engine = gramlens.Engine(chat_model, device="cpu", template=Path("short.jinja"))
    method = getattr(engine, case["command"].split()[0])
    records = read_lines(release / ending.split()[0])
    assert_keeps(case["results"], method(records, **CALLS[ending]))


def test_observer_gives_the_released_results() -> None:
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    cases = read_lines(DATA / "released/0.1.0/expected-values.jsonl")
    [old] = (it["results"][-1] for it in cases if "forms.jsonl" in it["command"])
    sequences = torch.tensor([old.pop("tokens"), *old.pop("variants")])
    model = transformers.AutoModelForCausalLM.from_pretrained(LLAMA, dtype=torch.float32)
    with gramlens.observe(model, layers=1) as observer, torch.inference_mode():
        model(sequences)
    assert isinstance(observer, gramlens.Observer) and len(observer) == 3
    assert_keeps([old], observer.results([{"id": old["id"], "sequence": 0, "variants": [1, 2]}]))
