"""Measures the peak memory of reading and writing tables with `gramlens label`, without a model.

python benches/table_memory.py target/release/gramlens [ROWS ...]

It needs pyarrow, and GNU time as /usr/bin/time.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

# Each pair is the format that is read and the one that is written.
RUNS = [("csv", "jsonl"), ("parquet", "jsonl"), ("csv", "csv"), ("csv", "parquet")]


def write_inputs(folder: Path, rows: int) -> None:
    """The Parquet file has up to 1,048,576 rows in one group, as pandas writes it."""
    table = pa.table(
        {
            "prompt": [f"What is {row} times three, as a number?" for row in range(rows)],
            "response": [f'It is "{3 * row + row % 2}", I believe.' for row in range(rows)],
            "correct": [row % 2 == 0 for row in range(rows)],
        }
    )
    pyarrow.csv.write_csv(table, folder / "in.csv")
    pyarrow.parquet.write_table(table, folder / "in.parquet")


def measure(gramlens: str, source: Path, written: str) -> str:
    label = [gramlens, "label", str(source), "--format", written, "-o", f"{source}.out"]
    ended = subprocess.run(
        ["/usr/bin/time", "-f", "%M %e", *label], capture_output=True, text=True, check=True
    )
    kibibytes, seconds = ended.stderr.split()[-2:]
    return f"{int(kibibytes) / 1024:.0f} MiB, {seconds} s"


def main() -> None:
    gramlens, *counts = sys.argv[1:]
    for rows in map(int, counts or ["100000", "1000000"]):
        with tempfile.TemporaryDirectory() as name:
            write_inputs(Path(name), rows)
            for read, written in RUNS:
                figures = measure(gramlens, Path(name) / f"in.{read}", written)
                print(f"{rows} rows, {read} to {written}: {figures}", flush=True)


if __name__ == "__main__":
    main()
