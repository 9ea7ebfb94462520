from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, final

from ._records import Encoded

__all__ = ["READ_KEYS", "Engine", "Probe", "__version__", "run"]

__version__: str
READ_KEYS: list[str]

def run(words: Sequence[str]) -> int: ...

@final
class Probe:
    """A small network that reads one layer of one model, and gives the risk of a wrong answer."""

    def __new__(cls, path: str | PathLike[str]) -> Probe: ...
    @property
    def reads_answer(self) -> bool:
        """Whether it reads the response too, and so can judge only a finished answer."""

@final
class Engine:
    def __new__(
        cls, model: str, device: str, precision: str, revision: str | None, template: str | None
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
