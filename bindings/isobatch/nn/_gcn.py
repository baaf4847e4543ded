"""Convolutions that weigh each edge by the degrees of its nodes."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from isobatch._ops.propagate import propagate
from isobatch.nn import _fusion, _loops, _propagation, _rows
from isobatch.nn._reduce import scatter

_PLAIN_MESSAGES = (pyg.GCNConv.message, pyg.ClusterGCNConv.message)


def _spread(
    layer: Any, x: Tensor, edge_index: Tensor, weight: Tensor | None, loop_weight: Tensor | None
) -> Tensor:
    """Passes weighted messages. With `loop_weight`, the graph's own loops must weigh 0."""
    out = None
    is_sum = _propagation.fusable_reduction(layer, edge_index) == "sum"
    if type(layer).message in _PLAIN_MESSAGES and (loop_weight is None or is_sum):
        out = _propagation.propagate_plainly(layer, edge_index, None, x, weight)
    if out is not None:
        return out if loop_weight is None else out.addcmul(loop_weight[:, None], x)
    if loop_weight is None or weight is None:
        return layer.propagate(edge_index, x=x, edge_weight=weight)
    nodes = x.shape[layer.node_dim]
    extended: Tensor = layer.propagate(
        _loops.with_loops(edge_index, nodes, (nodes, nodes)),
        x=_loops.with_extra_node(x, layer.node_dim),
        edge_weight=torch.cat([weight, loop_weight]),
    )
    return extended.narrow(layer.node_dim, 0, nodes)


class GCNConv(pyg.GCNConv):
    """PyG's `GCNConv` at a fixed shape. `cached` has no effect: the weights are never stale."""

    # PyG reads this signature.
    # propagate_type: (x: Tensor, edge_weight: OptTensor)

    __init__ = _propagation.with_native_aggregation(pyg.GCNConv)

    def _forward_fused(
        self, relu: bool, x: Any, edge_index: Any, edge_weight: Tensor | None = None
    ) -> Tensor | None:
        is_plain = edge_weight is None and type(self).message is pyg.GCNConv.message
        if not (is_plain and isinstance(x, Tensor) and _fusion.is_linear(self.lin)):
            return None
        around = _propagation.neighborhood_of(self, x, edge_index, None)
        if around is None or around.reduce != "sum":
            return None
        how = ("symmetric", self.add_self_loops) if self.normalize else ("sum", False)
        graph, weight = (None, None, None, edge_index, around.num_targets, *how), self.lin.weight
        # The sum and the product commute, and the sum is cheaper over the narrower rows.
        if weight.shape[1] <= weight.shape[0] and self.lin.bias is None:
            return _fusion.linear(propagate(x, *graph)[0], weight, self.bias, relu)
        out = propagate(_fusion.linear(x, weight, self.lin.bias), *graph)[0]
        out = out if self.bias is None else out + self.bias
        return out.relu() if relu else out

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        out = _fusion.attempt(GCNConv._forward_fused, self, False, x, edge_index, edge_weight)
        if out is not None:
            return out
        if not isinstance(x, Tensor) or not _loops.is_edge_list(edge_index):
            return super().forward(x, edge_index, edge_weight)
        x, loop_weight = self.lin(x), None
        if self.normalize:
            edge_weight, loop_weight = self._normalise(x, edge_index, edge_weight)
        out = _spread(self, x, edge_index, edge_weight, loop_weight)
        return out if self.bias is None else out + self.bias

    _static_fusion = forward, _forward_fused

    def _normalise(
        self, x: Tensor, edge_index: Tensor, given: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        nodes, dtype = x.shape[self.node_dim], torch.promote_types(x.dtype, torch.float32)
        source, target = _rows.ends_of("GCNConv", edge_index, self.flow)
        weight = (
            torch.ones_like(source, dtype=dtype) if given is None else given.flatten().to(dtype)
        )
        loop_weight = None
        if self.add_self_loops:
            is_loop = source == target
            # As in PyG, `improved` applies only to weighted graphs.
            loop_weight = weight.new_full((nodes,), 2 if self.improved and given is not None else 1)
            if given is not None and len(weight) > 0:
                loop_weight = _last_loop_weights(weight, target, is_loop, loop_weight)
            weight = weight.masked_fill(is_loop, 0)
        degree = scatter(weight, target, 0, nodes)
        scale = _loops.power_or_zero(degree if loop_weight is None else degree + loop_weight, -0.5)
        weight = (scale.index_select(0, source) * weight * scale.index_select(0, target)).to(
            x.dtype
        )
        return weight, None if loop_weight is None else (scale * loop_weight * scale).to(x.dtype)


def _last_loop_weights(weight: Tensor, node: Tensor, is_loop: Tensor, default: Tensor) -> Tensor:
    edges = torch.arange(len(weight), device=weight.device).masked_fill(~is_loop, -1)
    last = edges.new_full(default.shape, -1).scatter_reduce(0, node.long(), edges, "amax")
    return torch.where(last >= 0, weight[last.clamp(min=0)], default)


class ClusterGCNConv(pyg.ClusterGCNConv):
    """PyG's `ClusterGCNConv` at a fixed shape."""

    # PyG reads this signature.
    # propagate_type: (x: Tensor, edge_weight: OptTensor)

    __init__ = _propagation.with_native_aggregation(pyg.ClusterGCNConv)

    def forward(self, x: Tensor, edge_index: Any) -> Tensor:
        if not _loops.is_edge_list(edge_index):
            return super().forward(x, edge_index)
        row, column = _rows.ends_of("ClusterGCNConv", edge_index, "source_to_target")
        is_loop = row == column
        # PyG computes the weights in the default dtype, whatever that of x.
        counts = (~is_loop if self.add_self_loops else torch.ones_like(is_loop)).to(
            torch.get_default_dtype()
        )
        degree = scatter(counts, column, 0, x.shape[self.node_dim])
        share = 1 / (degree + 1 if self.add_self_loops else degree.clamp(min=1))
        own_share = share + self.diag_lambda * share
        weight = torch.where(is_loop, own_share[column], share[column]) * counts
        loop_weight = own_share.to(x.dtype) if self.add_self_loops else None
        out = _spread(self, x, edge_index, weight.to(x.dtype), loop_weight)
        return self.lin_out(out) + self.lin_root(x)
