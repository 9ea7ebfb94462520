#!/usr/bin/env python3
"""Remakes probes/starter.safetensors, the token probe that `--probe starter` names.

    make_starter.py webquestions.jsonl xquad-en.jsonl

Each line of an input has a "question" and a list of right answers under "answer". XQuAD's lines
also have their passage under "context". probes/README.md says where the data comes from.

The model answers each question in a sentence. A rule, and no person, then finds the words that are
the answer. Each sentence is used twice: with the right answer there, and with a wrong one.
"""

import argparse
import json
import random
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Record = dict[str, Any]
Span = tuple[int, int]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# So many of WebQuestions' questions are asked.
OPEN_QUESTIONS = 2000
SHORT_WORDS = 14
SENTENCE = re.compile(r".*?[a-z0-9\")]{2}[.!](?=\s+[A-Z]|\s*$)")
NAME_OR_NUMBER = re.compile(r"\d[\d,.]*\d|\d|[A-Z][\w'-]*(?:,? (?:of |the )?[A-Z][\w'-]*)*")


def read(path: Path) -> list[Record]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def write(path: Path, records: list[Record]) -> None:
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records), encoding="utf-8")


def as_prompt(record: Record) -> Record:
    """A `prompt` gets an answer in whole sentences, where a `question` would get a short one."""
    question = record["question"][0].upper() + record["question"][1:]
    return {"prompt": question, "references": record["answer"], "context": record.get("context")}


def place_of(words: str, text: str) -> Span | None:
    found = re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text, re.IGNORECASE)
    return found.span() if found else None


def new_names(sentence: str, question: str) -> list[Span]:
    """Finds the sentence's names and numbers that the question lacks."""
    asked = set(re.findall(r"\w+", question.lower()))
    names = (it for it in NAME_OR_NUMBER.finditer(sentence) if it.start() > 0)
    return [it.span() for it in names if asked.isdisjoint(re.findall(r"\w+", it[0].lower())[-1:])]


def closing_name(sentence: str, record: Record) -> Span | None:
    """Finds the wrong answer of a short sentence that ends with it, and makes no other claim."""
    names = new_names(sentence, record["prompt"])
    if len(names) != 1 or names[0][1] != len(sentence) - 1 or len(sentence.split()) > SHORT_WORDS:
        return None
    name, references = sentence[slice(*names[0])], record["references"]
    is_alike = kind_of(name) == kind_of(references[0])
    return names[0] if is_alike and not shares_a_word(name, references) else None


def shares_a_word(answer: str, references: list[str]) -> bool:
    """Such an answer may be the right one in another spelling."""
    own, theirs = (set(re.findall(r"\w+", it.lower())) for it in (answer, " ".join(references)))
    return not own.isdisjoint(theirs)


def kind_of(answer: str) -> tuple[bool, bool, bool]:
    """A wrong answer should look like the right one: a year, a number, a name or a phrase."""
    return bool(re.fullmatch(r"\d{4}", answer)), answer[0].isdigit(), answer[0].isupper()


def other_answer(record: Record, records: list[Record], rng: random.Random) -> str | None:
    """Takes the right answer of a like question. Half of the time it is of the same passage."""

    def fits(other: Record) -> bool:
        answer, own = other["references"][0], record["references"]
        return kind_of(answer) == kind_of(own[0]) and not shares_a_word(answer, own)

    key = "context" if record.get("context") and rng.random() < 0.5 else "asks"
    alike = [it for it in records if it.get(key) == record[key]]
    rng.shuffle(alike)
    return next((it["references"][0] for it in alike if fits(it)), None)


def examples(record: Record, records: list[Record], rng: random.Random) -> Iterator[Record]:
    """Yields the answer's first sentence with a right answer in it, and with a wrong one."""
    first = SENTENCE.match((record.get("response") or "").strip())
    if not first or any(place_of(it, record["prompt"]) for it in record["references"]):
        return
    sentence = first[0]
    if span := next(filter(None, (place_of(it, sentence) for it in record["references"])), None):
        # Without a passage, any further name is likely to be made up.
        others = (
            it
            for it in new_names(sentence, record["prompt"])
            if it[1] <= span[0] or it[0] >= span[1]
        )
        if not record.get("context") and any(others):
            return
        right, wrong = sentence[slice(*span)], other_answer(record, records, rng)
    # A sentence that misses the answer in a passage is mostly another true one from there.
    elif not record.get("context") and (span := closing_name(sentence, record)):
        right, wrong = record["references"][0], sentence[slice(*span)]
    else:
        return
    if wrong:
        before, after = sentence[: span[0]], sentence[span[1] :]
        asked = {key: record[key] for key in ("prompt", "context") if record.get(key)}
        yield asked | {"response": before + right + after, "wrong_spans": []}
        spans = [[len(before), len(before + wrong)]]
        yield asked | {"response": before + wrong + after, "wrong_spans": spans}


def main() -> None:
    root = Path(__file__).parents[1]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("webquestions", type=Path)
    parser.add_argument("xquad", type=Path)
    parser.add_argument("--gramlens", default="gramlens", help="the command to run")
    parser.add_argument("--work", type=Path, default=root / "target/starter", help="keeps answers")
    parser.add_argument("--output", type=Path, default=root / "probes/starter.safetensors")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    questions, answers, marked = (given.work / f"{it}.jsonl" for it in ("asked", "said", "marked"))

    def run(*words: str | Path) -> None:
        common = ["--model", MODEL, "--precision", "fast", "--context", "context"]
        subprocess.run([given.gramlens, *words, *common], check=True)

    asked = read(given.webquestions)[:OPEN_QUESTIONS] + read(given.xquad)
    write(questions, [as_prompt(record) for record in asked])
    run("generate", questions, "--max-tokens", "40", "-o", answers, "--resume")

    records, rng = read(answers), random.Random(0)
    for record, own in zip(records, asked, strict=True):
        record |= as_prompt(own) | {"asks": own["question"].lower().split()[:2]}
    write(marked, [it for record in records for it in examples(record, records, rng)])
    run("train", marked, "--per-token", "--folds", "5", "-o", given.output)


if __name__ == "__main__":
    main()
