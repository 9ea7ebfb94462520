"""Runs the tools of a llama.cpp checkout that has llama-quantize and llama-tokenize built."""

import importlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any


class LlamaCpp:
    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout
        sys.path[:0] = [str(checkout), str(checkout / "gguf-py")]
        self.gguf: Any = importlib.import_module("gguf")

    def run(self, tool: str, *arguments: object, text: str = "") -> bytes:
        command = [str(self.checkout / "build/bin" / tool), *map(str, arguments)]
        done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
        if done.returncode != 0:
            raise SystemExit(f"{tool} failed: {done.stderr.decode(errors='replace')[-2000:]}")
        return done.stdout

    def tokenize(self, model: Path, text: str, adds_bos: bool) -> list[int]:
        options = ["--stdin", "--ids", "--no-escape", *([] if adds_bos else ["--no-bos"])]
        return json.loads(self.run("llama-tokenize", "-m", model, *options, text=text))

    def dequantised(self, model: Path) -> dict[str, tuple[str, Any]]:
        """Each tensor's type and its values, by gguf-py."""
        return {
            it.name: (it.tensor_type.name, self.gguf.quants.dequantize(it.data, it.tensor_type))
            for it in self.gguf.GGUFReader(model).tensors
        }
