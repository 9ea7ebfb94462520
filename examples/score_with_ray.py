#!/usr/bin/env python3
"""Scores Parquet or JSON Lines into Parquet with Ray Data, on one engine for each GPU.

    score_with_ray.py --model HuggingFaceTB/SmolLM2-135M-Instruct examples/arithmetic.jsonl scores

It starts a local Ray, or joins the cluster at --address. On a cluster, every node needs gramlens
and must see the same paths. Exit status: 0 all were scored; 1 some were not; 2 wrong usage.
"""

import argparse
import contextlib
import itertools
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
from pyarrow import dataset, fs

import gramlens
from gramlens.ray import Scorer

# Each line of JSON Lines is kept in this column, and scored from there.
LINE = "json"
# So many lines decide which of their keys become columns too.
SAMPLE = 1000
TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("input", help="a file or a directory of files, by path or URI")
    parser.add_argument("output", help="a new directory, by path or URI")
    parser.add_argument("--model", required=True, help="a Hugging Face id, or a directory")
    parser.add_argument("--precision", choices=["exact", "fast"], default="exact")
    parser.add_argument("--statistics", nargs="*", metavar="NAME")
    parser.add_argument("--layers", nargs="+", type=int, metavar="N")
    parser.add_argument("--span", choices=["all", "response"], default="all")
    parser.add_argument("--probe", type=Path, metavar="FILE")
    parser.add_argument("--address", help="of a running cluster; auto finds this machine's")
    parser.add_argument("--workers", type=int, help="default: one for each GPU, or else each node")
    parser.add_argument("--batch-size", type=int, default=1024, help="rows (default: %(default)s)")
    args = parser.parse_args()

    # The workers' directory may be another.
    args.input, args.output = (
        it if "://" in it else str(Path(it).absolute()) for it in (args.input, args.output)
    )
    if Path(args.model).exists():
        args.model = str(Path(args.model).absolute())
    args.files = files_at(args.input)
    if not args.files:
        parser.error(f"there is no file at {args.input}")
    if files_at(args.output):
        parser.error(f"{args.output} is taken: name a new or empty directory")
    if args.batch_size < 1 or args.workers is not None and args.workers < 1:
        parser.error("--workers and --batch-size must be 1 or more")
    return args


def files_at(place: str) -> list[str]:
    system, path = fs.FileSystem.from_uri(place)
    found = [system.get_file_info(path)]
    if found[0].type == fs.FileType.Directory:
        found = system.get_file_info(fs.FileSelector(path, recursive=True))
    return [it.path for it in found if it.is_file]


def lines_of(data: bytes) -> Iterator[str]:
    """A byte that is not UTF-8 becomes an escape that JSON lacks, so only its request fails."""
    lines = (line.decode("utf-8-sig", "backslashreplace").strip() for line in data.split(b"\n"))
    return filter(None, lines)


def keys_of(line: str) -> dict[str, Any]:
    """Of a broken line none. The scorer says what is wrong with it."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line), dict):
            return record
    return {}


def column_kinds(sample: Iterator[str]) -> dict[str, type]:
    """Values of mixed types, lists and objects all go into columns of text."""
    seen: dict[str, set[type]] = {}
    for key, value in itertools.chain.from_iterable(keys_of(line).items() for line in sample):
        seen.setdefault(key, set()).update([] if value is None else [type(value)])
    kinds = {frozenset([kind]): kind for kind in TYPES} | {frozenset([int, float]): float}
    return {key: kinds.get(frozenset(types), str) for key, types in seen.items() if key != LINE}


def cell(value: Any, kind: type) -> Any:
    """Null if it does not fit its column. The line still has it."""
    if kind is str and value is not None:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return text.encode(errors="replace").decode()
    if type(value) is int:
        return kind(value) if kind is not bool and abs(value) < 2**63 else None
    return value if type(value) is kind else None


def read_json_lines(place: str) -> ray.data.Dataset:
    """Not `read_json`, which gives each file a schema of its own, turns 2.50 into 2.5, and stops
    at a broken line. Not `read_text`, which also splits at the U+2028 inside a string."""
    files = ray.data.read_binary_files(place)
    first = next((row["bytes"] for row in files.iter_rows() if row["bytes"].strip()), b"")
    kinds = column_kinds(itertools.islice(lines_of(first), SAMPLE))
    if not kinds or next(lines_of(first)).startswith("["):
        sys.exit(f"{place} is neither Parquet nor JSON Lines in UTF-8, with one object on a line")

    def split(batch: pa.Table) -> Iterator[pa.Table]:
        lines = itertools.chain.from_iterable(map(lines_of, batch["bytes"].to_pylist()))
        while some := list(itertools.islice(lines, SAMPLE)):
            records = [keys_of(line) for line in some]
            columns = {
                key: pa.array([cell(it.get(key), kind) for it in records], TYPES[kind])
                for key, kind in kinds.items()
            }
            yield pa.table({**columns, LINE: some})

    return files.map_batches(split, batch_size=1, batch_format="pyarrow")


def score(args: argparse.Namespace) -> None:
    options = {
        key: vars(args)[key] for key in ("model", "precision", "statistics", "layers", "span")
    }
    # Loaded here, it travels to the workers.
    options["probe"] = args.probe and gramlens.Probe(args.probe)
    if args.address:
        ray.init(args.address)
    else:
        ray.init("local", include_dashboard=False)

    if any(name.lower().endswith((".parquet", ".pq")) for name in args.files):
        requests = ray.data.read_parquet(args.input, file_extensions=["parquet", "pq"])
    else:
        requests, options["json_column"] = read_json_lines(args.input), LINE
    gpus = int(ray.cluster_resources().get("GPU", 0))
    workers = args.workers or gpus or sum(node["Alive"] for node in ray.nodes())
    # A block goes to one worker, so a large file is cut up first.
    requests.repartition(target_num_rows_per_block=args.batch_size).map_batches(
        Scorer,
        fn_constructor_kwargs=options,
        batch_format="pyarrow",
        batch_size=args.batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_gpus=gpus and 1 / math.ceil(workers / gpus),
        # The CPUs stay free for reading and writing, even on a small machine.
        num_cpus=0,
    ).write_parquet(args.output)


def main() -> None:
    args = parse_arguments()
    try:
        score(args)
    except gramlens.Error as error:
        sys.exit(f"error: {error}")
    system, path = fs.FileSystem.from_uri(args.output)
    results = dataset.dataset(path, filesystem=system)
    if results.files and (failed := results.count_rows(dataset.field("error").is_valid())):
        sys.exit(f'{failed} of {results.count_rows()} requests failed: see the column "error"')


if __name__ == "__main__":
    main()
