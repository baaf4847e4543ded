"""Ways to put nodes into clusters, and the graph that the clusters make."""

import math

import torch
from torch import Tensor

from isobatch._compat.dispatch import assert_async
from isobatch._ops.registry import Operator
from isobatch._ops.segments import grouped, positions, stable_order, widened, with_extra_row
from isobatch._ops.slots import empty_results, length_of, placed, used_slots


def _voxel_grid(
    pos: Tensor,
    batch: Tensor | None,
    mask: Tensor | None,
    size: Tensor,
    start: Tensor | None,
    end: Tensor | None,
) -> Tensor:
    pos = widened(pos.detach())
    counts = pos.abs() < math.inf
    hidden = ~counts if mask is None else ~(counts & mask[:, None])
    if start is None:
        start = with_extra_row(pos.masked_fill(hidden, math.inf), math.inf).amin(0)
    if end is None:
        end = with_extra_row(pos.masked_fill(hidden, -math.inf), -math.inf).amax(0)
    last = torch.where(end > start, (end - start) / size, 0).floor()
    position = (pos - start) / size
    inside = torch.minimum(torch.where(position > 0, position, 0), last).long()
    voxel = inside.new_zeros(pos.shape[0]) if batch is None else batch.long()
    for axis in reversed(range(pos.shape[1])):
        voxel = voxel * (last[axis].long() + 1) + inside[:, axis]
    return voxel


def _graclus(
    source: Tensor,
    target: Tensor,
    weight: Tensor | None,
    mask: Tensor | None,
    nodes: int,
    most_nodes: int,
) -> Tensor:
    """An edge is taken once no earlier one that touches it is left, which gives the greedy result.

    Each round takes at least one edge of every graph that has any left.
    """
    is_left = source != target if mask is None else (source != target) & mask
    order = stable_order(target.long(), 0)
    if weight is not None:
        weight = widened(weight.detach())
        is_left = is_left & (weight >= 0)
        order = order[stable_order(torch.where(is_left, -weight, 0)[order], 0)]
    order = grouped(order[:, None], source.long())[:, 0]
    ends, is_left = torch.stack([source[order], target[order]]).long(), is_left[order]
    edges, both = order.shape[0], ends.flatten()
    rank, cluster = positions(edges, order), positions(nodes, order)

    def least_at_nodes(values: Tensor, start: Tensor) -> Tensor:
        return start.scatter_reduce(0, both, values.repeat(2), "amin")

    none, is_taken = torch.full_like(cluster, edges), torch.zeros_like(is_left)
    for _ in range(most_nodes // 2):
        earliest = least_at_nodes(rank.masked_fill(~is_left, edges), none)
        is_taken = is_taken | (earliest[ends] == rank).all(0)
        taken = least_at_nodes(rank.masked_fill(~is_taken, edges), none)
        is_left = is_left & (taken[ends] == edges).all(0)
    assert_async(~is_left.any(), "graclus: a graph has more nodes than max_num_nodes")
    return least_at_nodes(torch.minimum(ends[0], ends[1]).masked_fill(~is_taken, nodes), cluster)


def _consecutive_clusters(
    cluster: Tensor, mask: Tensor | None, slots: int | None, op: str = "consecutive_clusters"
) -> tuple[Tensor, Tensor, Tensor]:
    nodes = cluster.shape[0]
    node, length = positions(nodes, cluster), nodes if slots is None else slots
    counts = torch.ones_like(node, dtype=torch.bool) if mask is None else mask
    order = grouped(stable_order(cluster.long(), 0)[:, None], (~counts).long())[:, 0]
    values = cluster[order]
    is_new = (counts[order] & ((node == 0) | (values != values[(node - 1).clamp(min=0)]))).long()
    numbers = torch.zeros_like(node).scatter(0, order, is_new.cumsum(0) - 1)
    used = used_slots(op, is_new.sum(), length)
    index = numbers.clamp(max=length).masked_fill(~counts, length)
    last_node = placed(node, index, length, nodes - 1)
    if slots is None:
        return torch.minimum(index, is_new.sum()), last_node[used], used[used]
    return index, last_node, used


def _pool_edges(
    source: Tensor, target: Tensor, cluster: Tensor, clusters: int, slots: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    ends = cluster.long()[torch.stack([source, target])]
    stays = (ends[0] != ends[1]) & (ends < clusters).all(0)
    pairs = ends[0] * clusters + ends[1]
    index, last_edge, used = _consecutive_clusters(pairs, stays, slots, "pool_edges")
    pooled = with_extra_row(ends.t(), 0)[last_edge].t()
    return pooled.masked_fill(~used, max(clusters - 1, 0)).contiguous(), index, used


def _clusters_shape(cluster: Tensor, _: Tensor | None, slots: int | None) -> tuple[Tensor, ...]:
    index = cluster.new_empty(cluster.shape, dtype=torch.int64)
    return index, *empty_results(cluster, length_of(slots), 1)


def _edges_shape(
    source: Tensor, target: Tensor, cluster: Tensor, clusters: int, slots: int | None
) -> tuple[Tensor, ...]:
    index, pooled, used = _clusters_shape(source, None, slots)
    return pooled.new_empty(2, pooled.shape[0]), index, used


voxel_grid = Operator(
    "voxel_grid",
    "Tensor pos, Tensor? batch, Tensor? mask, Tensor size, Tensor? start, Tensor? end",
    shape=lambda pos, *_: pos.new_empty(pos.shape[0], dtype=torch.int64),
    portable=_voxel_grid,
    differentiable=0,
)

graclus = Operator(
    "graclus",
    "Tensor source, Tensor target, Tensor? weight, Tensor? mask, SymInt nodes, SymInt most_nodes",
    shape=lambda source, target, weight, mask, nodes, _: source.new_empty(nodes, dtype=torch.int64),
    portable=_graclus,
    differentiable=0,
    takes_integers=True,
)

# Each node's cluster, each cluster's last node, and the mask of the clusters.
consecutive_clusters = Operator(
    "consecutive_clusters",
    "Tensor cluster, Tensor? mask, SymInt? slots",
    results="(Tensor, Tensor, Tensor)",
    shape=_clusters_shape,
    portable=_consecutive_clusters,
    differentiable=0,
    takes_integers=True,
)

# The pooled edges, the one of them that each edge is part of, and their mask.
pool_edges = Operator(
    "pool_edges",
    "Tensor source, Tensor target, Tensor cluster, SymInt clusters, SymInt? slots",
    results="(Tensor, Tensor, Tensor)",
    shape=_edges_shape,
    portable=_pool_edges,
    differentiable=0,
    takes_integers=True,
)
