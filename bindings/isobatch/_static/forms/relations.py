"""Layers that treat each relation's edges on their own.

PyG selects one relation's edges after another. Here each pair of a target and a relation is a
segment, so one pass over all edges serves.
"""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric import utils

from isobatch._compat.message_passing import copy_attention_weights
from isobatch._compat.rebind import Rebinder
from isobatch._masks.padding import current, mask_for
from isobatch._ops.graph_attention import graph_attention
from isobatch._ops.segments import positions, with_extra_row
from isobatch.nn import _fusion, _propagation, _rows, scatter, softmax
from isobatch.nn._attention import attention_around, dropout_factors
from isobatch.nn._loops import is_edge_list


def _by_relation(
    layer: Any, edge_index: Tensor, edge_type: Tensor, counts: tuple[int, int], splits_sources: bool
) -> tuple[Tensor, tuple[int, int]]:
    """The `edge_index` and `size` of a graph with a copy of each target for each relation.

    An edge of no relation, as padding may be, leads to one more target.
    """
    source, target = _rows.ends_of(type(layer).__name__, edge_index, layer.flow)
    relations, edge_type = layer.num_relations, edge_type.long()
    is_valid = (edge_type >= 0) & (edge_type < relations)
    sizes = (counts[0] * relations if splits_sources else counts[0], counts[1] * relations + 1)
    source = source * relations + edge_type * is_valid if splits_sources else source.long()
    target = torch.where(is_valid, target * relations + edge_type, sizes[1] - 1)
    if layer.flow == "source_to_target":
        return torch.stack([source, target]), sizes
    return torch.stack([target, source]), (sizes[1], sizes[0])


class RGCNConv(pyg.RGCNConv):
    """Aggregates by target and relation, and then needs one product for all relations."""

    def forward(self, x: Any, edge_index: Any, edge_type: Tensor | None = None) -> Any:
        if edge_type is None or not is_edge_list(edge_index):
            return super().forward(x, edge_index, edge_type)
        sources = x[0] if isinstance(x, tuple) else x
        sources = positions(self.in_channels_l, self.weight) if sources is None else sources
        targets = x[1] if isinstance(x, tuple) else sources
        weight, is_embedding = self.weight, not targets.is_floating_point()
        if is_embedding and self.num_blocks is not None:
            raise ValueError("RGCNConv: num_blocks needs floating-point features")
        if self.num_bases is not None:
            weight = torch.tensordot(self.comp, weight, dims=1)

        counts = sources.shape[0], targets.shape[0]
        edges, size = _by_relation(self, edge_index, edge_type, counts, is_embedding)
        sent = weight.transpose(0, 1)[sources].flatten(0, 1) if is_embedding else sources
        out = None
        if type(self).message is pyg.RGCNConv.message:
            out = _propagation.propagate_plainly(self, edges, size, sent, None)
        if out is None:
            out = self.propagate(edges, x=sent, edge_type_ptr=None, size=size)
        out = out[:-1].unflatten(0, (counts[1], self.num_relations))

        if is_embedding:
            out = out.sum(1)
        elif self.num_blocks is None:
            out = out.flatten(1) @ weight.flatten(0, 1)
        else:
            out = torch.einsum("nrbi,rbio->nbo", out.unflatten(2, (self.num_blocks, -1)), weight)
        out = out.flatten(1)
        if self.root is not None:
            out = out + (self.root[targets] if is_embedding else targets @ self.root)
        return out if self.bias is None else out + self.bias


class FiLMConv(pyg.FiLMConv):
    """Gives each source and target a row for each relation."""

    def forward(self, x: Any, edge_index: Any, edge_type: Tensor | None = None) -> Any:
        is_plain = self.num_relations <= 1 or edge_type is None or not is_edge_list(edge_index)
        if is_plain or current(self) is None:
            return super().forward(x, edge_index, edge_type)
        assert edge_type is not None
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        shift, scale = self.film_skip(targets).chunk(2, dim=-1)
        own = scale * self.lin_skip(targets) + shift
        sent = torch.stack([lin(sources) for lin in self.lins], dim=1).flatten(0, 1)
        films = torch.stack([film(targets) for film in self.films], dim=1).flatten(0, 1)
        shift, scale = with_extra_row(films, 0).chunk(2, dim=-1)
        counts = sources.shape[0], targets.shape[0]
        edges, size = _by_relation(self, edge_index, edge_type, counts, True)
        out = self.propagate(edges, x=sent, beta=shift, gamma=scale, size=size)
        out = out[:-1].unflatten(0, (counts[1], self.num_relations)).sum(1)
        return out + (own if self.act is None else self.act(own))


def _softmax_by_relation(alpha: Tensor, index: Tensor, ptr: tuple[Tensor, int], size: int) -> Any:
    edge_type, relations = ptr
    return softmax(alpha, index * relations + edge_type, None, size * relations)


_rgat_message = Rebinder({utils.softmax: _softmax_by_relation, utils.scatter: scatter})(
    pyg.RGATConv.message
)


class _AcrossRelations:
    """Stands for an `RGATConv`, so that its `message` takes one softmax over all edges."""

    attention_mechanism = "across-relation"

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layer, name)


class RGATConv(pyg.RGATConv):
    """Attention within a relation is a softmax by target and relation."""

    def message(
        self,
        x_i: Tensor,
        x_j: Tensor,
        edge_type: Tensor,
        edge_attr: Any,
        index: Tensor,
        ptr: Any,
        size_i: Any,
    ) -> Any:
        if self.attention_mechanism != "within-relation" or current(self) is None:
            return super().message(x_i, x_j, edge_type, edge_attr, index, ptr, size_i)
        stand_in, by_relation = _AcrossRelations(self), (edge_type, self.num_relations)
        out = _rgat_message(stand_in, x_i, x_j, edge_type, edge_attr, index, by_relation, size_i)
        copy_attention_weights(stand_in, self)
        return out


def _ungrouped(results: list[Tensor], *_: Any) -> tuple[list[Tensor], None]:
    return results, None


_han_by_edge_type = Rebinder({"group": _ungrouped})(pyg.HANConv.forward)


def _han_natively(layer: Any, x_dict: Any, edge_index_dict: Any) -> dict[str, list[Tensor]] | None:
    """Each edge type attends as a `GATConv` without loops does. None if one cannot be fused."""
    for (source, _, target), edge_index in edge_index_dict.items():
        pair = x_dict[source], x_dict[target]
        if attention_around(layer, pyg.HANConv, pair, edge_index) is None:
            return None
    rows = {
        name: _fusion.call(layer.proj[name], x) if _fusion.can_fuse(x) else layer.proj[name](x)
        for name, x in x_dict.items()
    }
    results: dict[str, list[Tensor]] = {name: [] for name in rows}
    for edge_type, edge_index in edge_index_dict.items():
        key, values, queries = "__".join(edge_type), rows[edge_type[0]], rows[edge_type[-1]]
        vectors = layer.lin_src[key], layer.lin_dst[key]
        kept = dropout_factors(layer, values, edge_index.shape[-1])
        graph = edge_index, queries.shape[0], layer.heads, "gat", False, float(layer.negative_slope)
        out = graph_attention(values, queries, None, None, *vectors, None, kept, *graph, True)
        results[edge_type[-1]].append(out)
    return results


class HANConv(pyg.HANConv):
    """Weighs each node type's edge types by a mean over its real nodes."""

    def forward(
        self, x_dict: Any, edge_index_dict: Any, return_semantic_attention_weights: bool = False
    ) -> Any:
        padding = current(self)
        if padding is None:
            return super().forward(x_dict, edge_index_dict, return_semantic_attention_weights)
        outs: dict[str, Tensor | None] = {}
        weights: dict[str, Tensor | None] = {}
        by_type = _han_natively(self, x_dict, edge_index_dict)
        by_type = by_type or _han_by_edge_type(self, x_dict, edge_index_dict)
        for node_type, results in by_type.items():
            outs[node_type] = weights[node_type] = None
            if len(results) == 0:
                continue
            stacked, rows = torch.stack(results), results[0].shape[0]
            own = [level.mask for level in padding.levels if level.type == node_type]
            own = [mask for mask in own if mask.shape[0] == rows]
            real = own[0] if own else mask_for(self, rows)
            real = torch.ones_like(stacked[0, :, 0], dtype=torch.bool) if real is None else real
            keys = self.k_lin(stacked).tanh()
            scores = (keys @ self.q.flatten()).masked_fill(~real, 0)
            shares = (scores.sum(1) / real.sum().clamp(min=1)).softmax(0)
            outs[node_type], weights[node_type] = torch.tensordot(shares, stacked, dims=1), shares
        return (outs, weights) if return_semantic_attention_weights else outs
