"""Tables on disk. As a program, it writes a huge generated table and times epochs over it."""

import argparse
import itertools
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import drain, medians, print_table, seconds

import isobatch
from isobatch._molecules import molecule_dicts

STEPS = ("write", "ArrayLoader", "FixedSizeDataLoader")
DISTINCT_GRAPHS = 20_000
# With int64 throughout, ten million molecules would take 40 GB.
COMPACT = {"x": np.uint8, "edge_index": np.int32, "edge_attr": np.uint8, "y": np.float32}


def packing(table: isobatch.GraphTable, size: int) -> dict[str, Any]:
    return {
        "shuffle": True,
        "fixed_size_options": isobatch.FixedSizeOptions.plan(table, size),
        "fixed_size_strategy": isobatch.FixedSizeStrategy.TightPack,
    }


def _warm_rows(tables: list[isobatch.GraphTable], rounds: int) -> Iterator[list[object]]:
    for size in (256, 32):
        arguments = packing(tables[0], size)
        for build in (
            partial(isobatch.DataLoader, batch_size=size, shuffle=True),
            partial(isobatch.FixedSizeDataLoader, **arguments),
            partial(isobatch.ArrayLoader, **arguments),
        ):
            firsts = [next(iter(build(table, shuffle=False))) for table in tables]
            if not all(np.array_equal(*(first[key] for first in firsts)) for key in COMPACT):
                raise SystemExit("the table on disk and the one in memory disagree")
            epochs = {i: partial(seconds, partial(drain, build(t))) for i, t in enumerate(tables)}
            memory, disk = medians(epochs, rounds).values()
            times = (f"{time * 1e3:,.1f} ms" for time in (memory, disk))
            yield [f"`{build.func.__name__}`", size, *times, f"**{memory / disk:.0%}**"]


def run(stored: Any, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tables = [
            isobatch.GraphTable.from_dataset(stored),
            isobatch.GraphTable.write(folder, stored),
        ]
        header = ["Loader", "Graphs a batch", "In memory", "On disk", "Speed"]
        print_table("An epoch from a warm cache", header, _warm_rows(tables, rounds))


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to leave the table: 0.8 kB a graph")
    parser.add_argument("--graphs", type=int, default=10_000_000)
    parser.add_argument("--step", choices=STEPS, help="by default all, each in its own process")
    arguments = parser.parse_args()
    if arguments.step == "write":
        _write(arguments.folder, arguments.graphs)
    elif arguments.step is not None:
        _epochs(arguments.folder, arguments.step)
    else:
        print_table("A generated table", ["Step", "Time", "Peak anonymous memory"], [])
        for step in STEPS:
            subprocess.run([sys.executable, *sys.argv, "--step", step], check=True)


if __name__ == "__main__":
    main()
