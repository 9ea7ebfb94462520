"""Hallucination statistics from inside a language model, in one fused pass on CUDA or the CPU."""

from ._displays import Evaluation, Review, TrainedProbe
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
from ._workflow import evaluate, label, review, train

__all__ = [
    "DeviceError",
    "Engine",
    "Error",
    "Evaluation",
    "ModelError",
    "Observer",
    "OutOfMemoryError",
    "Probe",
    "ProbeError",
    "RequestError",
    "Review",
    "SpecError",
    "TrainedProbe",
    "UsageError",
    "__version__",
    "evaluate",
    "label",
    "observe",
    "review",
    "train",
]
