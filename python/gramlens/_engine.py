"""`gramlens.Engine`."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NoReturn

from . import _native
from ._errors import SpecError
from ._native import Probe
from ._records import Passages, encode

StrPath = str | os.PathLike[str]


def loaded(probe: Probe | StrPath | None) -> Probe | None:
    """Reads a probe that is given by its path or its Hugging Face id."""
    return Probe(probe) if isinstance(probe, str | os.PathLike) else probe


class Engine:
    """A model on a device, ready to score and to generate. Threads can share one.

    Args:
        model: A Hugging Face id, a directory with config.json and safetensors, or a GGUF file.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "exact" is as accurate as float32; "fast" rounds the inputs of weight
            products to 16 bits.
        revision: The branch, tag or commit of a Hugging Face model.
        template: A Jinja chat template to use instead of the model's, as its source or as a
            `Path`; or "none" to join the messages with newlines.
        adapter: A LoRA adapter to merge into the model, as a Hugging Face id or a directory.
    """

    def __init__(
        self,
        model: StrPath,
        *,
        device: str = "auto",
        precision: Literal["exact", "fast"] = "exact",
        revision: str | None = None,
        template: StrPath | None = None,
        adapter: StrPath | None = None,
    ) -> None:
        if isinstance(template, os.PathLike):
            template = Path(template).read_bytes().decode("utf-8-sig")
        self._model = os.fspath(model)
        adapter = None if adapter is None else os.fspath(adapter)
        # str() takes a torch.device too.
        self._engine = _native.Engine(
            self._model, str(device), precision, revision, template, adapter
        )
        if reason := self._engine.passed_over:
            warnings.warn(f"not on the GPU, because {reason}", RuntimeWarning, stacklevel=2)

    @property
    def device(self) -> str:
        """Where the pass runs: "cpu" or "cuda:N"."""
        return self._engine.device

    @property
    def layer_count(self) -> int:
        """The number of the model's blocks."""
        return self._engine.layer_count

    def score(
        self,
        requests: Iterable[Mapping[str, Any]],
        *,
        statistics: str | Iterable[str] | None = None,
        layers: int | Iterable[int] | None = None,
        span: Literal["all", "response"] = "all",
        ridge: float = 0.0,
        perturb: Literal["numbers", "model"] | None = None,
        probe: Probe | StrPath | None = None,
        context: str | None = None,
    ) -> list[dict[str, Any]]:
        """Gives one result for each request, in order, with the keys of `gramlens score`.

        Values by layer are NumPy arrays, with NaN where there is none. A request that cannot be
        scored gives a result with "error", and loses no other.

        Args:
            requests: Dicts with "prompt" and "response", or "messages", or "tokens".
            statistics: Any of hidden_score, matrix_entropy and attention_score, which are the
                default, and of log_prob, spectrum and per_token. It may be empty.
            layers: The blocks to read, from 0. The default is all.
            span: The tokens that the statistics are taken over.
            ridge: Added to the diagonal of the Gram matrix in hidden_score.
            perturb: "numbers" scores each number of the response as an answer; "model" takes
                the answer's alternatives from the model's next most likely continuations.
            probe: Adds "risk", the probability of a wrong answer.
            context: The key that holds a request's passages, a string or a list. They go into the
                prompt unless it has them. The default is the probe's.
        """
        probe = loaded(probe)
        return self._engine.score(
            encode(requests, Passages.of(context, probe)),
            statistics=statistics,
            layers=layers,
            span=span,
            ridge=ridge,
            perturb=perturb,
            probe=probe,
        )

    def generate(
        self,
        questions: Iterable[Mapping[str, Any]],
        *,
        samples: int = 1,
        temperature: float | None = None,
        top_p: float = 1.0,
        seed: int = 0,
        max_tokens: int | None = None,
        system: str | None = None,
        probe: Probe | StrPath | None = None,
        max_risk: float | None = None,
        fallback: Callable[[list[dict[str, Any]]], str] | None = None,
        context: str | None = None,
        max_reasoning_tokens: int | None = None,
    ) -> list[dict[str, Any]]:
        """Gives one record for each sample, in order, with the keys of `gramlens generate`.

        Args:
            questions: Dicts with "question", "prompt" or "messages", and perhaps "references".
            samples: Answers to each question.
            temperature: 0 takes the most likely token. The default is 0, or 1 with several
                samples.
            top_p: Samples only from the most likely tokens that together have this probability.
            seed: The same seed gives the same samples.
            max_tokens: The longest answer. The default is 32 for a short answer, else 256.
            system: A system message, in place of the instruction and examples that ask for a
                short answer.
            probe: Gives each answer a "risk".
            max_risk: Above this risk the model's answer is withheld.
            fallback: Gets the messages of such a question, and returns its answer. It runs on
                the calling thread while the model goes on. If it raises an exception, the record
                has "fallback_error".
            context: The key that holds a question's passages, as for `score`.
            max_reasoning_tokens: The longest reasoning before an answer. The default is 4,096.
        """
        if fallback is not None and not callable(fallback):
            raise TypeError("fallback must be a function that takes messages and returns text")
        if fallback is not None and max_risk is None:
            raise SpecError("a fallback answers the questions above max_risk: give that too")
        probe = loaded(probe)
        return self._engine.generate(
            encode(questions, Passages.of(context, probe)),
            fallback,
            samples=samples,
            temperature=temperature,
            top_p=top_p,
            seed=seed,
            max_tokens=max_tokens,
            max_reasoning_tokens=max_reasoning_tokens,
            system=system,
            probe=probe,
            max_risk=max_risk,
        )

    def __repr__(self) -> str:
        return f"<gramlens.Engine of {self._model} on {self.device}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Engine cannot be pickled or copied: load one in each process")
