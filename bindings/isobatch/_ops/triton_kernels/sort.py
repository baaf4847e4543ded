"""Sort pooling: one radix sort of a key for each row, and then a copy of the rows that are kept."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from isobatch._ops.segments import positions, segment_of_rows
from isobatch._ops.triton_kernels.common import (
    TILE,
    block,
    block_of,
    checked,
    checked_offsets,
    dense,
    key_dtype,
    key_of,
    launch,
)


@triton.jit
def _sort_keys(keys, last, segments, rows, NAN: tl.constexpr, ROWS: tl.constexpr):
    """They descend with the last channel. A key of 32 bits leaves room for the segment."""
    row = block(0, ROWS)
    key = (~key_of(tl.load(last + row, row < rows, 0), NAN)).to(tl.int64)
    if last.dtype.element_ty != tl.float64:
        key += tl.load(segments + row, row < rows, 0) << 32
    tl.store(keys + row, key, row < rows)


@triton.jit
def _move_rows(
    x, pooled, order, segments, offsets, rows, channels, size, k,
    BACK: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    place, channel = block(0, ROWS), block(1, CHANNELS)[None, :]
    row, segment = (
        tl.load(order + place, place < rows, 0),
        tl.load(segments + place, place < rows, 0),
    )
    slot = place - tl.load(offsets + segment)
    inside = ((place < rows) & (segment < size) & (slot < k))[:, None] & (channel < channels)
    here = x + row[:, None] * channels + channel
    there = pooled + (segment * k + slot)[:, None] * channels + channel
    if BACK:
        tl.store(here, tl.load(there, inside), inside)
    else:
        tl.store(there, tl.load(here, inside), inside)


def _sorted_rows(x: Tensor, index: Tensor | None, ptr: Tensor | None, size: int) -> list[Tensor]:
    """The rows in order, the segment of each, and where the segments begin."""
    rows, last = x.shape[0], dense(x[:, -1:])
    if index is None:
        assert ptr is not None
        segments = segment_of_rows(x, None, checked_offsets("sort_pool", ptr, rows, size), size)
    else:
        segments = checked("sort_pool", index, rows, size)
    keys, nan = torch.empty_like(segments), torch.iinfo(key_dtype(last)).max
    launch(
        _sort_keys,
        (triton.cdiv(last.numel(), TILE),),
        keys,
        last,
        segments,
        rows,
        NAN=nan,
        ROWS=TILE,
    )
    order = keys.argsort(stable=True)
    if last.dtype == torch.float64:
        order = order[segments[order].argsort(stable=True)]
    segments = segments[order]
    return [order, segments, torch.searchsorted(segments, positions(size + 1, x))]


def _move(x: Tensor, pooled: Tensor, sorted_rows: list[Tensor], back: bool) -> None:
    (rows, channels), width = x.shape, block_of(x.shape[1], 128)
    grid = triton.cdiv(rows, TILE // width), triton.cdiv(channels, width)
    sizes = rows, channels, *pooled.shape[:2]
    launch(
        _move_rows,
        grid,
        x,
        pooled,
        *sorted_rows,
        *sizes,
        BACK=back,
        ROWS=TILE // width,
        CHANNELS=width,
    )


def sort_pool(x: Tensor, index: Tensor | None, ptr: Tensor | None, size: int, k: int) -> Tensor:
    wide = dense(x)
    pooled = wide.new_zeros(size, k, x.shape[1])
    _move(wide, pooled, _sorted_rows(wide, index, ptr, size), back=False)
    return pooled.to(x.dtype)


def sort_pool_backward(grad: Tensor, x: Tensor, *arguments: Any) -> list[Tensor]:
    wide = dense(grad)
    x_grad = wide.new_zeros(x.shape)
    _move(x_grad, wide, _sorted_rows(x, *arguments[:3]), back=True)
    return [x_grad.to(x.dtype)]
