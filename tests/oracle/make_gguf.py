#!/usr/bin/env python3
"""Makes the files in tests/data/gguf with llama.cpp's own tools.

    make_gguf.py LLAMA_CPP [models] [types] [tokenizers]

models      a tiny random checkpoint of each architecture, converted by llama.cpp, with
            transformers' results for the checkpoint
types       a tensor of each type from llama-quantize, with a hash of gguf-py's values
tokenizers  a tiny vocabulary of each kind, with the ids from llama-tokenize

LLAMA_CPP is a built checkout. Needs torch, transformers and sentencepiece.
"""

import argparse
import hashlib
import importlib
import io
import json
import random
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from gguf_configs import MODELS, TEXTS, VOCABULARY, Model, small
from llama_cpp_tools import LlamaCpp
from make_continuations import continuation
from reference import Json, load_model, load_tokenizer, score_requests
from seeded import random_model, write_lines
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

DATA = Path(__file__).resolve().parents[1] / "data"
OUTPUT = DATA / "gguf"
SMALL_BLOCKS = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]
SUPERBLOCKS = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
TYPES = [*SMALL_BLOCKS, *SUPERBLOCKS, "IQ4_NL", "IQ4_XS", "MXFP4", "BF16", "F32"]
PRE_TOKENIZERS = ["gpt-2", "smollm", "default", "dbrx", "qwen2", "qwen35", "gpt-4o"]
PRE_TOKENIZERS += ["llama-bpe", "tekken"]
CONTROL, USER_DEFINED = ["<s>", "</s>", "<|im_end|>"], ["<think>"]


def convert(tools: LlamaCpp, source: Path, target: Path, kind: str, **options: Any) -> None:
    """Runs llama.cpp's converter. It knows real tokenizers by their hashes, so it is told the name
    of a tiny one, and a model without one gets none."""
    config = json.loads((source / "config.json").read_text())
    converter: Any = importlib.import_module("conversion")
    base = converter.get_model_class(config["architectures"][0])
    mtp = {"no_mtp": True} if "qwen3_5" in config["model_type"] else {}
    kind_number = getattr(tools.gguf.LlamaFileType, kind)
    model_class = type(base.__name__, (base,), {"model_arch": base.model_arch, **mtp})
    model = model_class(source, kind_number, target, eager=True, model_name="tiny", **options)
    writer = getattr(model, "impl", model)
    writer.get_vocab_base_pre = lambda _: "smollm"
    if not (source / "tokenizer_config.json").exists():
        writer.set_vocab = writer._set_vocab_none
    with torch.inference_mode():
        model.write()


def make_exact(tools: LlamaCpp, model: Any, kind: str) -> None:
    """Rounds the weights to values that the converter stores without loss."""
    q8_0, quants = tools.gguf.GGMLQuantizationType.Q8_0, tools.gguf.quants
    for parameter in model.parameters():
        if kind == "MOSTLY_Q8_0" and parameter.dim() > 1 and parameter.shape[-1] % 32 == 0:
            stored = quants.quantize(parameter.detach().numpy(), q8_0)
            parameter.data = torch.from_numpy(quants.dequantize(stored, q8_0))
        else:
            narrow = torch.bfloat16 if kind == "MOSTLY_BF16" else torch.float16
            parameter.data = parameter.data.to(narrow).float()


def save_checkpoint(tools: LlamaCpp, model: Model, directory: Path) -> None:
    weights = random_model(model.config, seed=0)
    make_exact(tools, weights, model.kind)
    weights.save_pretrained(directory)
    # The converter counts these tokens to trim Gemma's embedding.
    stub = {"model": {"vocab": list(range(VOCABULARY))}, "added_tokens": []}
    (directory / "tokenizer.json").write_text(json.dumps(stub))
    if model.has_text:
        shutil.copy(DATA / "text/bytes.tokenizer.json", directory / "tokenizer.json")
        shutil.copy(DATA / "text/turns.jinja", directory / "chat_template.jinja")
        settings = {"tokenizer_class": "TokenizersBackend", "bos_token": "<s>", "eos_token": "</s>"}
        (directory / "tokenizer_config.json").write_text(json.dumps(settings))


def model_record(file: str, model: Model, directory: Path) -> Json:
    rng = random.Random(0)
    first, second = rng.sample(range(VOCABULARY), 20), rng.sample(range(VOCABULARY), 21)
    variants = [second[:5] + second[at : at + 2] + second[7:9] for at in range(9, 21, 2)]
    requests: list[Json] = [
        {"id": "long", "tokens": first, "response_start": 9},
        {"id": "short", "tokens": second[:9], "response_start": 4, "variants": variants},
    ]
    if model.has_text:
        requests.append({"id": "text", "prompt": "Is the  99 é?", "response": "It is."})
    oracle, tokenizer = load_model(directory), load_tokenizer(str(directory), requests)
    expected = list(score_requests(oracle, tokenizer, requests, "all", 0.001))
    prompt = rng.choices(range(VOCABULARY), k=40)
    return {
        "file": file,
        "config": json.loads((directory / "config.json").read_text()),
        "requests": requests,
        "expected": json.loads(json.dumps(expected), parse_float=lambda x: round(float(x), 7)),
        "continuation": {"prompt": prompt, **continuation(oracle, prompt, 6)},
    }


def write_models(tools: LlamaCpp, scratch: Path) -> None:
    records = []
    for name, model in MODELS.items():
        save_checkpoint(tools, model, scratch / name)
        convert(tools, scratch / name, OUTPUT / f"{name}.gguf", model.kind, **model.options)
        file = min(OUTPUT.glob(f"{name}-00001-of-*.gguf"), default=OUTPUT / f"{name}.gguf").name
        records.append(model_record(file, model, scratch / name))
    write_lines(OUTPUT / "models.jsonl", records)


def write_types(tools: LlamaCpp, scratch: Path) -> None:
    """Each row has two of the K-quants' superblocks."""
    config = small("llama", (1, 1, 2), hidden_size=512, intermediate_size=2, vocab_size=4)
    random_model(config | {"num_hidden_layers": 3}, seed=0).save_pretrained(scratch / "types")
    convert(tools, scratch / "types", scratch / "types.gguf", "MOSTLY_F16")
    modules = ("attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up")
    names = [f"blk.{block}.{module}.weight" for block in range(3) for module in modules]
    choices = [f"{name}={kind}" for name, kind in zip(names, TYPES, strict=True)]
    options = [word for choice in choices for word in ("--tensor-type", choice)]
    options += ["--token-embedding-type", "F16"]
    for module in ("attn_output", "ffn_down"):
        options += ["--tensor-type", f"{module}=F16"]
    tools.run("llama-quantize", *options, scratch / "types.gguf", OUTPUT / "types.gguf", "Q8_0")
    tensors = tools.dequantised(OUTPUT / "types.gguf")
    assert [tensors[name][0] for name in names] == TYPES
    records = []
    for name in [*names, "token_embd.weight"]:
        kind, values = tensors[name]
        # Adding zero turns -0 into 0.
        digest = hashlib.sha256((values.astype("<f4") + 0).tobytes()).hexdigest()
        records.append({"name": name, "type": kind, "shape": values.shape, "sha256": digest})
    write_lines(OUTPUT / "types.jsonl", records)


@dataclass
class Vocabulary:
    model: str
    tokens: list[str]
    merges: list[str] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)

    def write(self, tools: LlamaCpp, path: Path, pre: str = "default", name: str = "tiny") -> None:
        kinds = tools.gguf.TokenType
        special = dict.fromkeys([*CONTROL, "<|endoftext|>"], kinds.CONTROL) | {
            "<unk>": kinds.UNKNOWN
        }
        special |= dict.fromkeys(USER_DEFINED, kinds.USER_DEFINED)
        special |= {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)}
        writer = tools.gguf.GGUFWriter(path, "llama")
        writer.add_name(name)
        writer.add_block_count(1)
        writer.add_tokenizer_model(self.model)
        writer.add_tokenizer_pre(pre)
        writer.add_token_list(self.tokens)
        writer.add_token_types([special.get(token, kinds.NORMAL) for token in self.tokens])
        writer.add_token_merges(self.merges)
        writer.add_token_scores(self.scores)
        writer.add_bos_token_id(self.tokens.index("<s>"))
        writer.add_eos_token_id(self.tokens.index("</s>"))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()


def trained_merges(is_byte_level: bool) -> Vocabulary:
    """The texts are not cut into words for training, so that a wrong cut changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    special, alphabet = CONTROL + USER_DEFINED, pre_tokenizers.ByteLevel.alphabet()
    if is_byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        special, alphabet = special + [f"<0x{byte:02X}>" for byte in range(256)], []
    trainer = trainers.BpeTrainer(
        vocab_size=800, special_tokens=special, initial_alphabet=alphabet, max_token_length=5
    )
    tokenizer.train_from_iterator(TEXTS[:-1], trainer)
    saved = json.loads(tokenizer.to_str())["model"]
    # No merge makes the last token, so only a tokenizer that prefers whole tokens finds it.
    tokens = [*sorted(saved["vocab"], key=saved["vocab"].get), "Ġunmerged"]
    merges = [" ".join(pair) for pair in saved["merges"]]
    return Vocabulary("gpt2" if is_byte_level else "gemma4", tokens, merges)


def trained_pieces() -> Vocabulary:
    sentencepiece: Any = importlib.import_module("sentencepiece")
    saved = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS[:-1]),
        model_writer=saved,
        model_type="bpe",
        vocab_size=520,
        byte_fallback=True,
        control_symbols=["<|im_end|>", "<|endoftext|>"],
        user_defined_symbols=USER_DEFINED,
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=saved.getvalue())
    ids = range(pieces.vocab_size())
    # As in Llama 2, the runs of spaces all have one score.
    spaces = ["▁" * length for length in range(2, 6)]
    tokens = [*map(pieces.id_to_piece, ids), *spaces]
    return Vocabulary("llama", tokens, scores=[*map(pieces.get_score, ids), *[-1e9] * len(spaces)])


def write_tokenizers(tools: LlamaCpp, scratch: Path) -> None:
    def record(file: str, path: Path, pre: str | None = None) -> Json:
        ids = [tools.tokenize(path, text, adds_bos=True) for text in TEXTS]
        return {"file": file, "pre": pre, "ids": ids}

    records, byte_level, pieces = [], trained_merges(is_byte_level=True), trained_pieces()
    byte_level.write(tools, OUTPUT / "vocabulary-bytes.gguf")
    for pre in PRE_TOKENIZERS:
        byte_level.write(tools, scratch / "bytes.gguf", pre)
        records.append(record("vocabulary-bytes.gguf", scratch / "bytes.gguf", pre))
    for file, vocabulary, name in [
        ("vocabulary-lines.gguf", trained_merges(is_byte_level=False), "tiny"),
        ("vocabulary-pieces.gguf", pieces, "tiny"),
        ("vocabulary-phi-3.gguf", pieces, "Tiny Phi-3"),
    ]:
        vocabulary.write(tools, OUTPUT / file, name=name)
        records.append(record(file, OUTPUT / file))
    write_lines(OUTPUT / "tokenizers.jsonl", [{"texts": TEXTS}, *records])


def main() -> None:
    parts = {"models": write_models, "types": write_types, "tokenizers": write_tokenizers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    OUTPUT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for part in args.parts or parts:
            parts[part](LlamaCpp(args.checkout), Path(scratch))


if __name__ == "__main__":
    main()
