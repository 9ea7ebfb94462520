"""Finds the text that a client gets among the tokens that vLLM has generated.

They differ by reasoning, by calls of tools, and by a stop string that ends inside a token.
"""

from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

from .._native import answer_start, tag_left_open
from .._text import Text, decoded, hidden_tokens

# So many tokens hold any tag and the white space after it.
_TAG_TOKENS = 40


class Placed(NamedTuple):
    # The answer has the generated tokens from `first` up to `end`.
    first: int
    end: int
    text: Text
    # The text is the client's. Otherwise it is that of the tokens.
    is_found: bool


def _locate(text: str, content: str) -> int:
    """Gives the character of the generated text at which the content begins, or -1.

    Reasoning, whose markers may be unknown here, often has the same words before it. After it can
    come a stop string, or the call of a tool.
    """
    start = answer_start(text)
    is_first = text.startswith(content, start) and not text.rstrip().endswith(content.rstrip())
    return start if is_first else text.rfind(content)


def _answer_in(text: str, start: int, content: str) -> int:
    """Gives the character of the content that follows any reasoning and the space after it."""
    return max(answer_start(content), answer_start(text) - start)


class Placer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._hidden = tokenizer, hidden_tokens(tokenizer)

    def decoded(self, tokens: list[int]) -> Text:
        return decoded(self._tokenizer, tokens, self._hidden)

    def opened(self, prompt: list[int]) -> str:
        """Gives the opening tag of reasoning with which a prompt ends, or an empty string."""
        return tag_left_open(self.decoded(prompt[-_TAG_TOKENS:])[0])

    def place(self, prompt: list[int], tokens: list[int], content: str) -> Placed:
        (text, bounds), opened = self.decoded(tokens), self.opened(prompt)
        text, bounds = opened + text, [bound + len(opened) for bound in bounds]
        start = _locate(text, content)
        is_found = start >= 0
        start, content = (start, content) if is_found else (0, text)
        low, high = start + _answer_in(text, start, content), start + len(content)
        if low >= high:
            return Placed(0, 0, ("", [0]), is_found)
        # The tokens with which a character begins have none of their own, and belong to the answer.
        first = min(bisect_left(bounds, low), bisect_right(bounds, low) - 1)
        end = bisect_left(bounds, high)
        inside = [min(max(bound, start), high) - start for bound in bounds[first : end + 1]]
        return Placed(first, end, (content, inside), is_found)

    def question_start(self, prompt: list[int], question: str) -> int:
        """Gives the prompt's token that has the start of the user's last message, or else 0."""

        def text(count: int) -> str:
            return self._tokenizer.decode(prompt[:count], clean_up_tokenization_spaces=False)

        start = text(len(prompt)).rfind(question.strip()) if question.strip() else -1
        return bisect_right(range(1, len(prompt)), start, key=lambda count: len(text(count)))


class Stream:
    """Gives each token of a stream its characters, as the tokens and the content come."""

    def __init__(self, placer: Placer, prompt: list[int]) -> None:
        self._placer, self._text = placer, placer.opened(prompt)
        self._bounds = [len(self._text)]
        # The content begins at this character of the text, which is settled when it first comes.
        self._start = -1
        # New tokens are decoded after those from this one on, or a leading space might be lost.
        self._context = 0
        self._told = 0
        # The token probe's risks so far, from the first generated token on.
        self.risks: list[float | None] = []

    def _spell(self, tokens: list[int]) -> None:
        known = len(self._bounds) - 1
        text, bounds = self._placer.decoded(tokens[self._context :])
        if known < len(tokens) and not text.endswith("\ufffd"):
            before = bounds[known - self._context]
            shift = len(self._text) - before
            self._bounds += [bound + shift for bound in bounds[known - self._context + 1 :]]
            self._text += text[before:]
            self._context = known if text[before:] else self._context

    def news(self, tokens: list[int], content: str) -> list[dict[str, Any]]:
        """Gives the risks that have not been given, of tokens whose characters have been sent."""
        if not content or self._start >= 0 and self._told == len(self.risks):
            return []
        self._spell(tokens)
        if self._start < 0:
            self._start = _locate(self._text, content)
        start, news = self._start, []
        low = _answer_in(self._text, start, content)
        while start >= 0 and self._told < min(len(self.risks), len(self._bounds) - 1):
            begin, end = (bound - start for bound in self._bounds[self._told : self._told + 2])
            if end > len(content):
                break
            if max(begin, low) < end:
                news.append({"start": max(begin, low), "end": end, "risk": self.risks[self._told]})
            self._told += 1
        return news
