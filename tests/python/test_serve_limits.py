"""The key, the limits and the shutdown of `gramlens serve`."""

import json
import shutil
import signal
import socket

import openai
import pytest
from harness import PATIENCE, run
from serving import asking, complete, connect, serving, wait_until

CHAT = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture(scope="module")
def long_model(chat_model, tmp_path_factory):
    """Its greedy answers never end, and may have so many tokens that they take minutes."""
    folder = shutil.copytree(chat_model, tmp_path_factory.mktemp("long") / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 32768}))
    return folder


def sending(server, text):
    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
    connection.sendall(text if isinstance(text, bytes) else text.encode())
    return connection


def chat(body, headers=""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"{CHAT}{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def status(server, text):
    with sending(server, text) as connection, connection.makefile("rb") as response:
        return int(response.readline().split()[1])


def endless(**options):
    return chat({"messages": asking("Où?"), "temperature": 0} | options)


def test_key_guards_the_api_and_neither_it_nor_any_text_is_logged(chat_model):
    with serving(chat_model, GRAMLENS_API_KEY="sesame") as server:
        for key in ("sesam", "sesame2", "SESAME"):
            with pytest.raises(openai.AuthenticationError):
                complete(connect(server, key), "private words")
        assert status(server, "GET /v1/models HTTP/1.1\r\n\r\n") == 401
        assert complete(connect(server, "sesame"), "private words", max_tokens=1)
        with pytest.raises(openai.BadRequestError):
            complete(connect(server, "sesame"), "private words" * 999)
        shown = server.log() + server.get("/metrics")
        assert "127.0.0.1" in shown and "sesam" not in shown and "private" not in shown


def test_empty_key_does_not_open_the_server(chat_model):
    ended = run("serve", "--model", chat_model, "--port", 0, "--api-key", "")
    assert ended.returncode == 2 and "--api-key" in ended.stderr


def test_bad_requests_get_their_status_and_harm_no_other(chat_model):
    good = {"messages": asking("Où?"), "max_tokens": 1}
    with serving(chat_model, "--max-body", 1, "--max-queue", 4) as server:
        for text, expected in [
            (chat(b"{"), 400),
            (chat(b"[]"), 400),
            (chat(b'{"messages": "\xff"}'), 400),
            (chat(b'{"messages": ' + b"[" * 100_000), 400),
            (chat(good, "Origin: http://a.test\r\n"), 403),
            ("GET /v1/chat/completions HTTP/1.1\r\n\r\n", 405),
            ("GET /v2 HTTP/1.1\r\n\r\n", 404),
            # The refusal does not wait for the body.
            (f"{CHAT}Content-Length: {2 << 20}\r\n\r\n", 413),
            (f"{CHAT}Transfer-Encoding: chunked\r\n\r\n200000\r\n{' ' * (2 << 20)}", 413),
            (chat(good | {"n": 5}), 413),
            (chat(good | {"metadata": [0] * 50_000}), 413),
            (
                chat(b"\xef\xbb\xbf" + json.dumps(good, indent=1).replace("\n", "\r\n").encode()),
                200,
            ),
        ]:
            assert status(server, text) == expected, text[:200]
        with pytest.raises(openai.APIStatusError) as refusal:
            complete(server.client, "large " * (4 << 20))
        assert refusal.value.status_code == 413
        assert complete(server.client, max_tokens=1)


def test_full_queue_gives_429_until_its_clients_leave(long_model):
    with serving(long_model, "--max-queue", 3) as server:
        with sending(server, endless(n=2)), sending(server, endless(stream=True)):
            wait_until(lambda: server.metric("gramlens_queued") == 3)
            with pytest.raises(openai.RateLimitError) as refusal:
                complete(server.client, max_tokens=1)
            assert refusal.value.response.headers["retry-after"] == "1"
        wait_until(lambda: server.metric("gramlens_queued") == 0)
        assert complete(server.client, max_tokens=1, n=3)
        # Only those three have been finished.
        assert server.metric('gramlens_tokens_total{kind="completion"}') == 3


def test_slow_clients_are_cut_off(long_model):
    with serving(long_model, "--client-timeout", 0.3) as server:
        with sending(server, CHAT) as connection:
            assert b" 200 " not in connection.recv(999) and connection.recv(999) == b""
        assert status(server, f"{CHAT}Content-Length: 9\r\n\r\n{{") == 408
        # This client reads nothing of its large stream.
        with sending(server, endless(stream=True, n=16, logprobs=True, top_logprobs=20)):
            wait_until(lambda: server.metric("gramlens_queued") == 16)
            wait_until(lambda: server.metric("gramlens_queued") == 0)
        assert server.metric('gramlens_answers_total{answered_by="model"}') == 0


def test_sigterm_finishes_what_is_under_way_and_takes_nothing_new(long_model):
    call = {"messages": asking("Où?"), "temperature": 0, "max_tokens": 50, "stream": True}
    request = chat(call, "Expect: 100-continue\r\n")
    with serving(long_model) as server, sending(server, request[:-1]) as connection:
        # This leaves an idle connection, which must not hold the server up.
        complete(server.client, max_tokens=1)
        assert b" 100 " in connection.recv(999)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "stopping" in server.log())
        with pytest.raises(ConnectionRefusedError):
            sending(server, "")
        connection.sendall(request[-1:])
        with connection.makefile("rb") as response:
            whole = response.read()
        assert whole.count(b'"content":"]"') == 50 and b"data: [DONE]" in whole
        assert server.process.wait(PATIENCE) == 0


def test_second_signal_ends_the_server_at_once(long_model):
    with serving(long_model) as server, sending(server, endless()):
        wait_until(lambda: server.metric("gramlens_queued") == 1)
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: "stopping" in server.log())
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 1
