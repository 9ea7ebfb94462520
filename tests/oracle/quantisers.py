"""Quantises a matrix with a format's own tools, and has the same tools read it back in float32.

Needs auto-gptq, autoawq, compressed-tensors and gptqmodel. None of them needs a GPU for this.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
from types import SimpleNamespace
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.mx_utils import decompress_mx_scale
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from gptqmodel.nn_modules.qlinear import PackableQuantLinear
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.utils.model import (
    convert_gptq_v1_to_v2_format_module,
    convert_gptq_v2_to_v1_format_module,
)
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

Tensors = dict[str, torch.Tensor]
# The tensors that stand for a weight, each by its name in the weight's module, and its values.
Quantised = tuple[Tensors, torch.Tensor]


def part_of(package: str, module: str) -> Any:
    """Imports a module without its package's __init__, which needs an older transformers."""
    if package not in sys.modules:
        spec = importlib.machinery.PathFinder.find_spec(package)
        assert spec, f"{package} is not installed"
        sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{package}.{module}")


def fp8(weight: torch.Tensor, block: list[int] | None, name: str = "weight") -> Quantised:
    config = FineGrainedFP8Config(weight_block_size=block)
    quantiser = SimpleNamespace(quantization_config=config)
    codes, scales = Fp8Quantize(quantiser).convert({name: weight}).values()
    if block is None:
        # As Mistral publishes it.
        scales = scales.bfloat16().squeeze()
    values = Fp8Dequantize(quantiser)._dequantize_one(codes, scales, torch.float32)
    return {name: codes, f"{name}_scale_inv": scales}, values


def rounded_linear(
    weight: torch.Tensor, bits: int, groups: torch.Tensor, is_symmetric: bool
) -> tuple[Any, torch.Tensor, torch.Tensor]:
    """A module whose weight lies on its groups' levels, with their scales and their zeros."""
    tool = part_of("auto_gptq", "quantization.quantizer")
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False, dtype=torch.float16)
    scales, zeros = [], []
    for group in groups.unique():
        quantiser, columns = tool.Quantizer(), weight[:, groups == group].float()
        quantiser.configure(bits, perchannel=True, sym=is_symmetric)
        quantiser.find_params(columns, weight=True)
        linear.weight.data[:, groups == group] = quantiser.quantize(columns).half()
        scales.append(quantiser.scale)
        zeros.append(quantiser.zero)
    return linear, torch.cat(scales, 1), torch.cat(zeros, 1)


def groups_of(columns: int, size: int) -> torch.Tensor:
    return torch.arange(columns, dtype=torch.int32) // (size if size > 0 else columns)


def awq(weight: torch.Tensor, group: int) -> Quantised:
    linear, scales, zeros = rounded_linear(weight, 4, groups_of(weight.shape[1], group), False)
    kind = part_of("awq", "modules.linear.gemm").WQLinear_GEMM
    packed = kind.from_linear(linear, 4, group, scales=scales.T, zeros=zeros.T)
    read = part_of("awq", "utils.packing_utils").dequantize_gemm
    values = read(packed.qweight, packed.qzeros, packed.scales.float(), 4, packed.group_size)
    return packed.state_dict(), values.T


def auto_gptq(weight: torch.Tensor, bits: int, group: int, is_scattered: bool) -> Quantised:
    rows, columns = weight.shape
    groups = groups_of(columns, group)
    groups = groups[torch.randperm(columns)] if is_scattered else groups
    kind = part_of("auto_gptq", "nn_modules.qlinear.qlinear_cuda").QuantLinear
    packed = kind(bits, group, columns, rows, bias=True)
    packed.pack(*rounded_linear(weight, bits, groups, False), groups)
    stored = packed.state_dict()
    return stored, packed.float()(torch.eye(columns)).T


def gptqmodel(weight: torch.Tensor, bits: int, group: int, is_v2: bool) -> Quantised:
    rows, columns = weight.shape
    groups = groups_of(columns, group)
    weight = weight.clone()
    # This row's zeros are 0, which the first format can only store by borrowing.
    weight[1] = weight[1].abs()
    packed = TorchLinear(bits, group, False, False, columns, rows)
    packed.pack_original(*rounded_linear(weight, bits, groups, False), groups)
    if not is_v2:
        convert_gptq_v2_to_v1_format_module(packed, SimpleNamespace(bits=0, pack_dtype=None))
    stored = {name: tensor.clone() for name, tensor in packed.state_dict().items()}
    if not is_v2:
        convert_gptq_v1_to_v2_format_module(packed, bits, torch.int32)
    packed.scales = packed.scales.float()
    return stored, PackableQuantLinear.dequantize_weight(packed).T


def scheme(target: str, storage: str, **weights: Any) -> Any:
    arguments = QuantizationArgs(**weights)
    return QuantizationScheme(targets=[f"re:.*{target}$"], weights=arguments, format=storage)


def compressed(weight: torch.Tensor, scheme: Any) -> Quantised:
    arguments, (rows, columns) = scheme.weights, weight.shape
    height, width = {"tensor": (rows, columns), "channel": (1, columns)}.get(
        arguments.strategy, arguments.block_structure or (1, arguments.group_size)
    )
    padded = torch.nn.functional.pad(weight, (0, -columns % width, 0, -rows % height))
    blocks = padded.reshape(-1, height, padded.shape[1] // width, width)
    low, high = blocks.amin((1, 3)), blocks.amax((1, 3))
    if arguments.strategy == "tensor":
        low, high = low.squeeze(), high.squeeze()
    state, divisor = {"weight": weight}, None
    if arguments.strategy == "tensor_group":
        divisor = state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    parameters = calculate_qparams(low, high, arguments, divisor)
    state["weight_scale"], state["weight_zero_point"] = parameters
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    stored = compressor.compress(state, scheme)

    # Its own `decompress` rounds to bf16 wherever the scales are no float32.
    scales = stored["weight_scale"]
    scales = (decompress_mx_scale(scales) if scales.dtype == torch.uint8 else scales).float()
    if arguments.type == "int":
        return stored, compressor.decompress(stored | {"weight_scale": scales}, scheme)["weight"]
    levels = stored.get("weight")
    if levels is None:
        levels = unpack_fp4_from_uint8(stored["weight_packed"], rows, columns, torch.float32)
    return stored, dequantize(levels, scales, args=arguments, global_scale=divisor)


def mxfp4(stack: torch.Tensor, name: str) -> Quantised:
    """gpt-oss's own quantiser needs a GPU. So compressed-tensors packs, and transformers reads."""
    packing = scheme("", "mxfp4-pack-quantized", **MXFP4)
    experts = [compressed(matrix.T.contiguous(), packing)[0] for matrix in stack]
    blocks = torch.stack([it["weight_packed"] for it in experts]).unflatten(-1, (-1, 16))
    scales = torch.stack([it["weight_scale"] for it in experts])
    values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return {f"{name}_blocks": blocks, f"{name}_scales": scales}, values


MXFP4 = {"num_bits": 4, "type": "float", "group_size": 32, "scale_dtype": torch.uint8}
NVFP4 = MXFP4 | {"strategy": "tensor_group", "group_size": 16, "scale_dtype": torch.float8_e4m3fn}
