"""Scoring on many GPUs and machines, with Ray Data. It needs `pip install 'gramlens[ray]'`."""

from typing import Any, Literal

from ._engine import Engine, StrPath, loaded
from ._errors import SpecError
from ._records import Passages, encode

try:
    import pyarrow as pa
    import ray
except ImportError as error:
    raise ImportError(f"{error}: install gramlens with its extra, as gramlens[ray]") from error

from ._arrow import as_table, requests_of, result_column, result_schema

__all__ = ["Scorer"]


def _own_device() -> str:
    """Chooses this actor's device. Ray shows an actor only its own GPU, but one that was given none
    may see them all."""
    if not ray.is_initialized():
        return "auto"
    return "cuda" if ray.get_runtime_context().get_accelerator_ids().get("GPU") else "cpu"


class Scorer:
    """A callable for `Dataset.map_batches`. Each actor loads one engine.

        dataset.map_batches(
            gramlens.ray.Scorer,
            fn_constructor_kwargs={"model": "HuggingFaceTB/SmolLM2-135M-Instruct"},
            batch_format="pyarrow",
            batch_size=1024,
            num_gpus=1,
            compute=ray.data.ActorPoolStrategy(size=8),
        )

    A row is a request. It keeps its columns and gains a result's. Their types depend only on the
    options, and what a row lacks is null.

    Args:
        model, precision, revision, template, adapter: As for `Engine`.
        device: "auto" is the actor's GPU, or the CPU if Ray gave it none.
        json_column: A column that has each request as JSON text, to read instead of the row.
        options: Those of `Engine.score`.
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
        json_column: str | None = None,
        **options: Any,
    ) -> None:
        device = _own_device() if device == "auto" else device
        self._engine = Engine(
            model,
            device=device,
            precision=precision,
            revision=revision,
            template=template,
            adapter=adapter,
        )._engine
        options["probe"] = loaded(options.get("probe"))
        self._passages = Passages.of(options.pop("context", None), options["probe"])
        if json_column is not None and self._passages.named is not None:
            raise SpecError('with json_column, name the passages in each request: "context_key"')
        self._json_column, self._options = json_column, options
        self._schema = result_schema(self._engine.optional_keys(**options))
        # Wrong options fail the actor's start, and not its first batch.
        self._engine.score([], **options)

    def __call__(self, batch: Any) -> pa.Table:
        """Takes a batch in any of Ray's formats. Only "pyarrow" keeps its columns' types."""
        table = as_table(batch)
        if self._json_column is None:
            encoded = encode(requests_of(table, self._passages), self._passages)
        else:
            texts = table[self._json_column].to_pylist()
            encoded = (({}, text or "", None) for text in texts)
        results = self._engine.score(encoded, **self._options)

        scored = table.select(self._kept(table.column_names))
        for field in self._schema:
            scored = scored.append_column(field, result_column(results, field))
        # What pandas noted there describes the old columns.
        return scored.replace_schema_metadata()

    def _kept(self, names: list[str]) -> list[str]:
        """Lists the input columns to keep, which are all but an earlier run's results. The engine
        tells which those are by the keys that it drops from a request with these names."""
        encoded = encode([dict.fromkeys(names)], self._passages)
        [refused] = self._engine.score(encoded, **self._options)
        return [name for name in names if name in refused and name != "error"]
