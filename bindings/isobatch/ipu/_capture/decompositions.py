"""Operators in terms of simpler ones: PyTorch's own decompositions, and those that it lacks."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from isobatch._compat.tracing import OpOverload, pytorch_decomposition
from isobatch.ipu._capture import operator_forms, windows

aten = torch.ops.aten
_OWN: dict[str, Callable[..., Any]] = operator_forms.FORMS | windows.FORMS


def decomposition_of(op: OpOverload, *, prefer_own: bool) -> Callable[..., Any] | None:
    """A function that may return `NotImplemented`. `prefer_own` skips PyTorch's."""
    own = _OWN.get(str(op)) or _OWN.get(str(op.overloadpacket))
    return own if own is not None or prefer_own else pytorch_decomposition(op)


def _define(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _OWN.update(dict.fromkeys(names, function))
        return function

    return register


def _scatter_into(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def scatter(x: Tensor, source: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = x.clone()
        view(result, *args, **kwargs).copy_(source)
        return result

    return scatter


_OWN |= {
    "aten.slice_scatter": _scatter_into(aten.slice.Tensor),
    "aten.select_scatter": _scatter_into(aten.select.int),
    "aten.diagonal_scatter": _scatter_into(aten.diagonal.default),
    "aten.fill.Tensor": lambda x, value: value,
    "aten.copy": lambda x, source, non_blocking=False: source,
    "aten.masked_fill": lambda x, mask, value: torch.where(mask, _like(x, value), x),
    "aten.log2": lambda x: x.log() / math.log(2),
    "aten.log10": lambda x: x.log() / math.log(10),
    "aten.exp2": lambda x: torch.pow(2.0, x),
    "aten.tan": lambda x: x.sin() / x.cos(),
    "aten.atan": lambda x: x.atan2(x.new_ones(())),
    "aten.asin": lambda x: x.atan2(((1 - x * 1.0) * (1 + x)).sqrt()),
    "aten.acos": lambda x: ((1 - x * 1.0) * (1 + x)).sqrt().atan2(x),
    "aten.sinh": lambda x: (x.expm1() - (-1.0 * x).expm1()) / 2,
    "aten.cosh": lambda x: (x.exp() + (-1.0 * x).exp()) / 2,
    "prims.normal": lambda shape, *, mean, std, dtype, generator=None, **_: (
        torch.randn(shape, dtype=dtype, generator=generator) * std + mean
    ),
    "aten.isnan": lambda x: x != x,
    "aten.dot": lambda x, y: (x * y).sum(),
    "aten.floor_divide": lambda x, y: torch.div(x, y, rounding_mode="floor"),
    "aten.embedding": lambda weight, index, *_, **__: weight.index_select(0, index.flatten()).view(
        *index.shape, weight.shape[1]
    ),
    "aten._unsafe_index": aten.index.Tensor,
    "aten._unsafe_index_put": aten.index_put.default,
}


def _like(x: Tensor, value: Any) -> Tensor:
    return value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value)


@_define("aten.sign", "aten.sgn")
def _sign(x: Tensor) -> Tensor:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@_define("aten.clamp")
def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


@_define("aten._cdist_forward")
def _distances(x: Tensor, y: Tensor, p: float, _: Any = None) -> Any:
    return torch.linalg.vector_norm(x[..., :, None, :] - y[..., None, :, :], p, dim=-1)


@_define("aten._cdist_backward")
def _distances_backward(grad: Tensor, x: Tensor, y: Tensor, p: float, _: Tensor) -> Tensor:
    return operator_forms.differentiated(_distances)(grad, x, y, p, [True])[0]  # type: ignore[no-any-return]


@_define("aten.flip")
def _flip(x: Tensor, dims: list[int]) -> Tensor:
    for dim in dims if x.dim() > 0 else ():
        x = x.index_select(dim, torch.arange(x.shape[dim] - 1, -1, -1))
    return x


@_define("aten.index_put")
def _index_put(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Any:
    """`x[mask] = number` has a fixed shape. Lowering takes integer indices."""
    masks = [i for i in indices if i is not None and i.dtype in (torch.bool, torch.uint8)]
    if not masks:
        return NotImplemented
    if values.numel() != 1 or any(index is not None for index in indices[:-1]):
        return masks[0].nonzero()  # Refused, for its shape.
    mask = masks[0].bool()
    mask = mask.reshape(*mask.shape, *[1] * (x.dim() - mask.dim() - len(indices) + 1))
    value = values.reshape(()).to(x.dtype)
    return torch.where(mask, x + value if accumulate else value, x)


def _first_extreme(
    x: Tensor, dim: int | None, keepdim: bool, is_max: bool
) -> tuple[Tensor, Tensor]:
    if dim is None or x.dim() == 0:
        best, position = _first_extreme(x.flatten(), 0, False, is_max)
        shape = [1] * x.dim() if keepdim else []
        return best.view(shape), position.view(shape)
    best = x.amax(dim, keepdim=True) if is_max else x.amin(dim, keepdim=True)
    count = x.shape[dim]
    positions = torch.arange(count).view(count, *[1] * (x.dim() - 1 - dim % x.dim()))
    is_best = (x == best) | (x != x) if x.is_floating_point() else x == best
    return best if keepdim else best.squeeze(dim), torch.where(is_best, positions, count).amin(
        dim, keepdim
    )


_OWN |= {
    "aten.max.dim": lambda x, dim, keepdim=False: _first_extreme(x, dim, keepdim, True),
    "aten.min.dim": lambda x, dim, keepdim=False: _first_extreme(x, dim, keepdim, False),
    "aten.argmax": lambda x, dim=None, keepdim=False: _first_extreme(x, dim, keepdim, True)[1],
    "aten.argmin": lambda x, dim=None, keepdim=False: _first_extreme(x, dim, keepdim, False)[1],
    "aten.max.default": lambda x: x.amax(),
    "aten.min.default": lambda x: x.amin(),
}


@_define("aten.topk")
def _topk(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, ...]:
    return tuple(
        part.narrow(dim, 0, k) if x.dim() > 0 else part
        for part in x.sort(dim=dim, descending=largest)
    )
