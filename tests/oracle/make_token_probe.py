#!/usr/bin/env python3
"""Writes a token probe and its risks to tests/data/probes, by docs/probe-file.md and PyTorch.

    make_token_probe.py

The probe is of format version 4, and gramlens must read it for good.
"""

import itertools
import json
from typing import Any

import torch
from make_probes import DATA, OUTPUT, WIDTH, Tensors, settings_of, states_of
from reference import Json, load_model
from safetensors.torch import save_file
from seeded import write_lines
from transformers import PreTrainedTokenizerFast

SETTINGS: Json = settings_of("linear") | {
    "version": 4,
    "site": "block:2",
    "lower_sites": ["block:0"],
    "span": "answer",
    "network": {"architecture": "linear", "pooling": "last"},
    "per_token": {
        "sentence": {"slope": 0.7, "intercept": -1.5},
        "answer": {"slope": 0.4, "intercept": -1.0},
    },
}
PROMPT = "Où?"
# Each response is given as its sentences, by Unicode's rules, with the space after them.
RESPONSES = [
    ["It is 3.14 or so. ", "Is it?\n\n", "No"],
    ["😀 Cafe\u0301 in 東京。", "👩\u200d👩\u200d👧 🇵🇪 the é!"],
    ["𝄞"],
]


def logistic(line: Json, logit: torch.Tensor) -> float:
    return round(float(torch.sigmoid(line["slope"] * logit + line["intercept"])), 8)


def logits_of(tensors: Tensors, tokens: list[int], start: int) -> torch.Tensor:
    sites = states_of(tokens)
    states = torch.cat([sites[it] for it in [*SETTINGS["lower_sites"], SETTINGS["site"]]], 1)
    x = (states[start:].double() - tensors["input.mean"]) * tensors["input.scale"]
    return x @ tensors["head.0.weight"][0].double() + tensors["head.0.bias"]


def pooled(level: str, logits: torch.Tensor) -> float:
    log_odds = SETTINGS["calibration"]["slope"] * logits + SETTINGS["calibration"]["intercept"]
    return logistic(SETTINGS["per_token"][level], log_odds.logsumexp(0))


def scored(tensors: Tensors, sentences: list[str]) -> Json:
    """Finds the offsets from the tokens' bytes, and not from the tokenizer's own offsets."""
    tokenizer: Any = PreTrainedTokenizerFast(
        tokenizer_file=str(DATA / "text/bytes.tokenizer.json"), bos_token="<s>", eos_token="</s>"
    )
    response, template = "".join(sentences), (DATA / "text/turns.jinja").read_text()
    turns = [{"role": "user", "content": PROMPT}, {"role": "assistant", "content": response}]
    text = tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False)
    before = text[: text.rindex(response)]
    encoding = tokenizer(before + response, add_special_tokens=False)[0]
    # A byte-level token is written with one character for each of its bytes.
    ends = [it - len(before.encode()) for it in itertools.accumulate(map(len, encoding.tokens))]
    start = sum(end <= 0 for end in ends)
    bounds = [0, *(len(response.encode()[:end].decode(errors="ignore")) for end in ends[start:])]
    logits = logits_of(tensors, encoding.ids, start)
    kept = [at for at in range(len(logits)) if bounds[at] < bounds[at + 1]]

    def sentence(first: int, text: str) -> Json:
        end = first + len(text.rstrip())
        members = [at for at in kept if bounds[at] < end and bounds[at + 1] > first]
        return {"start": first, "end": end, "risk": pooled("sentence", logits[members])}

    each = [logistic(SETTINGS["calibration"], logit) for logit in logits]
    firsts = itertools.accumulate(map(len, sentences), initial=0)
    return {
        "prompt": PROMPT,
        "response": response,
        "ids": encoding.ids,
        "bounds": bounds,
        "each": each,
        "risk": pooled("answer", logits[kept]),
        "token_risks": [
            {"start": bounds[at], "end": bounds[at + 1], "risk": each[at]} for at in kept
        ],
        "sentence_risks": list(map(sentence, firsts, sentences)),
    }


def generated(tensors: Tensors, prompt: list[int]) -> Json:
    model = load_model(DATA / "models/llama")
    tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=6)[0].tolist()
    logits = logits_of(tensors, tokens, len(prompt))
    each = [logistic(SETTINGS["calibration"], logit) for logit in logits]
    return {"ids": tokens, "each": each, "risk": pooled("answer", logits)}


def main() -> None:
    torch.manual_seed(0)
    features = 2 * WIDTH
    tensors = {
        "input.mean": torch.randn(features) / 4,
        "input.scale": 0.5 + torch.rand(features),
        "head.0.weight": torch.randn(1, features) * 4 / features,
        "head.0.bias": torch.tensor([0.25]),
    }
    save_file(tensors, OUTPUT / "tokens.safetensors", {"gramlens_probe": json.dumps(SETTINGS)})
    write_lines(OUTPUT / "token-risks.jsonl", [scored(tensors, it) for it in RESPONSES])
    prompts = [[5, 6, 7, 8, 9], [5, 6, 70], [200, 41]]
    write_lines(OUTPUT / "generated-risks.jsonl", [generated(tensors, it) for it in prompts])


if __name__ == "__main__":
    main()
