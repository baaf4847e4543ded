"""Graph attention, with its self-loops at a fixed shape."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg

from isobatch._masks.padding import current
from isobatch._ops.graph_attention import graph_attention
from isobatch.nn import _fusion, _loops, _propagation
from isobatch.nn._reduce import gather_reduce, scatter

_PLAIN_MESSAGES = (pyg.GATConv.message, pyg.GATv2Conv.message)
Pair = tuple[Tensor, Any]


def sum_by_head(
    x: Tensor, source: Tensor, target: Tensor, weight: Tensor, count: int, reduce: str = "sum"
) -> Tensor:
    """Reduces `weight[e, h] * x[source[e], h]` by target, as a graph with a node for each head."""
    heads, channels = x.shape[1:]
    edges = torch.stack([source, target])[:, :, None] * heads + torch.arange(heads, device=x.device)
    out = gather_reduce(
        x.flatten(0, 1), edges.flatten(1), weight.flatten(), reduce=reduce, dim_size=count * heads
    )
    return out.view(count, heads, channels)


class _Graph(NamedTuple):
    """The edges that a layer attends over, with an extra node on each side if it added loops."""

    edge_index: Tensor
    edge_attr: Tensor | None
    size: tuple[int, int] | None
    has_extra_nodes: bool

    def extend(self, pair: Pair) -> Pair:
        if not self.has_extra_nodes:
            return pair
        first = _loops.with_extra_node(pair[0])
        if pair[1] is None or pair[1] is pair[0]:
            return first, None if pair[1] is None else first
        return first, _loops.with_extra_node(pair[1])


def _graph(layer: Any, x: Pair, edge_index: Tensor, edge_attr: Tensor | None, size: Any) -> _Graph:
    if not layer.add_self_loops:
        return _Graph(edge_index, edge_attr, size, False)
    sources = x[0].shape[0]
    sizes = (sources, sources if x[1] is None else x[1].shape[0]) if size is None else size
    loops = min(sizes[0], sizes[1])
    edges = _loops.with_loops(edge_index, loops, sizes)
    if edge_attr is not None:
        fill, shape = layer.fill_value, (loops, *edge_attr.shape[1:])
        if isinstance(fill, str):
            added = scatter(edge_attr, edges[1, : edge_index.shape[1]], 0, sizes[1] + 1, fill)[
                :loops
            ]
        elif isinstance(fill, Tensor):
            added = fill.to(edge_attr).expand(shape)
        else:
            added = edge_attr.new_full(shape, 1 if fill is None else fill)
        edge_attr = torch.cat([edge_attr, added])
    return _Graph(edges, edge_attr, (sizes[0] + 1, sizes[1] + 1), True)


def _attend(layer: Any, graph: _Graph, x: Pair, alpha: Tensor, residual: Tensor | None) -> Tensor:
    edges = graph.edge_index
    reduce = _propagation.fusable_reduction(layer, edges, x)
    if reduce is not None and type(layer).message in _PLAIN_MESSAGES:
        sources, count = _propagation.sources_and_count(layer, edges, graph.size, x)
        first = 0 if layer.flow == "source_to_target" else 1
        out = sum_by_head(sources, edges[first], edges[1 - first], alpha, count, reduce)
    else:
        out = layer.propagate(edges, x=x, alpha=alpha, size=graph.size)
    return _finish(layer, out[:-1] if graph.has_extra_nodes else out, residual)


def _finish(layer: Any, out: Tensor, residual: Tensor | None) -> Tensor:
    out = out.flatten(1) if layer.concat else out.mean(1)
    out = out if residual is None else out + residual
    return out if layer.bias is None else out + layer.bias


def _weights(graph: _Graph, edge_index: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor]:
    if not graph.has_extra_nodes:
        return edge_index, alpha
    assert graph.size is not None
    is_moved = graph.edge_index[0] == graph.size[0] - 1
    if current() is None:
        return graph.edge_index[:, ~is_moved], alpha[~is_moved]
    edges = torch.cat([edge_index, graph.edge_index[:, edge_index.shape[1] :]], dim=1)
    return edges, alpha.masked_fill(is_moved[:, None], 0)


def _sides(layer: Any, x: Any) -> Pair:
    pair = (x, x) if isinstance(x, Tensor) else (x[0], x[1])
    if pair[0].dim() != 2:
        raise ValueError(
            f"{type(layer).__name__}: x must be [nodes, channels], not {list(pair[0].shape)}"
        )
    return pair


def _project(layer: Any, x: Pair, first: Any, second: Any) -> Pair:
    heads = (layer.heads, layer.out_channels)
    sources = first(x[0]).unflatten(1, heads)
    if x[1] is None or (x[1] is x[0] and second is first):
        return sources, None if x[1] is None else sources
    return sources, second(x[1]).unflatten(1, heads)


def _residual(layer: Any, x: Pair) -> Tensor | None:
    return None if layer.res is None or x[1] is None else layer.res(x[1])


def attention_around(
    layer: Any, stock: type, x: Any, edge_index: Any, size: Any = None
) -> _propagation.Neighborhood | None:
    """None unless the layer attends as the `stock` class does, and can be fused."""
    names = ("message", "edge_update")
    if not all([_propagation.has_method_of(layer, stock, name) for name in names]):  # noqa: C419
        return None
    around = _propagation.neighborhood_of(layer, x, edge_index, size)
    is_usual = around is not None and around.reduce == "sum" and around.targets is not None
    return around if is_usual else None


def dropout_factors(layer: Any, like: Tensor, slots: int) -> Tensor | None:
    """They are drawn as dropout on the weights themselves would draw them."""
    if not layer.training or layer.dropout == 0:
        return None
    return functional.dropout(like.new_ones(slots, layer.heads), layer.dropout)


def _attend_natively(
    layer: Any, relu: bool, x: Pair, lins: Pair, edge_index: Tensor, edge_attr: Tensor | None
) -> Tensor:
    is_gat = isinstance(layer, pyg.GATConv)
    values = _fusion.call(lins[0], x[0])
    queries = None if x[1] is x[0] and lins[1] is lins[0] else _fusion.call(lins[1], x[1])
    loops = min(x[0].shape[0], x[1].shape[0]) if layer.add_self_loops else 0
    terms = None
    if edge_attr is not None:
        features: Any = _graph(layer, x, edge_index, edge_attr, None).edge_attr
        terms = layer.lin_edge(features[:, None] if features.dim() == 1 else features)
        if is_gat:
            terms = (terms.unflatten(1, (layer.heads, -1)) * layer.att_edge).sum(-1)
    is_last_step = layer.concat and layer.res is None
    out: Tensor = graph_attention(
        values,
        queries,
        None,
        terms,
        *((layer.att_src, layer.att_dst) if is_gat else (layer.att, None)),
        layer.bias if is_last_step else None,
        dropout_factors(layer, values, edge_index.shape[-1] + loops),
        edge_index,
        x[1].shape[0],
        layer.heads,
        "gat" if is_gat else "gatv2",
        bool(layer.add_self_loops),
        float(layer.negative_slope),
        relu and is_last_step,
    )
    if is_last_step:
        return out
    out = _finish(layer, out.unflatten(1, (layer.heads, -1)), _residual(layer, x))
    return out.relu() if relu else out


class GATConv(pyg.GATConv):
    """PyG's `GATConv` at a fixed shape.

    In a static model, the returned attention weights keep a slot, of weight 0, for each loop of the
    input, followed by one for each node.
    """

    # PyG reads these signatures.
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    # propagate_type: (x: OptPairTensor, alpha: Tensor)

    __init__ = _propagation.with_native_aggregation(pyg.GATConv)

    def _lins(self) -> Pair:
        return (self.lin_src, self.lin_dst) if self.lin is None else (self.lin, self.lin)

    def _forward_fused(
        self, relu: bool, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None
    ) -> Tensor | None:
        around = attention_around(self, pyg.GATConv, x, edge_index, size)
        if around is None:
            return None
        edge_attr = None if self.lin_edge is None else edge_attr
        x = around.sources, around.targets
        return _attend_natively(self, relu, x, self._lins(), edge_index, edge_attr)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        if not _loops.is_edge_list(edge_index):
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        if not return_attention_weights:
            out = _fusion.attempt(
                GATConv._forward_fused, self, False, x, edge_index, edge_attr, size
            )
            if out is not None:
                return out
        x = _sides(self, x)
        graph = _graph(self, x, edge_index, edge_attr, size)
        heads = graph.extend(_project(self, x, *self._lins()))
        scores = (
            (heads[0] * self.att_src).sum(-1),
            None if heads[1] is None else (heads[1] * self.att_dst).sum(-1),
        )
        alpha = self.edge_updater(
            graph.edge_index, alpha=scores, edge_attr=graph.edge_attr, size=graph.size
        )
        out = _attend(self, graph, heads, alpha, _residual(self, x))
        return (out, _weights(graph, edge_index, alpha)) if return_attention_weights else out

    _static_fusion = forward, _forward_fused


class GATv2Conv(pyg.GATv2Conv):
    """PyG's `GATv2Conv` at a fixed shape. Its attention weights are laid out as `GATConv`'s."""

    # PyG reads these signatures.
    # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)
    # propagate_type: (x: PairTensor, alpha: Tensor)

    __init__ = _propagation.with_native_aggregation(pyg.GATv2Conv)

    def _forward_fused(
        self, relu: bool, x: Any, edge_index: Any, edge_attr: Any = None
    ) -> Tensor | None:
        around = attention_around(self, pyg.GATv2Conv, x, edge_index)
        if around is None or (edge_attr is not None and self.lin_edge is None):
            return None
        lins = self.lin_l, self.lin_r
        x = around.sources, around.targets
        return _attend_natively(self, relu, x, lins, edge_index, edge_attr)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        if not _loops.is_edge_list(edge_index):
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        if not return_attention_weights:
            out = _fusion.attempt(GATv2Conv._forward_fused, self, False, x, edge_index, edge_attr)
            if out is not None:
                return out
        x = _sides(self, x)
        if x[1] is None:
            raise ValueError("GATv2Conv: the targets need features too")
        graph = _graph(self, x, edge_index, edge_attr, None)
        heads = graph.extend(_project(self, x, self.lin_l, self.lin_r))
        alpha = self.edge_updater(graph.edge_index, x=heads, edge_attr=graph.edge_attr)
        out = _attend(self, graph, heads, alpha, _residual(self, x))
        return (out, _weights(graph, edge_index, alpha)) if return_attention_weights else out

    _static_fusion = forward, _forward_fused
