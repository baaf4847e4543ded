"""Quantiles. Each program finds the rows of two ranks in some channels of one segment."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from isobatch._ops.segments import positions
from isobatch._ops.triton_kernels.common import (
    TILE,
    block,
    block_of,
    checked_offsets,
    dense,
    grouped,
    key_dtype,
    key_of,
    launch,
)


@triton.jit
def _keys(columns, order, place, end, channels, is_channel, LEAST: tl.constexpr):
    """Of the rows at some places of `order`. A NaN's key is the least, and the end's greatest."""
    inside = (place < end)[:, None] & is_channel[None, :]
    rows = tl.load(order + place, place < end, 0)
    keys = key_of(tl.load(columns[None, :] + rows[:, None] * channels, inside, 0), LEAST)
    return tl.where(inside, keys, tl.full(keys.shape, -1 - LEAST, keys.dtype))


@triton.jit
def _by_counting(
    columns,
    order,
    begin,
    end,
    channels,
    is_channel,
    low,
    high,
    LEAST: tl.constexpr,
    ROWS: tl.constexpr,
):
    """The places of two ranks, in a segment that fits into one tile."""
    place = begin + tl.arange(0, ROWS)
    keys = _keys(columns, order, place, end, channels, is_channel, LEAST)
    ranks = tl.zeros(keys.shape, tl.int32)
    for other in range(begin, end):
        key = _keys(columns, order, other + tl.arange(0, 1), end, channels, is_channel, LEAST)
        ranks += ((key < keys) | ((key == keys) & (other < place[:, None]))).to(tl.int32)
    is_first = (keys == LEAST) & (ranks == 0)
    has_nan = tl.max(is_first.to(tl.int32), 0)[None, :] > 0
    lower = tl.where(tl.where(has_nan, is_first, ranks == low), place[:, None], begin)
    higher = tl.where(tl.where(has_nan, is_first, ranks == high), place[:, None], begin)
    return tl.max(lower, 0), tl.max(higher, 0)


@triton.jit
def _split(
    columns, order, begin, end, channels, is_channel, bound, LEAST: tl.constexpr, ROWS: tl.constexpr
):
    """How many keys of each channel are at most `bound`, the greatest of them, and the next."""
    count = tl.full(bound.shape, 0, tl.int64)
    under, over = (
        tl.full(bound.shape, LEAST, bound.dtype),
        tl.full(bound.shape, -1 - LEAST, bound.dtype),
    )
    for first in range(begin, end, ROWS):
        keys = _keys(columns, order, first + tl.arange(0, ROWS), end, channels, is_channel, LEAST)
        is_under = keys <= bound[None, :]
        count += tl.sum(is_under.to(tl.int32), 0)
        under = tl.maximum(under, tl.max(tl.where(is_under, keys, under[None, :]), 0))
        over = tl.minimum(over, tl.min(tl.where(is_under, over[None, :], keys), 0))
    return count, under, over


@triton.jit
def _by_bisection(
    columns, order, begin, end, channels, is_channel, rank, LEAST: tl.constexpr, ROWS: tl.constexpr
):
    """The place of a rank, in a segment of any length. Each pass at least halves the range of its
    key, and the last finds its row among those that tie."""
    KEY: tl.constexpr = tl.int64 if columns.dtype.element_ty == tl.float64 else tl.int32
    least = tl.full(is_channel.shape, LEAST, KEY)
    nans, _, next_key = _split(columns, order, begin, end, channels, is_channel, least, LEAST, ROWS)
    is_open = (nans == 0) & is_channel
    most = tl.where(is_open, tl.full(is_channel.shape, -2 - LEAST, KEY), least)
    least, ranks, below = tl.where(is_open, next_key, least), tl.where(is_open, rank, 0), nans * 0
    while tl.max((least < most).to(tl.int32), 0) > 0:
        middle = (least & most) + ((least ^ most) >> 1)
        count, under, over = _split(
            columns, order, begin, end, channels, is_channel, middle, LEAST, ROWS
        )
        is_above = (count <= ranks) & is_open
        least, most = tl.where(is_above, over, least), tl.where(is_above, most, under)
        below = tl.where(is_above, count, below)
    found = tl.zeros_like(nans) + begin
    for first in range(begin, end, ROWS):
        place = first + tl.arange(0, ROWS)
        keys = _keys(columns, order, place, end, channels, is_channel, LEAST)
        ties = ((keys == most[None, :]) & (place < end)[:, None]).to(tl.int32)
        is_wanted = (ties > 0) & (below[None, :] + tl.cumsum(ties, 0) == ranks[None, :] + 1)
        found = tl.maximum(found, tl.max(tl.where(is_wanted, place[:, None], begin), 0))
        below += tl.sum(ties, 0)
    return found


@triton.jit
def _ranks(count, Q: tl.constexpr, RULE: tl.constexpr):
    """The lower rank, the higher rank and the higher one's share."""
    position = (count - 1).to(tl.float64) * tl.full((), Q, tl.float64)
    low = position.to(tl.int64)
    share = position - low.to(tl.float64)
    high = low + (share > 0).to(tl.int64)
    if RULE == "midpoint":
        share = (high - low).to(tl.float64) / 2
    elif RULE != "linear":
        if RULE == "higher":
            low = high
        elif RULE == "nearest":
            low = tl.where((share > 0.5) | ((share == 0.5) & (low % 2 == 1)), high, low)
        high, share = low, tl.zeros_like(share)
    return low, high, share


@triton.jit
def _quantile(
    x, x_grad, result, order, offsets, channels, stride,
    Q: tl.constexpr, RULE: tl.constexpr, LEAST: tl.constexpr,
    SHORT: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """Writes `result`, or with `x_grad` takes it for the result's gradient."""
    segment, channel = tl.program_id(0).to(tl.int64), block(1, CHANNELS)
    begin, end = tl.load(offsets + segment), tl.load(offsets + segment + 1)
    if begin < end:
        columns, is_channel = x + channel, channel < channels
        low, high, share = _ranks(end - begin, Q, RULE)
        if end - begin <= SHORT:
            lower, higher = _by_counting(
                columns, order, begin, end, channels, is_channel, low, high, LEAST, SHORT
            )
        else:
            lower = _by_bisection(
                columns, order, begin, end, channels, is_channel, low, LEAST, ROWS
            )
            higher = lower
            if high != low:
                higher = _by_bisection(
                    columns, order, begin, end, channels, is_channel, high, LEAST, ROWS
                )
        first = tl.load(order + lower, is_channel, 0) * channels + channel
        second = tl.load(order + higher, is_channel, 0) * channels + channel
        rest, part = (1 - share).to(x.dtype.element_ty), share.to(x.dtype.element_ty)
        results = result + segment * stride + channel
        if x_grad is None:
            a, b = tl.load(x + first, is_channel, 0), tl.load(x + second, is_channel, 0)
            tl.store(results, tl.where(share == 0, a, a * rest + b * part), is_channel)
        else:
            given = tl.load(results, is_channel, 0)
            tl.atomic_add(x_grad + first, given * rest, is_channel, sem="relaxed")
            if high != low:
                tl.atomic_add(x_grad + second, given * part, is_channel, sem="relaxed")


def _run(
    x: Tensor,
    x_grad: Tensor | None,
    result: Tensor,
    index: Tensor | None,
    ptr: Tensor | None,
    size: int,
    q: Sequence[float],
    interpolation: str,
) -> None:
    rows, channels = x.shape
    if index is None:
        assert ptr is not None
        order, offsets = positions(rows, x), checked_offsets("quantile", ptr, rows, size)
    else:
        order, offsets = grouped("quantile", index, rows, size)
    width = block_of(channels, 32)
    for number, level in enumerate(q):
        launch(
            _quantile,
            (size, triton.cdiv(channels, width)),
            x,
            x_grad,
            result[:, number],
            order,
            offsets,
            channels,
            len(q) * channels,
            Q=level,
            RULE=interpolation,
            LEAST=torch.iinfo(key_dtype(x)).min,
            SHORT=32,
            ROWS=min(4 * TILE // width, TILE),
            CHANNELS=width,
        )


def quantile(x: Tensor, *arguments: Any) -> Tensor:
    _, _, size, q, _, fill_value = arguments
    wide = dense(x)
    out = wide.new_full((size, len(q), x.shape[1]), fill_value)
    _run(wide, None, out, *arguments[:-1])
    return out.to(x.dtype)


def quantile_backward(grad: Tensor, x: Tensor, *arguments: Any) -> list[Tensor]:
    wide = dense(x)
    x_grad = torch.zeros_like(wide)
    _run(wide, x_grad, dense(grad), *arguments[:-2])
    return [x_grad.to(x.dtype)]
