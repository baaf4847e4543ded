"""Nearest-neighbour and radius search."""

from typing import Any, NamedTuple

from torch import Tensor

from isobatch._base import checks
from isobatch._compat.dispatch import assert_async
from isobatch._masks.padding import Level, Padding, current
from isobatch._ops.neighbors import neighbor_slots, neighbors
from isobatch.nn import _rows, _slots


class Points(NamedTuple):
    """A cloud as the operators take it."""

    coordinates: Tensor
    batch: Tensor | None
    mask: Tensor | None
    real: Tensor | None = None
    """In a static model, the rows that are not padding."""


def points_of(x: Tensor, batch: Tensor | None, mask: Tensor | None) -> Points:
    x = x.detach() if x.is_floating_point() else x.double()
    batch = None if batch is None else _rows.as_index(batch)
    batch = batch if batch is None or batch.device == x.device else batch.to(x.device)
    return Points(x[:, None] if x.dim() == 1 else x, batch, mask)


def without_padding(points: Points, padding: Padding, op: str) -> Points:
    x, batch, mask, _ = points
    real = _slots.real_rows(padding, op, x, batch)
    return Points(x, batch, real if mask is None else real & mask, real)


def real_points(
    op: str, x: Points, y: Points, batch_size: int | None
) -> tuple[Points, Points, int | None]:
    """Two clouds to search between, with any padding masked out, and their graphs if known."""
    padding = current()
    if padding is not None:
        # PyTorch 2.7 cannot compile `x is y` for tuples.
        is_graph = x.coordinates is y.coordinates and x.batch is y.batch and x.mask is y.mask
        x = without_padding(x, padding, op)
        y = x if is_graph else without_padding(y, padding, op)
        batch_size = batch_size or padding.num_graphs
    if (x.batch is None) != (y.batch is None):
        given = x.batch if y.batch is None else y.batch
        assert given is not None
        if (_rows.count_of(given) if batch_size is None else batch_size) > 1:
            raise ValueError(f"{op}: with several graphs, both batch_x and batch_y are needed")
    return x, y, batch_size


def largest_cloud(op: str, points: Points, max_num_nodes: int | None = None) -> int:
    """The most points of one graph, as far as the caller or a static model can tell."""
    padding = current()
    if max_num_nodes is None and padding is not None and points.batch is not None:
        return padding.width_of(points.batch)
    return _rows.largest_graph(op, max_num_nodes, points.coordinates.shape[0])


def _useful_slots(op: str, points: Level, k: int, loop: bool) -> int:
    """A query has no more neighbours than the largest graph has points."""
    if points.width is None or points.ptr is None or points.graphs is None or points.width > k:
        return k
    # A traced model keeps the width of its first batch.
    fits = (points.ptr[1:] - points.ptr[:-1] <= points.width) | ~points.graphs
    assert_async(fits.all(), f"{op}: a graph has more nodes than max_graph_nodes, {points.width}")
    return max(points.width if loop else points.width - 1, 1)


def _search(
    op: str,
    x: Points,
    y: Points,
    k: int,
    batch_size: int | None,
    static: bool,
    max_num_nodes: int | None = None,
    r: float | None = None,
    cosine: bool = False,
    loop: bool = True,
    flow: str = "target_to_source",
) -> Any:
    padding, signature = current(), None
    owner = None if padding is None else padding.owner_of(x.batch)
    is_plain = x.batch is y.batch and x.mask is y.mask is None and r is None
    if padding is not None and owner is not None and is_plain:
        signature = (k, loop, padding.position_of(owner))
    x, y, batch_size = real_points(op, x, y, batch_size)
    if r is not None and not r >= 0:
        raise ValueError(f"{op}: r must be at least 0, not {r}")
    k = checks.count(f"{op}: {'k' if r is None else 'max_num_neighbors'}", k)
    if owner is not None and r is not None and not static:
        k = _useful_slots(op, owner, k, loop)
    tensors = (x.coordinates, y.coordinates, x.batch, y.batch, x.mask, y.mask)
    radius = None if r is None else float(r)
    options = (k, radius, cosine, not loop, _rows.is_source_first(op, flow), batch_size)
    width = largest_cloud(op, x, max_num_nodes)
    if padding is not None:
        edge_index, used = neighbor_slots(*tensors, *options, width=width)
        sides = (x, y) if flow == "source_to_target" else (y, x)
        if not static or padding.has_geometry:
            clouds = [(side.coordinates, side.real) for side in sides]
            edge_index = _slots.edges_onto_padding(padding, op, edge_index, used, *clouds)
        first, second = sides[0].real, sides[1].real
        ends = None if static or first is None or second is None else (first, second)
        padding.add(Level(op, None, used, None, edge_index, signature, ends=ends))
        return (edge_index, used) if static else edge_index
    if static:
        return neighbor_slots(*tensors, *options, width=width)
    return _slots.on_host(neighbors, *tensors, *options)


def knn_slots(x: Points, y: Points, k: int, graphs: int | None) -> tuple[Tensor, Tensor]:
    """`knn` with `static=True`, on the results of `real_points`. The pairs become no level."""
    tensors = (x.coordinates, y.coordinates, x.batch, y.batch, x.mask, y.mask)
    return neighbor_slots(
        *tensors, k, None, False, False, False, graphs, width=largest_cloud("knn", x)
    )


def edges_from_nearest(
    x: Tensor, y: Tensor, k: int, batch_x: Tensor | None, batch_y: Tensor | None
) -> Tensor:
    """`knn`, as edges from `x` to `y`."""
    points = points_of(x, batch_x, None)
    queries = points if x is y and batch_x is batch_y else points_of(y, batch_y, None)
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
    max_num_nodes: int | None = None,
) -> Any:
    """The `k` nearest points of `x` for each point of `y`, as pairs (row of `y`, row of `x`).

    Pairs are ordered by `y`, by distance and by `x`. Points that are masked out or not finite are
    in no pair. With `static=True`, the result is `(edge_index, mask)`, with exactly `k` slots for
    each point of `y`.

    In a static model the pairs always fill `k` slots, and the empty ones join padding nodes.

    Args:
        x: The points to choose from, one to a row.
        y: The queries.
        k: The number of neighbours.
        batch_x: The graph of each row of `x`, in ascending order. None stands for one graph.
        batch_y: The same for `y`.
        cosine: Whether to measure angles in place of distances.
        num_workers: Ignored: `torch.set_num_threads` decides.
        batch_size: The number of graphs. By default it is read from the batch vector.
        static: Whether the result fills a fixed number of slots, and comes with their mask.
        mask_x: False for the rows of `x` that do not count.
        mask_y: The same for `y`.
        max_num_nodes: The most points in one graph. It saves work off the CPU.
    """
    points, queries = points_of(x, batch_x, mask_x), points_of(y, batch_y, mask_y)
    return _search("knn", points, queries, k, batch_size, static, max_num_nodes, cosine=cosine)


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
    max_num_nodes: int | None = None,
) -> Any:
    """Edges to each point from its `k` nearest; see `knn`. An empty static slot is a self-loop.

    Args:
        x: The points, one to a row.
        k: The number of neighbours.
        batch: The graph of each row of `x`, in ascending order. None stands for one graph.
        loop: Whether a point can be its own neighbour.
        flow: "source_to_target" if edges lead from the first row of `edge_index` to the second, or
            "target_to_source".
        cosine: Whether to measure angles in place of distances.
        num_workers: Ignored: `torch.set_num_threads` decides.
        batch_size: The number of graphs. By default it is read from the batch vector.
        static: Whether the result fills a fixed number of slots, and comes with their mask.
        mask: False for the rows that do not count.
        max_num_nodes: The most points in one graph. It saves work off the CPU.
    """
    points = points_of(x, batch, mask)
    return _search(
        "knn_graph", points, points, k, batch_size, static, max_num_nodes, None, cosine, loop, flow
    )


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
    max_num_nodes: int | None = None,
) -> Any:
    """As `knn`, for the `max_num_neighbors` nearest points that are strictly nearer than `r`.

    Args:
        x: The points to choose from, one to a row.
        y: The queries.
        r: The radius.
        batch_x: The graph of each row of `x`, in ascending order. None stands for one graph.
        batch_y: The same for `y`.
        max_num_neighbors: The most neighbours of one point.
        num_workers: Ignored: `torch.set_num_threads` decides.
        batch_size: The number of graphs. By default it is read from the batch vector.
        static: Whether the result fills a fixed number of slots, and comes with their mask.
        mask_x: False for the rows of `x` that do not count.
        mask_y: The same for `y`.
        max_num_nodes: The most points in one graph. It saves work off the CPU.
    """
    points, queries = points_of(x, batch_x, mask_x), points_of(y, batch_y, mask_y)
    return _search(
        "radius", points, queries, max_num_neighbors, batch_size, static, max_num_nodes, r
    )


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
    max_num_nodes: int | None = None,
) -> Any:
    """As `knn_graph`, for the `max_num_neighbors` nearest that are strictly nearer than `r`.

    Args:
        x: The points, one to a row.
        r: The radius.
        batch: The graph of each row of `x`, in ascending order. None stands for one graph.
        loop: Whether a point can be its own neighbour.
        max_num_neighbors: The most neighbours of one point.
        flow: "source_to_target" if edges lead from the first row of `edge_index` to the second, or
            "target_to_source".
        num_workers: Ignored: `torch.set_num_threads` decides.
        batch_size: The number of graphs. By default it is read from the batch vector.
        static: Whether the result fills a fixed number of slots, and comes with their mask.
        mask: False for the rows that do not count.
        max_num_nodes: The most points in one graph. It saves work off the CPU.
    """
    points, k = points_of(x, batch, mask), max_num_neighbors
    return _search(
        "radius_graph", points, points, k, batch_size, static, max_num_nodes, r, False, loop, flow
    )
