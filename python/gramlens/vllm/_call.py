"""One chat completion in vLLM's server, from its first token to its `gramlens` objects."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ._placing import Placer, Stream
from ._request import Request
from ._settings import KEY
from ._tracker import warning

_DATA = "data: "


async def ask(engine: Any, method: str, *arguments: object) -> Any:
    return (await engine.collective_rpc(f"gramlens_{method}", args=arguments))[0]


@dataclass
class Choice:
    stream: Stream
    tokens: list[int] = field(default_factory=list)
    content: str = ""
    is_finished: bool = False


class Call:
    def __init__(self, engine: Any, request: Request, placer: Placer) -> None:
        self._engine, self.request = engine, request
        self._prompt: list[int] = []
        self.choices = defaultdict[int, Choice](lambda: Choice(Stream(placer, self._prompt)))
        self._asked: tuple[Any, Any, dict[str, Any]] | None = None
        self._outputs: AsyncGenerator[Any, None] | None = None

    @property
    def has_begun(self) -> bool:
        return self._outputs is not None

    async def generate(
        self, prompt: Any, parameters: Any, *more: Any, **options: Any
    ) -> AsyncGenerator[Any, None]:
        """Does what the engine's `generate` does, and notes the tokens."""
        self._asked = prompt, parameters, options
        outputs = self._engine.generate(prompt, self.request.tagged(parameters), *more, **options)
        self._outputs = outputs
        async for output in outputs:
            self._prompt = self._prompt or list(output.prompt_token_ids or [])
            # Each output has only new tokens, or else a choice has just one.
            for choice in output.outputs:
                self.choices[choice.index].tokens += choice.token_ids
            yield output

    async def _run_last_token(self, index: int, tokens: list[int]) -> None:
        assert self._asked is not None
        prompt, parameters, options = self._asked
        # The other keys that describe the prompt's tokens would be too short now.
        kept = {key: it for key, it in prompt.items() if not key.startswith("prompt")}
        outputs = self._engine.generate(
            kept | {"prompt_token_ids": tokens},
            self.request.further_parameters(parameters, index),
            f"gramlens-{self.request.key}-{index}",
            priority=options.get("priority", 0),
        )
        async with aclosing(outputs):
            async for _ in outputs:
                pass

    async def assess(self, index: int, content: str) -> dict[str, Any]:
        """Gives a finished choice's `gramlens` object. If that fails, it has only a warning."""
        choice = self.choices[index]
        choice.is_finished = True
        try:
            finish = partial(self.request.finish, index, self._prompt, choice.tokens, content)
            if (finished := finish()).further_prompt:
                try:
                    await self._run_last_token(index, finished.further_prompt)
                except Exception:
                    # A busy server may turn that request away.
                    finished = finish(can_run=False)
            [result] = await ask(self._engine, "score", [finished.scored])
            return finished.conclude(result)
        except Exception as error:
            message = f"the answer cannot be scored: {type(error).__name__}: {error}"
            return {"risk": None, "warnings": [warning("no_risk", message)]}

    async def add_risks(self, completion: Any) -> None:
        results = (self.assess(it.index, it.message.content or "") for it in completion.choices)
        for choice, result in zip(completion.choices, await asyncio.gather(*results), strict=True):
            setattr(choice, KEY, result)

    async def with_risks(self, event: str) -> str:
        """Adds to a server-sent event the risks that are new, or all of them at a choice's end."""
        chunk = json.loads(event[len(_DATA) :]) if event.startswith(_DATA + "{") else {}
        has_changed = False
        for choice in chunk.get("choices") or []:
            own = self.choices[choice["index"]]
            own.content += choice["delta"].get("content") or ""
            if choice.get("finish_reason"):
                choice[KEY] = await self.assess(choice["index"], own.content)
            elif news := own.stream.news(own.tokens, own.content):
                choice[KEY] = {"token_risks": news}
            has_changed |= KEY in choice
        return f"{_DATA}{json.dumps(chunk)}\n\n" if has_changed else event

    async def release(self) -> None:
        """Aborts what is still running, and then frees its rows."""
        if self._outputs is not None:
            await self._outputs.aclose()
            await ask(self._engine, "release", [self.request.key])
