import json
import os
import shutil
from pathlib import Path

import pytest
from harness import DATA, LLAMA

import gramlens

# Keeps Ray on the loopback interface, on Linux too. Ray reads it when it is imported.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The tiny Llama, with a byte-level tokenizer and a chat template."""
    folder = tmp_path_factory.mktemp("model")
    for name in ("config.json", "model.safetensors"):
        shutil.copy(LLAMA / name, folder)
    shutil.copy(DATA / "text/bytes.tokenizer.json", folder / "tokenizer.json")
    shutil.copy(DATA / "text/turns.jinja", folder / "chat_template.jinja")
    settings = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "GPT2Tokenizer"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="session")
def engine(chat_model: Path) -> gramlens.Engine:
    return gramlens.Engine(chat_model, device="cpu")
