"""`Engine.generate` and its router."""

import uuid
from pathlib import Path

import pytest
from harness import DATA, LLAMA, Json, command_results

import gramlens
from gramlens import Engine

LINEAR = DATA / "probes/linear.safetensors"
PROMPTS = [{"prompt": "aaaa"}, {"prompt": "zzzz?"}]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"samples": 2, "seed": 3, "temperature": 30, "top_p": 0.9},
        {"probe": LINEAR, "max_risk": 0},
    ],
)
def test_records_are_the_commands(engine: Engine, chat_model: Path, options: Json) -> None:
    questions = [
        {"id": "q", "question": "Where?", "answer": ["Lima"], "topic": {"a": 1}, "risk": 2},
        {"tokens": [1, 2]},
        {"question_id": 7, "prompt": "Hi", "response": "Old", "alternatives": ["New"]},
    ]
    options = {"max_tokens": 3, "system": "Be brief.", **options}
    words = [it for key, value in options.items() for it in (f"--{key.replace('_', '-')}", value)]
    records = engine.generate(questions, **options)
    expected = command_results("generate", chat_model, questions, *words)
    assert [list(it.items()) for it in records] == [list(it.items()) for it in expected]


def test_ids_and_other_keys_come_back_as_the_same_objects(engine: Engine) -> None:
    question = {"id": uuid.UUID(int=1), "prompt": "Hi", "raw": b"\xff"}
    [record] = engine.generate([question], max_tokens=1)
    assert record["id"] is record["question_id"] is question["id"]
    assert record["raw"] is question["raw"]


def test_fallback_answers_only_the_risky_question(engine: Engine) -> None:
    safe, risky = sorted(
        engine.generate(PROMPTS, probe=LINEAR, max_tokens=1), key=lambda it: it["risk"]
    )
    asked = []
    routed = engine.generate(
        [{"prompt": safe["prompt"]}, {"prompt": risky["prompt"], "references": ["Lima"]}],
        probe=LINEAR,
        max_tokens=1,
        max_risk=(safe["risk"] + risky["risk"]) / 2,
        fallback=lambda messages: asked.append(messages) or " In Lima. ",
    )
    assert asked == [[{"role": "user", "content": risky["prompt"]}]]
    assert [it["answered_by"] for it in routed] == ["model", "fallback"]
    assert [it["response"] for it in routed] == [safe["response"], "In Lima."]
    assert routed[1]["correct"] is True


def test_failing_fallback_loses_only_its_answer(engine: Engine) -> None:
    def fallback(messages: list[Json]) -> str:
        return {"aaaa": "Yes"}[messages[0]["content"]]

    answered, failed = engine.generate(PROMPTS, probe=LINEAR, max_risk=0, fallback=fallback)
    assert answered["response"] == "Yes"
    assert (failed["answered_by"], failed["fallback_error"]) == ("none", "KeyError: 'zzzz?'")


def test_ctrl_c_in_the_fallback_ends_the_call(engine: Engine) -> None:
    def fallback(_: list[Json]) -> str:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.generate(PROMPTS, probe=LINEAR, max_risk=0, fallback=fallback)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"samples": 0}, "from 1 to 1024"),
        ({"max_risk": 0.5}, "needs a probe"),
        ({"probe": LINEAR, "fallback": str}, "above max_risk"),
    ],
)
def test_wrong_option_raises(engine: Engine, options: Json, phrase: str) -> None:
    with pytest.raises(gramlens.SpecError, match=phrase):
        engine.generate([], **options)


def test_model_without_a_tokenizer_is_refused() -> None:
    with pytest.raises(gramlens.ModelError, match="tokenizer"):
        Engine(LLAMA, device="cpu").generate(PROMPTS)


def test_passages_and_logs_are_read_as_the_command_reads_them(
    engine: Engine, chat_model: Path
) -> None:
    requests: list[Json] = [
        {"question_id": "", "prompt": "Why?", "response": "So.", "docs": ["Pier 1.", "Pier 2."]},
        {"system": "Be brief.", "conversations": [{"from": "human", "value": "Why?"}], "docs": "1"},
    ]
    expected = command_results(
        "generate", chat_model, requests, "--context", "docs", "--max-tokens", 2
    )
    assert engine.generate(requests, context="docs", max_tokens=2) == expected
    assert "Pier 2." in expected[0]["messages"][0]["content"]

    [seen] = engine.score(requests[:1], context="docs")
    [unseen] = engine.score([requests[0] | {"context": "Pier 3.", "input": object()}])
    assert seen["token_count"] > unseen["token_count"]
    assert "unseen_passages" in [it["code"] for it in unseen["warnings"]]
