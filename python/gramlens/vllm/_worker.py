"""The part of the plugin that runs in vLLM's worker. Only this module knows its model runner.

The model returns the blocks' states as further outputs, as it does for speculative decoding. They
are read after the pass, so compilation and CUDA graphs stay as they are.
"""

import logging
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from .._errors import Error, ModelError, UsageError
from .._sequences import Marks
from ._log_probs import LogProbs
from ._readers import Readers
from ._settings import KEY, Settings, check_host
from ._tracker import Tracker


def _follow(owner: Any, name: str, hook: Callable[..., None]) -> None:
    """Has `hook` called with the result of each call of a method, and with its arguments."""
    method = getattr(owner, name)

    def followed(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        hook(result, *args)
        return result

    setattr(owner, name, followed)


def _guarded(hook: Callable[..., None]) -> Callable[..., None]:
    """An exception in a step would end vLLM's engine. Here it costs only the scores that then lack
    something, and those say so."""

    def guarded(*args: Any) -> None:
        try:
            hook(*args)
        except Exception:
            logging.getLogger(__name__).exception("gramlens has missed a part of a step")

    return guarded


class _Hooks:
    def __init__(self, runner: Any, tracker: Tracker, reserved_bytes: int) -> None:
        self._runner, self._tracker, self.log_probs = runner, tracker, LogProbs()
        self._reserved_bytes, self._reserve, self._is_checked = reserved_bytes, None, False
        take_tokens = self.log_probs.take_tokens
        _follow(runner, "load_model", self._loaded)
        _follow(runner, "add_requests", _guarded(self._added))
        _follow(runner, "execute_model", self._check_states)
        _follow(runner, "execute_model", _guarded(self._executed))
        _follow(runner, "sample", _guarded(lambda it, *_: take_tokens(it[0].sampled_token_ids)))

    def _refuse_model(self, fault: str) -> None:
        raise ModelError(
            f"vLLM's {type(self._runner.get_model()).__name__} {fault}: try --model-impl "
            "transformers, or use `gramlens serve --upstream`"
        )

    def _loaded(self, *_: object) -> None:
        import torch

        runner, model = self._runner, self._runner.get_model()
        if not hasattr(model, "set_aux_hidden_state_layers"):
            self._refuse_model("hands out no states")
        # vLLM numbers a block's output as the next one's input.
        model.set_aux_hidden_state_layers(tuple(it + 1 for it in self._tracker.readers.blocks))
        runner.use_aux_hidden_state_outputs = True
        take_logits = _guarded(lambda it, *_: self.log_probs.take_logits(it))
        _follow(runner.model_state, "compute_sample_logits", take_logits)
        if self._reserved_bytes:
            # vLLM's cache takes all the memory that it finds free, so the observers' is held until
            # the first request.
            size = self._reserved_bytes
            self._reserve = torch.empty(size, dtype=torch.uint8, device=runner.device)

    def _check_states(self, *_: object) -> None:
        """Looks at the first pass, which is one of vLLM's trial runs."""
        if self._is_checked or (state := self._runner.execute_model_state) is None:
            return
        self._is_checked = True
        width = self._runner.vllm_config.model_config.get_hidden_size()
        shapes = [tuple(it.shape[1:]) for it in state.aux_hidden_states]
        if shapes != [(width,)] * len(self._tracker.readers.blocks):
            self._refuse_model(
                f"does not hand out blocks {self._tracker.readers.blocks} as they are"
            )

    def _give_up_reserve(self) -> None:
        import torch

        if self._reserve is not None:
            self._reserve = None
            torch.cuda.empty_cache()

    def _added(self, _: object, scheduled: Any) -> None:
        for request in scheduled.scheduled_new_reqs:
            tag = (getattr(request.sampling_params, "extra_args", None) or {}).get(KEY)
            # A client's own `vllm_xargs` cannot hold a dict.
            if isinstance(tag, dict) and self._runner.vllm_config.parallel_config.rank == 0:
                self._give_up_reserve()
                known = len(request.prefill_token_ids)
                self._tracker.join(request.req_id, tag, request.prompt_len, known)

    def _executed(self, *_: object) -> None:
        state = self._runner.execute_model_state
        if state is None or not self._tracker.is_busy:
            return
        batch, states = state.input_batch, state.aux_hidden_states
        rows, positions = batch.query_start_loc_np.tolist(), batch.num_computed_tokens_np.tolist()
        requests = list(zip(batch.req_ids, rows, rows[1:], positions, strict=False))
        self._tracker.step(requests, states)
        # Without speculation each request has one row of logits.
        self.log_probs.wanted = [
            (at, sequence, position + end - row)
            for at, (request, row, end, position) in enumerate(requests)
            if (sequence := self._tracker.sampling(request, position + end - row))
        ]


class Worker:
    """vLLM mixes this into its worker, given `--worker-extension-cls gramlens.vllm.Worker`.

    Its methods are for the rest of the plugin, and no part of the API. Under tensor parallelism
    each rank has the whole residual stream, and only the first reads it.
    """

    vllm_config: Any
    model_runner: Any

    def init_worker_extension(self) -> None:
        import torch

        config, runner = self.vllm_config, self.model_runner
        check_host(version("vllm"), config)
        if not hasattr(runner, "use_aux_hidden_state_outputs"):
            raise UsageError(f"gramlens cannot serve vLLM's {type(runner).__name__}")
        device, model = runner.device, config.model_config
        if device.type not in ("cpu", "cuda"):
            raise UsageError(f"gramlens runs on the CPU and on CUDA, and not on {device.type}")
        is_cuda = device.type == "cuda"
        cuda = (device.index, torch.cuda.current_stream(device).cuda_stream) if is_cuda else None
        shape = model.get_total_num_hidden_layers(), model.get_hidden_size()
        settings = Settings.of(config)
        readers = Readers(settings, *shape, cuda)
        # This is a part of the compile cache's key, which must change with the model's outputs.
        config.additional_config = config.additional_config | {f"{KEY}_blocks": readers.blocks}
        self._gramlens_tracker = Tracker(readers)
        reserved_bytes = settings.budget if is_cuda and config.parallel_config.rank == 0 else 0
        self._gramlens_hooks = _Hooks(runner, self._gramlens_tracker, reserved_bytes)

    def gramlens_plan(self, asked: object, save_states: str | None = None) -> dict[str, Any]:
        """Says what a request with this `gramlens` object needs, or gives an "error"."""
        readers = self._gramlens_tracker.readers
        try:
            statistics = readers.checked(asked)
            if save_states and self.vllm_config.parallel_config.rank == 0:
                readers.start_saving(save_states, self.vllm_config.model_config.model)
        except (Error, OSError) as error:
            return {"error": str(error)}
        probe, spans_all = readers.probe, statistics and statistics["span"].lower() == "all"
        return {
            "statistics": statistics,
            "reads_prompt": bool(save_states or spans_all or probe and probe._reads_prompt),
            "reads_answer": bool(save_states or statistics or probe and probe.reads_answer),
            "is_per_token": bool(probe and probe.is_per_token),
        }

    def gramlens_token_risks(self, wanted: list[Any]) -> list[list[float | None]]:
        return self._gramlens_tracker.token_risks(wanted)

    def gramlens_score(self, choices: list[Any]) -> list[dict[str, Any]]:
        """Each choice has its key, its index, and its marks as a list."""
        self._gramlens_hooks.log_probs.download()
        results = []
        for key, index, (tokens, question_start, response, text) in choices:
            marks = Marks(0, tokens, question_start, tuple(response), None, text and tuple(text))
            results.append(self._gramlens_tracker.score(key, index, marks))
        return results

    def gramlens_release(self, keys: list[str]) -> int:
        """Frees these requests' rows, and counts the sequences that are still held."""
        for key in keys:
            self._gramlens_tracker.release(key)
        return len(self._gramlens_tracker)

    def gramlens_write_states(self) -> None:
        self._gramlens_tracker.readers.finish_saving()
