"""Segment reductions, their fused form over edges, and the power mean."""

import math

import torch
from torch import Tensor

from isobatch._ops.registry import Operator
from isobatch._ops.segments import positions, segment_of_rows, sizes_of, widened

REDUCTIONS = ("sum", "mean", "min", "max")


def _reduce(x: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    spread = index[:, None].expand_as(x)
    shape = (size + 1, x.shape[1])
    if reduce in ("sum", "mean"):
        total = x.new_zeros(shape).scatter_add(0, spread, x)[:size]
        return total if reduce == "sum" else total / sizes_of(index, size)[:size, None].clamp(min=1)
    if x.is_floating_point():
        start = math.inf if reduce == "min" else -math.inf
    elif x.dtype == torch.bool:
        start = reduce == "min"
    else:
        start = torch.iinfo(x.dtype).max if reduce == "min" else torch.iinfo(x.dtype).min
    best = x.new_full(shape, start).scatter_reduce(0, spread, x, f"a{reduce}")
    return best.masked_fill(sizes_of(index, size)[:, None] == 0, 0)[:size]


def _narrowed(result: Tensor, x: Tensor) -> Tensor:
    return result.to(x.dtype) if x.is_floating_point() else result


def _segment_reduce(
    x: Tensor, index: Tensor | None, ptr: Tensor | None, size: int, reduce: str
) -> Tensor:
    return _narrowed(_reduce(widened(x), segment_of_rows(x, index, ptr, size), size, reduce), x)


def _segment_product(x: Tensor, index: Tensor | None, ptr: Tensor | None, size: int) -> Tensor:
    wide, spread = widened(x), segment_of_rows(x, index, ptr, size)[:, None].expand_as(x)
    products = wide.new_ones(size + 1, x.shape[1]).scatter_reduce(0, spread, wide, "prod")
    return _narrowed(products[:size], x)


def _segment_arg_extreme(
    x: Tensor, index: Tensor | None, ptr: Tensor | None, size: int, reduce: str
) -> Tensor:
    x, index, rows = widened(x.detach()), segment_of_rows(x, index, ptr, size), x.shape[0]
    wins = (x == _reduce(x, index, size + 1, reduce).index_select(0, index)) | (x != x)
    found = torch.where(wins, positions(rows, x)[:, None], rows)
    none = found.new_full((size + 1, x.shape[1]), rows)
    return none.scatter_reduce(0, index[:, None].expand_as(x), found, "amin")[:size]


def _gather_reduce(
    x: Tensor, weight: Tensor | None, source: Tensor, target: Tensor, size: int, reduce: str
) -> Tensor:
    messages = widened(x).index_select(0, source)
    if weight is not None:
        messages = messages * weight[:, None].to(messages.dtype)
    return _narrowed(_reduce(messages, target.long(), size, reduce), x)


def clamped_power(x: Tensor, p: Tensor, low: float, high: float) -> Tensor:
    base = torch.where((x <= low) | (x >= high), x.detach().clamp(low, high), x)
    # A power of 0 is a constant here, because its derivatives need not be finite.
    is_zero = (base == 0) & (p != 1)
    at_zero = torch.zeros_like(p).masked_fill(p < 0, math.inf)
    return torch.where(is_zero, at_zero, base.masked_fill(is_zero, 1).pow(p))


def _power_mean(
    x: Tensor,
    p: Tensor,
    index: Tensor | None,
    ptr: Tensor | None,
    size: int,
    low: float,
    high: float,
) -> Tensor:
    wide = widened(x)
    p = p.to(wide.dtype)
    powers = clamped_power(wide, p, low, high)
    means = _reduce(powers, segment_of_rows(x, index, ptr, size), size, "mean")
    return clamped_power(means, 1 / p, low, high).to(x.dtype)


segment_reduce = Operator(
    "segment_reduce",
    "Tensor x, Tensor? index, Tensor? ptr, SymInt size, str reduce",
    shape=lambda x, index, ptr, size, reduce: x.new_empty(size, x.shape[1]),
    portable=_segment_reduce,
    unread=lambda arguments, _: [] if arguments[-1] in ("min", "max") else [0],
)

segment_product = Operator(
    "segment_product",
    "Tensor x, Tensor? index, Tensor? ptr, SymInt size",
    shape=lambda x, index, ptr, size: x.new_empty(size, x.shape[1]),
    portable=_segment_product,
)

segment_arg_extreme = Operator(
    "segment_arg_extreme",
    "Tensor x, Tensor? index, Tensor? ptr, SymInt size, str reduce",
    shape=lambda x, index, ptr, size, reduce: x.new_empty(size, x.shape[1], dtype=torch.int64),
    portable=_segment_arg_extreme,
    differentiable=0,
)

gather_reduce = Operator(
    "gather_reduce",
    "Tensor x, Tensor? weight, Tensor source, Tensor target, SymInt size, str reduce",
    shape=lambda x, weight, source, target, size, reduce: x.new_empty(size, x.shape[1]),
    portable=_gather_reduce,
    in_triton=True,
    differentiable=2,
    unread=lambda arguments, wanted: [] if wanted[1] or arguments[-1] in ("min", "max") else [0],
)

power_mean = Operator(
    "power_mean",
    "Tensor x, Tensor p, Tensor? index, Tensor? ptr, SymInt size, float low, float high",
    shape=lambda x, p, index, ptr, size, low, high: x.new_empty(size, x.shape[1]),
    portable=_power_mean,
    differentiable=2,
)
