"""Epochs from a table on disk, beside the same table in memory."""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from timing import drain, medians, print_table, seconds

import isobatch

KEYS = ("x", "edge_index", "edge_attr", "y")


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
            if not all(np.array_equal(*(first[key] for first in firsts)) for key in KEYS):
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
