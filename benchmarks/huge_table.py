"""Writes a huge generated table, and times epochs over it. Each step has a process of its own."""

import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from tables import packing
from timing import print_table, seconds

import isobatch
from isobatch._columns.molecules import molecule_dicts

GRAPHS, DISTINCT_GRAPHS, BYTES_A_GRAPH = 10_000_000, 20_000, 900
# With int64 throughout, ten million molecules would take 40 GB.
COMPACT = {"x": np.uint8, "edge_index": np.int32, "edge_attr": np.uint8, "y": np.float32}


def _anonymous_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", status)[0])


def _report(label: str, work: Callable[[], object]) -> None:
    """Linux keeps no peak of anonymous memory alone, so a thread samples it."""
    peak, done = _anonymous_bytes(), threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, _anonymous_bytes())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    time = seconds(work)
    done.set()
    watcher.join()
    print(f"| {label} | {time:,.3f} s | {peak / 1e6:,.0f} MB |", flush=True)


def _write(folder: Path, count: int) -> None:
    pool = [
        {key: value.astype(COMPACT[key]) for key, value in graph.items()}
        for graph in molecule_dicts(min(count, DISTINCT_GRAPHS), seed=0)
    ]
    graphs = itertools.islice(itertools.cycle(pool), count)
    _report(f"Write {count:,} graphs", partial(isobatch.GraphTable.write, folder, graphs))
    size = isobatch.GraphTable.open(folder).nbytes
    _report(f"Open {size / 1e9:.1f} GB", partial(isobatch.GraphTable.open, folder))


def _epochs(folder: Path, name: str) -> None:
    table = isobatch.GraphTable.open(folder)
    loader = None

    def epoch() -> None:
        nonlocal loader
        if loader is None:
            loader = getattr(isobatch, name)(table, **packing(table, 256))
        if sum(int(batch["graphs_mask"].sum()) for batch in loader) != len(table):
            raise SystemExit(f"{name} lost graphs")

    _report(f"`{name}`: imports, budget and first epoch", epoch)
    _report(f"`{name}`: second epoch", epoch)


def run(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if sys.platform != "linux" or shutil.disk_usage(folder).free < count * BYTES_A_GRAPH:
            needed = f"{count * BYTES_A_GRAPH / 1e9:.1f} GB"
            print(f"\nThe huge table is left out: it needs Linux, and {needed} free in TMPDIR.")
            return
        print_table("A generated table", ["Step", "Time", "Peak anonymous memory"], [])
        for step in (str(count), "ArrayLoader", "FixedSizeDataLoader"):
            subprocess.run([sys.executable, __file__, folder, step], check=True)


if __name__ == "__main__":
    # A step is the number of graphs to write, or the name of a loader.
    table_folder, step = Path(sys.argv[1]), sys.argv[2]
    if step.isdigit():
        _write(table_folder, int(step))
    else:
        _epochs(table_folder, step)
