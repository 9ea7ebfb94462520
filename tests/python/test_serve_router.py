"""`gramlens serve --max-risk`, with and without a fallback."""

import json

import pytest
from harness import DATA, command_results
from serving import TOKEN_PROBE, asking, complete, joined, mock, saying, serving, stream

QUESTION_PROBE = DATA / "released/0.1.0/question.safetensors"


@pytest.fixture(scope="module", params=[TOKEN_PROBE, QUESTION_PROBE], ids=["answer", "question"])
def case(request, chat_model):
    """Gives the options of a router, and generate's records for a safe and a risky prompt."""
    records = [{"prompt": it} for it in ("aaaa", "Où est-il?")]
    words = "--probe", request.param
    results = command_results("generate", chat_model, records, *words, "--max-tokens", 4)
    safe, risky = sorted(results, key=lambda it: it["risk"])
    assert safe["risk"] < risky["risk"]
    return (*words, "--max-risk", (safe["risk"] + risky["risk"]) / 2), safe, risky


def both(client, record, **options):
    options = {"max_tokens": 4} | options
    return complete(client, record["prompt"], **options), stream(
        client, record["prompt"], **options
    )


def test_declined_answer_is_a_refusal_and_none_of_it_leaks(chat_model, case):
    words, safe, risky = case
    with serving(chat_model, *words) as server:
        [choice], [chunks] = both(server.client, safe, logprobs=True)
        assert choice["message"]["content"] == joined(chunks) == safe["response"]
        assert choice["gramlens"] == chunks[-1]["gramlens"]
        assert (choice["gramlens"]["answered_by"], choice["gramlens"]["risk"]) == (
            "model",
            safe["risk"],
        )
        assert len(choice["logprobs"]["content"]) == 4
        # A question probe's risk comes first. An answer probe lets nothing out before its own.
        assert chunks[0]["gramlens"]["risk"] == safe["risk"]
        assert len(chunks) == (1 if TOKEN_PROBE in words else 5)

        statistics = {"gramlens": {"statistics": ["per_token"]}}
        [choice], [[chunk]] = both(server.client, risky, logprobs=True, extra_body=statistics)
        for it, said in ((choice, choice["message"]), (chunk, chunk["delta"])):
            assert said["content"] is None and said["refusal"] and it["logprobs"] is None
            assert it["gramlens"].keys() == {"risk", "seen_in_training", "answered_by", "warnings"}
            assert (it["gramlens"]["answered_by"], it["gramlens"]["risk"]) == (
                "none",
                risky["risk"],
            )


def test_remote_fallback_answers_each_risky_choice(chat_model, case):
    words, safe, risky = case
    with mock(saying("Lima")) as fallback:
        words = *words, "--fallback", fallback.url, "--fallback-model", "large"
        with serving(chat_model, *words, GRAMLENS_FALLBACK_API_KEY="their-key") as server:
            both(server.client, safe)
            assert not fallback.calls
            for choice, chunks in zip(*both(server.client, risky, n=2, seed=7), strict=True):
                assert choice["message"]["content"] == joined(chunks) == "Lima" and len(chunks) == 5
                assert choice["gramlens"] == chunks[-1]["gramlens"]
                assert choice["gramlens"]["answered_by"] == "fallback"
                assert choice["gramlens"]["risk"] == risky["risk"]
            calls = sorted(
                (json.loads(it[2]) for it in fallback.calls[:2]), key=lambda it: it["seed"]
            )
            asked = {"messages": asking(risky["prompt"]), "model": "large", "max_tokens": 4}
            assert calls == [asked | {"temperature": 0, "seed": seed} for seed in (7, 8)]
            assert fallback.calls[0][1]["authorization"] == "Bearer their-key"

            fallback.reply = lambda _: (401, {"error": {"message": "their-key is wrong"}})
            [choice], [[chunk]] = both(server.client, risky)
            assert choice["message"]["refusal"] and chunk["delta"]["refusal"]
            assert "401" in choice["gramlens"]["fallback_error"]
            assert "their-key" not in json.dumps(choice) + server.log()


def test_local_fallback_answers_with_its_own_reasoning(chat_model, case):
    words, _, risky = case
    with serving(chat_model, *words, "--fallback", DATA / "reasoner") as server:
        [choice], [chunks] = both(server.client, risky, max_tokens=4, stop="x")
        assert choice["message"]["reasoning_content"] == joined(chunks, "reasoning_content") == "Q?"
        assert (
            choice["gramlens"]["answered_by"] == chunks[-1]["gramlens"]["answered_by"] == "fallback"
        )


def test_reasoning_that_a_question_probe_let_out_ends_with_its_length(chat_model, tmp_path):
    template = tmp_path / "opens.jinja"
    turns = (DATA / "text/turns.jinja").read_text()
    template.write_text(turns.replace("%}[assistant]", "%}[assistant]<think>"))
    words = "--probe", QUESTION_PROBE, "--max-risk", 1, "--template", template
    with serving(chat_model, *words) as server:
        [choice], [chunks] = both(server.client, {"prompt": "Où?"})
    assert choice["message"]["reasoning_content"] == joined(chunks, "reasoning_content") != ""
    assert choice["finish_reason"] == chunks[-1]["finish_reason"] == "length"
