"""Putting nodes into clusters, and pooling a graph by them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isobatch._base import checks
from isobatch._compat.new_batch import new_batch
from isobatch._masks.edges import nodes_of
from isobatch._masks.padding import Level, current
from isobatch._ops import clusters as ops
from isobatch.nn import _rows, _slots
from isobatch.nn._neighbors import points_of, without_padding
from isobatch.nn._reduce import gather_reduce, reduce_along
from isobatch.nn._transforms import transformed

_PerAxis = float | Sequence[float] | Tensor


def _per_axis(name: str, value: _PerAxis | None, pos: Tensor) -> Tensor | None:
    if value is None:
        return None
    axes, dtype = pos.shape[-1], torch.promote_types(pos.dtype, torch.float32)
    if isinstance(value, Tensor):
        values = value.detach().to(pos.device, dtype).flatten()
    elif isinstance(value, Sequence):
        # Unlike a copy from the host, this does not wait for the device.
        parts = [pos.new_full((1,), part, dtype=dtype) for part in value]
        values = torch.cat(parts) if parts else pos.new_empty(0)
    else:
        return pos.new_full((axes,), value, dtype=dtype)
    if values.shape[0] not in (1, axes):
        raise ValueError(
            f"voxel_grid: {name} has {values.shape[0]} values, but pos has {axes} dimensions"
        )
    return values.expand(axes)


def voxel_grid(
    pos: Tensor,
    size: _PerAxis,
    batch: Tensor | None = None,
    start: _PerAxis | None = None,
    end: _PerAxis | None = None,
    *,
    mask: Tensor | None = None,
) -> Tensor:
    """Each point's voxel in a regular grid. Every graph has voxels of its own.

    The grid runs from `start` to `end`: by default, over the finite coordinates of the whole batch
    that are not masked out. A coordinate outside it is in the nearest voxel, and NaN in the first.

    Args:
        pos: The positions, as [nodes, dimensions].
        size: A voxel's width: one number, or one for each dimension.
        batch: The graph of each point.
        start: The grid's lowest corner.
        end: Its highest.
        mask: False for the rows that do not count.
    """
    points, padding = points_of(pos, batch, mask), current()
    if padding is not None and (start is None or end is None):
        points = without_padding(points, padding, "voxel_grid")
    pos = points.coordinates
    grid = _per_axis("size", size, pos), _per_axis("start", start, pos), _per_axis("end", end, pos)
    return ops.voxel_grid(pos, points.batch, points.mask, *grid)


def graclus(
    edge_index: Tensor,
    weight: Tensor | None = None,
    num_nodes: int | None = None,
    *,
    mask: Tensor | None = None,
    max_num_nodes: int | None = None,
) -> Tensor:
    """Pairs up neighbours greedily. Each node gets the lower node of its pair, or itself.

    Each free node in turn takes the free target of its heaviest edge, and the lowest one among
    equals. Loops, edges that `mask` rules out, and weights that are negative or NaN are not used.

    Args:
        edge_index: The edges, as [2, edges].
        weight: Each edge's weight. By default all are equal.
        num_nodes: The number of nodes. By default it is read from `edge_index`.
        mask: False for the edges that are not used.
        max_num_nodes: The most nodes in one graph. It saves work off the CPU.
    """
    ends, padding = _rows.ends_of("graclus", edge_index, "source_to_target"), current()
    if num_nodes is None:
        num_nodes = (
            _rows.count_of(edge_index)
            if padding is None
            else len(nodes_of(padding, "graclus", edge_index))
        )
    nodes = checks.count("graclus: num_nodes", num_nodes)
    if padding is not None:
        level = padding.level_of_edges(edge_index)
        widths = [x.width for x in padding.with_rows(nodes) if x.kind == "node"]
        if level is not None and max_num_nodes is None and len(widths) == 1:
            max_num_nodes, mask = widths[0], level.mask if mask is None else mask & level.mask
    if weight is not None:
        weight = weight.detach() if weight.is_floating_point() else weight.double()
    given = (*ends, weight, mask, nodes, _rows.largest_graph("graclus", max_num_nodes, nodes))
    if padding is None and max_num_nodes is None and not edge_index.is_meta:
        return _slots.on_host(ops.graclus, *given)
    return ops.graclus(*given)


class Clusters(NamedTuple):
    """The nodes of a pooled graph."""

    of_node: Tensor
    """Each node's cluster, from 0 on. One that is masked out is in an extra cluster."""
    mask: Tensor
    batch: Tensor | None
    has_extra: bool

    def pool(self, op: str, x: Tensor, reduce: str) -> Tensor:
        count = self.mask.shape[0]
        if not self.has_extra:
            return reduce_along(op, x, self.of_node, None, count, 0, reduce)
        return reduce_along(op, x, self.of_node, None, count + 1, 0, reduce)[:count]


def clusters_of(
    op: str, cluster: Tensor, batch: Tensor | None, mask: Tensor | None = None, static: bool = False
) -> Clusters:
    """The clusters that have a node. In a static model they become a level of its padding."""
    if batch is not None and batch.shape != cluster.shape:
        raise ValueError(
            f"{op}: batch is {list(batch.shape)}, but cluster is {list(cluster.shape)}"
        )
    padding, slots, width = current(), None, None
    if padding is not None:
        width = None if batch is None else padding.width_of(batch)
        real = _slots.real_rows(padding, op, cluster, batch)
        mask = real if mask is None else real & mask
    if static or padding is not None:
        # Every node may stay alone, and the empty edge slots need one more.
        slots = _slots.distinct_size(padding, cluster.shape[0] + 1)
    index, last_node, used = ops.consecutive_clusters(_rows.as_index(cluster), mask, slots)
    if batch is not None:
        batch = batch[last_node] if batch.shape[0] > 0 else batch.new_zeros(used.shape)
    if padding is not None:
        batch = None if batch is None else batch.masked_fill(~used, padding.num_graphs - 1)
        padding.add(Level("node", None, used, batch, graphs=padding.graphs_mask, width=width))
    return Clusters(index, used, batch, mask is not None)


def _pooled_edges(op: str, clusters: Clusters, data: Any, static: bool) -> dict[str, Tensor]:
    ends, padding = _rows.ends_of(op, data.edge_index, "source_to_target"), current()
    slots = _slots.distinct_size(padding, ends[0].shape[0]) if static else None
    edge_index, index, used = ops.pool_edges(*ends, clusters.of_node, clusters.mask.shape[0], slots)
    if padding is not None:
        edge_index = _slots.onto_padding(op, edge_index, used, clusters.mask)
        padding.add(Level("edge", None, used, None, edge_index, ends=(clusters.mask,) * 2))
    fields = {"edge_index": edge_index}
    if data.edge_attr is not None:
        count = used.shape[0]
        sums = reduce_along(op, data.edge_attr, index, None, count + 1, 0, "sum")
        fields["edge_attr"] = sums[:count]
    if static:
        fields["edges_mask"] = used
    return fields


def _pool(
    op: str,
    reduce: str,
    cluster: Tensor,
    data: Any,
    transform: Callable[[Any], Any] | None,
    static: bool,
    mask: Tensor | None,
) -> Any:
    padding = current()
    static = static or padding is not None
    clusters = clusters_of(op, cluster, data.batch, mask, static)
    fields = {} if data.edge_index is None else _pooled_edges(op, clusters, data, static)
    if data.x is not None:
        fields["x"] = clusters.pool(op, data.x, reduce)
    if data.pos is not None:
        fields["pos"] = clusters.pool(op, data.pos, "mean")
    if clusters.batch is not None:
        fields["batch"] = clusters.batch
    if static:
        fields["nodes_mask"] = clusters.mask
    if padding is not None:
        fields["graphs_mask"] = padding.graphs_mask
    pooled = new_batch(fields)
    if transform is None:
        return pooled
    return (
        transform(pooled)
        if padding is None
        else transformed(transform, pooled, fields.get("edges_mask"))
    )


def max_pool(
    cluster: Tensor,
    data: Any,
    transform: Callable[[Any], Any] | None = None,
    *,
    static: bool = False,
    mask: Tensor | None = None,
) -> Any:
    """The graph whose nodes are the clusters, in ascending order.

    It has the maximum of `x`, the mean of `pos`, one edge for all that lead from one cluster to
    another, and the sum of their `edge_attr`. Nodes that `mask` rules out are dropped.

    With `static=True` and in a static model, it has a slot for each node and edge of `data`, or a
    few more, and its `nodes_mask` and `edges_mask` tell which are used.

    Args:
        cluster: The cluster of each node.
        data: The graph or the batch.
        transform: Applied to the pooled graph.
        static: Whether the result has fixed slots, with masks.
        mask: False for the nodes that are dropped.
    """
    return _pool("max_pool", "max", cluster, data, transform, static, mask)


def avg_pool(
    cluster: Tensor,
    data: Any,
    transform: Callable[[Any], Any] | None = None,
    *,
    static: bool = False,
    mask: Tensor | None = None,
) -> Any:
    """As `max_pool`, with the mean of `x`.

    Args:
        cluster: The cluster of each node.
        data: The graph or the batch.
        transform: Applied to the pooled graph.
        static: Whether the result has fixed slots, with masks.
        mask: False for the nodes that are dropped.
    """
    return _pool("avg_pool", "mean", cluster, data, transform, static, mask)


def _pool_neighbors(op: str, reduce: str, data: Any, flow: str) -> Any:
    source, target = _rows.ends_of(op, data.edge_index, flow)
    loops = torch.arange(data.x.shape[0], device=source.device)
    edge_index = torch.stack([torch.cat([source, loops]), torch.cat([target, loops])])
    data.x = gather_reduce(data.x, edge_index, reduce=reduce)
    return data


def max_pool_neighbor_x(data: Any, flow: str = "source_to_target") -> Any:
    """Replaces `data.x` with the maximum over each node and its neighbours.

    Args:
        data: The graph or the batch.
        flow: "source_to_target" if edges lead from the first row of `edge_index` to the second, or
            "target_to_source".
    """
    return _pool_neighbors("max_pool_neighbor_x", "max", data, flow)


def avg_pool_neighbor_x(data: Any, flow: str = "source_to_target") -> Any:
    """Replaces `data.x` with the mean over each node and its neighbours.

    Args:
        data: The graph or the batch.
        flow: "source_to_target" if edges lead from the first row of `edge_index` to the second, or
            "target_to_source".
    """
    return _pool_neighbors("avg_pool_neighbor_x", "mean", data, flow)
