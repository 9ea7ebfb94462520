"""Hallucination statistics from inside a language model, in one fused pass on CUDA or the CPU."""

from ._engine import Engine
from ._errors import (
    DeviceError,
    Error,
    ModelError,
    OutOfMemoryError,
    ProbeError,
    RequestError,
    SpecError,
    UsageError,
)
from ._native import Probe, __version__
from ._observe import Observer, observe

__all__ = [
    "DeviceError",
    "Engine",
    "Error",
    "ModelError",
    "Observer",
    "OutOfMemoryError",
    "Probe",
    "ProbeError",
    "RequestError",
    "SpecError",
    "UsageError",
    "__version__",
    "observe",
]
