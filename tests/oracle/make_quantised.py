#!/usr/bin/env python3
"""Writes the quantised checkpoints in tests/data/quantised and the adapters in tests/data/adapters.

    make_quantised.py

Each gets the oracle's results. For a checkpoint the oracle runs on the weights as the format's own
tool reads them, and `values.json` has the SHA-256 of each matrix of those in float32. An adapter is
run by peft, without being merged. Needs peft, and the packages that quantisers.py names.
"""

import hashlib
import json
import random
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import quantisers
import torch
from compressed_tensors.quantization import QuantizationConfig
from make_token_scores import log_prob
from peft import LoraConfig, PeftModel, get_peft_model
from quantisers import MXFP4, NVFP4, Quantised, scheme
from reference import Json, load_model, score_requests
from safetensors.torch import load_file, save_file
from seeded import random_model, request, write_lines
from tiny_configs import multimodal, text

ROOT = Path(__file__).parents[2]
CHECKPOINTS, ADAPTERS = Path("tests/data/quantised"), Path("tests/data/adapters")
VOCABULARY = 64


@dataclass
class Fixture:
    config: Json
    quantisation: Json
    # Gets a tensor's name and its values, and gives None for one that stays as it is.
    quantise: Callable[[str, torch.Tensor], Quantised | None]
    # Whether it is saved as the model holds it, with all experts in one tensor.
    is_stacked: bool = False
    # Whether the quantisation is described in quantize_config.json alone.
    is_early: bool = False


def small(model_type: str, **more: Any) -> Json:
    sizes = {"vocab_size": VOCABULARY, "num_hidden_layers": 1, "pad_token_id": None}
    return text(model_type, 64, 96, (2, 1, 32)) | sizes | {"eos_token_id": 2} | more


def mixture(model_type: str, count_key: str, **more: Any) -> Json:
    """Every token takes both experts, so that rounding cannot change a choice."""
    return small(model_type, **{count_key: 2}, num_experts_per_tok=2, intermediate_size=64, **more)


def projections(
    quantise: Callable[[torch.Tensor], Quantised],
) -> Callable[[str, torch.Tensor], Quantised | None]:
    pattern = re.compile(r"(?!vision).*layers.*(_proj|\.w[123])\.weight")
    return lambda name, weight: quantise(weight) if pattern.fullmatch(name) else None


def compressed(ignore: list[str], *schemes: Any, **more: Any) -> Fixture:
    def quantise(name: str, weight: torch.Tensor) -> Quantised | None:
        module = name.removesuffix(".weight")
        own = [it for it in schemes if re.match(it.targets[0].removeprefix("re:"), module)]
        return quantisers.compressed(weight, own[0]) if own and module not in ignore else None

    config = QuantizationConfig(
        config_groups={f"group_{index}": it for index, it in enumerate(schemes)},
        format="mixed-precision",
        quantization_status="compressed",
        ignore=ignore,
    )
    return Fixture(small("llama", **more), config.model_dump(mode="json"), quantise)


def stacked_fp8(name: str, weight: torch.Tensor) -> Quantised | None:
    is_quantised = name.endswith(("_proj", "_proj.weight"))
    return quantisers.fp8(weight, [16, 32], name.rpartition(".")[2]) if is_quantised else None


def stacked_mxfp4(name: str, weight: torch.Tensor) -> Quantised | None:
    return quantisers.mxfp4(weight, name.rpartition(".")[2]) if name.endswith("_proj") else None


# The bits and the group size of each module that does not have 4 and 32.
GPTQ_EXCEPTIONS = {"q_proj": (2, 32), "o_proj": (3, 16), "up_proj": (8, -1), "down_proj": (3, 64)}


def mixed_gptq(name: str, weight: torch.Tensor) -> Quantised | None:
    module = name.split(".")[-2]
    if not module.endswith(("_proj", "lm_head")):
        return None
    return quantisers.gptqmodel(weight, *GPTQ_EXCEPTIONS.get(module, (4, 32)), is_v2=False)


PACKED, FLOATS = "pack-quantized", "float-quantized"
FP8_CHANNELS = scheme("", FLOATS, type="float", strategy="channel")
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False, "desc_act": False}
VISION = {"num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 8, "image_size": 4}

FIXTURES = {
    "fp8-tensor": Fixture(
        multimodal("mistral3", small("mistral"), **VISION),
        {"quant_method": "fp8", "weight_block_size": None},
        projections(lambda weight: quantisers.fp8(weight, None)),
    ),
    "fp8-blocks": Fixture(
        mixture("qwen3_moe", "num_experts", moe_intermediate_size=32),
        {"quant_method": "fp8", "weight_block_size": [16, 32]},
        stacked_fp8,
        is_stacked=True,
    ),
    # fbgemm's own quantiser needs a GPU, and writes the same tensors.
    "fp8-channels": Fixture(
        small("llama", attention_bias=True, mlp_bias=True),
        {"quant_method": "fbgemm_fp8"},
        projections(lambda weight: quantisers.compressed(weight.float(), FP8_CHANNELS)),
    ),
    "awq": Fixture(
        small("phi3"),
        {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True},
        projections(lambda weight: quantisers.awq(weight, 32)),
    ),
    "gptq-act-order": Fixture(
        small("llama"),
        {"bits": 4, "group_size": 32, "desc_act": True, "sym": False},
        projections(lambda weight: quantisers.auto_gptq(weight, 4, 32, is_scattered=True)),
        is_early=True,
    ),
    "gptq-mixed": Fixture(
        small("llama", tie_word_embeddings=False),
        GPTQ
        | {
            "checkpoint_format": "gptq",
            "lm_head": True,
            "dynamic": {
                f"+:.*{module}": {"bits": bits, "group_size": group}
                for module, (bits, group) in GPTQ_EXCEPTIONS.items()
            },
        },
        mixed_gptq,
    ),
    "gptq-v2": Fixture(
        mixture("mixtral", "num_local_experts"),
        GPTQ | {"checkpoint_format": "gptq_v2"},
        projections(lambda weight: quantisers.gptqmodel(weight, 4, 32, is_v2=True)),
    ),
    "compressed-packed": compressed(
        ["model.layers.0.self_attn.v_proj"],
        scheme("[qv]_proj", PACKED, num_bits=4, group_size=32),
        scheme("k_proj", PACKED, num_bits=8, strategy="channel", symmetric=False),
        scheme("o_proj", PACKED, num_bits=4, group_size=8),
        scheme("gate_proj", PACKED, num_bits=4, group_size=16, symmetric=False),
        scheme("up_proj", PACKED, num_bits=8, strategy="tensor"),
        scheme("down_proj", PACKED, num_bits=3, group_size=48, symmetric=False),
        scheme("embed_tokens", PACKED, num_bits=6, group_size=32),
        tie_word_embeddings=False,
    ),
    "compressed-bytes": compressed(
        [],
        scheme("q_proj", FLOATS, type="float", strategy="tensor"),
        scheme("k_proj", "int-quantized", strategy="channel"),
        scheme("v_proj", "naive-quantized", num_bits=4, group_size=32, symmetric=False),
        scheme("o_proj", "mxfp8-quantized", **MXFP4 | {"num_bits": 8}),
        scheme("gate_proj", "nvfp4-pack-quantized", **NVFP4),
        scheme("up_proj", "mxfp4-pack-quantized", **MXFP4),
        scheme("down_proj", FLOATS, type="float", strategy="block", block_structure=[48, 64]),
    ),
    "mxfp4": Fixture(
        mixture("gpt_oss", "num_local_experts", rope_parameters={"rope_type": "default"}),
        {"quant_method": "mxfp4"},
        stacked_mxfp4,
    ),
}

# Each adapter's base, and its settings where they are not a rank of 2 and an alpha of 3.
LORAS: dict[str, tuple[str, Json]] = {
    "patterns": (
        "fp8-channels",
        {
            "target_modules": ["q_proj", "v_proj", "up_proj", "down_proj"],
            "rank_pattern": {"mlp.up_proj": 5},
            "alpha_pattern": {r"layers\.0\..*v_proj": 0.7, "proj": 100},
            "use_rslora": True,
            "lora_bias": True,
        },
    ),
    "dora": ("awq", {"target_modules": "all-linear", "use_dora": True}),
    "embedding": ("gptq-act-order", {"target_modules": ["embed_tokens", "k_proj"]}),
    "head": ("awq", {"target_modules": ["lm_head"], "modules_to_save": ["embed_tokens", "norm"]}),
    "tied-copies": (
        "compressed-bytes",
        {
            "target_modules": ["o_proj"],
            "modules_to_save": ["embed_tokens"],
            "ensure_weight_tying": True,
        },
    ),
    "multimodal": ("fp8-tensor", {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]}),
}


def requests() -> list[Json]:
    rng = random.Random(0)
    pools = [rng.sample(range(VOCABULARY), VOCABULARY) for _ in range(3)]
    return [
        request(
            str(index), it[:20], (it[:14] + it[at : at + 2] + it[16:20] for at in range(20, 32, 2))
        )
        for index, it in enumerate(pools)
    ]


def write_results(model: Any, directory: Path) -> None:
    results = list(score_requests(model, None, requests()))
    short = json.loads(json.dumps(results), parse_float=lambda x: float(f"{float(x):.9g}"))
    write_lines(directory / "expected.jsonl", short)
    write_lines(directory / "token-scores.jsonl", (log_prob(model, None, it) for it in requests()))


def matrices(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """The text model's matrices by gramlens' names, with each expert's projections apart."""
    for name, values in getattr(model.model, "language_model", model.model).named_parameters():
        holder, _, field = name.rpartition(".")
        if values.dim() == 2 and field == "weight":
            yield name.replace("mlp.router", "mlp.gate"), values
        is_interleaved = model.config.model_type == "gpt_oss"
        for expert, matrix in enumerate(values if values.dim() == 3 else []):
            matrix = matrix.T if is_interleaved else matrix
            parts = {field: matrix}
            if field == "gate_up_proj":
                halves = (matrix[::2], matrix[1::2]) if is_interleaved else matrix.chunk(2)
                parts = dict(zip(("gate_proj", "up_proj"), halves, strict=True))
            yield from ((f"{holder}.{expert}.{key}.weight", it) for key, it in parts.items())
    if not model.config.tie_word_embeddings:
        yield "lm_head.weight", model.lm_head.weight


def digest(values: torch.Tensor) -> Json:
    # Adding zero turns -0 into 0.
    data = (values.detach() + 0.0).contiguous().numpy().tobytes()
    return {"shape": list(values.shape), "sha256": hashlib.sha256(data).hexdigest()}


def write_checkpoint(fixture: Fixture, directory: Path, plain: Path) -> None:
    """`plain` gets the same model with the values that the tool reads."""
    model = random_model(fixture.config, 0).bfloat16()
    model.save_pretrained(plain, save_original_format=not fixture.is_stacked)
    stored: quantisers.Tensors = {}
    values = load_file(plain / "model.safetensors")
    for name, weight in values.items():
        module, _, field = name.rpartition(".")
        parts, values[name] = fixture.quantise(name, weight) or ({field: weight}, weight)
        stored |= {f"{module}.{key}": it.contiguous() for key, it in parts.items()}
    values = {name: it.float().contiguous() for name, it in values.items()}
    save_file(values, plain / "model.safetensors", {"format": "pt"})

    directory.mkdir(parents=True)
    save_file(stored, directory / "model.safetensors", {"format": "pt"})
    config = json.loads((plain / "config.json").read_text())
    if fixture.is_early:
        write_lines(directory / "quantize_config.json", [fixture.quantisation])
    else:
        config["quantization_config"] = fixture.quantisation
    write_lines(directory / "config.json", [config])
    model = load_model(plain)
    write_lines(directory / "values.json", [{name: digest(it) for name, it in matrices(model)}])
    write_results(model, directory)


def write_adapter(base: str, settings: Json, directory: Path, plain: Path) -> None:
    model = get_peft_model(load_model(plain), LoraConfig(r=2, lora_alpha=3, **settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.bfloat16().save_pretrained(directory)
    (directory / "README.md").unlink()
    adapted = PeftModel.from_pretrained(load_model(plain), directory)
    write_results(adapted.base_model.model, directory)
    config = json.loads((directory / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = (CHECKPOINTS / base).as_posix()
    config["target_modules"] = sorted(config["target_modules"])
    write_lines(directory / "adapter_config.json", [config])


def main() -> None:
    for directory in CHECKPOINTS, ADAPTERS:
        shutil.rmtree(ROOT / directory, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, fixture in FIXTURES.items():
            torch.manual_seed(0)
            write_checkpoint(fixture, ROOT / CHECKPOINTS / name, Path(scratch, name))
        for name, (base, settings) in LORAS.items():
            torch.manual_seed(0)
            write_adapter(base, settings, ROOT / ADAPTERS / name, Path(scratch, base))
    write_lines(ROOT / CHECKPOINTS / "requests.jsonl", requests())


if __name__ == "__main__":
    main()
