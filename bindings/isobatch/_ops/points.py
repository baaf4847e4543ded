"""Farthest point sampling, and interpolation between points."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from isobatch._compat.dispatch import assert_async
from isobatch._ops.neighbors import graph_of_points
from isobatch._ops.registry import Operator
from isobatch._ops.segments import positions, starts_and_sizes, widened, with_extra_row
from isobatch._ops.slots import empty_results, length_of, placed, used_slots


def samples_of(points: int, ratio: float) -> int:
    """Of one graph. The product is taken in float32, as in PyG."""
    return min(points, max(math.ceil(np.float32(points) * np.float32(ratio)), 1))


def most_samples(points: int, ratio: float, graphs: int = 1) -> int:
    """A bound for that many points in all. Each graph rounds up, with the ratio in float32."""
    return min(points, math.ceil(points * ratio * (1 + 2**-22)) + max(graphs - 1, 0))


class Walk(NamedTuple):
    """The start of a sampling."""

    x: Tensor
    graph: Tensor
    """Of each point, or the number of graphs if it does not count."""
    distances: Tensor
    """1 for each graph's first sample, 0 for its other points, and otherwise -1."""
    counts: Tensor
    """Of each graph's samples."""


def _samples(walk: Walk, slots: int, rounds: int) -> Tensor:
    """All graphs take their next sample at once, in as many rounds as the largest could need."""
    x, graph, distances, counts = walk
    rows, graphs = x.shape[0], counts.shape[0]
    x, row, chosen = with_extra_row(x, 0), positions(rows, x), []
    for turn in range(rounds):
        largest = x.new_full((graphs + 1,), -1).scatter_reduce(0, graph, distances, "amax")
        farthest = row.masked_fill(distances != largest[graph], rows)
        chosen.append(row.new_full((graphs + 1,), rows).scatter_reduce(0, graph, farthest, "amin"))
        sample = chosen[-1][graph]
        differences = x[:rows] - x[sample]
        squares = (differences * differences).sum(1)
        squares = squares.masked_fill((sample == row) | (graph == graphs), -1)
        distances = squares if turn == 0 else torch.minimum(distances, squares)
    return in_slots(walk, torch.stack(chosen, 1)[:graphs], slots)


def in_slots(walk: Walk, chosen: Tensor, slots: int) -> Tensor:
    """The samples of one graph after another, from a row of them for each graph."""
    turns, counts = positions(chosen.shape[1], chosen), walk.counts
    slot = (counts.cumsum(0) - counts)[:, None] + turns
    slot = slot.clamp(max=slots).masked_fill(turns >= counts[:, None], slots)
    return placed(chosen.flatten(), slot.flatten(), slots, walk.x.shape[0] - 1)


def farthest_points_by(
    sample: Callable[[Walk, int, int], Tensor],
    x: Tensor,
    batch: Tensor | None,
    mask: Tensor | None,
    start: Tensor,
    ratio: float,
    slots: int | None,
    most_points: int,
) -> tuple[Tensor, Tensor]:
    graphs, x = start.shape[0], widened(x.detach())
    graph = graph_of_points(x, batch, mask, graphs)
    is_usable = graph < graphs
    before, sizes = starts_and_sizes(graph, graphs)
    counts = torch.minimum((sizes.float() * ratio).ceil().long().clamp(min=1), sizes)
    rounds = max(most_samples(most_points, ratio), 1)
    assert_async((counts <= rounds).all(), "fps: a graph has more points than max_num_nodes")

    offsets = torch.minimum(((start if x.is_mps else start.double()) * sizes).long(), sizes - 1)
    is_first = is_usable.long().cumsum(0) - 1 == with_extra_row(before + offsets, -1)[graph]
    distances = torch.where(is_usable, is_first.to(x.dtype), -1)
    length = x.shape[0] if slots is None else slots
    index = sample(
        Walk(x.masked_fill(~is_usable[:, None], 0), graph, distances, counts), length, rounds
    )
    used = used_slots("fps", counts.sum(), length)
    return (index[used], used[used]) if slots is None else (index, used)


def _interpolate(
    x: Tensor, pos_x: Tensor, pos_y: Tensor, neighbors: Tensor, mask: Tensor
) -> Tensor:
    def rows_of(values: Tensor) -> Tensor:
        rows = with_extra_row(widened(values), 0).index_select(0, source)
        return rows.view(*mask.shape, values.shape[1])

    source = neighbors.masked_fill(~mask, x.shape[0]).flatten()
    differences = rows_of(pos_x.detach()) - widened(pos_y.detach())[:, None]
    squares = (differences * differences).sum(2)
    weights = (1 / squares.clamp(1e-16, 1 / torch.finfo(squares.dtype).tiny)).masked_fill(~mask, 0)
    weights = weights / weights.sum(1, keepdim=True).masked_fill(~mask.any(1, keepdim=True), 1)
    values = rows_of(x)
    return (values * weights[:, :, None].to(values.dtype)).sum(1).to(x.dtype)


def _samples_shape(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return tuple(empty_results(x, length_of(rest[4]), 1))


farthest_points = Operator(
    "farthest_points",
    "Tensor x, Tensor? batch, Tensor? mask, Tensor start, float ratio, SymInt? slots, "
    "SymInt most_points",
    results="(Tensor, Tensor)",
    shape=_samples_shape,
    portable=lambda *arguments: farthest_points_by(_samples, *arguments),
    differentiable=0,
    in_triton=True,
)

interpolate = Operator(
    "interpolate",
    "Tensor x, Tensor pos_x, Tensor pos_y, Tensor neighbors, Tensor mask",
    shape=lambda x, pos_x, pos_y, *_: x.new_empty(pos_y.shape[0], x.shape[1]),
    portable=_interpolate,
    unread=lambda *_: [0],
)
