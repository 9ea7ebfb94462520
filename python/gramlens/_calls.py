"""What a call of a model's `forward` or `generate` says about the sequences in its batch."""

import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch

from ._errors import RequestError


def named(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The arguments that are not None, by name."""
    names = inspect.signature(method).parameters if args else ()
    given = dict(zip(names, args, strict=False)) | kwargs
    return {name: value for name, value in given.items() if value is not None}


def cache_of(values: Any) -> Any:
    """Finds the KV cache among a call's arguments or results. Its name depends on the version of
    transformers."""
    values = values.values() if hasattr(values, "values") else values
    return next((it for it in values if hasattr(it, "get_seq_length")), None)


class Pass:
    """One call of `forward`: a padded batch, which may continue the one in a cache."""

    def __init__(self, given: dict[str, Any]) -> None:
        ids, self.given, self.cache = given.get("input_ids"), given, cache_of(given)
        self.size, self.columns = (given["inputs_embeds"] if ids is None else ids).shape[:2]
        if "pixel_values" in given:
            raise RequestError("observe reads text, and this call has images")
        if getattr(self.cache, "is_compileable", False):
            raise RequestError("observe cannot read a static cache: use the default one")
        self.past = 0 if self.cache is None else int(self.cache.get_seq_length())
        shape = (self.size, self.past + self.columns)

        mask, positions = given.get("attention_mask"), given.get("position_ids")
        if mask is None and positions is not None and (positions.diff() != 1).any():
            raise RequestError("observe cannot read packed sequences: pad them instead")
        if mask is not None and getattr(mask, "shape", None) != shape:
            raise RequestError(f"observe needs an attention mask of the shape {shape}, or none")
        self._is_real = numpy.ones(shape, bool) if mask is None else mask.bool().cpu().numpy()
        # These cover only this pass's own columns: which of them are not padding, and the length of
        # their sequence there.
        self.is_real = self._is_real[:, self.past :]
        self.starts = self._is_real[:, : self.past].sum(1)
        self.lengths = self.starts[:, None] + self.is_real.cumsum(1)
        self.has_tokens = ids is not None
        self._ids = numpy.zeros_like(self.lengths) if ids is None else ids.cpu().numpy()

    def positions(self, column: int) -> list[int]:
        """How many tokens of each sequence come before a column, which counts the cache's too."""
        return self._is_real[:, :column].sum(1).tolist()

    def tokens(self, entry: int) -> list[int]:
        return self._ids[entry, self.is_real[entry]].tolist()

    def runs(self) -> Iterator[tuple[int, int, int, int]]:
        """Yields each run of tokens without padding between them, as its batch entry, its first
        row, its length and its first position."""
        entries, edges = numpy.diff(self.is_real, prepend=False, append=False).nonzero()
        for entry, (start, end) in zip(
            entries[::2].tolist(), edges.reshape(-1, 2).tolist(), strict=True
        ):
            position = int(self.lengths[entry, start]) - 1
            yield entry, entry * self.columns + start, end - start, position

    def successor(self, ids: Any, total: int, spares_cache: bool) -> dict[str, Any]:
        """The arguments of a pass that ends the batch at `total` columns, with `ids` last."""
        past = 0 if self.cache is None else int(self.cache.get_seq_length())
        more = max(total - self.past - self.columns, 0)
        mask = numpy.pad(self._is_real, ((0, 0), (0, more)), constant_values=True)[:, :total]
        given = {"input_ids": ids[:, past - total :], "attention_mask": ids.new_tensor(mask)}
        if (known := self.given.get("position_ids")) is not None:
            further = known[..., -1:] + torch.arange(1, more + 1, device=known.device)
            positions = torch.cat([known, further], -1)
            given["position_ids"] = positions[..., past - self.past : total - self.past]
        for name, value in self.given.items():
            if value is self.cache:
                given[name] = copy.deepcopy(value) if spares_cache else value
            elif name in ("use_cache", "logits_to_keep"):
                given[name] = value
        return given


class Generation:
    """One call of `generate`."""

    def __init__(self, model: Any, given: dict[str, Any], keywords: dict[str, Any]) -> None:
        def setting(name: str) -> list[int]:
            configs = given.get("generation_config"), model.generation_config
            values = (getattr(config, name, None) for config in configs)
            # A keyword of None turns the setting off.
            value = keywords.get(name, next((it for it in values if it is not None), None))
            return [] if value is None else torch.as_tensor(value).flatten().tolist()

        if setting("num_beams") not in ([], [1]):
            raise RequestError("observe cannot follow beam search: generate with num_beams=1")
        self._stops, self._pads = setting("eos_token_id"), setting("pad_token_id")
        ids = given.get("inputs", given.get("input_ids"))
        prompt = given.get("attention_mask", given.get("inputs_embeds", ids))
        # Without any prompt, it begins with one token of its own.
        self.prompt_columns = 1 if prompt is None else prompt.shape[1]
        self._repeated = int(prompt is None) if ids is None else ids.shape[1]
        self._has_callers_cache = cache_of(given) is not None
        self.last_pass: Pass | None = None

    def responses(self, output: Any) -> Iterator[list[int]]:
        """Yields the tokens of each response's text, without the one that stops it."""
        for tokens in getattr(output, "sequences", output)[:, self._repeated :].tolist():
            # Only a stop token makes generate pad those that have ended.
            while self._stops and tokens and tokens[-1] in self._pads:
                tokens.pop()
            stops = (at for at, token in enumerate(tokens) if token in self._stops)
            yield tokens[: next(stops, None)]

    def closing_pass(self, output: Any) -> dict[str, Any]:
        """The arguments of a pass over the last tokens, which `generate` has only chosen."""
        last, self.last_pass = self.last_pass, None
        assert last is not None
        ids = getattr(output, "sequences", output)
        total = self.prompt_columns + ids.shape[1] - self._repeated
        return last.successor(ids, total, self._has_callers_cache or ids is not output)
