"""A transformers model's blocks, and what each shows the observer during a pass."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from . import _native
from ._calls import Pass
from ._engine import StrPath
from ._errors import ModelError, OutOfMemoryError, UsageError
from ._patches import attention_watched, can_be_watched
from ._sequences import Segment
from ._sums import attend_with_sums

# Arguments of an attention function that make its weights more than a softmax of query × key.
_BIASES = ("softcap", "s_aux", "position_bias")
_KINDS = ("full_attention", "sliding_attention", None)


class Blocks:
    def __init__(
        self, model: Any, budget: int, save_states: StrPath | None, options: dict[str, Any]
    ) -> None:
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
        saved = None if save_states is None else (save_states, config.name_or_path or None)
        with self.on_device():
            self.observer = _native.Observer(
                count, config.hidden_size, heads, cuda, budget, saved, **options
            )
        self._reads = [self.observer.reads(layer) for layer in range(count)]
        # During a step: its pass, and for each window the mask that was found plain.
        self._call: Pass | None = None
        self._checked: dict[int | None, Any] = {}

    def __del__(self) -> None:
        if hasattr(self, "observer"):
            with self.on_device():
                del self.observer

    def _current_stream(self) -> int | None:
        is_cuda = self._device.type == "cuda"
        return torch.cuda.current_stream(self._device).cuda_stream if is_cuda else None

    def on_device(self) -> AbstractContextManager[Any]:
        """The observer makes its device the thread's current one, and this undoes that."""
        return nullcontext() if self._stream is None else torch.cuda.device(self._device)

    def attachments(self) -> Iterator[AbstractContextManager[Any]]:
        for layer, (block, reads) in enumerate(zip(self.modules, self._reads, strict=True)):
            if reads[0]:
                yield block.register_forward_hook(functools.partial(self._states, layer))
            if reads[1]:
                watcher = functools.partial(self._attention, layer)
                yield attention_watched(self._attention_of(layer), watcher)

    def _kind(self, layer: int) -> str | None:
        kinds = getattr(self._config, "layer_types", None)
        return kinds[layer] if kinds else None

    def _attention_of(self, layer: int) -> Any:
        causal = (it for it in self.modules[layer].modules() if getattr(it, "is_causal", False))
        module = next(causal, None)
        if self._kind(layer) not in _KINDS or not can_be_watched(module):
            raise _unreadable(layer, "is of a kind that observe cannot read")
        return module

    @contextmanager
    def step(self, call: Pass, segments: list[Segment]) -> Iterator[None]:
        """Makes one step of the observer around a pass. If the pass fails, the step may or may not
        have been taken back."""
        if self._current_stream() != self._stream:
            raise UsageError("run the model on the CUDA stream that was current for observe")
        with self.on_device():
            try:
                self.observer.begin(segments)
            except OutOfMemoryError:
                # The observer cannot reach the blocks that PyTorch keeps for later.
                torch.cuda.empty_cache()
                self.observer.begin(segments)
            self._call = call
            try:
                yield
            except BaseException:
                with suppress(UsageError):
                    self.observer.end()
                raise
            else:
                self.observer.end()
            finally:
                self._call, self._checked = None, {}

    def _states(self, layer: int, _block: Any, _input: Any, output: Any) -> None:
        if self._call:
            states = output[0] if isinstance(output, tuple) else output
            self.observer.states(layer, to_dlpack(states.detach()))

    def _attention(
        self, layer: int, attend: Callable[[], Any], queries: Any, keys: Any, kwargs: dict[str, Any]
    ) -> Any:
        if not self._call:
            return attend()
        is_biased = any(kwargs.get(name) is not None for name in _BIASES)
        if is_biased or kwargs.get("is_causal") is False:
            raise _unreadable(layer, "has a soft cap, sinks or a bias, or is not causal")
        window, mask = kwargs.get("sliding_window"), kwargs.get("attention_mask")
        if window is None and self._kind(layer) != "full_attention":
            window = getattr(self._config, "sliding_window", None)
        if getattr(mask, "ndim", 0) == 4 and self._checked.get(window) is not mask:
            if not _is_plain(mask, window, self._call):
                raise _unreadable(layer, "has a mask with a bias, or with padding inside a window")
            self._checked[window] = mask
        is_sdpa = self._config._attn_implementation == "sdpa"
        output, sums = attend_with_sums(attend, queries) if is_sdpa else (attend(), None)

        def own(tensor: Any) -> Any:
            """Gives only this pass's tokens of a tensor. The keys are the whole cache's, and this
            pass's come last."""
            return to_dlpack(tensor.detach()[:, :, -queries.shape[2] :].transpose(1, 2))

        try:
            sums, scale = None if sums is None else own(sums), kwargs.get("scaling")
            self.observer.attention(layer, own(queries), own(keys), sums, scale, window)
        except UsageError as error:
            raise _unreadable(layer, f"is not as its config says ({error})") from None
        return output


def _is_plain(mask: Any, window: int | None, call: Pass) -> bool:
    """Whether the mask is plainly causal: each token sees itself and the earlier tokens in its
    window, without a bias. It compares only their number."""
    seen = (mask if mask.dtype == torch.bool else mask == 0).sum(-1).cpu().numpy()
    expected = call.lengths.clip(max=window or call.lengths.max())
    return bool(((seen == expected[:, None]) | ~call.is_real[:, None]).all())


def _unreadable(layer: int, fault: str) -> ModelError:
    return ModelError(
        f"the attention of block {layer} {fault}: leave out attention_score and per_token"
    )
