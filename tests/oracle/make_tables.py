"""Writes the Parquet files in tests/data/tables with pyarrow, for tests/cli/tables.rs to read."""

from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).parents[1] / "data/tables"
MESSAGES = [{"role": "user", "content": "Où?"}, {"role": "assistant", "name": "a"}]


def first_only(value: object, kind: pa.DataType) -> pa.Array:
    return pa.array([value, None, None], kind)


def main() -> None:
    table = pa.table(
        {
            "id": pa.array([1, 2, 3], pa.uint8()),
            "Response": pa.array(['["007"]', "", None]).dictionary_encode(),
            "correct": [True, False, True],
            "messages": [MESSAGES, [], None],
            "options": ['["a", "b"]', None, None],
            "variants": [[[1, 2], []], None, [None]],
            "risk": pa.array([0.1, float("nan"), float("inf")], pa.float32()),
            "when": first_only(1_709_209_800_000_000_001, pa.timestamp("ns")),
            "since": first_only(-1000, pa.timestamp("ms", "UTC")),
            "day": first_only(date(9999, 12, 31), pa.date32()),
            "price": first_only(Decimal("-0.05"), pa.decimal128(2, 2)),
            "counts": first_only([(7, 1)], pa.map_(pa.int32(), pa.int32())),
            "image": first_only(b"\xff\x00", pa.binary()),
            "nothing": first_only(None, pa.null()),
            "__index_level_0__": [4, 8, 9],
        }
    )
    FOLDER.mkdir(exist_ok=True)
    for codec in ["snappy", "zstd", "gzip", "brotli"]:
        pq.write_table(
            table.select(["id"]) if codec == "brotli" else table,
            FOLDER / f"{codec}.parquet",
            compression=codec,
            row_group_size=2,
            data_page_version="2.0" if codec == "zstd" else "1.0",
            store_schema=False,
            write_statistics=False,
        )


if __name__ == "__main__":
    main()
