"""Decides when a layer may skip `MessagePassing.propagate` for a fused operator."""

from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.nn import aggr as pyg

from isobatch._compat.message_passing import PlainMessage, is_pygs_propagate, may_have_message_hooks
from isobatch._compat.modules import may_have_hooks
from isobatch.nn import aggr
from isobatch.nn._loops import is_edge_list
from isobatch.nn._reduce import gather_reduce

_REDUCTIONS = {
    getattr(module, f"{name.title()}Aggregation"): name
    for module in (pyg, aggr)
    for name in ("sum", "mean", "min", "max")
}


def fusable_reduction(layer: MessagePassing, edge_index: Any, x: Any = None) -> str | None:
    """The layer's plain reduction, if nothing needs to see its messages."""
    is_observed = (
        layer.explain
        or may_have_message_hooks(layer)
        or layer.aggr_module is None
        or may_have_hooks(layer.aggr_module)
    )
    if is_observed or not is_edge_list(edge_index):
        return None
    # Against the flow, PyG's two versions of `propagate` read a pair in different orders.
    if layer.flow != "source_to_target" and isinstance(x, (tuple, list)) and x[0] is not x[1]:
        return None
    cls = type(layer)
    if cls.aggregate is not MessagePassing.aggregate or cls.update is not MessagePassing.update:
        return None
    return _REDUCTIONS.get(type(layer.aggr_module)) if has_stock_propagate(cls) else None


def sources_and_count(
    layer: MessagePassing, edge_index: Tensor, size: Any, x: Any
) -> tuple[Any, int]:
    """The features that `propagate` would send, and the rows that it would return."""
    pair = (x, None) if isinstance(x, Tensor) else x
    if isinstance(edge_index, EdgeIndex):
        size = edge_index.sparse_size()
    stated = (None, None) if size is None else size
    if layer.flow != "source_to_target":
        stated = stated[::-1]
    counts: list[Any] = []
    for count, side in zip(stated, pair, strict=True):
        rows = count if side is None else side.shape[layer.node_dim]
        if count is not None and count != rows:
            raise ValueError(f"{type(layer).__name__}: size says {count} nodes, but x has {rows}")
        counts.append(rows)
    return pair[0], counts[0] if counts[1] is None else counts[1]


def propagate_plainly(
    layer: MessagePassing, edge_index: Any, size: Any, x: Any, weight: Tensor | None
) -> Tensor | None:
    """`propagate` for the messages `weight * x_j`, or None if it cannot be fused."""
    reduce = fusable_reduction(layer, edge_index, x)
    if reduce is None or not isinstance(x, (Tensor, tuple, list)):
        return None
    sources, count = sources_and_count(layer, edge_index, size, x)
    if not isinstance(sources, Tensor):
        return None
    if weight is not None:
        # PyG's layers broadcast a column of weights against the messages.
        if sources.dim() < 2 or layer.node_dim % sources.dim() != sources.dim() - 2:
            return None
        weight = weight.flatten()
        if weight.shape[0] != edge_index.shape[1]:
            return None
    return gather_reduce(
        sources,
        edge_index,
        weight,
        reduce=reduce,
        dim_size=count,
        dim=layer.node_dim,
        flow=layer.flow,
    )


def use_native_aggregation(layer: MessagePassing) -> None:
    name = _REDUCTIONS.get(type(layer.aggr_module))
    if name is not None:
        layer.aggr_module = getattr(aggr, f"{name.title()}Aggregation")()


def with_native_aggregation(stock: Any) -> Any:
    """A constructor that has the signature of the stock layer's."""

    @wraps(stock.__init__)
    def construct(layer: MessagePassing, *args: Any, **kwargs: Any) -> None:
        stock.__init__(layer, *args, **kwargs)
        use_native_aggregation(layer)

    return construct


def is_plain_reduction(module: torch.nn.Module) -> bool:
    return type(module) in _REDUCTIONS


def has_stock_propagate(cls: type[MessagePassing]) -> bool:
    """Whether the class leaves `propagate` to PyG. A static class says so of its stock one."""
    known: bool | None = getattr(cls, "_has_stock_propagate", None)
    return is_pygs_propagate(cls.propagate) if known is None else known


class FusesMessages:
    """Sends a layer's plain messages through the fused kernel."""

    _plain_message: PlainMessage

    def propagate(self, edge_index: Any, size: Any = None, **kwargs: Any) -> Any:
        name, is_optional = self._plain_message
        weight, out = None if name is None else kwargs.get(name), None
        if name is None or isinstance(weight, Tensor) or (weight is None and is_optional):
            out = propagate_plainly(self, edge_index, size, kwargs.get("x"), weight)
        if out is None:
            return super().propagate(edge_index, size=size, **kwargs)  # type: ignore[misc]
        return out
