"""Packing from sizes alone."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isobatch import _native
from isobatch._base import checks
from isobatch._base.strategies import FixedSizeStrategy
from isobatch._base.warnings import warn

MAX_CAPACITY = 2**48


def make_plan(
    problem: _native.PackingProblem,
    groups: _native.Plan,
    strategy: FixedSizeStrategy,
    seed: int = 0,
) -> _native.Plan:
    """Packs by a strategy. Only `PadToMax` keeps the groups; the others take their graphs."""
    if strategy is FixedSizeStrategy.TightPack:
        return problem.tight_pack(groups.graphs, seed)
    if strategy is FixedSizeStrategy.StreamPack:
        return problem.stream_pack(groups.graphs)
    return problem.pad_to_max(groups)


def _integers(name: str, values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    return array


def checked_columns(
    sizes: ArrayLike, capacity: ArrayLike
) -> tuple[list[_native.Offsets], list[int]]:
    """Each column of the sizes, and its capacity."""
    table, given = _integers("sizes", sizes), np.atleast_1d(_integers("capacity", capacity))
    if table.ndim == 1 and (len(given) == 1 or table.size == 0):
        table = table.reshape(len(table), len(given))
    if table.ndim != 2 or given.shape != table.shape[1:]:
        raise ValueError(
            f"sizes must have the shape [n, d] and capacity [d], not {list(table.shape)} and "
            f"{list(given.shape)}"
        )
    columns, limits = [], []
    for d, limit in enumerate(given.tolist()):
        limits.append(min(checks.count(f"capacity[{d}]", limit), MAX_CAPACITY))
        columns.append(_native.Offsets.from_sizes(np.ascontiguousarray(table[:, d], np.int64)))
        if columns[d].largest > limits[d]:
            raise _native.OverSizeError(
                f"sizes[{int(table[:, d].argmax())}, {d}] is {columns[d].largest}, but "
                f"capacity[{d}] is {limits[d]}. Raise the capacity, or leave that graph out"
            )
    return columns, limits


def pack(
    sizes: ArrayLike,
    capacity: ArrayLike,
    *,
    max_graphs: int,
    strategy: FixedSizeStrategy = FixedSizeStrategy.TightPack,
    shuffle: bool = True,
    seed: int = 0,
) -> list[NDArray[np.int64]]:
    """Groups graphs into batches by their sizes, without a dataset.

    Args:
        sizes: An [n, d] integer array: each graph's nodes, edges and whatever else must fit.
        capacity: What a batch may hold in each of the d dimensions. No slot is held back.
        max_graphs: The most graphs in a batch.
        strategy: How the graphs of each batch are chosen.
        shuffle: Whether the order is random.
        seed: The same seed gives the same batches.

    Returns:
        For each batch, the indices of its graphs. Every graph is in exactly one.

    Raises:
        OverSizeError: A graph exceeds the capacity, or under `PadToMax` a batch does.
    """
    checks.member("strategy", strategy, FixedSizeStrategy)
    max_graphs = checks.count("max_graphs", max_graphs, 1)
    if seed and not shuffle:
        warn("seed is not used: without shuffle there is one order")
    seed = checks.seed("seed", seed) if shuffle else 0
    constraints = [
        _native.Constraint(f"in column {d}", _native.DimensionKind.Own, column, limit, 0)
        for d, (column, limit) in enumerate(zip(*checked_columns(sizes, capacity), strict=True))
    ]
    count = len(np.asarray(sizes))
    problem = _native.PackingProblem(count, constraints, max_graphs, _native.OverSize.Error, ())
    # TightPack shuffles by its seed in any case.
    in_order = not shuffle or strategy is FixedSizeStrategy.TightPack
    order = np.arange(count) if in_order else np.random.default_rng(seed).permutation(count)
    plan = make_plan(
        problem, _native.Plan.chunks(order, max_graphs), strategy, seed + bool(shuffle)
    )
    graphs = plan.graphs.copy()
    return [graphs[begin:end] for begin, end in pairwise(plan.starts.tolist())]
