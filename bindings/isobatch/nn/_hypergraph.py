"""Convolution from nodes to hyperedges and back."""

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric.experimental import is_experimental_mode_enabled
from torch_geometric.utils import softmax

from isobatch._masks.padding import current
from isobatch.nn import _loops, _propagation, _rows
from isobatch.nn._attention import sum_by_head
from isobatch.nn._reduce import scatter


class HypergraphConv(pyg.HypergraphConv):
    """PyG's `HypergraphConv`. Its shapes are static if `num_edges`, `hyperedge_weight` or
    `hyperedge_attr` tells the number of hyperedges, and always in a static model."""

    __init__ = _propagation.with_native_aggregation(pyg.HypergraphConv)

    def forward(
        self,
        x: Tensor,
        hyperedge_index: Tensor,
        hyperedge_weight: Tensor | None = None,
        hyperedge_attr: Tensor | None = None,
        num_edges: int | None = None,
    ) -> Tensor:
        node, edge = _rows.ends_of("HypergraphConv", hyperedge_index, "source_to_target")
        nodes = x.shape[0]
        edges = (
            self._count(x, edge, hyperedge_weight, hyperedge_attr)
            if num_edges is None
            else num_edges
        )
        x = self.lin(x).unflatten(1, (self.heads, self.out_channels))
        alpha = (
            self._attention(x, node, edge, hyperedge_attr, edges) if self.use_attention else None
        )

        ones = torch.ones_like(node, dtype=torch.promote_types(x.dtype, torch.float32))
        # As in PyG, the weights enter the nodes' degrees only.
        weights = ones if hyperedge_weight is None else hyperedge_weight.index_select(0, edge)
        by_node = _loops.power_or_zero(scatter(weights.to(ones.dtype), node, 0, nodes), -1).to(
            x.dtype
        )
        by_edge = _loops.power_or_zero(scatter(ones, edge, 0, edges), -1).to(x.dtype)
        out = self._send(self._send(x, node, edge, by_edge, alpha), edge, node, by_node, alpha)
        out = out.flatten(1) if self.concat else out.mean(1)
        return out if self.bias is None else out + self.bias

    def _count(self, x: Tensor, edge: Tensor, weight: Tensor | None, attr: Tensor | None) -> int:
        for rows in (weight, attr):
            if rows is not None:
                return rows.shape[0]
        if current(self) is None:
            if is_experimental_mode_enabled("disable_dynamic_shapes"):
                raise ValueError("HypergraphConv: dynamic shapes are disabled, so pass 'num_edges'")
            return _rows.count_of(edge)
        # Batches number hyperedges in a row, or by PyG's default offsets, which are the nodes'.
        return x.shape[0] + edge.shape[0]

    def _attention(
        self, x: Tensor, node: Tensor, edge: Tensor, attr: Tensor | None, edges: int
    ) -> Tensor:
        if attr is None:
            raise ValueError("HypergraphConv: attention needs hyperedge_attr")
        for_nodes, for_edges = self.att.chunk(2, dim=-1)
        scores = (x * for_nodes).sum(-1).index_select(0, node)
        scores = scores + (self.lin(attr).unflatten(1, x.shape[1:]) * for_edges).sum(
            -1
        ).index_select(0, edge)
        index, count = (edge, edges) if self.attention_mode == "node" else (node, x.shape[0])
        alpha = softmax(
            functional.leaky_relu(scores, self.negative_slope), index.long(), num_nodes=count
        )
        return functional.dropout(alpha, self.dropout, self.training)

    def _send(
        self, x: Tensor, source: Tensor, target: Tensor, norm: Tensor, alpha: Tensor | None
    ) -> Tensor:
        reduce = _propagation.fusable_reduction(self, source)
        if reduce is None or type(self).message is not pyg.HypergraphConv.message:
            pairs, size = torch.stack([source, target]), (x.shape[0], norm.shape[0])
            return self.propagate(pairs, x=x, norm=(None, norm), alpha=alpha, size=size)
        weight = norm.index_select(0, target)[:, None]
        return sum_by_head(
            x, source, target, weight if alpha is None else weight * alpha, norm.shape[0], reduce
        )
