#!/usr/bin/env python3
"""Writes tests/data/reasoner: a model whose next token depends only on the last one.

After "]", with which the template calls for a response, it says SCRIPT. Its opening tag is an
ordinary token and its closing tag a special one, since published tokenizers have both kinds.
"""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer

DATA = Path(__file__).resolve().parents[1] / "data"
FOLDER = DATA / "reasoner"
# The byte-level tokenizer writes a newline as Ċ, and a space as Ġ.
SCRIPT = ["]", "<think>", "Q", "?", "ĊĊ", "7", "</think>", "Ġ", "L", "i", "Ċ", "x", "</s>"]
WIDTH = 16


def weights(tokenizer: Tokenizer) -> dict[str, np.ndarray]:
    """The block adds nothing, so the head reads the last token's embedding."""
    embedding = np.zeros((tokenizer.get_vocab_size(), WIDTH), np.float16)
    head = np.zeros_like(embedding)
    embedding[:, -1] = 1
    for axis, (token, following) in enumerate(pairwise(map(tokenizer.token_to_id, SCRIPT))):
        embedding[token, axis], head[following, axis] = 4, 8
    tensors = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[f"model.{name}.weight"] = np.ones(WIDTH, np.float16)
    for name in [*(f"self_attn.{it}" for it in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]:
        tensors[f"model.layers.0.{name}_proj.weight"] = np.zeros((WIDTH, WIDTH), np.float16)
    return tensors


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    tokenizer = Tokenizer.from_file(str(DATA / "text/bytes.tokenizer.json"))
    tokenizer.add_tokens(["<think>"])
    tokenizer.add_special_tokens(["</think>"])
    tokenizer.save(str(FOLDER / "tokenizer.json"), pretty=False)
    save_file(weights(tokenizer), FOLDER / "model.safetensors")
    shutil.copyfile(DATA / "text/turns.jinja", FOLDER / "chat_template.jinja")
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
    for name, value in (("config.json", config), ("tokenizer_config.json", settings)):
        (FOLDER / name).write_text(json.dumps(value) + "\n")


if __name__ == "__main__":
    main()
