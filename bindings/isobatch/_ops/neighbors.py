"""The nearest points of each query, as a list of pairs or in fixed slots."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isobatch._compat.dispatch import assert_async
from isobatch._ops.registry import Operator
from isobatch._ops.segments import count_below, positions, stable_order, widened, with_extra_row

# The portable search holds only this many differences at a time.
_MOST_DIFFERENCES = 2**26


def _directions(x: Tensor) -> Tensor:
    """Unit vectors. A zero vector gets an axis of its own."""
    largest = x.abs().amax(1, keepdim=True)
    is_zero = largest == 0
    x = torch.cat([x / largest.masked_fill(is_zero, 1), is_zero.to(x.dtype)], dim=1)
    return x / (x * x).sum(1, keepdim=True).sqrt()


def graph_of_points(x: Tensor, batch: Tensor | None, mask: Tensor | None, none: int) -> Tensor:
    """With `none` for the points that are masked out or not finite."""
    counts = (x.abs() < math.inf).all(1)
    graph = torch.zeros_like(counts, dtype=torch.int64) if batch is None else batch.long()
    return torch.where(counts if mask is None else counts & mask, graph, none)


def _nearest(distances: Tensor, k: int) -> Tensor:
    """By distance and then by index, which `topk` alone does not promise."""
    count = distances.shape[1]
    farthest = distances.topk(k, largest=False).values[:, -1:]
    tier = (distances >= farthest).long() + (distances > farthest).long()
    chosen = (tier * count + positions(count, distances)).topk(k, largest=False).indices
    return chosen.gather(1, stable_order(distances.gather(1, chosen), 1))


class Clouds(NamedTuple):
    """Points and queries. Of those that are in no pair, the graphs are -1 and -2."""

    x: Tensor
    y: Tensor
    graph_x: Tensor
    graph_y: Tensor


def _windows(graph_x: Tensor, graph_y: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The points by graph, and where each query's graph begins among them."""
    points, begins = graph_x.shape[0], count_below(graph_x, graph_y)
    order = (graph_x * points + positions(points, graph_x)).argsort()
    beyond = with_extra_row(graph_x[order], -1)[(begins + width).clamp(max=points)]
    assert_async(
        (beyond != graph_y).all(), "a search got a graph with more points than its max_num_nodes"
    )
    return with_extra_row(order, points), begins


def nearest_rows(
    clouds: Clouds, k: int, radius: float | None, skip_self: bool, width: int | None = None
) -> Tensor:
    """`k` rows of `x` for each query, or -1. With the most points of a graph as `width`, a query
    is compared with that many, and otherwise with all."""
    x, y, graph_x, graph_y = clouds
    count, queries = x.shape[0], positions(y.shape[0], x)[:, None]
    width = count if width is None else max(min(width, count), k)
    order, begins = _windows(graph_x, graph_y, width) if width < count else (None, None)
    x, graph_x = with_extra_row(x, 0), with_extra_row(graph_x, -1)
    parts = []
    step = max(1, _MOST_DIFFERENCES // max(width * x.shape[1], 1))
    for begin in range(0, y.shape[0], step):
        rows, points = slice(begin, begin + step), positions(width, x)[None]
        if order is not None and begins is not None:
            points = order[(begins[rows, None] + points).clamp(max=count)]
        differences = y[rows, None] - x[points]
        distances = (differences * differences).sum(2)
        allowed = graph_y[rows, None] == graph_x[points]
        if skip_self:
            allowed = allowed & (queries[rows] != points)
        if radius is not None:
            allowed = allowed & (distances < radius * radius)
        finite = distances.clamp(max=torch.finfo(distances.dtype).max)
        chosen = _nearest(finite.masked_fill(~allowed, math.inf), k)
        parts.append(torch.where(allowed, points, -1).gather(1, chosen))
    return torch.cat(parts)


def slots_by(
    search: Callable[..., Tensor],
    x: Tensor,
    y: Tensor,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    mask_x: Tensor | None,
    mask_y: Tensor | None,
    k: int,
    radius: float | None,
    cosine: bool,
    skip_self: bool,
    neighbors_first: bool,
    num_graphs: int | None,
) -> tuple[Tensor, Tensor]:
    """`neighbor_slots`, from a form of `nearest_rows`."""
    if x.dim() != 2 or x.shape[1:] != y.shape[1:]:
        raise ValueError(f"cannot search between points of {list(x.shape)} and {list(y.shape)}")
    x, y = widened(x.detach()), widened(y.detach())
    graphs = graph_of_points(x, batch_x, mask_x, -1), graph_of_points(y, batch_y, mask_y, -2)
    if cosine:
        x, y = _directions(x), _directions(y)
    queries, most = positions(y.shape[0], x)[:, None], min(k, x.shape[0])
    found = queries.new_full((y.shape[0], k), -1)
    if most > 0 and y.shape[0] > 0:
        found = torch.cat(
            [search(Clouds(x, y, *graphs), most, radius, skip_self), found[:, most:]], 1
        )
    mask = found >= 0
    found = torch.where(mask, found, queries.clamp(max=max(x.shape[0] - 1, 0)))
    pair = [queries.expand_as(found).flatten(), found.flatten()]
    return torch.stack(pair[::-1] if neighbors_first else pair), mask.flatten()


def _neighbor_slots(*arguments: Any, width: int | None = None) -> tuple[Tensor, Tensor]:
    return slots_by(partial(nearest_rows, width=width), *arguments)


def _neighbors(*arguments: Any) -> Any:
    edge_index, mask = neighbor_slots(*arguments)
    return edge_index[:, mask]


def nearest_by(search: Any, x: Tensor, y: Tensor, *rest: Tensor | None, **hints: Any) -> Tensor:
    """`nearest`, from a form of `neighbor_slots`."""
    batch_x, batch_y, mask_x, mask_y = rest
    options = (1, None, False, False, True, None)
    edge_index, used = search(y, x, batch_y, batch_x, mask_y, mask_x, *options, **hints)
    return torch.where(used, edge_index[0], -1)


def _slots_shape(x: Tensor, y: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    slots = y.shape[0] * rest[4]
    return x.new_empty(2, slots, dtype=torch.int64), x.new_empty(slots, dtype=torch.bool)


def _pairs_shape(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(2, torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


_ARGUMENTS = (
    "Tensor x, Tensor y, Tensor? batch_x, Tensor? batch_y, Tensor? mask_x, Tensor? mask_y, "
    "SymInt k, float? radius, bool cosine, bool skip_self, bool neighbors_first, SymInt? num_graphs"
)

neighbors = Operator(
    "neighbors", _ARGUMENTS, shape=_pairs_shape, portable=_neighbors, differentiable=0
)

neighbor_slots = Operator(
    "neighbor_slots",
    _ARGUMENTS,
    results="(Tensor, Tensor)",
    shape=_slots_shape,
    portable=_neighbor_slots,
    differentiable=0,
    in_triton=True,
)

nearest = Operator(
    "nearest",
    "Tensor x, Tensor y, Tensor? batch_x, Tensor? batch_y, Tensor? mask_x, Tensor? mask_y",
    shape=lambda x, *_: x.new_empty(x.shape[0], dtype=torch.int64),
    portable=lambda *arguments, **hints: nearest_by(_neighbor_slots, *arguments, **hints),
    differentiable=0,
    in_triton=True,
)
