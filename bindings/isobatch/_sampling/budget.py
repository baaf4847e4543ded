"""The budget of a loader of samples: estimated from samples, or completed and checked."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isobatch._base.options import FixedSizeOptions
from isobatch._base.ranks import batches_at
from isobatch._base.warnings import progress, warn
from isobatch._epochs.order import Variation
from isobatch._epochs.sampler_order import SamplerOrder
from isobatch._native import OverSizeError, Plan
from isobatch._reading.randomness import Seeds
from isobatch._sampling.schema import graph_dimensions
from isobatch._sampling.source import SampledSource
from isobatch._schema.slots import typed_budget

# One batch in 100 exceeds the largest of this many with a probability below 1%.
SAMPLES = 500
_SAMPLES_A_CALL = 50


def _measure(
    source: SampledSource, order: SamplerOrder, batch_size: int, columns: int
) -> NDArray[np.int64]:
    """Follows the loader's own sampler, with seeds that are the same in every process."""
    sizes: list[list[int]] = []
    with progress(SAMPLES, "Estimating the budget", unit="samples") as bar:
        while len(sizes) < SAMPLES:
            seeds = Seeds.of(len(sizes))
            groups = order.draw_aside(seeds)
            if len(groups) == 0:
                groups = Plan.chunks(np.arange(source.count), max(source.count, 1)).resized(1)
            # Beside full batches, a short one has room for what its repeated seeds need.
            copies = bool(np.diff(groups.starts).max() < batch_size)
            wanted = SAMPLES - len(sizes)
            steps = range(0, len(groups), max(len(groups) // wanted, 1))
            for first in range(0, len(steps), _SAMPLES_A_CALL):
                plan = batches_at(groups, steps[first : first + _SAMPLES_A_CALL])
                found = source.sample_sizes(plan, seeds.torch + first, batch_size, copies)
                sizes += [rows[:columns] for rows in found]
                bar.update(len(plan))
            if (
                order.variation is Variation.NONE
                and not source.is_random
                and len(steps) == len(groups)
            ):
                return np.array(sizes * 2)
    return np.array(sizes)


def capacities(sizes: NDArray[np.int64]) -> list[int]:
    """Each column's largest, and a margin for there being several columns that can overflow.

    The margin is a share of each column's spread: the smallest under which at most one of the
    samples would have overflowed a budget that was made without it.
    """
    ordered = np.sort(sizes, axis=0)
    largest, spread = ordered[-1], ordered[-1] - ordered[len(ordered) // 2]
    excess = ((sizes - ordered[-2]) / np.maximum(spread, 1)).max(axis=1, initial=0)
    share = np.sort(excess)[-2]
    return [int(top) + math.ceil(share * width) for top, width in zip(largest, spread, strict=True)]


def estimate(source: SampledSource, order: SamplerOrder, batch_size: int) -> FixedSizeOptions:
    sizes, seeds = source.graph_sizes(), source.most_seeds(batch_size)
    columns = len(sizes.num_nodes) + len(sizes.num_edges)
    room = iter(capacities(_measure(source, order, batch_size, columns)))
    nodes: dict[Any, int] = {key: max(next(room), seeds.get(key, 0)) + 1 for key in sizes.num_nodes}
    edges: dict[Any, int] = {key: next(room) for key in sizes.num_edges}
    if None in nodes:
        return FixedSizeOptions(nodes[None], edges.get(None, 0))
    return FixedSizeOptions(nodes, edges)


def completed(
    options: FixedSizeOptions, source: SampledSource, batch_size: int
) -> FixedSizeOptions:
    """The options with the samples' number of graphs, checked to have room for the seeds."""
    num_graphs = batch_size + 1 if source.disjoint else 2
    for name, is_stated in (
        ("num_graphs", options.num_graphs not in (2, num_graphs)),
        ("graph_pad_value", options.graph_pad_value != 0),
        ("field_budgets", bool(options.field_budgets)),
        ("max_graph_nodes", options.max_graph_nodes is not None),
    ):
        if is_stated:
            warn(f"the budget's {name} is not used: a sample has slots only for nodes and edges")
    if options.num_graphs != num_graphs:
        options = copy.copy(options)
        options.num_graphs = num_graphs
    dimensions = {d.store: d for d in reversed(graph_dimensions(source.graph_sizes()))}
    for key, seeds in source.most_seeds(batch_size).items():
        slots = typed_budget(options.num_nodes, "num_nodes", key)
        if slots <= seeds:
            raise OverSizeError(
                f"a batch can have {seeds} seeds, which are never trimmed, but the budget is "
                f"{slots} {dimensions[key].name}, of which 1 is kept for padding. Raise it, or "
                "lower batch_size"
            )
    return options
