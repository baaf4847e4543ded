"""Sizes to pack, with their capacities."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np


class SizeSet(NamedTuple):
    name: str
    sizes: np.ndarray
    capacity: tuple[int, ...]
    max_graphs: int

    @property
    def bound(self) -> int:
        """No packing has fewer batches."""
        totals = [*self.sizes.sum(axis=0).tolist(), len(self.sizes)]
        limits = [*self.capacity, self.max_graphs]
        return max(-(-total // limit) for total, limit in zip(totals, limits, strict=True))


def public_sets(folder: Path) -> Iterator[SizeSet]:
    def read(name: str) -> np.ndarray:
        return np.loadtxt(folder / "sizes" / f"{name}.csv", int, delimiter=",", skiprows=1)

    histogram, molhiv = read("molhiv-train-histogram"), np.load(folder / "molhiv.npz")
    train = np.repeat(histogram[:, :2], histogram[:, 2], axis=0)
    whole = np.stack([molhiv["num_nodes"], molhiv["num_edges"]], axis=1).astype(int)
    yield SizeSet("molhiv training set", train, (222, 502), 256)
    yield SizeSet("molhiv", whole, (816, 1760), 48)
    yield SizeSet("Tox21", read("Tox21"), (319, 671), 48)
    yield SizeSet("REDDIT-BINARY", read("REDDIT-BINARY"), (6911, 15999), 48)
    yield SizeSet("DD", read("DD"), (9215, 46079), 64)


def generated_sets(count: int) -> Iterator[SizeSet]:
    rng = np.random.default_rng(0)

    def around_mean(name: str, sizes: np.ndarray, graphs: int) -> SizeSet:
        capacity = np.maximum(np.ceil(sizes.mean(axis=0) * graphs), sizes.max(axis=0))
        return SizeSet(f"{name}, {graphs} a batch", sizes, tuple(map(int, capacity)), 4 * graphs)

    nodes = rng.integers(5, 100, count)
    for graphs in (32, 4):
        yield around_mean("Edges = nodes²", np.stack([nodes, nodes**2], axis=1), graphs)
    tail = np.minimum(5 * (1 + rng.pareto(1.2, count)), 2000).astype(int)
    yield around_mean("Pareto tail", np.stack([tail, 3 * tail], axis=1), 128)
    for dimensions in (2, 8):
        sizes = rng.integers(0, 100, (count, dimensions))
        yield around_mean(f"{dimensions} independent dimensions", sizes, 16)
    yield around_mean("Uniform up to the capacity", rng.integers(1, 1000, (count, 1)), 2)
