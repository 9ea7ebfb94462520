#!/usr/bin/env python3
"""Writes tests/data/reasoner and reasoner-channels, whose next token depends only on the last one.

Each says its script, after the token with which its template calls for a response.
"""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer

DATA = Path(__file__).resolve().parents[1] / "data"
# The byte-level tokenizer writes a newline as Ċ, and a space as Ġ.
TAGS = "] <think> Q ? ĊĊ 7 </think> Ġ L i Ċ x </s>"
# No token can occur twice in a script, so two of these have a marker joined to a word.
CHANNELS = (
    "t <|channel|> analysis<|message|> Q ? <|end|> <|start|> assistant<|channel|> final "
    "<|message|> L i <|return|> x </s>"
)
WIDTH = 16


def weights(tokenizer: Tokenizer, script: list[str]) -> dict[str, np.ndarray]:
    """The block adds nothing, so the head reads the last token's embedding."""
    embedding = np.zeros((tokenizer.get_vocab_size(), WIDTH), np.float16)
    head = np.zeros_like(embedding)
    embedding[:, -1] = 1
    for axis, (token, following) in enumerate(pairwise(map(tokenizer.token_to_id, script))):
        embedding[token, axis], head[following, axis] = 4, 8
    tensors = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[f"model.{name}.weight"] = np.ones(WIDTH, np.float16)
    for name in [*(f"self_attn.{it}" for it in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]:
        tensors[f"model.layers.0.{name}_proj.weight"] = np.zeros((WIDTH, WIDTH), np.float16)
    return tensors


def write(name: str, script: str, template: str, ordinary: list[str], special: list[str]) -> None:
    folder = DATA / name
    folder.mkdir(exist_ok=True)
    tokenizer = Tokenizer.from_file(str(DATA / "text/bytes.tokenizer.json"))
    tokenizer.add_tokens(ordinary)
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    save_file(weights(tokenizer, script.split()), folder / "model.safetensors")
    shutil.copyfile(DATA / "text" / template, folder / "chat_template.jinja")
    config = {
        "model_type": "llama",
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 1024,
        "tie_word_embeddings": False,
    }
    settings = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "GPT2Tokenizer"}
    for file, value in (("config.json", config), ("tokenizer_config.json", settings)):
        (folder / file).write_text(json.dumps(value) + "\n")


def main() -> None:
    # Published tokenizers have tags that are ordinary tokens, and tags that are special ones.
    write("reasoner", TAGS, "turns.jinja", ["<think>"], ["</think>"])
    words = ["analysis<|message|>", "assistant<|channel|>", "final"]
    markers = [f"<|{name}|>" for name in ("start", "channel", "message", "end", "return", "call")]
    write("reasoner-channels", CHANNELS, "channels.jinja", words, markers)


if __name__ == "__main__":
    main()
