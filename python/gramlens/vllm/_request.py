"""What the server and `chat` both do for a request: tag it, and have its choices scored."""

import copy
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._placing import Placer
from ._settings import KEY
from ._tracker import warning


def _question(messages: Sequence[Mapping[str, Any]]) -> str:
    """Gives the text of the user's last message, or of its first part that is text."""
    asked = [message.get("content") for message in messages if message.get("role") == "user"]
    content = asked[-1] if asked else None
    if isinstance(content, list):
        content = next(
            (it.get("text") for it in content if isinstance(it, dict) and it.get("text")), ""
        )
    return content if isinstance(content, str) else ""


@dataclass
class Finished:
    """A choice that has all its tokens."""

    # The arguments of `Worker.gramlens_score` for it.
    scored: tuple[str, int, list[Any]]
    # vLLM runs no token that it samples last. If that one is text, it needs a step as the end of
    # this prompt, whose other tokens are in the prefix cache.
    further_prompt: list[int] | None
    warnings: list[dict[str, str]] = field(default_factory=list)

    def conclude(self, result: dict[str, Any]) -> dict[str, Any]:
        if any(it["code"] == "no_offsets" for it in self.warnings):
            result.pop("token_risks", None)
            result.pop("sentence_risks", None)
        return result | {"warnings": result["warnings"] + self.warnings}


class Request:
    def __init__(
        self, plan: dict[str, Any], placer: Placer, longest: int, messages: Sequence[Any]
    ) -> None:
        """`plan` comes from `Worker.gramlens_plan`, and the model takes `longest` tokens."""
        self.key, self.plan, self._placer, self._longest = uuid.uuid4().hex, plan, placer, longest
        self._question = _question(messages) if plan["reads_prompt"] else ""

    def _tag(self, index: int | None) -> dict[str, Any]:
        return {KEY: {"key": self.key, "index": index, "statistics": self.plan["statistics"]}}

    def tagged(self, parameters: Any) -> Any:
        """Gives sampling parameters by which the worker knows this request."""
        parameters = copy.copy(parameters)
        tag = self._tag(0 if parameters.n == 1 else None)
        parameters.extra_args = (parameters.extra_args or {}) | tag
        if self.plan["reads_prompt"]:
            # The worker never sees the rows of a cached prefix.
            parameters.skip_reading_prefix_cache = True
        return parameters

    def further_parameters(self, parameters: Any, index: int) -> Any:
        """Gives the sampling parameters for a choice's further prompt."""
        tag = self._tag(index)
        return type(parameters)(max_tokens=1, temperature=0.0, detokenize=False, extra_args=tag)

    def finish(
        self, index: int, prompt: list[int], tokens: list[int], content: str, can_run: bool = True
    ) -> Finished:
        """Without `can_run`, a last token that has no row is left out."""
        first, end, (text, bounds), is_found = self._placer.place(prompt, tokens, content)
        warnings, whole = [], prompt + tokens[:end]
        if not is_found:
            message = "the content is not the text of its tokens, so no word has a risk of its own"
            warnings.append(warning("no_offsets", message))
        lacks_row = self.plan["reads_answer"] and 0 < end == len(tokens)
        if lacks_row and (len(whole) >= self._longest or not can_run):
            message = "vLLM could not run the answer's last token, so that one is not read"
            warnings.append(warning("last_token_unread", message))
            whole, bounds, lacks_row = whole[:-1], bounds[:-1], False
        question = self._placer.question_start(prompt, self._question) if self._question else 0
        marks = [whole, question, (len(prompt) + first, len(whole)), (text, bounds)]
        return Finished((self.key, index, marks), whole if lacks_row else None, warnings)
