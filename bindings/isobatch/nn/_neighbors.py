"""Nearest-neighbour and radius search."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from isobatch._base import checks
from isobatch._compat.dispatch import assert_async
from isobatch._masks.padding import Level, Padding, current
from isobatch._ops.neighbors import neighbor_slots, neighbors
from isobatch._ops.registry import is_exporting
from isobatch.nn import _rows


class _Points(NamedTuple):
    coordinates: Tensor
    batch: Tensor | None
    mask: Tensor | None
    real: Tensor | None = None


def _points(x: Tensor, batch: Tensor | None, mask: Tensor | None) -> _Points:
    x = x.detach() if x.is_floating_point() else x.double()
    batch = None if batch is None else _rows.as_index(batch)
    batch = batch if batch is None or batch.device == x.device else batch.to(x.device)
    return _Points(x[:, None] if x.dim() == 1 else x, batch, mask)


def _without_padding(points: _Points, padding: Padding, op: str) -> _Points:
    x, batch, mask, _ = points
    if batch is None:
        real = padding.mask_of(padding.site(op), x.shape[0], prefer_nodes=True)
    else:
        real = padding.rows_of(padding.site(op), batch)
        real = padding.graphs_mask[batch] if real is None else real
    if real is None:
        real = x.new_ones(x.shape[0], dtype=torch.bool)
    return _Points(x, batch, real if mask is None else real & mask, real)


def _onto_padding(op: str, ends: Tensor, used: Tensor, real: Tensor | None) -> Tensor:
    """Spreads the empty slots over the padding nodes, which come last."""
    assert real is not None
    first = real.sum()
    spare = real.shape[0] - first
    assert_async(
        (spare > 0) | used.all(), f"{op}: empty slots need a padding node, but the batch has none"
    )
    turns = torch.arange(ends.shape[0], device=ends.device) % spare.clamp(min=1)
    return torch.where(used, ends, first + turns)


def _search(
    op: str,
    x: _Points,
    y: _Points,
    k: int,
    batch_size: int | None,
    static: bool,
    r: float | None = None,
    cosine: bool = False,
    loop: bool = True,
    flow: str = "target_to_source",
) -> Any:
    padding, signature = current(), None
    if padding is not None:
        is_graph, owner = x is y, padding.owner_of(x.batch)
        if owner is not None and x.batch is y.batch and x.mask is y.mask is None and r is None:
            signature = (k, loop, padding.position_of(owner))
        x = _without_padding(x, padding, op)
        y = x if is_graph else _without_padding(y, padding, op)
        batch_size = batch_size or padding.num_graphs
    if (x.batch is None) != (y.batch is None):
        given = x.batch if y.batch is None else y.batch
        assert given is not None
        if (_rows.count_of(given) if batch_size is None else batch_size) > 1:
            raise ValueError(f"{op}: with several graphs, both batch_x and batch_y are needed")
    if r is not None and not r >= 0:
        raise ValueError(f"{op}: r must be at least 0, not {r}")
    k = checks.count(f"{op}: {'k' if r is None else 'max_num_neighbors'}", k)
    tensors = (x.coordinates, y.coordinates, x.batch, y.batch, x.mask, y.mask)
    radius = None if r is None else float(r)
    options = (k, radius, cosine, not loop, _rows.is_source_first(op, flow), batch_size)
    if padding is not None:
        edge_index, used = neighbor_slots(*tensors, *options)
        if not static:
            sides = (x, y) if flow == "source_to_target" else (y, x)
            edge_index = torch.stack(
                [_onto_padding(op, edge_index[i], used, sides[i].real) for i in (0, 1)]
            )
        padding.add(Level(op, None, used, None, edge_index, signature))
        return (edge_index, used) if static else edge_index
    if static:
        return neighbor_slots(*tensors, *options)
    if x.coordinates.is_cpu or is_exporting():
        return neighbors(*tensors, *options)
    # The result's size must reach the host in any case, and the CPU has the spatial index.
    on_host = [None if tensor is None else tensor.cpu() for tensor in tensors]
    return neighbors(*on_host, *options).to(x.coordinates.device)


def edges_from_nearest(
    x: Tensor, y: Tensor, k: int, batch_x: Tensor | None, batch_y: Tensor | None
) -> Tensor:
    """`knn`, as edges from `x` to `y`."""
    points = _points(x, batch_x, None)
    queries = points if x is y and batch_x is batch_y else _points(y, batch_y, None)
    edge_index: Tensor = _search("knn", points, queries, k, None, False, flow="source_to_target")
    return edge_index


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    static: bool = False,
    mask_x: Tensor | None = None,
    mask_y: Tensor | None = None,
) -> Any:
    """The `k` nearest points of `x` for each point of `y`, as pairs (row of `y`, row of `x`).

    Pairs are ordered by `y`, by distance and by `x`. Points that are masked out or not finite are
    in no pair. With `static=True`, the result is `(edge_index, mask)`, with exactly `k` slots for
    each point of `y`. `num_workers` is ignored: `torch.set_num_threads` decides.

    In a static model the pairs always fill `k` slots, and the empty ones join padding nodes.
    """
    points, queries = _points(x, batch_x, mask_x), _points(y, batch_y, mask_y)
    return _search("knn", points, queries, k, batch_size, static, cosine=cosine)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    static: bool = False,
    mask: Tensor | None = None,
) -> Any:
    """Edges to each point from its `k` nearest; see `knn`. An empty static slot is a self-loop."""
    points = _points(x, batch, mask)
    return _search("knn_graph", points, points, k, batch_size, static, None, cosine, loop, flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    static: bool = False,
    mask_x: Tensor | None = None,
    mask_y: Tensor | None = None,
) -> Any:
    """As `knn`, for the `max_num_neighbors` nearest points that are strictly nearer than `r`."""
    points, queries = _points(x, batch_x, mask_x), _points(y, batch_y, mask_y)
    return _search("radius", points, queries, max_num_neighbors, batch_size, static, r)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    static: bool = False,
    mask: Tensor | None = None,
) -> Any:
    """As `knn_graph`, for the `max_num_neighbors` nearest that are strictly nearer than `r`."""
    points, k = _points(x, batch, mask), max_num_neighbors
    return _search("radius_graph", points, points, k, batch_size, static, r, False, loop, flow)
