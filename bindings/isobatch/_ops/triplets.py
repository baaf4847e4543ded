"""The paths of two edges, k -> j -> i."""

from typing import Any

import torch
from torch import Tensor

from isobatch._ops.registry import Operator
from isobatch._ops.segments import count_below, positions, sizes_of, stable_order, starts_and_sizes
from isobatch._ops.segments import with_extra_row as padded
from isobatch._ops.slots import empty_results, length_of, used_slots


def _triplets(
    source: Tensor, target: Tensor, mask: Tensor | None, nodes: int, slots: int | None
) -> tuple[Tensor, ...]:
    source, target, edges = source.long(), target.long(), source.shape[0]
    into = target if mask is None else target.masked_fill(~mask, nodes)
    keys = into * nodes + source
    incoming = stable_order(keys, 0)
    starts, degrees = starts_and_sizes(into, nodes)
    # An edge j -> i follows all edges into j but those from i, which lie together among them.
    reverse = source * nodes + target
    gap_begin, gap_end = count_below(keys, torch.cat([reverse, reverse + 1])).view(2, edges)
    counts = (degrees[source] - (gap_end - gap_begin)).masked_fill(into == nodes, 0)
    ends, total = counts.cumsum(0), counts.sum()

    length = int(total) if slots is None else slots
    used = used_slots("triplets", total, length)
    edge_ji = sizes_of(ends.clamp(max=length), length).cumsum(0)[:length]
    position = padded(starts[source] - (ends - counts), 0)[edge_ji] + positions(length, source)
    is_after_gap = position >= padded(gap_begin, 0)[edge_ji]
    position = position + padded(gap_end - gap_begin, 0)[edge_ji] * is_after_gap.long()
    edge_kj = padded(incoming, edges)[position.masked_fill(~used, edges)]
    source, target = padded(source, max(nodes - 1, 0)), padded(target, max(nodes - 1, 0))
    steps = [edge.clamp(max=max(edges - 1, 0)) for edge in (edge_kj, edge_ji)]
    return target[edge_ji], source[edge_ji], source[edge_kj], *steps, used


def _shape(source: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return tuple(empty_results(source, length_of(rest[-1]), 5))


# The nodes i, j and k, the edges kj and ji, and the mask of the slots.
triplets = Operator(
    "triplets",
    "Tensor source, Tensor target, Tensor? mask, SymInt nodes, SymInt? slots",
    results="(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    shape=_shape,
    portable=_triplets,
    differentiable=0,
    takes_integers=True,
)
