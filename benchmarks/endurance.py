"""What a process holds after many epochs and many abandoned iterators. It needs Linux's /proc."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from sampling import FAN_OUTS, generated
from timing import drain, print_table
from torch_geometric.data import InMemoryDataset
from workloads import mean_budget

import isobatch

STATUS = Path("/proc/self/status")


def held() -> str:
    status = STATUS.read_text()
    memory, threads = (
        int(re.findall(rf"{key}:\s+(\d+)", status)[0]) for key in ("RssAnon", "Threads")
    )
    return f"{memory / 1024:,.0f} MB, {threads}, {len(os.listdir('/proc/self/fd'))}"


def loaders(stored: InMemoryDataset) -> dict[str, Callable[[], Any]]:
    nodes = min(len(stored), 10_000)
    return {
        "`DataLoader`": partial(isobatch.DataLoader, stored, 256),
        "`FixedSizeDataLoader`": partial(
            isobatch.FixedSizeDataLoader,
            stored,
            fixed_size_options=mean_budget(stored, 256),
            fixed_size_strategy=isobatch.FixedSizeStrategy.TightPack,
        ),
        "`FixedSizeNeighborLoader`": partial(
            isobatch.FixedSizeNeighborLoader, generated(nodes, 15 * nodes), FAN_OUTS, batch_size=512
        ),
    }


def rows(stored: InMemoryDataset, epochs: int) -> Iterator[list[str]]:
    for name, make in loaders(stored).items():
        loader, row = make(shuffle=True), [name]
        for count in (epochs // 10, epochs - epochs // 10):
            for _ in range(count):
                drain(loader)
            row.append(held())
        for _ in range(5 * epochs):
            next(iter(loader))
        yield [*row, held()]


def run(stored: InMemoryDataset, rounds: int) -> None:
    epochs = 40 * rounds
    header = ["Loader", f"{epochs // 10} epochs", f"{epochs} epochs", f"{5 * epochs:,} abandoned"]
    if STATUS.exists():
        print_table("Anonymous memory, threads and descriptors", header, rows(stored, epochs))
