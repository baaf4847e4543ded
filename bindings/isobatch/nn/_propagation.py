"""Decides when a layer may skip `MessagePassing.propagate` for a fused operator."""

from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.nn import aggr as pyg

from isobatch._compat.message_passing import PlainMessage, is_pygs_propagate, may_have_message_hooks
from isobatch._compat.modules import may_have_hooks
from isobatch._ops.propagate import propagate
from isobatch.nn import aggr
from isobatch.nn._fusion import can_fuse, is_like
from isobatch.nn._loops import is_edge_list
from isobatch.nn._reduce import gather_reduce

_REDUCTIONS = {
    getattr(module, f"{name.title()}Aggregation"): name
    for module in (pyg, aggr)
    for name in ("sum", "mean", "min", "max")
}
_STEPS = ("aggregate", "edge_update", "message", "update")


def fusable_reduction(layer: MessagePassing, edge_index: Any, x: Any = None) -> str | None:
    """The layer's plain reduction, if nothing needs to see its messages."""
    is_observed = (
        layer.explain
        or may_have_message_hooks(layer)
        or layer.aggr_module is None
        or may_have_hooks(layer.aggr_module)
    )
    is_patched = len([step for step in _STEPS if step in layer.__dict__]) > 0
    if is_observed or is_patched or not is_edge_list(edge_index):
        return None
    # Against the flow, PyG's two versions of `propagate` read a pair in different orders.
    if layer.flow != "source_to_target" and isinstance(x, (tuple, list)) and x[0] is not x[1]:
        return None
    cls = type(layer)
    has_plain_update = getattr(cls, "_has_plain_update", cls.update is MessagePassing.update)
    if cls.aggregate is not MessagePassing.aggregate or not has_plain_update:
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


class Neighborhood(NamedTuple):
    """What a layer gives `propagate`, in the form that the fused operators take."""

    sources: Tensor
    targets: Tensor | None
    num_targets: int
    reduce: str


def neighborhood_of(
    layer: MessagePassing, x: Any, edge_index: Any, size: Any
) -> Neighborhood | None:
    """None unless the layer takes a sum or a mean, along the edges, of rows that can be fused."""
    pair = x if isinstance(x, (tuple, list)) and len(x) == 2 else (x, x)
    is_usual = (
        can_fuse(pair[0])
        and (pair[1] is None or pair[1] is pair[0] or is_like(pair[1], pair[0]))
        and type(edge_index) is Tensor
        and edge_index.is_cpu
        and edge_index.dtype in (torch.int64, torch.int32)
        and layer.flow == "source_to_target"
        and layer.node_dim in (0, -2)
    )
    reduce = fusable_reduction(layer, edge_index, x) if is_usual else None
    if reduce is None or reduce not in ("sum", "mean"):
        return None
    return Neighborhood(pair[0], pair[1], sources_and_count(layer, edge_index, size, x)[1], reduce)


def has_edge_rows(edge_attr: Any, x: Tensor, edge_index: Tensor) -> bool:
    """Whether it can be added to `x_j` as it is."""
    return is_like(edge_attr, x) and edge_attr.shape == (edge_index.shape[-1], x.shape[1])


def _propagate_natively(
    layer: MessagePassing, edge_index: Any, size: Any, x: Any, weight: Any, addend: Tensor | None
) -> Tensor | None:
    around = neighborhood_of(layer, x, edge_index, size)
    if around is None or not (addend is None or has_edge_rows(addend, around.sources, edge_index)):
        return None
    if weight is not None:
        weight = weight.reshape(-1, 1)
        fits = is_like(weight, around.sources) and weight.shape[0] == edge_index.shape[-1]
        if weight.requires_grad or not fits:
            return None
        weight = weight[:, 0]
    graph = edge_index, around.num_targets, around.reduce, False
    return propagate(around.sources, None, addend, weight, *graph)[0]


def propagate_plainly(
    layer: MessagePassing, edge_index: Any, size: Any, x: Any, weight: Tensor | None
) -> Tensor | None:
    """`propagate` for the messages `weight * x_j`, or None if it cannot be fused."""
    out = _propagate_natively(layer, edge_index, size, x, weight, None)
    if out is not None:
        return out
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


def has_method_of(layer: MessagePassing, stock: type, name: str) -> bool:
    """Whether the layer's class has not overridden it. A static class may hold a copy."""
    own = layer.__dict__.get("_stock_class", type(layer))
    return getattr(own, name) is getattr(stock, name)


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
        name, is_optional, addend = self._plain_message
        x, weight, out = kwargs.get("x"), None if name is None else kwargs.get(name), None
        if name is None or isinstance(weight, Tensor) or (weight is None and is_optional):
            if addend is None:
                out = propagate_plainly(self, edge_index, size, x, weight)
            elif kwargs.get(addend) is not None:
                out = _propagate_natively(self, edge_index, size, x, weight, kwargs[addend])
        if out is None:
            return super().propagate(edge_index, size=size, **kwargs)  # type: ignore[misc]
        return out
