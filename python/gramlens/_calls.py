"""What a call of a model's `forward` or `generate` says about the sequences in its batch."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from ._errors import RequestError


def named(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The arguments that are not None, by name."""
    names = inspect.signature(method).parameters if args else ()
    given = dict(zip(names, args, strict=False)) | kwargs
    return {name: value for name, value in given.items() if value is not None}


def cache_of(values: Any) -> Any:
    """Among a call's arguments or results. Its name depends on the version of transformers."""
    values = values.values() if hasattr(values, "values") else values
    return next((it for it in values if hasattr(it, "get_seq_length")), None)


class Pass:
    """One call of `forward`: a padded batch, which may continue the one in a cache."""

    def __init__(self, given: dict[str, Any]) -> None:
        ids, self.cache = given.get("input_ids"), cache_of(given)
        self.size, self.columns = (given["inputs_embeds"] if ids is None else ids).shape[:2]
        if getattr(self.cache, "is_compileable", False):
            raise RequestError("observe cannot read a static cache: use the default one")
        self.past = 0 if self.cache is None else int(self.cache.get_seq_length())
        shape = (self.size, self.past + self.columns)

        mask, positions = given.get("attention_mask"), given.get("position_ids")
        if mask is None and positions is not None and (positions.diff() != 1).any():
            raise RequestError("observe cannot read packed sequences: pad them instead")
        if mask is not None and getattr(mask, "shape", None) != shape:
            raise RequestError(f"observe needs an attention mask of the shape {shape}, or none")
        self.is_real = numpy.ones(shape, bool) if mask is None else mask.bool().cpu().numpy()
        self.has_tokens = ids is not None
        self._ids = numpy.zeros(shape, int)[:, self.past :] if ids is None else ids.cpu().numpy()

    @property
    def gapped(self) -> int:
        """The most columns that a sequence with padding inside it spans, or 0."""
        first, from_end = self.is_real.argmax(1), self.is_real[:, ::-1].argmax(1)
        spans, counts = self.is_real.shape[1] - first - from_end, self.is_real.sum(1)
        return int(spans[(spans > counts) & (counts > 0)].max(initial=0))

    def position(self, entry: int, column: int) -> int:
        """How many tokens of a sequence come before a column, which counts the cache's too."""
        return int(self.is_real[entry, :column].sum())

    def tokens(self, entry: int) -> list[int]:
        return self._ids[entry, self.is_real[entry, self.past :]].tolist()

    def runs(self, entry: int) -> Iterator[tuple[int, int, int]]:
        """Of tokens without padding between: the first's row, their number, and its position."""
        is_real = self.is_real[entry, self.past :]
        edges = numpy.flatnonzero(numpy.diff(is_real, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2).tolist():
            yield entry * self.columns + start, end - start, self.position(entry, self.past + start)

    def logits(self, entry: int, logits: Any) -> Any:
        """Those of a sequence's last tokens, since a model may compute only the last columns."""
        return logits[entry][self.is_real[entry, -logits.shape[1] :].nonzero()].detach()


class Generation:
    """One call of `generate`."""

    def __init__(self, model: Any, given: dict[str, Any]) -> None:
        def setting(name: str) -> Any:
            configs = given.get("generation_config"), model.generation_config
            values = given.get(name), *(getattr(config, name, None) for config in configs)
            return next((value for value in values if value is not None), [])

        if setting("num_beams") not in ([], 1):
            raise RequestError("observe cannot follow beam search: generate with num_beams=1")
        self._stops, self._pads = (
            numpy.ravel(it.tolist() if hasattr(it, "tolist") else it).tolist()
            for it in map(setting, ("eos_token_id", "pad_token_id"))
        )
        ids = given.get("inputs", given.get("input_ids"))
        prompt = given.get("attention_mask", given.get("inputs_embeds", ids))
        # Without any prompt, it begins with one token of its own.
        self.prompt_columns = 1 if prompt is None else prompt.shape[1]
        self._repeated = int(prompt is None) if ids is None else ids.shape[1]

    def responses(self, output: Any) -> Iterator[list[int]]:
        """Their text's tokens, without the one that stops it."""
        for tokens in getattr(output, "sequences", output)[:, self._repeated :].tolist():
            while tokens and tokens[-1] in self._pads:
                tokens.pop()
            stops = (at for at, token in enumerate(tokens) if token in self._stops)
            yield tokens[: next(stops, None)]
