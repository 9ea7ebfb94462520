#!/usr/bin/env python3
"""Token ids and response spans from transformers, for the tests in src/text/tests/parity.rs.

    text_parity.py write         rewrites the tiny tokenizers and cases in tests/data/text
    text_parity.py check DIR     compares gramlens with transformers on published templates

DIR has a folder for each model, with its config.json and chat template, and Llama 2's tokenizer
in TinyLlama_v1.1.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from jinja2 import TemplateError
from reference import response_spans, token_sequences
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

DATA = Path(__file__).resolve().parents[1] / "data" / "text"
SPECIAL = ["<unk>", "<s>", "</s>"]
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")

Json = dict[str, Any]


def tiny_tokenizer(alphabet: list[str], merges: str, **options: Any) -> Any:
    """Saves truncation, padding and an added BOS, none of which may reach a scored sequence."""
    pairs = [(left, right) for left, right in (pair.split("+") for pair in merges.split())]
    tokens = SPECIAL + alphabet + [left + right for left, right in pairs]
    tokenizer = Tokenizer(models.BPE({t: i for i, t in enumerate(tokens)}, pairs, **options))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    return tokenizer


def write_tokenizers() -> None:
    merges = "Ġ+t h+e Ġt+he Ġ+i Ġi+s I+t Ġ+I ĠI+t Ċ+Ċ Ġ+Ġ 9+9 s+s a+ss e+r u+s us+er"
    tokenizer = tiny_tokenizer(sorted(pre_tokenizers.ByteLevel.alphabet()), merges)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(DATA / "bytes.tokenizer.json"), pretty=False)

    alphabet = [f"<0x{byte:02X}>" for byte in range(256)] + list("▁theisI")
    merges = "▁+t h+e ▁t+he ▁+i ▁i+s I+t ▁+It ▁+▁"
    tokenizer = tiny_tokenizer(alphabet, merges, byte_fallback=True)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.save(str(DATA / "pieces.tokenizer.json"), pretty=False)


def tiny_models() -> Iterator[Json]:
    """A model is the files to copy into its folder, and the JSON files to write there."""

    def model(kind: str, tokenizer: str, template: str | None, **settings: Any) -> Json:
        copies = {"tokenizer.json": f"{tokenizer}.tokenizer.json"}
        if template:
            copies["chat_template.jinja"] = f"{template}.jinja"
        tokens = {"bos_token": "<s>", "eos_token": "</s>"}
        files = {"config.json": {"model_type": kind}, "tokenizer_config.json": tokens | settings}
        return {"copy": copies, "write": files}

    llama = {"tokenizer_class": "LlamaTokenizerFast"}
    named = [
        {"name": "tool_use", "template": "tools {{ messages[-1].content }}"},
        {"name": "default", "template": "{{ eos_token }}\r\n{{ messages[-1].content }}"},
    ]
    added = {"275": {"content": "[user]", "rstrip": True, "special": False}}
    yield model("llama", "bytes", "tools", tokenizer_class="PreTrainedTokenizerFast")
    yield model("llama", "bytes", "turns", tokenizer_class="GPT2Tokenizer")
    yield model("llama", "bytes", "turns", **llama, added_tokens_decoder=added)
    yield model("llama", "pieces", "turns", **llama, chat_template="the file wins")
    yield model("llama", "pieces", "turns", **llama, legacy=True)
    yield model("mistral", "pieces", "turns", **llama)
    yield model("qwen2", "bytes", "turns", **llama)
    yield model("gemma3_text", "pieces", "turns")
    # transformers does not believe the classes that these declare.
    yield model("phi3", "bytes", "turns", tokenizer_class="GPT2Tokenizer")
    yield model("mixtral", "pieces", "turns", **llama)
    yield model("qwen3_5", "bytes", "turns", tokenizer_class="GPT2Tokenizer")
    legacy = model("llama", "bytes", None, chat_template=named)
    legacy["write"]["special_tokens_map.json"] = {"eos_token": {"content": "<unk>"}}
    yield legacy


def published_models(configs: Path) -> Iterator[Json]:
    """Each template with each real tokenizer, whichever the model ships with."""
    smol = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns="*.json")
    yield {"copy": {name: f"{smol}/{name}" for name in (*TOKENIZER_FILES, "config.json")}}
    for template in sorted(configs.resolve().glob("*/chat_template.*")):
        # transformers reads any tokenizer of these models as byte-level, which Llama 2's is not.
        is_byte_level = any(name in template.parent.name for name in ("Qwen2", "Qwen3.5"))
        others = [] if is_byte_level else [configs.resolve() / "TinyLlama_v1.1"]
        for folder in (Path(smol), *others):
            copies = {name: str(folder / name) for name in TOKENIZER_FILES}
            copies["config.json"] = str(template.with_name("config.json"))
            settings = json.loads(Path(copies.pop("tokenizer_config.json")).read_text("utf-8"))
            settings.pop("chat_template", None)
            copies[template.name] = str(template)
            yield {"copy": copies, "write": {"tokenizer_config.json": settings}}


def load_tokenizer(model: Json) -> Any:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, source in model["copy"].items():
            shutil.copyfile(DATA / source, folder / file)
        for file, value in model.get("write", {}).items():
            (folder / file).write_text(json.dumps(value))
        tokenizer = AutoTokenizer.from_pretrained(folder)
        if "chat_template.json" in model["copy"]:  # Only processors read this file themselves.
            template = json.loads((folder / "chat_template.json").read_text("utf-8"))
            tokenizer.chat_template = template["chat_template"]
        return tokenizer


def expected(request: Json, tokenizer: Any) -> Json | None:
    """None where the template refuses. A request in a logged form names its `plain` equal."""
    request = request.get("plain", request)
    try:
        tokens = token_sequences(request, tokenizer)
        spans = response_spans(request, tokenizer)
    except TemplateError:
        return None
    return {"tokens": tokens, "spans": [[span.start, span.stop] for span in spans]}


def write_cases(cases: Iterator[Json], path: Path) -> None:
    lines = (DATA / "requests.jsonl").read_bytes().splitlines()
    with path.open("w", encoding="utf-8") as file:
        for model in cases:
            tokenizer = load_tokenizer(model)
            results = [expected(json.loads(line), tokenizer) for line in lines]
            print(json.dumps({**model, "expected": results}, separators=(",", ":")), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("write")
    commands.add_parser("check").add_argument("configs", type=Path)
    args = parser.parse_args()
    if args.command == "write":
        write_tokenizers()
        write_cases(tiny_models(), DATA / "cases.jsonl")
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cases.jsonl"
        write_cases(published_models(args.configs), path)
        test = ["cargo", "test", "--lib", "published_templates", "--", "--ignored", "--nocapture"]
        environment = {**os.environ, "GRAMLENS_TEXT_CASES": str(path)}
        subprocess.run(test, env=environment, cwd=DATA, check=True)


if __name__ == "__main__":
    main()
