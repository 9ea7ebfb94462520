"""`label`, `train`, `evaluate` and `review`."""

import json
import pickle
import re
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterator
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import PATIENCE, Json, as_lines, run

import gramlens

MARKUP = '"></iframe><script>alert(1)</script>'


class Judge(BaseHTTPRequestHandler):
    """Its reply depends on the response that it is asked about."""

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if "Slow" in body:
            self.server.is_waiting.set()
            # This returns when the client has gone.
            self.rfile.read()
            self.server.is_deserted.set()
            return
        text = '{"wrong": [{"words": "Chile", "in": "In Chile"}]}' if "Chile" in body else "yes"
        reply = json.dumps({"choices": [{"message": {"content": text}}]}).encode()
        # A call without a response asks whether the server is up at all.
        self.send_response(503 if "Down" in body or "Response" not in body else 200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def judge() -> Iterator[ThreadingHTTPServer]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Judge) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.is_waiting, server.is_deserted = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def asked(response: str) -> Json:
    return {"question": "Where is Lima?", "response": response, "references": ["Peru"]}


def labelled(count: int) -> list[Json]:
    """The last character tells whether an answer is right."""
    return [
        {"prompt": f"Q{at}", "response": "ab"[at % 2], "correct": at % 2 == 0}
        for at in range(count)
    ]


def tags(html: str) -> list[tuple[str, Json]]:
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def test_label_gives_a_list_its_own_objects_back() -> None:
    own = {"id": uuid.UUID(int=1), 7: np.array([1.0, np.nan]), "none": None, "gap": np.nan}
    records = [asked("In Peru.") | own, asked("In Chile.") | {"unlabelled": "earlier"}]
    right, wrong = gramlens.label(iter(records))
    assert all(right[key] is value for key, value in records[0].items())
    assert right["correct"] is True and "correct" not in records[0]
    assert wrong == asked("In Chile.") | {"correct": False, "labelled_by": "match"}
    assert gramlens.label([]) == []


def test_label_keeps_a_frames_index_and_types() -> None:
    columns = {
        "question": "Where is Lima?",
        "said": ["In Peru.", "In Chile.", "In Peru."],
        "references": [np.array(["Peru"]), ["Peru"], np.nan],
        "time": pd.to_datetime(["2024-01-01", None, "2024-01-03"]),
        "cost": np.float32([0.1, np.nan, 3]),
    }
    frame = pd.DataFrame(columns, index=["b", "a", "b"])
    found = gramlens.label(frame, key={"response": "said"})
    pd.testing.assert_frame_equal(found[["time", "cost"]], frame[["time", "cost"]])
    assert found["correct"].tolist() == [True, False, pd.NA]
    assert found["response"].tolist() == columns["said"] and "said" not in found
    assert "references" in found["unlabelled"].iloc[2] and list(frame) == list(columns)
    with pytest.warns(RuntimeWarning, match="0 right, 0 wrong, 3 unlabelled"):
        gramlens.label(frame, progress=False)


def test_label_asks_a_judge_for_spans(judge: ThreadingHTTPServer) -> None:
    [found] = gramlens.label([asked("🦙 In Chile.")], judge=judge.url, judge_model="m", spans=True)
    assert [found["response"][start:end] for start, end in found["wrong_spans"]] == ["Chile"]


def test_outage_keeps_the_labels_so_far(judge: ThreadingHTTPServer) -> None:
    records = [asked("Peru"), *(asked(f"Down {at}") for at in range(40))]
    with pytest.raises(gramlens.Error, match="503") as raised:
        gramlens.label(records, judge=judge.url, judge_model="m", timeout=0.5)
    found = raised.value.labelled
    assert [it.get("correct") for it in found] == [True] + [None] * 40


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_command_ends_with_its_caller(
    judge: ThreadingHTTPServer, sent: int, tmp_path: Path
) -> None:
    program = f"""
import gramlens, signal, tempfile
signal.signal(signal.SIGINT, signal.default_int_handler)
tempfile.tempdir = {str(tmp_path)!r}
try:
    gramlens.label([{asked("Slow")}], judge={judge.url!r}, judge_model="m", timeout=86400)
except KeyboardInterrupt as interrupt:
    print(len(interrupt.labelled))
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as caller:
        assert judge.is_waiting.wait(PATIENCE)
        caller.send_signal(sent)
        assert judge.is_deserted.wait(PATIENCE)
        if sent == signal.SIGINT:
            assert caller.stdout.read() == b"1\n" and not any(tmp_path.iterdir())


def test_trained_probe_is_the_commands_and_scores(
    chat_model: Path, engine: gramlens.Engine, tmp_path: Path
) -> None:
    records, options = labelled(30), {"device": "cpu", "layer": np.int64(1), "folds": 2}
    probe = gramlens.train(pd.DataFrame(records), chat_model, **options)
    words = [f"--{name}={value}" for name, value in options.items()]
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    ended = run("train", "-m", chat_model, "-o", theirs, "--json", *words, stdin=as_lines(records))
    assert probe.figures == json.loads(ended.stdout)
    assert list(probe.figures["comparison"]) == ["states", "log_prob", "combined"]

    copy = pickle.loads(pickle.dumps(probe))
    copy.save(ours)
    assert ours.read_bytes() == theirs.read_bytes() and copy.figures == probe.figures
    results = engine.score(records, probe=probe, statistics=[])
    assert all((it["risk"] < 0.5) == it["correct"] for it in results)

    probe.messages.append(MARKUP)
    assert "<th>states</th><td>1.000 (1.000 to 1.000)" in probe._repr_html_()
    assert "script" not in dict(tags(probe._repr_html_()))


def test_train_makes_a_token_probe(chat_model: Path, engine: gramlens.Engine) -> None:
    records = [
        {"prompt": f"Q{at}", "response": f"a{'ax'[at % 2]}a", "wrong_spans": [(1, 2)][: at % 2]}
        for at in range(40)
    ]
    probe = gramlens.train(records, chat_model, per_token=True, layer=0, device="cpu")
    assert probe.figures["levels"]["token"]["auroc"] == 1
    assert "each token: 1.000" in repr(probe)
    [result] = engine.score(records[1:2], probe=probe, statistics=[])
    assert max(result["token_risks"], key=lambda it: it["risk"])["start"] == 1


def test_evaluate_reads_results_with_arrays(engine: gramlens.Engine, tmp_path: Path) -> None:
    results = engine.score(labelled(24), statistics="attention_score")
    frame = pd.DataFrame(results).assign(risk=np.random.default_rng(0).random(24), id=MARKUP)
    frame.loc[0, "attention_score"][0] = np.nan
    evaluation = gramlens.evaluate(frame, coverage=[0.25, 0.5])
    wrong, right = (frame["risk"][frame["correct"] == it].to_numpy() for it in (False, True))
    detectors = evaluation.figures["detectors"]
    assert detectors["risk"]["auroc"] == pytest.approx((wrong[:, None] > right).mean())
    assert [it["coverage"] for it in detectors["risk"]["accuracy_at_coverage"]] == [0.25, 0.5]
    assert detectors["attention_score"]["layers"] == [0, 1, 2]

    evaluation.save(tmp_path / "page")
    [(tag, frame)] = tags(evaluation._repr_html_())
    assert (tag, frame["sandbox"]) == ("iframe", "")
    assert frame["srcdoc"].encode() == (tmp_path / "page").read_bytes()


def test_review_shows_own_columns_in_a_sandbox() -> None:
    frame = pd.DataFrame([asked(MARKUP)]).assign(risk=0.5, time=pd.Timestamp("2024-01-02"))
    review = gramlens.review(frame)
    [(tag, shown)] = tags(review._repr_html_())
    assert tag == "iframe" and shown["srcdoc"] == review.html and review.messages == []
    allowed = shown["sandbox"].split()
    assert {"allow-scripts", "allow-downloads"} <= set(
        allowed
    ) and "allow-same-origin" not in allowed
    assert "2024-01-02 00:00:00" in review.html and MARKUP not in review.html


def test_progress_is_shown_unless_it_is_switched_off(capsys: pytest.CaptureFixture[str]) -> None:
    gramlens.label([asked("Peru")], progress=False)
    assert capsys.readouterr() == ("", "")
    gramlens.label([asked("Peru")])
    shown = capsys.readouterr().err
    assert shown.startswith("\rgramlens label") and shown.endswith(
        "1 right, 0 wrong, 0 unlabelled\n"
    )


@pytest.mark.parametrize(
    ("options", "kind", "phrase"),
    [
        ({"model": "./--help"}, gramlens.ModelError, "./--help"),
        ({"arch": "--help"}, gramlens.SpecError, "invalid value '--help'"),
        ({"layer": 9}, gramlens.SpecError, "no layer 9"),
        ({"span": "question", "features": "log_prob"}, gramlens.SpecError, "whole answer"),
        ({"right": "a,b", "wrong": "c"}, gramlens.SpecError, "comma"),
        ({"records": labelled(9)}, gramlens.Error, "too few labels"),
        ({"records": [{}, {"response": b"a"}]}, gramlens.RequestError, 'record 2: "response"'),
        ({"records": labelled(1)[0]}, TypeError, "not a dict"),
    ],
)
def test_failure_is_an_exception_of_its_kind(
    chat_model: Path, options: Json, kind: type[Exception], phrase: str
) -> None:
    with pytest.raises(kind, match=re.escape(phrase)) as raised:
        gramlens.train(**{"records": labelled(30), "model": chat_model, "device": "cpu"} | options)
    assert type(raised.value) is kind
