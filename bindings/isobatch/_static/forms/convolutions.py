"""Fused forms of PyG's convolutions. Those of `isobatch.nn` hold their own."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from isobatch._ops.graph_attention import graph_attention
from isobatch._ops.propagate import propagate
from isobatch.nn import _fusion
from isobatch.nn._attention import attention_around, dropout_factors
from isobatch.nn._propagation import Neighborhood, has_edge_rows, has_method_of, neighborhood_of


def _around(layer: Any, stock: type, x: Any, edge_index: Any, size: Any) -> Neighborhood | None:
    is_stock = has_method_of(layer, stock, "message")
    return neighborhood_of(layer, x, edge_index, size) if is_stock else None


def _gin_around(layer: Any, stock: type, x: Any, edge_index: Any, size: Any) -> Neighborhood | None:
    around, eps = _around(layer, stock, x, edge_index, size), layer.eps
    if around is None or around.targets is not around.sources:
        return None
    is_usual = isinstance(eps, Tensor) and eps.shape == (1,) and eps.dtype == around.sources.dtype
    return around if is_usual else None


def _through_nn(
    layer: Any, relu: bool, around: Neighborhood, edge_index: Tensor, edge_attr: Tensor | None
) -> Tensor:
    graph = edge_index, around.num_targets, around.reduce, False
    out = propagate(around.sources, layer.eps, edge_attr, None, *graph)[0]
    return _fusion.run_steps([_fusion.Step(layer.nn)], relu, out)


def gin(layer: Any, relu: bool, x: Any, edge_index: Any, size: Any = None) -> Tensor | None:
    around = _gin_around(layer, pyg.GINConv, x, edge_index, size)
    return None if around is None else _through_nn(layer, relu, around, edge_index, None)


def gine(
    layer: Any, relu: bool, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None
) -> Tensor | None:
    around, lin = _gin_around(layer, pyg.GINEConv, x, edge_index, size), layer.lin
    if around is None or not _fusion.is_like(edge_attr, around.sources):
        return None
    if lin is not None:
        if not _fusion.is_linear(lin):
            return None
        edge_attr = _fusion.call(lin, edge_attr)
    if not has_edge_rows(edge_attr, around.sources, edge_index):
        return None
    return _through_nn(layer, relu, around, edge_index, edge_attr)


def _with_root(
    around: Neighborhood, edge_index: Tensor, lin: Any, lin_root: Any, relu: bool
) -> Tensor | None:
    """`lin` of the neighbours' sum or mean, plus any `lin_root` of the node itself."""
    root = None if lin_root is None else around.targets
    if not _fusion.is_linear(lin):
        return None
    if root is not None and not (_fusion.is_linear(lin_root) and lin_root.bias is None):
        return None
    graph = edge_index, around.num_targets, around.reduce, False
    out = propagate(around.sources, None, None, None, *graph)[0]
    root_weight = None if root is None else lin_root.weight
    return _fusion.linear(out, lin.weight, lin.bias, relu, root, root_weight)


def sage(layer: Any, relu: bool, x: Any, edge_index: Any, size: Any = None) -> Tensor | None:
    around = _around(layer, pyg.SAGEConv, x, edge_index, size)
    if around is None or layer.project or layer.normalize:
        return None
    lin_root = layer.lin_r if layer.root_weight else None
    return _with_root(around, edge_index, layer.lin_l, lin_root, relu)


def graph_conv(
    layer: Any, relu: bool, x: Any, edge_index: Any, edge_weight: Any = None, size: Any = None
) -> Tensor | None:
    around = _around(layer, pyg.GraphConv, x, edge_index, size)
    if around is None or edge_weight is not None:
        return None
    return _with_root(around, edge_index, layer.lin_rel, layer.lin_root, relu)


def transformer(
    layer: Any,
    relu: bool,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    return_attention_weights: bool | None = None,
) -> Tensor | None:
    around, lin_edge = attention_around(layer, pyg.TransformerConv, x, edge_index), layer.lin_edge
    if around is None or return_attention_weights is not None:
        return None
    sources, targets = around.sources, around.targets
    assert targets is not None
    if edge_attr is not None if lin_edge is None else not _fusion.is_like(edge_attr, sources):
        return None
    queries = _fusion.call(layer.lin_query, targets)
    keys = _fusion.call(layer.lin_key, sources)
    values = _fusion.call(layer.lin_value, sources)
    terms = None if lin_edge is None else _fusion.call(lin_edge, edge_attr)
    kept = dropout_factors(layer, values, edge_index.shape[-1])
    graph = edge_index, around.num_targets, layer.heads, "transformer", False, 0.0, False
    out = graph_attention(values, queries, keys, terms, None, None, None, kept, *graph)
    out = out if layer.concat else out.unflatten(1, (layer.heads, -1)).mean(1)
    if layer.root_weight:
        skip = _fusion.call(layer.lin_skip, targets)
        if layer.lin_beta is None:
            out = out + skip
        else:
            out = out.lerp(skip, layer.lin_beta(torch.cat([out, skip, out - skip], 1)).sigmoid())
    return out.relu() if relu else out  # type: ignore[no-any-return]
