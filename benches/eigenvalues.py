#!/usr/bin/env python3
"""Times gramlens' batched eigenvalue kernels beside cusolverDnXsyevBatched: f64, values only.

    eigenvalues.py [--size 64] [--device cuda] [--peer-device cpu]

Both get the same number of matrices. On the CPU, LAPACK stands in for cuSOLVER.
"""

import argparse
import ctypes
import json
import subprocess
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from statistics import median
from typing import Any

import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/oracle"))
from parity import add_binary_options

ROUNDS = 3
REPEATS = 5
CUSOLVER_EIG_MODE_NOVECTOR, CUBLAS_FILL_MODE_LOWER, CUDA_R_64F = c_int(0), c_int(0), c_int(1)

# Writes the eigenvalues of the matrices that it was made for, which it may destroy.
Solver = Callable[[], object]


def load_cusolver() -> ctypes.CDLL:
    """The copy that PyTorch's wheels bring, which suits its CUDA runtime; else the system's."""
    bundled = Path(torch.__file__).parents[1].glob("nvidia/*/lib/libcusolver.so.*")
    return ctypes.CDLL(str(next(bundled, "libcusolver.so")))


def cusolver(matrices: torch.Tensor, values: torch.Tensor) -> Solver:
    library = load_cusolver()

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(library, name)(*arguments):
            raise RuntimeError(f"{name} returned status {status}")

    def address(tensor: torch.Tensor) -> c_void_p:
        return c_void_p(tensor.data_ptr())

    handle, parameters = c_void_p(), c_void_p()
    call("cusolverDnCreate", byref(handle))
    call("cusolverDnCreateParams", byref(parameters))
    count, size = map(c_int64, values.shape)
    problem = (
        *(handle, parameters, CUSOLVER_EIG_MODE_NOVECTOR, CUBLAS_FILL_MODE_LOWER, size),
        *(CUDA_R_64F, address(matrices), size),
        *(CUDA_R_64F, address(values), CUDA_R_64F),
    )
    device_bytes, host_bytes = c_size_t(), c_size_t()
    call(
        "cusolverDnXsyevBatched_bufferSize", *problem, byref(device_bytes), byref(host_bytes), count
    )
    on_device = matrices.new_empty(device_bytes.value, dtype=torch.uint8)
    on_host = ctypes.create_string_buffer(host_bytes.value)
    info = matrices.new_empty(count.value, dtype=torch.int32)
    return lambda: call(
        "cusolverDnXsyevBatched",
        *problem,
        *(address(on_device), device_bytes, on_host, host_bytes, address(info), count),
    )


def lapack(matrices: torch.Tensor, values: torch.Tensor) -> Solver:
    return lambda: torch.linalg.eigvalsh(matrices, out=values)


def peer_rate(size: int, count: int, device: torch.device) -> float:
    """Matrices a second, without the time to restore the input or to allocate."""
    torch.manual_seed(0)
    rows = torch.randn(count, size, 2 * size, dtype=torch.float64, device=device)
    grams = rows @ rows.mT
    matrices, values = torch.empty_like(grams), grams.new_empty(count, size)
    on_gpu = device.type == "cuda"
    solve = (cusolver if on_gpu else lapack)(matrices, values)
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    times = []
    for _ in range(1 + REPEATS):
        matrices.copy_(grams)
        wait()
        start = time.perf_counter()
        solve()
        wait()
        times.append(time.perf_counter() - start)
    torch.testing.assert_close(values[-1].cpu(), torch.linalg.eigvalsh(grams[-1].cpu()))
    return count / median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--matrices", type=int, default=7168)
    parser.add_argument("--seconds", type=int, default=3, help="as for `gramlens bench`")
    add_binary_options(parser)
    parser.add_argument("--peer-device", help="default: --device")
    args = parser.parse_args()
    device = torch.device(args.peer_device or args.device)
    if device.index is not None:
        torch.cuda.set_device(device)
    command = [*args.gramlens, "bench", "--eigenvalues", str(args.size), "--device", args.device]
    command += ["--matrices", str(args.matrices), "--seconds", str(args.seconds)]
    ours, theirs = [], []
    for _ in range(ROUNDS):
        report = json.loads(subprocess.check_output([*command, "--json"]))
        ours.append(report["matrices_per_second"])
        theirs.append(peer_rate(args.size, report["matrices"], device))
    ratio = median(a / b for a, b in zip(ours, theirs, strict=True))
    peer = "cusolverDnXsyevBatched" if device.type == "cuda" else "LAPACK"
    print(f"| size | matrices | gramlens, matrices/s | {peer}, matrices/s | ratio |")
    print("| --- " * 5 + "|")
    rates = f"{median(ours):.0f} | {median(theirs):.0f} | **{ratio:.2f}**"
    print(f"| {args.size} | {report['matrices']} | {rates} |")


if __name__ == "__main__":
    main()
