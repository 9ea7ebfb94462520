"""Stores what a release's command writes and prints, for the tests of all later releases.

    python3 tests/promises/record.py BINARY VERSION

It makes tests/data/released/VERSION. Once that is committed, nothing in it is changed again.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

DATA = Path(__file__).resolve().parents[1] / "data"
MODEL = "--model model --device cpu"
# With this template the prompts are short, which keeps the stored states small.
SHORT = f"{MODEL} --template short.jinja"
SHORT_TEMPLATE = (
    "{% for it in messages[-1 if add_generation_prompt else -2:] %}"
    "{{ it.content }}{{ '=' if it.role == 'user' else '</s>' }}{% endfor %}"
)
# Each probe's name, and the options that train it. Only `combined` needs format version 2.
PROBES = {
    "linear": "",
    "question": "--span question --pooling mean",
    "mlp": "--arch mlp --width 16 --depth 1 --pooling pca",
    "transformer": "--arch transformer --width 64 --depth 1",
    "combined": "--features states,log_prob,geometry",
}
ROUTER = f"generate {SHORT} questions.jsonl --max-tokens 4 --probe question.safetensors"
# Commands whose printed values must stay. They run in this order, in one directory.
VALUES = [
    *(f"score {SHORT} few.jsonl --probe {name}.safetensors" for name in PROBES),
    f"score {MODEL} forms.jsonl --layers 1",
    f"score {SHORT} few.jsonl --statistics log_prob,spectrum,per_token --span response --layers 1",
    f"score {SHORT} few.jsonl --perturb numbers --statistics hidden_score,log_prob --ridge 0.01",
    f"score {SHORT} few.jsonl --perturb model --layers 0-1",
    f"generate {SHORT} questions.jsonl --max-tokens 4 --samples 2 --seed 3",
    f"{ROUTER} --max-risk 1",
    f"{ROUTER} --max-risk 0",
    f"{ROUTER} --max-risk 0 --fallback model",
    "label unlabelled.jsonl",
    "eval scored.jsonl --json --max-error 0.5",
    "eval routed.jsonl --json",
    "train train.jsonl --states states.safetensors -o again.safetensors --json",
    f"score {SHORT} few.jsonl --statistics none --probe again.safetensors",
]
# Commands that print times, of which only the keys must stay.
BENCH = "bench --device cpu --seconds 0 --json"
KEYS = [
    f"{BENCH} --shape tiny --requests 1",
    f"{BENCH} --shape tiny --requests 1 --generate --new-tokens 2",
    f"{BENCH} --eigenvalues 4 --matrices 2",
]
# Each interrupted file's command, and an option with which that command must not resume it.
RESUMED = {
    "score.jsonl": (f"score {SHORT} few.jsonl --probe linear.safetensors", "--ridge 1"),
    "generate.jsonl": (f"generate {SHORT} questions.jsonl --max-tokens 4", "--seed 1"),
    "label.jsonl": ("label unlabelled.jsonl", "--keep all"),
}
# The first set is too small for the ablations, which would store hundreds of pieces.
PROBE_STUDY = f"study probes {SHORT} a.jsonl b.jsonl -o probes --held-out 2 --fallback-model big"
GEOMETRY_STUDY = f"study geometry {SHORT} --limit 1 -o geometry"


def write_lines(path: Path, records: list[Any]) -> None:
    path.write_text("".join(json.dumps(it, separators=(",", ":")) + "\n" for it in records))


def parse_lines(text: str) -> list[Any]:
    return [json.loads(line) for line in text.split("\n") if line]


def gramlens(command: str, folder: Path) -> str:
    words = [str(Path(sys.argv[1]).resolve()), *command.split()]
    return subprocess.check_output(words, cwd=folder, text=True)


def add_model(model: Path) -> None:
    """Makes the tiny chat model that the tests make too, so that it need not be stored."""
    model.mkdir()
    for name in ("config.json", "model.safetensors"):
        shutil.copy(DATA / "models/llama" / name, model)
    shutil.copy(DATA / "text/bytes.tokenizer.json", model / "tokenizer.json")
    shutil.copy(DATA / "text/turns.jinja", model / "chat_template.jinja")
    settings = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "GPT2Tokenizer"}
    (model / "tokenizer_config.json").write_text(json.dumps(settings))


def add_inputs(folder: Path) -> None:
    sums: list[dict[str, Any]] = []
    for at in range(20, 56):
        total, correct = at + at % 7, at % 3 != 0
        answer = str(total if correct else total + 1)
        sums.append(
            {
                "prompt": f"{at}+{at % 7}?",
                "response": f"{'Is' if correct else 'So'} {answer}.",
                "answer": answer,
                "references": [str(total)],
                "correct": correct,
            }
        )
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]
    inputs: dict[str, list[Any]] = {
        "train": sums[:24],
        "unseen": sums[24:],
        "few": [sums[0], sums[25]],
        "forms": [
            {"id": "a", "prompt": "1+1?", "response": "2", "answer": "2", "alternatives": ["3"]},
            {"messages": turns, "own key": [1]},
            {"tokens": [1, 52, 34], "variants": [[1, 52, 35], [1, 52, 36]]},
        ],
        "questions": [{key: it[key] for key in ("prompt", "references")} for it in sums[-2:]],
        "unlabelled": [{key: it[key] for key in it if key != "correct"} for it in sums[:2]],
    }
    for name, records in inputs.items():
        write_lines(folder / f"{name}.jsonl", records)
    (folder / "short.jinja").write_text(SHORT_TEMPLATE)


class Fallback(BaseHTTPRequestHandler):
    """Plays a remote model that gives the same answer to every question."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps({"choices": [{"message": {"content": "+" * 32}}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def add_studies(folder: Path) -> None:
    questions = [{"question": f"{'xy'[at % 2]} {at}", "answer": "+" * 32} for at in range(26)]
    write_lines(folder / "a.jsonl", questions)
    # The model's own answer becomes the reference of every second question, so half are right.
    answers = parse_lines(gramlens(f"generate {SHORT} a.jsonl", folder))
    for question, answer in zip(questions[::2], answers[::2], strict=True):
        question["answer"] = answer["response"]
    write_lines(folder / "a.jsonl", questions[:2])
    write_lines(folder / "b.jsonl", questions[2:])
    with HTTPServer(("127.0.0.1", 0), Fallback) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        gramlens(f"{PROBE_STUDY} --fallback http://127.0.0.1:{server.server_port}", folder)
        server.shutdown()
    gramlens(GEOMETRY_STUDY, folder)
    # Pages and charts are for people, and no later run reads them.
    for name in ("probes/report.html", "geometry/report.html", "geometry/auroc.svg"):
        (folder / name).unlink()
    # The first rows of these long tables are enough to hold their columns.
    for table in (folder / "geometry").glob("*.csv"):
        table.write_text("".join(table.read_text().splitlines(keepends=True)[:40]))
    studies = {"probes": PROBE_STUDY, "geometry": GEOMETRY_STUDY}
    cases = [{"command": command, "folder": name} for name, command in studies.items()]
    write_lines(folder / "expected-studies.jsonl", cases)


def record(folder: Path) -> None:
    add_model(folder / "model")
    add_inputs(folder)
    for name, options in PROBES.items():
        gramlens(f"train {SHORT} train.jsonl --layer 1 {options} -o {name}.safetensors", folder)
    gramlens(f"score {SHORT} train.jsonl --layers 1 --save-states states.safetensors", folder)
    scoring = "--layers 1 --statistics hidden_score,log_prob --probe linear.safetensors"
    gramlens(f"score {SHORT} unseen.jsonl {scoring} -o scored.jsonl", folder)
    gramlens(f"{ROUTER} --max-risk 0 --fallback model -o routed.jsonl", folder)
    add_studies(folder)

    for kind, commands in {"values": VALUES, "keys": KEYS}.items():
        cases = [{"command": it, "results": parse_lines(gramlens(it, folder))} for it in commands]
        write_lines(folder / f"expected-{kind}.jsonl", cases)
    cases = []
    for name, (command, other) in RESUMED.items():
        gramlens(f"{command} -o {name}", folder)
        whole = (folder / name).read_text()
        results = parse_lines(whole)
        cases.append({"command": command, "file": name, "other": other, "results": results})
        # The cut is in the middle of the last line, as if the run had been killed there.
        (folder / name).write_text(whole[: len(whole) * 3 // 4])
    write_lines(folder / "expected-resumed.jsonl", cases)
    shutil.rmtree(folder / "model")
    (folder / "again.safetensors").unlink()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
        shutil.copytree(scratch, DATA / "released" / sys.argv[2])
