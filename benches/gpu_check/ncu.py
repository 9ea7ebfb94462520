"""What Nsight Compute is asked for, and a table of its answer."""

import csv
import re
from collections import defaultdict
from statistics import mean

from .markdown import table

DURATION = "gpu__time_duration.sum"
METRICS = {
    "launch__registers_per_thread": "registers",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "occupancy %",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "compute %",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed": "memory %",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": "bank conflicts",
}
# Made-up rows in the form of ncu's log, for a rehearsal. Nothing of them reaches the report.
SAMPLE_LOG = f"""==PROF== Connected
"Kernel Name","Metric Name","Metric Value"
"gate","{DURATION}","n/a"
"gate","{DURATION}","1,000"
"gate","{DURATION}","4,000"
"gate","launch__registers_per_thread","32"
"""


def kernel_table(log: str) -> str | None:
    """One row a kernel, the costliest first, from ncu's one row for each launch and metric."""
    kernels: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        if re.fullmatch(r"[\d,.]+", value := row["Metric Value"] or ""):
            kernels[row["Kernel Name"]][row["Metric Name"]].append(float(value.replace(",", "")))
    rows = []
    for name, found in sorted(kernels.items(), key=lambda item: -sum(item[1][DURATION])):
        means = [f"{mean(found[metric]):.0f}" if found[metric] else "" for metric in METRICS]
        microseconds = f"{mean(found[DURATION]) / 1000:.1f}" if found[DURATION] else ""
        rows.append([f"`{name[:50]}`", str(len(found[DURATION])), microseconds, *means])
    header = ["kernel", "launches", "µs", *METRICS.values()]
    return f"Means over the launches:\n\n{table(header, rows)}" if rows else None
