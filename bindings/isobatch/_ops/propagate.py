"""The sums over neighbours that the common convolutions take."""

from typing import Any

import torch
from torch import Tensor

from isobatch._ops.registry import Operator
from isobatch._ops.segments import positions, sizes_of, widened, with_extra_row

_GATES_IN_WORD = 16


def slots_of(edge_index: Tensor, sources: int, size: int, loops: bool) -> tuple[Tensor, Tensor]:
    """The ends of the edges and of any added loops. A loop that gave way leads to row `size`."""
    source, target = edge_index.long().unbind()
    if not loops:
        return source, target
    added = positions(min(sources, size), source)
    target = target.masked_fill(source == target, size)
    return torch.cat([source, added]), torch.cat([target, added])


def sum_into(messages: Tensor, index: Tensor, size: int) -> Tensor:
    return messages.new_zeros(size + 1, *messages.shape[1:]).index_add(0, index, messages)[:size]


def _weighted_edges(
    x: Tensor, edge_weight: Tensor | None, edge_index: Tensor, size: int, scaling: str, loops: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The sources, the targets, and a column of factors."""
    source, target = slots_of(edge_index, x.shape[0], size, loops)
    degrees = sizes_of(target, size).to(x.dtype)
    power = {"sum": 0.0, "mean": -1.0, "symmetric": -0.5}[scaling]
    scales = degrees.pow(power).masked_fill(degrees == 0, 0)
    factors = scales[target] * scales[source] if scaling == "symmetric" else scales[target]
    return source, target, (factors if edge_weight is None else factors * edge_weight)[:, None]


def _words(channels: int) -> int:
    return (channels + _GATES_IN_WORD - 1) // _GATES_IN_WORD


def _propagate(
    x: Tensor, eps: Tensor | None, edge_attr: Tensor | None, *edges: Any
) -> tuple[Tensor, Tensor]:
    wide, words = widened(x), _words(x.shape[1])
    source, target, factors = _weighted_edges(wide, *edges)
    messages, gates = wide.index_select(0, source), x.new_empty(0, words, dtype=torch.int16)
    if edge_attr is not None:
        messages = (messages + edge_attr).relu()
        bits = torch.nn.functional.pad((messages != 0).long(), (0, -x.shape[1] % _GATES_IN_WORD))
        bits = bits.unflatten(1, (words, _GATES_IN_WORD)) * 2 ** positions(_GATES_IN_WORD, x)
        gates = bits.sum(2).to(torch.int16)
    out = sum_into(messages * factors, target, edges[2])
    return (out if eps is None else out + (1 + widened(eps)) * wide).to(x.dtype), gates


def _gradients(
    grad: Tensor, gates: Tensor, x: Tensor, eps: Tensor | None, edge_attr: Any, *given: Any
) -> list[Tensor | None]:
    *edges, wanted = given
    wide = widened(grad)
    source, target, factors = _weighted_edges(widened(x), *edges)
    messages = with_extra_row(wide, 0).index_select(0, target) * factors
    if edge_attr is not None:
        channel = positions(x.shape[1], x)
        bits = gates[:, channel // _GATES_IN_WORD].long() & 2 ** (channel % _GATES_IN_WORD)
        messages = messages.masked_fill(bits == 0, 0)
    to_x = sum_into(messages, source, x.shape[0])
    return [
        to_x if eps is None else to_x + (1 + widened(eps)) * wide,
        (wide * x).sum()[None] if wanted[1] else None,
        messages,
    ]


def _shape(x: Tensor, _: Any, edge_attr: Tensor | None, *edges: Any) -> tuple[Tensor, Tensor]:
    gated = 0 if edge_attr is None else edge_attr.shape[0]
    gates = x.new_empty(gated, _words(x.shape[1]), dtype=torch.int16)
    return x.new_empty(edges[2], x.shape[1]), gates


# `Propagation` in C++ explains the arguments. The second result is for the backward pass.
propagate = Operator(
    "propagate",
    "Tensor x, Tensor? eps, Tensor? edge_attr, Tensor? edge_weight, Tensor edge_index, "
    "SymInt size, str scaling, bool loops",
    results="(Tensor, Tensor)",
    shape=_shape,
    portable=_propagate,
    differentiable=3,
    unread=lambda _, wanted: [2] if wanted[1] else [0, 2],
    saves=lambda _, output: output[1],
    gradients=_gradients,
)
