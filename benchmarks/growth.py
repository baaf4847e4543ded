"""How the work grows with ten times the input, in cases where it could grow faster."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from timing import drain, medians, print_table
from torch.utils.data import ConcatDataset
from torch_geometric.data import Data, HeteroData

import isobatch
from isobatch.datasets import GeneratedMolecules
from isobatch.nn import knn_graph

Work = Callable[[], object]


def joined_slices(count: int) -> Work:
    molecules = GeneratedMolecules(20 * count)
    joined = ConcatDataset([molecules[first : first + 20] for first in range(0, 20 * count, 20)])
    return lambda: drain(isobatch.DataLoader(joined, 64))


def duplicate_points(count: int) -> Work:
    return partial(knn_graph, torch.randint(2, (count, 3)).float(), 8)


def random_points(count: int) -> Work:
    return partial(knn_graph, torch.rand(count, 3), 8)


def induced_star(count: int) -> Work:
    spokes = torch.stack([torch.arange(count), torch.zeros(count, dtype=torch.int64)])
    star = Data(num_nodes=count, edge_index=torch.cat([spokes, spokes.flip(0)], dim=1))
    loader = isobatch.FixedSizeNeighborLoader(star, [2, 2], batch_size=64, subgraph_type="induced")
    return partial(drain, loader)


def many_types(count: int) -> Work:
    data = HeteroData()
    for number in range(count):
        data[f"t{number}"].x = torch.randn(200, 4)
        data[f"t{number}", f"t{(number + 1) % count}"].edge_index = torch.randint(200, (2, 600))
    return lambda: drain(isobatch.FixedSizeNeighborLoader(data, [2, 2], "t0", batch_size=16))


CASES = {
    "An epoch over a `ConcatDataset` of slices, with its set-up": (joined_slices, 400, "slices"),
    "An epoch of induced samples of a star": (induced_star, 20_000, "nodes"),
    "An epoch of samples, with its set-up": (many_types, 40, "types"),
    "kNN over points at 8 places": (duplicate_points, 40_000, "points"),
    "kNN over random points, to compare": (random_points, 40_000, "points"),
}


def cpu_seconds(work: Work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def rows(scale: float, rounds: int) -> Iterator[list[str]]:
    for name, (make, size, unit) in CASES.items():
        small = max(round(size * scale), 2)
        times = medians({n: partial(cpu_seconds, make(n)) for n in (small, 10 * small)}, rounds)
        first, second = times.values()
        figures = f"{first * 1e3:,.1f} ms", f"{second * 1e3:,.1f} ms", f"**{second / first:.1f}x**"
        yield [name, f"{small:,} {unit}", *figures]


def run(scale: float, rounds: int) -> None:
    """On one thread, since waiting threads spend CPU time too."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    header = ["Work", "Size", "CPU time", "At ten times the size", "Growth"]
    print_table("Growth", header, rows(scale, rounds))
    torch.set_num_threads(threads)
