"""Sampling a point cloud, and carrying values between a cloud and its samples."""

from typing import Any

import torch
from torch import Tensor

from isobatch._base import checks
from isobatch._compat.dispatch import assert_async
from isobatch._masks.padding import Level, current
from isobatch._ops import neighbors
from isobatch._ops.points import farthest_points, interpolate, most_samples
from isobatch.nn import _rows, _slots
from isobatch.nn._neighbors import knn_slots, largest_cloud, points_of, real_points, without_padding


def fps(
    x: Tensor,
    batch: Tensor | None = None,
    ratio: float = 0.5,
    random_start: bool = True,
    batch_size: int | None = None,
    *,
    static: bool = False,
    mask: Tensor | None = None,
    max_num_nodes: int | None = None,
) -> Any:
    """Farthest point sampling: the rows of `ceil(ratio * n)` of each graph's n points.

    Each sample is the point that is farthest from the graph's earlier ones, and the lowest row
    among equals. No row is taken twice. Points that are masked out or not finite do not count.

    With `static=True`, the result is `(index, mask)`, in as many slots as `batch_size` graphs could
    need, and an empty slot holds the last row. A static model always has such slots, and the empty
    ones are padding.

    Args:
        x: The points, one to a row.
        batch: The graph of each row of `x`, in ascending order. None stands for one graph.
        ratio: The share of each graph's points to take: above 0, and at most 1.
        random_start: Whether a graph starts at a random point, or at its first.
        batch_size: The number of graphs. By default it is read from the batch vector.
        static: Whether the result fills a fixed number of slots, and comes with their mask.
        mask: False for the rows that do not count.
        max_num_nodes: The most points in one graph. It saves work off the CPU.
    """
    ratio, padding = float(ratio), current()
    if not 0 < ratio <= 1:
        raise ValueError(f"fps: ratio must be above 0 and at most 1, not {ratio}")
    points = points_of(x.flatten(1) if x.dim() > 2 else x, batch, mask)
    if padding is not None:
        points = without_padding(points, padding, "fps")
        batch_size = batch_size or padding.num_graphs
    if points.batch is None:
        graphs = 1
    elif batch_size is None:
        graphs = _rows.count_of(points.batch)
    else:
        graphs = checks.count("fps: batch_size", batch_size)
    draw = torch.rand if random_start else torch.zeros
    start, rows = draw(graphs, dtype=torch.float32, device=x.device), x.shape[0]
    most = largest_cloud("fps", points, max_num_nodes)
    given = (points.coordinates, points.batch, points.mask, start, ratio)
    if padding is None and not static:
        return _slots.on_host(farthest_points, *given, None, most)[0]
    slots = most_samples(rows, ratio, graphs)
    if padding is None:
        return farthest_points(*given, slots, most)
    # One slot is always empty, so that the samples have a padding node too.
    index, used = farthest_points(*given, _slots.distinct_size(padding, slots + 1), most)
    width = most_samples(most, ratio)
    padding.add(Level("node", None, used, graphs=padding.graphs_mask, width=width))
    if static:
        return index, used
    assert points.real is not None
    assert_async(~points.real[-1], "fps: empty slots need a padding node, but the batch has none")
    return index


def nearest(
    x: Tensor,
    y: Tensor,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    *,
    mask_x: Tensor | None = None,
    mask_y: Tensor | None = None,
) -> Tensor:
    """For each point of `x`, the row of its graph's nearest point of `y`: the lowest among equals.

    Points that are masked out or not finite are in no pair. A point of `x` without a partner gets
    -1, or in a static model a padding row of `y`.

    Args:
        x: The queries, one to a row.
        y: The points to choose from.
        batch_x: The graph of each row of `x`, in ascending order. None stands for one graph.
        batch_y: The same for `y`.
        mask_x: False for the rows of `x` that do not count.
        mask_y: The same for `y`.
    """
    x_points, y_points = points_of(x, batch_x, mask_x), points_of(y, batch_y, mask_y)
    queries, points, _ = real_points("nearest", x_points, y_points, None)
    index: Tensor = neighbors.nearest(
        queries.coordinates,
        points.coordinates,
        queries.batch,
        points.batch,
        queries.mask,
        points.mask,
        width=largest_cloud("nearest", points),
    )
    if points.real is None:
        return index
    return _slots.onto_padding("nearest", index, index >= 0, points.real)


def knn_interpolate(
    x: Tensor,
    pos_x: Tensor,
    pos_y: Tensor,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    k: int = 3,
    num_workers: int = 1,
    *,
    mask_x: Tensor | None = None,
    mask_y: Tensor | None = None,
) -> Tensor:
    """The features `x` of the points `pos_x`, carried to the points `pos_y`.

    Each gets the mean over its `k` nearest, weighted by the inverse of the squared distance, or 0
    if `knn` finds it none. As in PyG, the positions have no gradient.

    Args:
        x: The features of the known points.
        pos_x: Their positions.
        pos_y: The positions to interpolate at.
        batch_x: The graph of each row of `x`, in ascending order. None stands for one graph.
        batch_y: The same for `pos_y`.
        k: The number of neighbours.
        num_workers: Ignored: `torch.set_num_threads` decides.
        mask_x: False for the rows of `x` that do not count.
        mask_y: The same for `pos_y`.
    """
    op = "knn_interpolate"
    given = points_of(pos_x, batch_x, mask_x), points_of(pos_y, batch_y, mask_y)
    points, queries, graphs = real_points(op, *given, None)
    for pos in (pos_x, pos_y):
        x = _rows.promoted(x, pos) if pos.is_floating_point() else x
    x = x if x.is_floating_point() else x.to(torch.get_default_dtype())
    shape = (pos_y.shape[0], checks.count(f"{op}: k", k))
    pairs, used = knn_slots(points, queries, shape[1], graphs)
    rows = _rows.as_rows(x, _rows.axis_of(op, x, 0))
    stencil = (points.coordinates, queries.coordinates, pairs[1].view(shape), used.view(shape))
    result = interpolate(rows, *stencil)
    return _rows.from_rows(result, x, 0)
