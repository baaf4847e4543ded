"""How tight and how fast packing is."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from loading import BATCH_SIZES, epoch_seconds, peak_growth
from size_sets import SizeSet, generated_sets, public_sets
from timing import drain, medians, print_table, seconds
from torch_geometric.data import InMemoryDataset
from workloads import MOLHIV_GRAPHS, mean_budget, sizes_of

from isobatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, pack

PACKERS = (FixedSizeStrategy.StreamPack, FixedSizeStrategy.TightPack)
SEEDS = range(20)


def tightness_row(case: SizeSet) -> list[object]:
    def worst(strategy: FixedSizeStrategy) -> int:
        arguments = {"max_graphs": case.max_graphs, "strategy": strategy}
        return max(len(pack(case.sizes, case.capacity, seed=seed, **arguments)) for seed in SEEDS)

    limits = ", ".join(
        map(str, [*case.capacity[:2], *["..."][: len(case.capacity) // 3], case.max_graphs])
    )
    return [case.name, limits, *(f"{count:,}" for count in (case.bound, *map(worst, PACKERS)))]


def planning_rows(stored: InMemoryDataset, rounds: int) -> Iterator[list[object]]:
    options = mean_budget(stored, 32)
    capacity, max_graphs = (options.num_nodes - 1, options.num_edges), options.num_graphs - 1
    for millions in (1, 10):
        count = millions * 1_000_000 * len(stored) // MOLHIV_GRAPHS
        work = partial(
            pack, np.resize(sizes_of(stored), (count, 2)), capacity, max_graphs=max_graphs
        )
        shuffle = partial(np.random.permutation, count)
        ours, peer = medians({f: partial(seconds, f) for f in (work, shuffle)}, rounds).values()
        memory = f"{peak_growth(work) / 1e6:,.0f} MB" if sys.platform == "linux" else ""
        yield [
            f"{count:,}",
            f"{ours * 1e3:,.0f} ms",
            f"{peer * 1e3:,.1f} ms",
            f"**{ours / peer:.1f}**",
            memory,
        ]


def loader_rows(stored: InMemoryDataset, rounds: int) -> Iterator[list[object]]:
    for size in BATCH_SIZES:
        for name, options in (
            ("Mean size", mean_budget(stored, size)),
            ("Planned", FixedSizeOptions.plan(stored, size)),
        ):
            built = {s: FixedSizeDataLoader(stored, None, True, options, s) for s in PACKERS}
            measures = {strategy: partial(epoch_seconds, x) for strategy, x in built.items()}
            stream, tight = medians(measures, 20 * rounds).values()
            yield [
                size,
                name,
                f"{stream * 1e3:.1f} ms",
                f"{tight * 1e3:.1f} ms",
                f"**{stream / tight:.0%}**",
            ]


def fill_rows(stored: InMemoryDataset) -> Iterator[list[object]]:
    planned = FixedSizeOptions.plan(stored, 64)
    for strategy in FixedSizeStrategy:
        options = planned if strategy in PACKERS else FixedSizeOptions.from_dataset(stored, 65)
        loader = FixedSizeDataLoader(stored, None, True, options, strategy)
        drain(loader)
        budget = f"{options.num_nodes}, {options.num_edges}, {options.num_graphs}"
        stats = loader.stats
        shares = (f"{share:.1%}" for share in stats.fill.values())
        yield [f"`{strategy.name}`", budget, f"{stats.num_graphs / stats.num_batches:.1f}", *shares]


def command_rows(stored: InMemoryDataset, rounds: int) -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sizes.csv")
        np.savetxt(path, sizes_of(stored), "%d", ",", header="num_nodes,num_edges", comments="")
        command = [sys.executable, "-m", "isobatch", "plan", path]
        work = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
        yield [f"{len(stored):,}", f"{medians({0: partial(seconds, work)}, rounds)[0]:.2f} s"]


def run(stored: InMemoryDataset, folder: Path | None, rounds: int) -> None:
    cases = [*(public_sets(folder) if folder else ()), *generated_sets(len(stored) // 2)]
    names = [f"`{strategy.name}`" for strategy in PACKERS]
    print_table("Batches", ["Sizes", "Capacities", "Bound", *names], map(tightness_row, cases))
    print_table(
        "Fill",
        ["Strategy", "Budget", "Graphs a batch", "Nodes", "Edges", "Graphs"],
        fill_rows(stored),
    )
    print_table(
        "Planning",
        ["Graphs", "`pack`", "NumPy's shuffle", "Ratio", "Memory"],
        planning_rows(stored, rounds),
    )
    print_table(
        "An epoch", ["Graphs a batch", "Budget", *names, "Speed kept"], loader_rows(stored, rounds)
    )
    print_table(
        "`isobatch plan`", ["Rows of CSV", "From start to exit"], command_rows(stored, rounds)
    )
