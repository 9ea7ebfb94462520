"""Seeded random checkpoints and `tokens` requests on which rounding is not magnified."""

import copy
import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from reference import Json
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY = 320


def random_model(config: Json, seed: int, device: str = "cpu") -> Any:
    """Every parameter is random, at scales where each one matters and attention is uneven."""
    settings = AutoConfig.for_model(**copy.deepcopy(config))  # transformers edits what it is given
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(settings, dtype=torch.float32)
    generator = torch.Generator(device).manual_seed(seed)
    norm_centre = 0.0 if config["model_type"].startswith("gemma") else 1.0
    for name, parameter in model.named_parameters():
        if "embed_tokens" in name:
            centre, spread = 0.0, 1 / getattr(model.get_input_embeddings(), "embed_scale", 1.0)
        elif name.endswith("bias"):
            centre, spread = 0.0, 0.3
        elif parameter.dim() == 1:
            centre, spread = norm_centre, 0.25
        else:
            centre, spread = 0.0, parameter.shape[-1] ** -0.5
        parameter.data.normal_(centre, float(spread), generator=generator)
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
