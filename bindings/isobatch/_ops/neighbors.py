"""The nearest points of each query, as a list of pairs or in fixed slots."""

import math
from typing import Any

import torch
from torch import Tensor

from isobatch._ops.registry import Operator
from isobatch._ops.segments import positions, stable_order, widened

# The portable search compares all pairs, but holds only this many differences at a time.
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


def _neighbor_slots(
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
    x, y = widened(x.detach()), widened(y.detach())
    graph_x = graph_of_points(x, batch_x, mask_x, -1)
    graph_y = graph_of_points(y, batch_y, mask_y, -2)
    if cosine:
        x, y = _directions(x), _directions(y)
    points, queries = positions(x.shape[0], x), positions(y.shape[0], x)[:, None]
    found = queries.new_full((y.shape[0], k), -1)
    most = min(k, x.shape[0])
    if most > 0 and y.shape[0] > 0:
        parts = []
        step = max(1, _MOST_DIFFERENCES // x.numel())
        for begin in range(0, y.shape[0], step):
            rows = slice(begin, begin + step)
            differences = y[rows, None] - x
            distances = (differences * differences).sum(2)
            allowed = graph_y[rows, None] == graph_x
            if skip_self:
                allowed = allowed & (queries[rows] != points)
            if radius is not None:
                allowed = allowed & (distances < radius * radius)
            finite = distances.clamp(max=torch.finfo(distances.dtype).max)
            chosen = _nearest(finite.masked_fill(~allowed, math.inf), most)
            parts.append(chosen.masked_fill(~allowed.gather(1, chosen), -1))
        found = torch.cat([torch.cat(parts), found[:, most:]], dim=1)
    mask = found >= 0
    found = torch.where(mask, found, queries.clamp(max=max(x.shape[0] - 1, 0)))
    pair = [queries.expand_as(found).flatten(), found.flatten()]
    return torch.stack(pair[::-1] if neighbors_first else pair), mask.flatten()


def _neighbors(*arguments: Any) -> Tensor:
    edge_index, mask = _neighbor_slots(*arguments)
    return edge_index[:, mask]


def nearest_by(search: Any, x: Tensor, y: Tensor, *rest: Tensor | None) -> Tensor:
    """`nearest`, from a form of `neighbor_slots`."""
    batch_x, batch_y, mask_x, mask_y = rest
    options = (1, None, False, False, True, None)
    edge_index, used = search(y, x, batch_y, batch_x, mask_y, mask_x, *options)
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
)

nearest = Operator(
    "nearest",
    "Tensor x, Tensor y, Tensor? batch_x, Tensor? batch_y, Tensor? mask_x, Tensor? mask_y",
    shape=lambda x, *_: x.new_empty(x.shape[0], dtype=torch.int64),
    portable=lambda *arguments: nearest_by(_neighbor_slots, *arguments),
    differentiable=0,
)
