from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, final

from typing_extensions import Self, disjoint_base

from ._records import Encoded
from ._sequences import Marks, Segment

__all__ = [
    "OPTIONAL_KEYS",
    "READ_KEYS",
    "Engine",
    "Observer",
    "Probe",
    "__version__",
    "answer_start",
    "reasoning_markers",
    "run",
    "run_relayed",
    "tag_left_open",
]

__version__: str
OPTIONAL_KEYS: list[str]
READ_KEYS: list[str]

def answer_start(reply: str) -> int: ...
def reasoning_markers(added: Sequence[str]) -> list[str]: ...
def tag_left_open(prompt: str) -> str: ...
def run(words: Sequence[str]) -> int: ...
def run_relayed(words: Sequence[str]) -> int: ...

@disjoint_base
class Probe:
    """A small network that reads the states of one model, and gives the risk of a wrong answer."""

    def __new__(cls, path: str | PathLike[str], *, revision: str | None = None) -> Self: ...
    @property
    def reads_answer(self) -> bool:
        """Whether it reads the response too, and so can judge only a finished answer."""
    @property
    def is_per_token(self) -> bool:
        """Whether it also gives a risk for each token and each sentence of an answer."""
    @property
    def context(self) -> str | None:
        """The key under which its training records had their passages, if they had any."""
    @property
    def _reads_prompt(self) -> bool: ...
    @property
    def _reads_geometry(self) -> bool: ...

@final
class Engine:
    def __new__(
        cls,
        model: str,
        device: str,
        precision: str,
        revision: str | None,
        template: str | None,
        adapter: str | None,
    ) -> Engine: ...
    @property
    def device(self) -> str: ...
    @property
    def layer_count(self) -> int: ...
    @property
    def passed_over(self) -> str | None: ...
    def score(self, encoded: Iterable[Encoded], **options: object) -> list[dict[str, Any]]: ...
    def optional_keys(self, **options: object) -> list[str]: ...
    def generate(
        self, encoded: Iterable[Encoded], fallback: Callable[[Any], str] | None, **options: object
    ) -> list[dict[str, Any]]: ...

@final
class Observer:
    def __new__(
        cls,
        layer_count: int,
        width: int,
        heads: tuple[int, int, int],
        cuda: tuple[int, int] | None,
        budget: int,
        saved: tuple[str | PathLike[str], str | None] | None,
        **options: object,
    ) -> Observer: ...
    def reads(self, layer: int) -> tuple[bool, bool]: ...
    def reads_log_probs(self) -> bool: ...
    def begin(self, segments: Sequence[Segment]) -> None: ...
    def states(self, layer: int, states: object) -> None: ...
    def attention(
        self,
        layer: int,
        queries: object,
        keys: object,
        sums: object | None,
        scale: float | None,
        window: int | None,
    ) -> None: ...
    def end(self) -> None: ...
    def log_probs(self, id: int, all: Sequence[tuple[int, float, float]]) -> None: ...
    def truncate(self, id: int, len: int) -> None: ...
    def remove(self, id: int) -> None: ...
    def score(
        self, requests: Sequence[tuple[Marks, list[Marks]] | None]
    ) -> list[dict[str, Any]]: ...
    def write_states(self) -> None: ...
