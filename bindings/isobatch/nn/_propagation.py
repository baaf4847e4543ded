"""Decides when a layer may skip `MessagePassing.propagate` for a fused operator."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.nn import aggr as pyg

from isobatch.nn import aggr

_REDUCTIONS = {
    getattr(module, f"{name.title()}Aggregation"): name
    for module in (pyg, aggr)
    for name in ("sum", "mean", "min", "max")
}


def fusable_reduction(layer: MessagePassing, edge_index: Any) -> str | None:
    """The layer's plain reduction, if nothing needs to see its messages."""
    is_observed = (
        layer.explain
        or layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
    )
    if is_observed or not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        return None
    return _REDUCTIONS.get(type(layer.aggr_module))


def count_targets(
    layer: MessagePassing, edge_index: Tensor, size: Any, sources: Tensor, targets: Tensor | None
) -> int:
    """The rows that `propagate` would return."""
    if isinstance(edge_index, EdgeIndex):
        size = edge_index.sparse_size()
    stated = (None, None) if size is None else size
    if layer.flow != "source_to_target":
        stated = stated[::-1]
    for count, x in zip(stated, (sources, targets), strict=True):
        if count is not None and x is not None and count != x.shape[layer.node_dim]:
            raise ValueError(
                f"{type(layer).__name__}: size says {count} nodes, but x has {x.shape[layer.node_dim]}"
            )
    if targets is not None:
        return targets.shape[layer.node_dim]
    return sources.shape[layer.node_dim] if stated[1] is None else stated[1]
