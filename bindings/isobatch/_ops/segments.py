"""Parts of the portable forms. Their shapes are static, and they never read a value on the host.

They use only operators that ONNX has too, which rules out `bincount` and `searchsorted`.
"""

import torch
from torch import Tensor

from isobatch._compat.dispatch import is_exporting


def widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def positions(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def segment_of_rows(x: Tensor, index: Tensor | None, ptr: Tensor | None, size: int) -> Tensor:
    """As int64. Rows that `ptr` leaves out are in an extra segment, number `size`."""
    if index is not None:
        return index.long()
    assert ptr is not None
    rows = x.shape[0]
    started = sizes_of(ptr.long(), rows).cumsum(0)[:rows]
    return torch.where(started == 0, size, started - 1)


def sizes_of(index: Tensor, size: int) -> Tensor:
    """With the extra segment."""
    return index.new_zeros(size + 1).scatter_add(0, index, torch.ones_like(index))


def starts_and_sizes(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    sizes = sizes_of(index, size)[:size]
    return sizes.cumsum(0) - sizes, sizes


def with_extra_row(x: Tensor, value: float) -> Tensor:
    return torch.cat([x, x.new_full((1, *x.shape[1:]), value)])


def count_below(keys: Tensor, limits: Tensor) -> Tensor:
    """The keys below each limit. This is `searchsorted`, which ONNX lacks."""
    order = torch.cat([2 * limits, 2 * keys + 1]).argsort()
    seen = (order >= limits.shape[0]).long().cumsum(0)
    return torch.zeros_like(order).scatter(0, order, seen)[: limits.shape[0]]


def stable_order(keys: Tensor, dim: int) -> Tensor:
    """Ascending, with ties in order. No key may be NaN."""
    if is_exporting() and torch.onnx.is_in_onnx_export():
        return keys.argsort(dim)  # ONNX has only a stable sort, and no flag for it.
    return keys.argsort(dim=dim, stable=True)


def grouped(order: Tensor, index: Tensor) -> Tensor:
    """Reorders each column of rows by segment, and otherwise keeps its order."""
    rows = order.shape[0]
    return order.gather(0, (index[order] * rows + positions(rows, order)[:, None]).argsort(0))


def ranks_in_segments(index: Tensor, size: int) -> Tensor:
    """How many earlier rows each row's segment has. `index` may name the extra segment."""
    rows = positions(index.shape[0], index)
    order = (index * index.shape[0] + rows).argsort()
    sizes = sizes_of(index, size)
    return rows.scatter(0, order, rows) - (sizes.cumsum(0) - sizes)[index]
