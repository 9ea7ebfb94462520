#!/usr/bin/env python3
"""Stores transformers' greedy tokens, for each tiny checkpoint and for SmolLM2-135M-Instruct.

    make_continuations.py [CHECKPOINT...]

Each record has a prompt and the tokens after it, with their log-probabilities and their leads over
the runners-up.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

import torch
from reference import Json, load_model
from seeded import draw, write_lines
from transformers import AutoTokenizer

DATA = Path(__file__).resolve().parent.parent / "data"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILE = "continuations.jsonl"

SUBJECTS = {
    "What is the capital of {}?": "Peru Kenya Norway Vietnam Canada Tunisia Fiji Poland",
    "Who wrote {}?": "Emma Ulysses Beloved Candide Dracula Walden Faust Middlemarch",
    "Which element has the symbol {}?": "Fe Na K Sn W Hg Ag Xe",
    "What is 17 times {}?": "3 12 19 40 101 256",
    "Explain what {} is.": "osmosis inflation recursion entropy irony friction a_fugue a_delta",
    "Translate “{}” into French.": "window Thursday thank_you a_red_apple snow the_library",
    "Name two things that are {}.": "blue round sour heavy invisible Swiss",
}


def continuation(model: Any, prompt: list[int], most: int) -> Json:
    tokens = torch.tensor([prompt], device=model.device)
    output = model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        do_sample=False,
        max_new_tokens=most,
        output_logits=True,
        return_dict_in_generate=True,
    )
    best = torch.cat(output.logits).double().log_softmax(-1).topk(2).values
    return {
        "tokens": output.sequences[0, len(prompt) :].tolist(),
        "log_probs": best[:, 0].round(decimals=5).tolist(),
        "leads": (best[:, 0] - best[:, 1]).round(decimals=3).tolist(),
    }


def tiny_records(directory: Path) -> list[Json]:
    """Two prompts share an opening, one is a prefix of another, and one crosses a tile of keys."""
    rng, model = random.Random(0), load_model(directory)
    first = draw(rng, 12)
    prompts = [first, first[:7] + draw(rng, 9), first[:4], draw(rng, 1), draw(rng, 59)]
    return [{"prompt": prompt, **continuation(model, prompt, 8)} for prompt in prompts]


def smollm2_records() -> list[Json]:
    model, tokenizer = load_model(SMOLLM2), AutoTokenizer.from_pretrained(SMOLLM2)
    records = []
    for pattern, subjects in SUBJECTS.items():
        for subject in subjects.split():
            messages = [{"role": "user", "content": pattern.format(subject.replace("_", " "))}]
            rendered: Any = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
            records.append({"messages": messages, **continuation(model, rendered["input_ids"], 16)})
    return records


def checkpoints() -> list[Path]:
    """Those that the command line names, or else all that the oracle's tests read."""
    named = [Path(argument) for argument in sys.argv[1:]]
    return named or [*sorted(DATA.glob("models/*")), DATA / "llama-outliers"]


def main() -> None:
    for directory in checkpoints():
        write_lines(directory / FILE, tiny_records(directory))
    if sys.argv[1:]:
        return
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in smollm2_records())
    (DATA / "smollm2" / FILE).write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
