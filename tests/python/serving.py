"""`gramlens serve` with OpenAI's own client, and a mock of the server behind it."""

import json
import os
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
from harness import COMMAND, DATA, PATIENCE
from servers import running

TOKEN_PROBE = DATA / "probes/tokens.safetensors"
RISKS = "risk", "token_risks", "sentence_risks", "warnings"


def connect(server, key="unused"):
    return openai.OpenAI(base_url=server.url, api_key=key, max_retries=0, timeout=PATIENCE)


@contextmanager
def serving(model, *words, **variables):
    """Gives a running server, which has a `client`. It knows its model as "m"."""
    environment = {key: it for key, it in os.environ.items() if not key.endswith("_API_KEY")}
    name = [] if "--upstream" in words else ["--name", "m"]
    command = [*COMMAND, "serve", "--model", model, "--device", "cpu", *name, *words]
    with running(command, environment | variables) as server, connect(server) as server.client:
        yield server


def asking(text):
    return [{"role": "user", "content": text}]


def complete(client, text="Où?", **options):
    """Gives the choices as dicts."""
    options = {"model": "m", "messages": asking(text), "temperature": 0} | options
    return [it.to_dict() for it in client.chat.completions.create(**options).choices]


def stream(client, text="Où?", **options):
    """Gives each choice's chunks as dicts."""
    options = {"model": "m", "messages": asking(text), "temperature": 0} | options
    chunks = [it.to_dict() for it in client.chat.completions.create(stream=True, **options)]
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    return [[it for it in choices if it["index"] == at] for at in range(options.get("n", 1))]


def joined(chunks, key="content"):
    return "".join(it["delta"].get(key) or "" for it in chunks)


def early_risks(chunks):
    """Gives the token risks that came before a choice's last chunk."""
    return [risk for it in chunks[:-1] for risk in it.get("gramlens", {}).get("token_risks", [])]


def pick(record, keys=RISKS):
    return {key: record[key] for key in keys}


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def completion(*messages):
    choices = [
        {"index": at, "message": {"role": "assistant"} | message, "finish_reason": "stop"}
        for at, message in enumerate(messages)
    ]
    return {"id": "theirs", "object": "chat.completion", "choices": choices, "vendor": [1.5]}


def event(delta, finish_reason=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
    return f"data: {json.dumps({'id': 'theirs', 'choices': [choice]})}\r\n\r\n"


def saying(text):
    """Gives a mock's reply function, which streams the text letter by letter if it is asked to."""

    def reply(body):
        if not body.get("stream"):
            return completion({"content": text})
        return [*(event({"content": it}) for it in text), event({}, "stop"), "data: [DONE]\n\n"]

    return reply


@contextmanager
def mock(reply):
    """Runs a server whose `reply` gives a body, a status with a body, or the events of a stream."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            raw = self.rfile.read(int(self.headers.get("content-length", 0)))
            server.calls.append((self.path, self.headers, raw))
            status, body = 200, server.reply(json.loads(raw or "{}"))
            status, body = body if isinstance(body, tuple) else (status, body)
            is_whole = isinstance(body, dict)
            self.send_response(status)
            self.send_header(
                "content-type", "application/json" if is_whole else "text/event-stream"
            )
            self.send_header("x-request-id", "their-request")
            self.end_headers()
            try:
                for part in [json.dumps(body)] if is_whole else body:
                    self.wfile.write(part.encode())
            except ConnectionError:
                server.was_left.set()

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.reply, server.calls, server.was_left = reply, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
