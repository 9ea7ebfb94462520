"""Risks for the answers of vLLM's `LLM`, and saved states for `train`."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from .._engine import StrPath
from .._errors import SpecError, UsageError
from ._placing import Placer
from ._request import Request
from ._settings import WORKER


def _ask(llm: Any, method: str, *arguments: object) -> Any:
    return llm.collective_rpc(f"gramlens_{method}", args=arguments)[0]


def _score(llm: Any, requests: list[Request], parameters: list[Any], outputs: list[Any]) -> None:
    choices, prompts, further = [], [], []
    for request, own, output in zip(requests, parameters, outputs, strict=True):
        for choice in output.outputs:
            tokens = list(output.prompt_token_ids), list(choice.token_ids)
            finished = request.finish(choice.index, *tokens, choice.text)
            choices.append((choice, finished))
            if finished.further_prompt:
                prompts.append({"prompt_token_ids": finished.further_prompt})
                further.append(request.further_parameters(own, choice.index))
    if prompts:
        llm.generate(prompts, further, use_tqdm=False)
    results = _ask(llm, "score", [finished.scored for _, finished in choices])
    for (choice, finished), result in zip(choices, results, strict=True):
        choice.gramlens = finished.conclude(result)


def chat(
    llm: Any,
    messages: Sequence[Any],
    sampling_params: Any = None,
    *,
    statistics: Iterable[str] = (),
    layers: Iterable[int] | None = None,
    span: Literal["all", "response"] = "all",
    ridge: float = 0.0,
    save_states: StrPath | None = None,
    batch_size: int = 64,
    **arguments: Any,
) -> list[Any]:
    """Does what `llm.chat` does, and gives each of the outputs' choices a dict `gramlens`.

    Args:
        llm: An `LLM` that was made with `options`.
        messages: One conversation, or a list of them. They are text alone.
        sampling_params: One `SamplingParams`, or one for each conversation.
        statistics, layers, span, ridge: As for `Engine.score`, but there are no statistics unless
            some are named, and the layers are among those of the `options`.
        save_states: A file for `train` to read. It has a record for each choice, in order, with the
            states at the layers of the `options`.
        batch_size: So many conversations run at a time, and their rows must fit the budget.
        arguments: These go to `llm.chat`.
    """
    config = llm.llm_engine.vllm_config
    if config.parallel_config.worker_extension_cls != WORKER:
        raise UsageError("make the LLM as LLM(model, **gramlens.vllm.options(...))")
    conversations = [messages] if messages and hasattr(messages[0], "keys") else list(messages)
    parameters = sampling_params or llm.get_default_sampling_params()
    parameters = (
        parameters if isinstance(parameters, Sequence) else [parameters] * len(conversations)
    )
    if len(parameters) != len(conversations):
        raise SpecError(f"{len(conversations)} conversations need as many sampling parameters")
    names = [statistics] if isinstance(statistics, str) else list(statistics)
    asked = {"statistics": names, "layers": layers and list(layers), "span": span, "ridge": ridge}
    plan = _ask(llm, "plan", asked, save_states and os.path.abspath(save_states))
    if "error" in plan:
        raise SpecError(plan["error"])

    placer, longest, outputs = Placer(llm.get_tokenizer()), config.model_config.max_model_len, []
    try:
        for start in range(0, len(conversations), batch_size):
            some, own = (list(it[start : start + batch_size]) for it in (conversations, parameters))
            requests = [Request(plan, placer, longest, conversation) for conversation in some]
            try:
                tagged = [request.tagged(it) for request, it in zip(requests, own, strict=True)]
                outputs += (answered := llm.chat(some, tagged, **arguments))
                _score(llm, requests, own, answered)
            finally:
                _ask(llm, "release", [request.key for request in requests])
    finally:
        # After an exception too, the file has a record for each choice so far.
        _ask(llm, "write_states")
    return outputs
