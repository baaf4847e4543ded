"""The two steps of `TopKPooling` and `SAGPooling`: selecting nodes, and keeping their edges."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.pool.connect import filter_edges as pyg_connect
from torch_geometric.nn.pool.select import topk as pyg_select

from isobatch._compat.dispatch import assert_async
from isobatch._masks import edges
from isobatch._masks.padding import Level, current
from isobatch._ops import segments
from isobatch._ops.points import most_samples
from isobatch.nn import _slots
from isobatch.nn._reduce import scatter


def _compacted(values: Tensor, is_kept: Tensor, slots: int, filler: int) -> tuple[Tensor, Tensor]:
    """`values[is_kept]`, then `filler` up to `slots`, and the mask of the former."""
    places = torch.where(is_kept, is_kept.long().cumsum(0) - 1, slots)
    result = values.new_full((slots + 1,), filler).scatter(0, places, values)[:slots]
    return result, segments.positions(slots, values) < is_kept.sum()


def _best(score: Tensor, graph: Tensor, graphs: int, ratio: float) -> tuple[Tensor, Tensor]:
    """The nodes by graph and by falling score, and which of them are among their graph's best."""
    keys = (-score).masked_fill(score != score, -torch.inf)
    order = segments.grouped(segments.stable_order(keys[:, None], 0), graph)[:, 0]
    sizes = segments.sizes_of(graph, graphs)
    quota = (ratio * sizes.to(score.dtype)).ceil().long() if ratio < 1 else int(ratio)
    ends, graph = sizes.cumsum(0) - sizes + quota, graph[order]
    return order, (segments.positions(order.shape[0], order) < ends[graph]) & (graph < graphs)


def topk(
    x: Tensor, ratio: Any, batch: Tensor, min_score: float | None = None, tol: float = 1e-7
) -> Any:
    """The selected nodes, in as many slots as a batch could need. The rest name a padding node."""
    op, padding = "topk", current()
    if padding is None or (ratio is None and min_score is None):
        return pyg_select.topk(x, ratio, batch, min_score, tol)
    score, graphs, rows = x.detach().view(-1), padding.num_graphs, batch.shape[0]
    real, width = _slots.real_rows(padding, op, score, batch), padding.width_of(batch)
    assert_async(~real[-1], f"{op}: dropped nodes need a padding node, but the batch has none")
    graph = torch.where(real, batch, graphs).long()
    if min_score is not None:
        least = (scatter(score, graph, 0, graphs + 1, "max") - tol).clamp(max=min_score)
        order, is_kept, most = segments.positions(rows, x), real & (score > least[graph]), rows
    else:
        order, is_kept = _best(score, graph, graphs, float(ratio))
        if ratio >= 1:
            most, width = min(rows, int(ratio) * graphs), min(width, int(ratio))
        else:
            # PyG rounds each graph's share in the dtype of the scores.
            ratio = ratio * (1 + 2 * torch.finfo(score.dtype).eps)
            most, width = most_samples(rows, ratio, graphs + 1), most_samples(width, ratio)
    index, used = _compacted(order, is_kept, _slots.distinct_size(padding, most + 1), rows - 1)
    padding.add(Level("node", None, used, graphs=padding.graphs_mask, width=width))
    return index


def filter_adj(
    edge_index: Tensor,
    edge_attr: Tensor | None,
    node_index: Tensor,
    cluster_index: Tensor | None = None,
    num_nodes: int | None = None,
) -> Any:
    """The edges between selected nodes come first, and the other slots join padding nodes."""
    op, padding = "filter_adj", current()
    if padding is None:
        return pyg_connect.filter_adj(edge_index, edge_attr, node_index, cluster_index, num_nodes)
    nodes = _slots.real_rows(padding, op, node_index, None)
    count = edges.nodes_of(padding, op, edge_index).shape[0] if num_nodes is None else num_nodes
    numbers = segments.positions(nodes.shape[0], nodes) if cluster_index is None else cluster_index
    table = numbers.new_full((count + 1,), -1)
    ends = table.scatter(0, torch.where(nodes, node_index, count), numbers)[edge_index]
    rows = segments.positions(ends.shape[1], ends)
    slots = _slots.distinct_size(padding, ends.shape[1])
    rows, used = _compacted(rows, (ends[0] >= 0) & (ends[1] >= 0), slots, 0)
    result = _slots.onto_padding(op, ends.index_select(1, rows), used, nodes)
    padding.add(Level("edge", None, used, edge_index=result, ends=(nodes, nodes)))
    return result, None if edge_attr is None else edge_attr.index_select(0, rows)
