"""The part of the plugin that runs in vLLM's HTTP server, around its chat completions."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from contextvars import ContextVar
from typing import Any

from .._errors import UsageError
from ._call import Call, ask
from ._placing import Placer
from ._request import Request
from ._settings import KEY, WORKER

# The streams' token risks are fetched together, this often. Each time the worker waits for its GPU.
_POLL_SECONDS = 0.1
# With these, a choice's content is not the text of one sequence's generated tokens.
_REFUSED = ("use_beam_search", "echo")

_CALL: ContextVar[Call | None] = ContextVar("call", default=None)


class _Engine:
    """Stands in for the engine's client, and lets the current call see its own tokens."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def generate(self, *arguments: Any, **options: Any) -> Any:
        return (_CALL.get() or self._engine).generate(*arguments, **options)


class _Completions:
    def __init__(self, handler: Any, engine: Any, plain: dict[str, Any]) -> None:
        """`plain` is the plan for a request that asks for no statistics."""
        self._handler, self._engine, self._plain = handler, engine, plain
        self._create, self._placer = (
            handler.create_chat_completion,
            Placer(handler.renderer.tokenizer),
        )
        self._streams: set[Call] = set()
        self._is_polling = False
        # The loop keeps no task alive by itself.
        self._tasks: set[asyncio.Task[None]] = set()
        handler.engine_client, handler.create_chat_completion = _Engine(engine), self.create

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs work that must go on even if the caller is cancelled."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _poll(self) -> None:
        try:
            while self._streams:
                await asyncio.sleep(_POLL_SECONDS)
                behind = [
                    (
                        it.stream.risks,
                        (call.request.key, index, len(it.stream.risks), len(it.tokens)),
                    )
                    for call in self._streams
                    for index, it in call.choices.items()
                    # The newest token has no row yet.
                    if len(it.stream.risks) + 1 < len(it.tokens) and not it.is_finished
                ]
                if behind:
                    news = await ask(self._engine, "token_risks", [wanted for _, wanted in behind])
                    for (risks, _), more in zip(behind, news, strict=True):
                        risks += more
        finally:
            self._is_polling = False

    async def _stream(
        self, call: Call, events: AsyncGenerator[Any, None]
    ) -> AsyncGenerator[str, None]:
        if call.request.plan["is_per_token"]:
            self._streams.add(call)
            if not self._is_polling:
                self._is_polling = True
                self._start(self._poll())
        try:
            async for event in events:
                yield await call.with_risks(event)
        finally:
            self._streams.discard(call)
            self._start(call.release())

    async def create(self, request: Any, raw_request: Any = None) -> Any:
        for name in _REFUSED:
            if getattr(request, name):
                message = f"gramlens gives no risk with {name}: leave it out"
                return self._handler.create_error_response(message, param=name)
        asked = request.model_extra.pop(KEY, None)
        plan = self._plain if asked is None else await ask(self._engine, "plan", asked)
        if "error" in plan:
            return self._handler.create_error_response(plan["error"], param=KEY)
        longest = self._engine.model_config.max_model_len
        call = Call(
            self._engine, Request(plan, self._placer, longest, request.messages), self._placer
        )
        outer = _CALL.set(call)
        try:
            result = await self._create(request, raw_request)
            if isinstance(result, AsyncGenerator):
                return self._stream(call, result)
            if hasattr(result, "choices"):
                await call.add_risks(result)
            return result
        finally:
            _CALL.reset(outer)
            # A stream has asked nothing of the engine yet, and frees its own rows.
            if call.has_begun:
                self._start(call.release())


class Plugin:
    """vLLM loads this if `VLLM_PLUGINS` names gramlens."""

    name = KEY
    required_tasks = ("generate",)

    def attach_router(self, app: object) -> None:
        """The routes stay vLLM's own."""

    async def init_state(self, engine_client: Any, state: Any, args: object) -> None:
        if engine_client.vllm_config.parallel_config.worker_extension_cls != WORKER:
            raise UsageError(f"gramlens needs --worker-extension-cls {WORKER}")
        handler = state.openai_serving_chat
        if not hasattr(handler.renderer.tokenizer, "added_tokens_decoder"):
            raise UsageError("gramlens needs a tokenizer of transformers: pass --tokenizer-mode hf")
        _Completions(handler, engine_client, await ask(engine_client, "plan", {}))
