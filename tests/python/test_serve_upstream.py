"""`gramlens serve --upstream`, before a mock of the user's own server."""

import itertools
import json
import threading
import time
import urllib.request

import openai
import pytest
from harness import DATA, PATIENCE, command_results, read_lines
from serving import (
    TOKEN_PROBE,
    asking,
    complete,
    completion,
    connect,
    event,
    joined,
    mock,
    pick,
    saying,
    serving,
    stream,
)

# PyTorch's risks for these answers to "Où?", from the least risky up.
STORED = sorted(read_lines(DATA / "probes/token-risks.jsonl"), key=lambda it: it["risk"])
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]


@pytest.fixture(scope="module")
def upstream():
    with mock(None) as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(chat_model, upstream):
    with serving(chat_model, "--probe", TOKEN_PROBE, "--upstream", upstream.url) as server:
        yield server


def post(server, body):
    request = urllib.request.Request(f"{server.url}/chat/completions", body.encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.headers, response.read().decode()


@pytest.mark.parametrize("stored", STORED)
def test_risks_are_those_of_score_and_of_pytorch(server, upstream, chat_model, stored):
    upstream.reply = saying(stored["response"])
    record = pick(stored, ["prompt", "response"])
    words = "--probe", TOKEN_PROBE, "--statistics", "matrix_entropy"
    [expected] = command_results("score", chat_model, [record], *words)
    asked = {"gramlens": {"statistics": ["matrix_entropy"]}}
    [choice], [chunks] = complete(server.client, extra_body=asked), stream(server.client)
    assert choice["message"]["content"] == joined(chunks) == stored["response"]
    assert pick(choice["gramlens"]) == pick(chunks[-1]["gramlens"]) == pick(expected)
    assert choice["gramlens"]["risk"] == pytest.approx(stored["risk"], abs=1e-4)
    assert choice["gramlens"]["matrix_entropy"] == expected["matrix_entropy"]
    assert b"gramlens" not in upstream.calls[-2][2]


def test_request_and_stream_pass_unchanged_but_for_the_last_chunk(server, upstream):
    calls = [
        {"index": 0, "id": "c", "type": "function", "function": {"name": "look", "arguments": "{"}},
        {"index": 0, "function": {"arguments": "}"}},
    ]
    before = [
        ": waiting\n\n",
        event({"content": "Hm"}),
        *(event({"tool_calls": [it]}) for it in calls),
    ]
    after = ['data: {"choices": [],  "usage": {"total_tokens": 9}}\n\n', "data: [DONE]\n\n"]
    upstream.reply = lambda _: [*before, "id: 7\n" + event({}, "tool_calls"), *after]
    call = {"messages": asking("Où?"), "tools": TOOLS, "stream": True, "their_option": 0.10}
    body = json.dumps(call, indent=1)
    headers, text = post(server, body)
    assert upstream.calls[-1][2].decode() == body and headers["x-request-id"] == "their-request"
    assert text.startswith("".join(before)) and text.endswith("".join(after))
    last = text.removeprefix("".join(before)).removesuffix("".join(after))
    [choice] = json.loads(last.removeprefix("id: 7\ndata: "))["choices"]
    assert choice.pop("gramlens")["risk"] > 0
    assert choice == {"index": 0, "delta": {}, "finish_reason": "tool_calls"}


def test_completion_keeps_its_own_keys_and_each_choice_gains_one(server, upstream):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    theirs = completion({"content": None, "tool_calls": [call]}, {"content": "Lima"})
    upstream.reply = lambda _: theirs
    ours = json.loads(post(server, json.dumps({"messages": asking("Où?"), "n": 2}))[1])
    without_text, with_text = (it.pop("gramlens") for it in ours["choices"])
    assert ours == theirs and with_text["risk"] > 0
    assert without_text["risk"] is None and without_text["warnings"]


def test_answer_that_cannot_be_scored_arrives_with_a_warning(server, upstream):
    upstream.reply = saying("long " * 400)
    [choice], [chunks] = complete(server.client), stream(server.client)
    assert choice["message"]["content"] == joined(chunks) == "long " * 400
    for it in (choice["gramlens"], chunks[-1]["gramlens"]):
        assert it["risk"] is None and [warning["code"] for warning in it["warnings"]] == ["no_risk"]


def test_stream_without_a_finish_reason_still_gets_its_risk(server, upstream):
    upstream.reply = lambda _: [event({"content": STORED[0]["response"]}), "data: [DONE]\n\n"]
    [[_, last]] = stream(server.client)
    assert last["gramlens"]["risk"] == pytest.approx(STORED[0]["risk"], abs=1e-4)


def test_chunks_do_not_wait_and_a_client_that_leaves_ends_the_upstreams_stream(server, upstream):
    has_read = threading.Event()

    def endless(_):
        yield event({"content": "first"})
        assert has_read.wait(PATIENCE)
        for _ in itertools.count():
            yield event({"content": "more"})
            time.sleep(0.01)

    upstream.reply = endless
    create = server.client.chat.completions.create
    with create(model="m", messages=asking("Où?"), stream=True) as chunks:
        assert next(chunks).choices[0].delta.content == "first"
    has_read.set()
    assert upstream.was_left.wait(PATIENCE)


def test_upstreams_errors_and_models_pass_through(server, upstream):
    upstream.reply = lambda _: (429, {"error": {"message": "slow down", "code": "theirs"}})
    with pytest.raises(openai.RateLimitError) as refusal:
        stream(server.client)
    assert refusal.value.code == "theirs"
    upstream.reply = lambda _: {"object": "list", "data": [{"id": "large"}]}
    assert [it.id for it in server.client.models.list()] == ["large"]
    assert upstream.calls[-1][0] == "/v1/models"


def test_clients_key_goes_upstream_unless_it_is_this_servers(server, upstream, chat_model):
    upstream.reply = saying("Lima")
    complete(connect(server, "clients-key"))
    assert upstream.calls[-1][1]["authorization"] == "Bearer clients-key"
    words = "--probe", TOKEN_PROBE, "--upstream", upstream.url, "--api-key", "our-key"
    for variables, expected in (({}, None), ({"GRAMLENS_UPSTREAM_API_KEY": "k"}, "Bearer k")):
        with serving(chat_model, *words, OPENAI_API_KEY="unasked", **variables) as guarded:
            complete(connect(guarded, "our-key"))
            assert upstream.calls[-1][1]["authorization"] == expected


def test_upstream_that_stalls_or_is_gone_is_an_error_of_the_gateway(chat_model):
    with mock(lambda _: time.sleep(2) or {}) as upstream:
        words = "--probe", TOKEN_PROBE, "--upstream", f"{upstream.url}?key=secret", "--timeout", 0.2
        with serving(chat_model, *words) as server:
            for status in (504, 502):
                with pytest.raises(openai.InternalServerError) as failure:
                    complete(server.client)
                assert failure.value.status_code == status and "secret" not in str(failure.value)
                upstream.shutdown()
                upstream.socket.close()


def test_failing_statistics_and_unreadable_replies_get_nothing_past_the_router(
    chat_model, upstream
):
    words = "--probe", TOKEN_PROBE, "--upstream", upstream.url, "--max-risk", 0
    with serving(chat_model, *words) as server:
        # This answer has too many numbers to perturb.
        upstream.reply = lambda _: completion({"content": "1 2 3 " * 20}) | {"verbose": "1 2 3"}
        asked = {"statistics": ["hidden_score"], "perturb": "numbers"}
        text = post(server, json.dumps({"messages": asking("Où?"), "gramlens": asked}))[1]
        [choice] = json.loads(text)["choices"]
        assert choice["gramlens"]["risk"] > 0 and choice["message"]["refusal"] and "1 2" not in text
        assert "no_statistics" in [it["code"] for it in choice["gramlens"]["warnings"]]
        upstream.reply = saying("half \ud83d")
        for call in (complete, stream):
            with pytest.raises(openai.APIError, match="not valid JSON"):
                call(server.client)


def test_stream_with_an_unreadable_chunk_gets_no_risk_of_the_rest(server, upstream):
    upstream.reply = saying("half \ud83d")
    [chunks] = stream(server.client)
    assert joined(chunks) == "half \ud83d" and chunks[-1]["gramlens"]["risk"] is None


def test_router_withholds_only_the_upstreams_risky_choice(chat_model, upstream):
    safe, risky = (it["response"] for it in (STORED[0], STORED[-1]))
    events = [event({"content": text}, index=at) for at, text in enumerate((risky, safe))]
    events += [event({}, "stop", 1), event({}, "stop", 0), "data: [DONE]\n\n"]
    whole = completion({"content": risky}, {"content": safe})
    upstream.reply = lambda body: events if body.get("stream") else whole
    most = (STORED[0]["risk"] + STORED[-1]["risk"]) / 2
    words = "--probe", TOKEN_PROBE, "--upstream", upstream.url, "--max-risk", most
    with (
        mock(saying("Lima")) as fallback,
        serving(chat_model, *words, "--fallback", fallback.url) as server,
    ):
        choices, streams = complete(server.client, n=2), stream(server.client, n=2)
    assert [it["message"]["content"] for it in choices] == [*map(joined, streams)] == ["Lima", safe]
    for all_of_them in (choices, [chunks[-1] for chunks in streams]):
        assert [it["gramlens"]["answered_by"] for it in all_of_them] == ["fallback", "upstream"]
        assert "token_risks" not in all_of_them[0]["gramlens"]
