"""Operators that put each segment's rows into a fixed number of slots."""

import math

import torch
from torch import Tensor

from isobatch._ops import segments
from isobatch._ops.registry import Operator


def _fill_slots(
    x: Tensor, order: Tensor, index: Tensor, size: int, slots: int, fill_value: float
) -> tuple[Tensor, Tensor]:
    """`order` lists the rows by segment."""
    rows = x.shape[0]
    starts, sizes = segments.starts_and_sizes(index, size)
    slot = segments.positions(slots, x)
    mask = slot < sizes[:, None]
    picked = segments.with_extra_row(order, rows)[torch.where(mask, starts[:, None] + slot, rows)]
    values = segments.with_extra_row(x, fill_value).index_select(0, picked.flatten())
    return values.view(size, slots, x.shape[1]), mask


def _sort_pool(x: Tensor, index: Tensor | None, ptr: Tensor | None, size: int, k: int) -> Tensor:
    index = segments.segment_of_rows(x, index, ptr, size)
    keys = segments.widened(x.detach()[:, -1:])
    is_nan = keys != keys
    descending = (-keys).masked_fill(is_nan, -math.inf) if x.is_floating_point() else ~keys
    nan_first = 2 * index + (~is_nan[:, 0]).long()
    order = segments.grouped(segments.stable_order(descending, 0), nan_first)
    return _fill_slots(x, order[:, 0], index, size, k, 0)[0]


def _dense_batch(
    x: Tensor, index: Tensor, size: int, slots: int, fill_value: float
) -> tuple[Tensor, Tensor]:
    index = index.long()
    order = segments.grouped(segments.positions(x.shape[0], x)[:, None], index)
    return _fill_slots(x, order[:, 0], index, size, slots, fill_value)


sort_pool = Operator(
    "sort_pool",
    "Tensor x, Tensor? index, Tensor? ptr, SymInt size, SymInt k",
    shape=lambda x, index, ptr, size, k: x.new_empty(size, k, x.shape[1]),
    portable=_sort_pool,
    in_triton=True,
)

dense_batch = Operator(
    "dense_batch",
    "Tensor x, Tensor index, SymInt size, SymInt slots, Scalar fill_value",
    results="(Tensor, Tensor)",
    shape=lambda x, index, size, slots, _: (
        x.new_empty(size, slots, x.shape[1]),
        x.new_empty(size, slots, dtype=torch.bool),
    ),
    portable=_dense_batch,
    unread=lambda *_: [0],
    takes_integers=True,
)
