"""Both loaders beside PyG's."""

import ctypes
import gc
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from timing import drain, fastest, medians, print_table, seconds, versus
from torch_geometric.data import InMemoryDataset
from torch_geometric.loader import DataLoader as PygLoader
from workloads import Lazy, Stopwatch, fresh, mean_budget, to_float

import isobatch

BATCH_SIZES = (256, 32)
WORKERS = (0, 1, 2)
Build = Callable[[Any], Any]


def loaders(stored: InMemoryDataset, size: int) -> dict[str, Build]:
    packing = {
        "fixed_size_options": mean_budget(stored, size),
        "fixed_size_strategy": isobatch.FixedSizeStrategy.StreamPack,
    }
    return {
        "PyG": partial(PygLoader, batch_size=size, shuffle=True),
        "DataLoader": partial(isobatch.DataLoader, batch_size=size, shuffle=True),
        "FixedSizeDataLoader": partial(isobatch.FixedSizeDataLoader, shuffle=True, **packing),
    }


def check_agreement(dataset: Any, builds: dict[str, Build]) -> None:
    for name in ("DataLoader", "FixedSizeDataLoader"):
        ours = isobatch.unpad(next(iter(builds[name](dataset, shuffle=False))))
        theirs = next(iter(PygLoader(dataset, ours.num_graphs)))
        if not all(torch.equal(ours[key], value) for key, value in theirs):
            raise SystemExit(f"{name} and PyG disagree")


def epoch_seconds(loader: Any) -> float:
    return seconds(partial(drain, loader))


def seconds_outside_items(loader: Any) -> float:
    with Stopwatch() as inside:
        return epoch_seconds(loader) - inside.seconds


def row_of(times: dict[str, float], note: str = "") -> list[str]:
    pyg, *ours = times.values()
    return [f"{pyg * 1e3:,.0f} ms{note}", *(versus(pyg, time) for time in ours)]


def in_memory_rows(stored: InMemoryDataset, rounds: int) -> Iterator[list[object]]:
    """PyG runs at its best `num_workers`."""
    graphs = [graph.clone() for graph in fresh(stored)]
    cases = {
        "`InMemoryDataset`": (stored, stored),
        "`GraphTable`": (isobatch.GraphTable.from_dataset(stored), stored),
        "List of `Data`": (graphs, graphs),
    }
    drain(stored)
    for name, (dataset, peer_dataset) in cases.items():
        for size in BATCH_SIZES:
            builds = loaders(stored, size)
            check_agreement(dataset, builds)
            peers = {n: builds["PyG"](peer_dataset, num_workers=n) for n in WORKERS}
            best = fastest(peers)
            built = {key: build(dataset) for key, build in builds.items()} | {"PyG": peers[best]}
            times = medians({key: partial(epoch_seconds, x) for key, x in built.items()}, rounds)
            yield [name, size, *row_of(times, f" ({best})")]


def lazy_rows(stored: InMemoryDataset, rounds: int) -> Iterator[list[object]]:
    """The time outside `dataset[i]` is defined without workers only; with them, all time counts."""
    dataset = Lazy([graph.clone() for graph in fresh(stored)])
    for size, workers in [(size, 0) for size in BATCH_SIZES] + [(BATCH_SIZES[1], WORKERS[-1])]:
        builds = loaders(stored, size)
        check_agreement(dataset, builds)
        measure = epoch_seconds if workers else seconds_outside_items
        built = {key: build(dataset, num_workers=workers) for key, build in builds.items()}
        times = medians({key: partial(measure, x) for key, x in built.items()}, rounds)
        what = f"whole epoch, {workers} workers" if workers else "outside `dataset[i]`"
        yield [f"Lazy, {what}", size, *row_of(times)]


def first_epoch_rows(stored: InMemoryDataset, rounds: int) -> Iterator[list[object]]:
    graphs = [graph.clone() for graph in fresh(stored)]
    cases = {
        "`InMemoryDataset`": partial(fresh, stored),
        "List of `Data`": lambda: graphs,
        "With a transform": partial(fresh, stored, to_float),
    }

    def measure(build: Build, make: Callable[[], Any]) -> float:
        dataset = make()
        gc.collect()
        return seconds(lambda: drain(build(dataset)))

    for name, make in cases.items():
        builds = loaders(stored, BATCH_SIZES[0])
        times = medians(
            {key: partial(measure, build, make) for key, build in builds.items()}, rounds
        )
        yield [name, *row_of(times)]


def peak_growth(work: Callable[[], object]) -> int:
    """How far the resident memory rises, once freed memory is returned. Needs Linux and glibc."""

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    work()
    return peak() - before


def memory_rows(stored: InMemoryDataset) -> Iterator[list[object]]:
    data_bytes = sum(value.nbytes for _, value in stored._data)
    for size in BATCH_SIZES:
        row: list[object] = [size]
        for build in loaders(stored, size).values():
            drain(build(fresh(stored)[: 4 * size]))
            growth = peak_growth(lambda build=build: drain(build(fresh(stored))))
            row.append(f"{growth / 1e6:,.1f} MB, {growth / data_bytes:.1%}")
        yield row


def run(stored: InMemoryDataset, rounds: int) -> None:
    ours = ["`DataLoader`", "`FixedSizeDataLoader`"]
    if Path("/proc/self/clear_refs").exists():
        print_table("Extra memory", ["Graphs a batch", "PyG", *ours], memory_rows(stored))
    case = ["Dataset", "Graphs a batch"]
    print_table("Data in memory", [*case, "PyG (workers)", *ours], in_memory_rows(stored, rounds))
    print_table("With user code", [*case, "PyG", *ours], lazy_rows(stored, rounds))
    print_table(
        "Building a loader and its first epoch",
        ["Dataset", "PyG", *ours],
        first_epoch_rows(stored, rounds),
    )
