"""Functions that add, drop or count edges. A dropped edge moves to a padding node."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import utils
from torch_geometric.utils import num_nodes as pyg_counts

from isobatch._masks import edges
from isobatch._masks.padding import Padding, current
from isobatch.nn import _slots
from isobatch.nn._loops import is_edge_list

_Edges = tuple[Tensor, Tensor | None]


def _padding_for(edge_index: Any) -> Padding | None:
    return current() if is_edge_list(edge_index) else None


def _moved(op: str, edge_index: Tensor, stays: Tensor, ends: edges.Ends) -> Tensor:
    if ends[0] is ends[1]:
        return _slots.onto_padding(op, edge_index, stays, ends[0])
    return torch.stack([_slots.onto_padding(op, edge_index[i], stays, ends[i]) for i in (0, 1)])


def _with_ones(edge_attr: Tensor, real: Tensor) -> Tensor:
    """Padding edges weigh 1, so that a padding node's degree has a finite root and gradient."""
    if not edge_attr.is_floating_point():
        return edge_attr
    return edge_attr.masked_fill(~real.view(-1, *[1] * (edge_attr.dim() - 1)), 1)


def _filtered(
    padding: Padding,
    op: str,
    given: _Edges,
    is_kept: Tensor,
    ends: edges.Ends,
    is_random: bool = False,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The edges and attributes with those dropped that are not kept, and the mask of the rest.

    With attributes the result gets a number of slots of its own, by which they find their mask.
    """
    edge_index, edge_attr = given
    real = edges.real_edges(padding, edge_index, ends)
    stays, real = is_kept | ~real, is_kept & real
    if edge_attr is not None:
        extra = _slots.distinct_size(padding, real.shape[0]) - real.shape[0]
        edge_index = torch.cat([edge_index, edge_index.new_zeros(2, extra)], dim=1)
        stays, real = (torch.cat([mask, mask.new_zeros(extra)]) for mask in (stays, real))
        edge_attr = torch.cat([edge_attr, edge_attr.new_zeros(extra, *edge_attr.shape[1:])])
        edge_attr = _with_ones(edge_attr, real)
    edge_index = _moved(op, edge_index, stays, ends)
    edges.add_edges(padding, op, edge_index, real, ends, None if is_random else given[0])
    return edge_index, edge_attr, real


def maybe_num_nodes(edge_index: Any, num_nodes: int | None = None) -> int:
    padding = _padding_for(edge_index) if num_nodes is None else None
    if padding is None:
        count: int = pyg_counts.maybe_num_nodes(edge_index, num_nodes)
        return count
    if edge_index.dim() == 1:
        return padding.segments_of(padding.site("maybe_num_nodes"), edge_index, "num_nodes")[2]
    first, second = edges.ends_of(padding, "a function without num_nodes", edge_index)
    return max(first.shape[0], second.shape[0])


def degree(index: Tensor, num_nodes: int | None = None, dtype: torch.dtype | None = None) -> Any:
    padding = current()
    if padding is None or num_nodes is not None:
        return utils.degree(index, num_nodes, dtype)
    index, count, size = padding.segments_of(padding.site("degree"), index, "num_nodes")
    return utils.degree(index, count, dtype)[:size]


def remove_self_loops(edge_index: Any, edge_attr: Tensor | None = None) -> Any:
    op, padding = "remove_self_loops", _padding_for(edge_index)
    if padding is None:
        return utils.remove_self_loops(edge_index, edge_attr)
    nodes, is_kept = edges.nodes_of(padding, op, edge_index), edge_index[0] != edge_index[1]
    return _filtered(padding, op, (edge_index, edge_attr), is_kept, (nodes, nodes))[:2]


def add_self_loops(
    edge_index: Any, edge_attr: Tensor | None = None, fill_value: Any = None, num_nodes: Any = None
) -> Any:
    op, padding = "add_self_loops", _padding_for(edge_index)
    count = min(num_nodes) if isinstance(num_nodes, (tuple, list)) else num_nodes
    if padding is None or (count is not None and not edges.find_ends(padding, edge_index, count)):
        return utils.add_self_loops(edge_index, edge_attr, fill_value, num_nodes)
    nodes = edges.nodes_of(padding, op, edge_index, count)
    real = torch.cat([edges.real_edges(padding, edge_index, (nodes, nodes)), nodes])
    result = utils.add_self_loops(edge_index, edge_attr, fill_value, nodes.shape[0])
    edges.add_edges(padding, op, result[0], real, (nodes, nodes), edge_index)
    return result


def add_remaining_self_loops(
    edge_index: Any,
    edge_attr: Tensor | None = None,
    fill_value: Any = None,
    num_nodes: int | None = None,
) -> Any:
    op, padding = "add_remaining_self_loops", _padding_for(edge_index)
    if padding is None:
        return utils.add_remaining_self_loops(edge_index, edge_attr, fill_value, num_nodes)
    nodes = edges.nodes_of(padding, op, edge_index, num_nodes)
    real = edges.real_edges(padding, edge_index, (nodes, nodes))
    is_loop = real & (edge_index[0] == edge_index[1])
    mask = torch.cat([real & ~is_loop, nodes])
    if edge_attr is not None:
        edge_attr = utils.add_self_loops(edge_index, edge_attr, fill_value, nodes.shape[0])[1]
        # A node that had loops keeps the last one's attributes.
        slots, count = torch.arange(mask.shape[0], device=mask.device), real.shape[0]
        own = slots[:count].masked_fill(~is_loop, -1)
        last = own.new_full(nodes.shape, -1).scatter_reduce(0, edge_index[0].long(), own, "amax")
        rows = torch.cat([slots[:count], torch.where(last < 0, slots[count:], last)])
        edge_attr = _with_ones(edge_attr.index_select(0, rows), mask)
    moved = _moved(op, edge_index, ~is_loop, (nodes, nodes))
    result = utils.add_self_loops(moved, num_nodes=nodes.shape[0])[0]
    edges.add_edges(padding, op, result, mask, (nodes, nodes), edge_index)
    return result, edge_attr


def _dropout(
    padding: Padding, op: str, given: _Edges, p: float, force_undirected: bool
) -> tuple[Tensor, Tensor | None, Tensor]:
    edge_index, edge_attr = given
    ends = edges.ends_of(padding, op, edge_index)
    if ends[0] is not ends[1] and (force_undirected or padding.level_of_edges(edge_index) is None):
        edges.nodes_of(padding, op, edge_index)
    is_kept = torch.rand(edge_index.shape[1], device=edge_index.device) >= p
    if force_undirected:
        is_kept = (is_kept & (edge_index[0] <= edge_index[1])).repeat(2)
        edge_index = torch.cat([edge_index, edge_index.flip(0)], dim=1)
        edge_attr = None if edge_attr is None else torch.cat([edge_attr, edge_attr])
    return _filtered(padding, op, (edge_index, edge_attr), is_kept, ends, is_random=True)


def dropout_edge(
    edge_index: Tensor, p: float = 0.5, force_undirected: bool = False, training: bool = True
) -> Any:
    padding = _padding_for(edge_index)
    if padding is None or not training or not 0 < p <= 1:
        return utils.dropout_edge(edge_index, p, force_undirected, training)
    result, _, mask = _dropout(padding, "dropout_edge", (edge_index, None), p, force_undirected)
    # As in PyG, undirected edges come with their rows in the input instead of a mask.
    rows = torch.arange(edge_index.shape[1], device=mask.device)
    return result, rows.repeat(2) if force_undirected else mask


def dropout_adj(
    edge_index: Tensor,
    edge_attr: Tensor | None = None,
    p: float = 0.5,
    force_undirected: bool = False,
    num_nodes: int | None = None,
    training: bool = True,
) -> Any:
    padding = _padding_for(edge_index)
    if padding is None or not 0 <= p <= 1:
        return utils.dropout_adj(edge_index, edge_attr, p, force_undirected, num_nodes, training)
    if not training or p == 0:
        return edge_index, edge_attr
    return _dropout(padding, "dropout_adj", (edge_index, edge_attr), p, force_undirected)[:2]
