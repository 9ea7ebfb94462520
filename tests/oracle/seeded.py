"""Seeded random checkpoints and `tokens` requests on which rounding is not magnified."""

import copy
import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from reference import Json
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

VOCABULARY = 320


def distribution(model: Any, name: str, parameter: torch.Tensor) -> tuple[float, float]:
    """The mean and the standard deviation of a parameter's entries."""
    family = model.config.model_type
    if "embed_tokens" in name:
        table = model.get_submodule(name.removesuffix(".weight"))
        return 0.0, 1 / float(getattr(table, "embed_scale", 1.0))
    if name.endswith("A_log"):
        # Some heads forget within a few tokens, and others remember hundreds.
        return -2.5, 1.5
    if name.endswith("bias"):
        return 0.0, 0.3
    if name.endswith("sinks"):
        return 1.0, 1.0
    if name.endswith("k_norm.weight") and family.startswith("gemma4"):
        # Its logits have no other scale.
        return len(parameter) ** -0.5, 0.25 * len(parameter) ** -0.5
    if parameter.dim() == 1:
        is_offset = family.startswith(("gemma2", "gemma3", "qwen3_5")) and "linear_attn" not in name
        return 0.0 if is_offset else 1.0, 0.25
    is_transposed = family == "gpt_oss" and "experts" in name
    return 0.0, parameter.shape[-2 if is_transposed else -1] ** -0.5


def random_model(config: Json, seed: int, device: str = "cpu") -> Any:
    """Every parameter is random, at scales where each one matters and attention is uneven."""
    settings = AutoConfig.for_model(**copy.deepcopy(config))  # transformers edits what it is given
    kind = AutoModelForImageTextToText if "text_config" in config else AutoModelForCausalLM
    with torch.device(device):
        model = kind.from_config(settings, dtype=torch.float32)
    generator = torch.Generator(device).manual_seed(seed)
    scalars = [it for it in model.named_buffers() if it[0].endswith("layer_scalar")]
    for name, parameter in [*model.named_parameters(), *scalars]:
        parameter.data.normal_(*distribution(model, name, parameter), generator=generator)
    return model


def draw(rng: random.Random, count: int) -> list[int]:
    """Tokens that repeat only when the vocabulary runs out, so that Gram matrices are regular."""
    rounds = range(count // VOCABULARY + 1)
    return [token for _ in rounds for token in rng.sample(range(VOCABULARY), VOCABULARY)][:count]


def request(name: str, tokens: list[int], variants: Iterable[list[int]] = ()) -> Json:
    record = {"id": name, "tokens": tokens, "response_start": min(len(tokens) // 2, 17)}
    return record | ({"variants": others} if (others := list(variants)) else {})


def perturbed(
    name: str,
    rng: random.Random,
    length: int,
    place: int,
    count: int = 6,
    prefix: Iterable[int] = (),
) -> Json:
    """A request whose variants have two other tokens at `place`, from the end if negative."""
    pool = list(prefix)
    pool += [token for token in draw(rng, length + 2 * count + len(pool)) if token not in pool]
    tokens, spare = pool[:length], pool[length:]
    variants = (
        tokens[:place] + spare[2 * i : 2 * i + 2] + tokens[place + 2 :] for i in range(count)
    )
    return request(name, tokens, variants)


def short_requests(rng: random.Random) -> list[Json]:
    """The ways in which sequences can share rows, each in under 30 tokens."""
    late = perturbed("late variants", rng, 27, -4)
    tokens, other = late["tokens"], draw(rng, 30)
    uneven = [other[:17], other[:21], other[:15] + other[21:24], other[:15] + other[24:30]]
    return [
        late,
        perturbed("shared prefix", rng, 22, -3, prefix=tokens[:13]),
        perturbed("early variants", rng, 11, 0),
        request("other lengths", other[:19], uneven),
        request("prefix of another", tokens[:9]),
        request("single token", tokens[:1]),
        request("repeated token", other[:5] + other[5:6] * 4 + other[6:9]),
    ]


def write_lines(path: Path, records: Iterable[Json]) -> None:
    path.write_text("".join(json.dumps(r, separators=(",", ":")) + "\n" for r in records))
