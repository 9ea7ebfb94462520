"""`vllm serve` with the plugin, through OpenAI's client."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from host import ARGUMENTS, TOLERANCE, assert_equals_score, engine, folder, scored
from servers import running
from serving import asking, complete, connect, early_risks, joined, stream, wait_until

TOKENS = {"return_token_ids": True}


@pytest.fixture(scope="module")
def server():
    command = ["vllm", "serve", folder(), "--served-model-name", "m", "--host", "127.0.0.1"]
    for name, value in ARGUMENTS.items():
        command += [f"--{name.replace('_', '-')}", value if name == "dtype" else json.dumps(value)]
    command += ["--worker-extension-cls", "gramlens.vllm.Worker"]
    command += [
        "--additional-config",
        json.dumps({"gramlens": {"probe": "starter", "layers": [29]}}),
    ]
    # In this mode a test can call the worker, to count the sequences that it holds.
    with running(command, os.environ | {"VLLM_SERVER_DEV_MODE": "1"}) as server:
        server.client = connect(server)
        yield server


def counter(server, name):
    return server.metric(f'vllm:{name}_total{{engine="0",model_name="m"}}')


def held(server):
    url, call = (
        server.url.replace("/v1", "/collective_rpc"),
        {"method": "gramlens_release", "args": [""]},
    )
    return int(server.client.post(url, body=call, cast_to=object)["results"][0])


def with_tokens(server, text, extra_body=None, **options):
    options = {"model": "m", "messages": asking(text), "temperature": 0} | options
    whole = server.client.chat.completions.create(extra_body=TOKENS | (extra_body or {}), **options)
    return whole.prompt_token_ids, [it.to_dict() for it in whole.choices]


def test_risks_and_offsets_are_those_of_score_for_the_text(server):
    prompt = "What is the capital of Peru?"
    for options, finish_reason in (
        ({}, "stop"),
        ({"max_tokens": 4}, "length"),
        ({"stop": " Lima"}, "stop"),
    ):
        options = {"max_tokens": 40} | options
        [choice], [chunks] = (it(server.client, prompt, **options) for it in (complete, stream))
        record = {"prompt": prompt, "response": choice["message"]["content"]}
        [expected] = engine().score([record], probe="starter", statistics=[])
        assert choice["finish_reason"] == finish_reason and joined(chunks) == record["response"]
        for ours in (choice["gramlens"], chunks[-1]["gramlens"]):
            assert_equals_score(ours, expected)
            for key in ("token_risks", "sentence_risks"):
                assert ours[key] == [pytest.approx(it, abs=TOLERANCE) for it in expected[key]]
    assert counter(server, "prefix_cache_hits") > 0


def test_token_risks_come_while_each_choice_is_written(server):
    for chunks in stream(server.client, "Tell a story.", max_tokens=24, n=2, temperature=1, seed=1):
        early, whole = early_risks(chunks), chunks[-1]["gramlens"]["token_risks"]
        assert len(early) > len(whole) / 2 and early == whole[: len(early)]
        assert whole[-1]["end"] == len(joined(chunks))


def test_chunked_prompts_preempted_answers_and_several_choices(server):
    before = counter(server, "num_preemptions")

    def ask(number):
        text = (
            f"Number {number} says: " + "the river is wide. " * 5 + "Write a long story about it."
        )
        return with_tokens(server, text, max_tokens=40, n=2, temperature=0.8, seed=number)

    with ThreadPoolExecutor(3) as pool:
        for prompt, choices in pool.map(ask, range(3)):
            assert len(prompt) > 48 and choices[0]["token_ids"] != choices[1]["token_ids"]
            for choice in choices:
                assert_equals_score(choice["gramlens"], scored(prompt, choice["token_ids"]))
    assert counter(server, "num_preemptions") > before


@pytest.mark.parametrize("span", ["response", "all"])
def test_requests_own_statistics_are_those_of_score_with_a_cached_prefix(server, span):
    asked = {"statistics": ["hidden_score", "matrix_entropy", "log_prob"], "span": span}
    complete(server.client, "Who wrote Emma?", max_tokens=1)
    prompt, [choice] = with_tokens(
        server, "Who wrote Emma?", {"gramlens": asked}, max_tokens=6, temperature=1.5, seed=3
    )
    expected = scored(prompt, choice["token_ids"], layers=[29], **asked)
    assert_equals_score(choice["gramlens"], expected)
    for key in asked["statistics"]:
        assert choice["gramlens"][key] == pytest.approx(expected[key], abs=TOLERANCE)


def test_what_it_cannot_give_is_refused_by_name(server):
    for name, value in (("gramlens", {"statistics": ["attention_score"]}), ("echo", True)):
        with pytest.raises(openai.BadRequestError) as refusal:
            complete(server.client, extra_body={name: value})
        assert refusal.value.param == name
    # Other routes and a client's own arguments reach the worker without harm.
    options = {"max_tokens": 1, "extra_body": {"vllm_xargs": {"gramlens": "x"}}}
    assert server.client.completions.create(model="m", prompt="Hi", **options).choices


def test_aborted_requests_leave_nothing_behind(server):
    options = {"model": "m", "messages": asking("Count."), "max_tokens": 150, "n": 2}
    options["extra_body"] = {"ignore_eos": True}
    with server.client.chat.completions.create(stream=True, **options) as chunks:
        for _ in range(6):
            next(chunks)
        assert held(server) == 2
    with pytest.raises(openai.APITimeoutError):
        server.client.with_options(timeout=2).chat.completions.create(**options)
    wait_until(lambda: held(server) == 0)
    prompt, [choice] = with_tokens(server, "Count.", max_tokens=3)
    assert_equals_score(choice["gramlens"], scored(prompt, choice["token_ids"]))
    assert "Traceback" not in server.log()
