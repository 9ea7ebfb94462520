"""The text of a response's tokens, and where each of them stands in it."""

from os.path import commonprefix
from typing import Any

from ._errors import RequestError
from ._native import reasoning_markers

# Token i has the characters from `bounds[i]` up to `bounds[i + 1]` of the text.
Text = tuple[str, list[int]]


def hidden_tokens(tokenizer: Any) -> set[int]:
    """Lists the tokens that are no part of a text: the special ones but the tags of reasoning."""
    added = tokenizer.added_tokens_decoder.items()
    markers = reasoning_markers([it.content for _, it in added])
    return {token for token, it in added if it.special and it.content not in markers}


def decoded(tokenizer: Any, tokens: list[int], hidden: set[int]) -> Text:
    """Decodes the tokens that are not hidden. A character of several tokens goes to the last."""

    def decode(start: int, end: int) -> str:
        shown = [token for token in tokens[start:end] if token not in hidden]
        return tokenizer.decode(shown, clean_up_tokenization_spaces=False)

    text, bounds = decode(0, len(tokens)), [0]
    # The tokens before `start` are whole characters. Those from `context` on are decoded with the
    # next ones, since a tokenizer may drop the space at the start of a text.
    context = start = 0
    for end in range(1, len(tokens) + 1):
        piece, done = decode(context, end)[len(decode(context, start)) :], bounds[start]
        whole = len(commonprefix([piece, text[done : done + len(piece)]]))
        bounds.append(max(bounds[-1], done + whole))
        if piece and whole == len(piece):
            context, start = start, end
    bounds[-1] = len(text)
    return text, bounds


def placed_in(response: object, text: str, bounds: list[int]) -> Text:
    """Moves the bounds to the caller's own response, which may differ in the space around it."""
    if not isinstance(response, str) or response.strip() != text.strip():
        raise RequestError(
            f'"response" is not the text of the response\'s tokens, {text[:60]!r}: leave it out, '
            'or correct "response_start" and "response_end"'
        )
    shift = (len(response) - len(response.lstrip())) - (len(text) - len(text.lstrip()))
    return response, [min(max(bound + shift, 0), len(response)) for bound in bounds]
