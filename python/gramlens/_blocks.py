"""A transformers model's blocks, and what each shows the observer during a pass."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from . import _native
from ._errors import ModelError, RequestError, UsageError
from ._patches import attention_watched
from ._sequences import Segment

# Arguments of an attention function that make its weights more than a softmax of query × key.
_BIASES = ("softcap", "s_aux", "position_bias")
_KINDS = ("full_attention", "sliding_attention")


class Blocks:
    def __init__(self, model: Any, budget: int, options: dict[str, Any]) -> None:
        if not hasattr(model, "get_decoder") or model.config.is_encoder_decoder:
            raise ModelError("observe takes a decoder-only model of transformers")
        self._config = config = model.config.get_text_config()
        lists = (it for it in model.get_decoder().modules() if isinstance(it, torch.nn.ModuleList))
        count = config.num_hidden_layers
        self.modules: Any = next((it for it in lists if len(it) == count), None)
        if not self.modules:
            raise ModelError(f"observe finds no list of blocks in {type(model).__name__}")
        self._device = next(self.modules[0].parameters()).device
        self._stream = self._current_stream()

        queries = config.num_attention_heads
        keys = getattr(config, "num_key_value_heads", None) or queries
        heads = queries, keys, getattr(config, "head_dim", None) or config.hidden_size // queries
        cuda = None if self._stream is None else (self._device.index, self._stream)
        with self.on_device():
            self.observer = _native.Observer(
                count, config.hidden_size, heads, cuda, budget, **options
            )
        self._reads = [self.observer.reads(layer) for layer in range(count)]
        # During a step: the most columns of a sequence that has padding inside it.
        self._gapped: int | None = None

    def _current_stream(self) -> int | None:
        is_cuda = self._device.type == "cuda"
        return torch.cuda.current_stream(self._device).cuda_stream if is_cuda else None

    def on_device(self) -> AbstractContextManager[Any]:
        """The observer makes its device the thread's current one, and this undoes that."""
        return nullcontext() if self._stream is None else torch.cuda.device(self._device)

    @property
    def reads_attention(self) -> bool:
        return any(attention for _, attention in self._reads)

    def attachments(self) -> Iterator[AbstractContextManager[Any]]:
        for layer, (block, reads) in enumerate(zip(self.modules, self._reads, strict=True)):
            if reads[0]:
                yield block.register_forward_hook(functools.partial(self._states, layer))
            if reads[1]:
                watcher = functools.partial(self._attention, layer)
                yield attention_watched(self._attention_of(layer), watcher)

    def _kind(self, layer: int) -> str:
        kinds = getattr(self._config, "layer_types", None)
        return kinds[layer] if kinds else _KINDS[0]

    def _attention_of(self, layer: int) -> Any:
        causal = (it for it in self.modules[layer].modules() if getattr(it, "is_causal", False))
        module = next(causal, None)
        if self._kind(layer) not in _KINDS or not hasattr(module, "config"):
            raise ModelError(
                f"block {layer} has no plain causal attention: leave out attention_score and "
                "per_token, or that layer"
            )
        return module

    @contextmanager
    def step(self, segments: list[Segment], gapped: int) -> Iterator[None]:
        """Around a pass. If that fails, the step may or may not have been taken back."""
        if self._current_stream() != self._stream:
            raise UsageError("run the model on the CUDA stream that was current for observe")
        with self.on_device():
            self.observer.begin(segments)
            self._gapped = gapped
            try:
                yield
            except BaseException:
                with suppress(UsageError):
                    self.observer.end()
                raise
            else:
                self.observer.end()
            finally:
                self._gapped = None

    def _states(self, layer: int, _block: Any, _input: Any, output: Any) -> None:
        if self._gapped is not None:
            states = output[0] if isinstance(output, tuple) else output
            self.observer.states(layer, to_dlpack(states.detach()))

    def _attention(self, layer: int, queries: Any, keys: Any, kwargs: dict[str, Any]) -> None:
        if self._gapped is None:
            return
        if bias := next((name for name in _BIASES if kwargs.get(name) is not None), None):
            raise ModelError(
                f"this attention has a {bias}: leave out attention_score and per_token"
            )
        window = kwargs.get("sliding_window")
        if window is None and self._kind(layer) == "sliding_attention":
            window = self._config.sliding_window
        if window is not None and window < self._gapped:
            raise RequestError("a sliding window spans padding inside a sequence: pad on the left")
        # The keys are the cache's, and this pass's are its last.
        own = (it.detach()[:, :, -queries.shape[2] :].transpose(1, 2) for it in (queries, keys))
        turned_queries, turned_keys = map(to_dlpack, own)
        self.observer.attention(layer, turned_queries, turned_keys, kwargs.get("scaling"), window)
