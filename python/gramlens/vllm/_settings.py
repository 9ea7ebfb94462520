"""The plugin's settings, and the versions and features of vLLM that it refuses."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from .._engine import StrPath
from .._errors import SpecError, UsageError

# The plugin's key in vLLM's additional config, in a request and in its sampling parameters.
KEY = "gramlens"
WORKER = "gramlens.vllm.Worker"
TESTED_VERSION = "0.36.0"
BUDGET = 4 << 30

# With each of these settings, rows are missing from a step or belong to no single sequence, or a
# request's scores would be asked of the wrong engine. Each has its flag and its harmless values.
_REFUSED: dict[str, tuple[str, tuple[object, ...]]] = {
    "speculative_config": ("--speculative-config", (None,)),
    "kv_transfer_config": ("--kv-transfer-config", (None,)),
    "lora_config": ("--enable-lora", (None,)),
    "model_config.runner_type": ("--runner", ("generate",)),
    "cache_config.kv_sharing_fast_prefill": ("--kv-sharing-fast-prefill", (False,)),
    "parallel_config.pipeline_parallel_size": ("--pipeline-parallel-size", (1,)),
    "parallel_config.data_parallel_size": ("--data-parallel-size", (1,)),
    "parallel_config.prefill_context_parallel_size": ("--prefill-context-parallel-size", (1,)),
    "parallel_config.enable_batch_sharded_sampling": (
        "--enable-batch-sharded-sampling",
        (None, False),
    ),
}


@dataclass
class Settings:
    probe: str | None = None
    probe_revision: str | None = None
    # Statistics and saved states can be had of these blocks, beside those of the probe.
    layers: tuple[int, ...] = ()
    budget: int = BUDGET

    @staticmethod
    def of(config: Any) -> "Settings":
        """Reads them from vLLM's config."""
        given = config.additional_config
        given = given.get(KEY) if isinstance(given, dict) else None
        if not isinstance(given, dict) or not (given.get("probe") or given.get("layers")):
            example = '{"gramlens": {"probe": "probe.safetensors"}}'
            raise SpecError(
                f"gramlens needs a probe or layers: pass --additional-config '{example}'"
            )
        known = [field.name for field in fields(Settings)]
        if unknown := sorted(given.keys() - known):
            raise SpecError(f"gramlens has no setting {unknown[0]!r}: use {', '.join(known)}")
        if not isinstance(given.get("layers", ()), list | tuple):
            raise SpecError('gramlens takes its "layers" as a list, such as [14, 29]')
        return Settings(**given)


def check_host(version: str, config: Any) -> None:
    if version.partition("+")[0] != TESTED_VERSION:
        raise UsageError(
            f"gramlens has been tested with vLLM {TESTED_VERSION} only, and this is {version}: "
            f"install that, or put `gramlens serve --upstream` before this server"
        )
    for path, (flag, harmless) in _REFUSED.items():
        if attrgetter(path)(config) not in harmless:
            raise UsageError(f"gramlens cannot serve vLLM with {flag}: leave that out")


def options(
    probe: StrPath | None = None,
    *,
    probe_revision: str | None = None,
    layers: Iterable[int] = (),
    budget: int = BUDGET,
) -> dict[str, Any]:
    """Gives the arguments that load the plugin, as in `LLM(model, **options("probe.safetensors"))`.

    Args:
        probe: A probe's file or Hugging Face id.
        probe_revision: The branch, tag or commit of that id.
        layers: The blocks whose statistics or states may be asked for, beside the probe's.
        budget: The most bytes of the device for the rows of the answers under way.
    """
    settings = Settings(probe and os.fspath(probe) or None, probe_revision, tuple(layers), budget)
    return {"worker_extension_cls": WORKER, "additional_config": {KEY: vars(settings)}}
