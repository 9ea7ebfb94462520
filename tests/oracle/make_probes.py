#!/usr/bin/env python3
"""Writes tests/data/probes from docs/probe-file.md, with PyTorch and scikit-learn alone.

    make_probes.py

The probes are of format version 1, and gramlens must read them for good: add files for a later
version, and leave these as they are.
"""

import json
import math
import random
from pathlib import Path

import torch
from reference import Json, decoder_blocks, load_model
from safetensors.torch import save_file
from seeded import draw, write_lines
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch.nn import functional

DATA = Path(__file__).parents[1] / "data"
OUTPUT = DATA / "probes"
WIDTH = 72
# What `gramlens train` wrote for the tiny Llama. If that changed, users' probes would be refused.
FINGERPRINT = "63c306bc9d8fcf0c147c9402e41736c9"

Tensors = dict[str, torch.Tensor]

PROBES: dict[str, Json] = {
    "linear": {"site": "block:0", "span": "question", "network": {"pooling": "mean"}},
    "mlp": {"answer_fraction": 0.5, "network": {"pooling": "pca", "hidden": [10, 7]}},
    "transformer": {"site": "block:2", "network": {"width": 64, "layers": 1}},
}


def settings_of(architecture: str) -> Json:
    own = PROBES[architecture]
    return {
        "version": 1,
        "model": {"name": "llama", "fingerprint": FINGERPRINT, "width": WIDTH, "layers": 3},
        "template": None,
        "opening": None,
        "site": "block:1",
        "span": "answer",
        "answer_fraction": 1.0,
        "calibration": {"slope": 0.8, "intercept": -0.3},
        "questions": [],
        **own,
        "network": {"architecture": architecture, **own["network"]},
    }


def random_tensors(network: Json) -> Tensors:
    features = WIDTH * (4 if network.get("pooling") == "pca" else 1)
    stacks = {"head": [features, *network.get("hidden", []), 1]}
    shapes: dict[str, tuple[int, ...]] = {"input.mean": (features,)}
    if width := network.get("width"):
        stacks = {"project": [features, width], "scorer": [width, 64, 1], "head": [width, 1]}
        parts: dict[str, tuple[int, ...]] = {
            **{f"self_attn.{name}_proj": (width, width) for name in "qkvo"},
            **{f"mlp.{name}_proj": (2 * width, width) for name in ("gate", "up")},
            "mlp.down_proj": (width, 2 * width),
            **{f"{name}_layernorm": (width,) for name in ("input", "post_attention")},
        }
        for layer in range(network["layers"]):
            shapes |= {f"layers.{layer}.{part}.weight": shape for part, shape in parts.items()}
    for name, widths in stacks.items():
        for layer, (inputs, outputs) in enumerate(zip(widths, widths[1:], strict=False)):
            shapes[f"{name}.{layer}.weight"] = (outputs, inputs)
            shapes[f"{name}.{layer}.bias"] = (outputs,)
    tensors = {
        name: torch.randn(shape) * shape[-1] ** -0.5 + ("layernorm" in name)
        for name, shape in shapes.items()
    }
    # Principal directions are unit vectors, so their entries are small.
    scale = (0.5 + torch.rand(features)) * (10 if features > WIDTH else 1)
    return tensors | {"input.scale": scale}


def pool(pooling: str, states: torch.Tensor) -> torch.Tensor:
    if pooling == "mean":
        return states.mean(0)
    assert pooling == "pca"
    centred = states[-96:] - states[-96:].mean(0)
    _, values, directions = torch.linalg.svd(centred, full_matrices=False)
    pooled = torch.zeros(4, WIDTH, dtype=states.dtype)
    for at, direction in enumerate(directions[:4]):
        if values[at] ** 2 > 1e-9 * values[0] ** 2:
            pooled[at] = direction * (centred[-1] @ direction).sign()
    return pooled.flatten()


def stack(tensors: Tensors, name: str, x: torch.Tensor) -> torch.Tensor:
    for layer in range(sum(key.startswith(f"{name}.") for key in tensors) // 2):
        weight, bias = (tensors[f"{name}.{layer}.{part}"] for part in ("weight", "bias"))
        x = functional.linear(x.relu() if layer else x, weight, bias)
    return x


def block(tensors: Tensors, layer: int, x: torch.Tensor) -> torch.Tensor:
    def weight(part: str) -> torch.Tensor:
        return tensors[f"layers.{layer}.{part}.weight"]

    def rotate(heads: torch.Tensor) -> torch.Tensor:
        angles = torch.arange(len(x))[:, None] * 10_000.0 ** (-torch.arange(32) / 32).double()
        turned = torch.complex(heads[..., :32], heads[..., 32:]) * torch.exp(1j * angles)
        return torch.cat([turned.real, turned.imag], -1)

    normed = functional.rms_norm(x, x.shape[1:], weight("input_layernorm"), 1e-5)
    q, k, v = (
        (normed @ weight(f"self_attn.{name}_proj").T).unflatten(1, (-1, 64)).transpose(0, 1)
        for name in "qkv"
    )
    context = functional.scaled_dot_product_attention(rotate(q), rotate(k), v)
    x = x + context.transpose(0, 1).flatten(1) @ weight("self_attn.o_proj").T
    normed = functional.rms_norm(x, x.shape[1:], weight("post_attention_layernorm"), 1e-5)
    gated = functional.silu(normed @ weight("mlp.gate_proj").T) * (normed @ weight("mlp.up_proj").T)
    return x + gated @ weight("mlp.down_proj").T


def risk(settings: Json, tensors: Tensors, request: Json, sites: Tensors) -> float:
    network, end = settings["network"], request["response_start"]
    if settings["span"] == "answer":
        end += math.ceil(settings["answer_fraction"] * (len(request["tokens"]) - end))
    states = sites[settings["site"]][min(1, request["response_start"] - 1) : end].double()
    tensors = {name: tensor.double() for name, tensor in tensors.items()}
    x = pool(network["pooling"], states) if "pooling" in network else states[-512:]
    x = (x - tensors["input.mean"]) * tensors["input.scale"]
    if "layers" in network:
        x = stack(tensors, "project", x)
        for layer in range(network["layers"]):
            x = block(tensors, layer, x)
        x = stack(tensors, "scorer", x)[:, 0].softmax(0) @ x
    line = settings["calibration"]
    return float(torch.sigmoid(line["slope"] * stack(tensors, "head", x) + line["intercept"]))


def states_of(tokens: list[int]) -> Tensors:
    """By hooks, because the last entry of `hidden_states` comes after the final norm."""
    model = load_model(DATA / "models/llama")
    outputs: list[torch.Tensor] = []
    for each in decoder_blocks(model):
        each.register_forward_hook(lambda _module, _inputs, output: outputs.append(output[0]))
    with torch.no_grad():
        model(torch.tensor([tokens]))
    return {f"block:{at}": states.reshape(-1, WIDTH) for at, states in enumerate(outputs)}


def regression() -> Json:
    """Correlated features of unlike sizes, one of them constant, and few right answers."""
    mixed = torch.randn(80, 6) @ torch.randn(6, 6) * torch.tensor([1, 30, 0.1, 1, 0, 5]) + 7
    rows = [[round(value, 3) for value in row] for row in mixed.tolist()]
    wrong = (mixed[:, 0] + 2 * torch.randn(80) > 5).tolist()
    features = StandardScaler().fit_transform(rows)
    fits = (LogisticRegression(C=c, tol=1e-12).fit(features, wrong) for c in (0.003, 0.3, 30))
    found = [{"c": it.C, "weight": it.coef_[0].tolist(), "bias": it.intercept_[0]} for it in fits]
    return {"rows": rows, "wrong": wrong, "fits": found}


def main() -> None:
    torch.manual_seed(0)
    rng = random.Random(0)
    OUTPUT.mkdir(exist_ok=True)
    requests: list[Json] = [
        {"tokens": draw(rng, length), "response_start": start}
        for length, start in [(12, 7), (3, 2), (9, 3), (130, 101)]
    ]
    sites = [states_of(request["tokens"]) for request in requests]
    for architecture in PROBES:
        settings = settings_of(architecture)
        tensors = random_tensors(settings["network"])
        metadata = {"gramlens_probe": json.dumps(settings)}
        save_file(tensors, OUTPUT / f"{architecture}.safetensors", metadata)
        for request, states in zip(requests, sites, strict=True):
            request[architecture] = round(risk(settings, tensors, request, states), 8)
    write_lines(OUTPUT / "risks.jsonl", requests)
    first_two = {name: torch.cat([sites[0][name], sites[1][name]]) for name in sites[0]}
    save_file(first_two, OUTPUT / "states.safetensors")
    write_lines(OUTPUT / "regression.json", [regression()])


if __name__ == "__main__":
    main()
