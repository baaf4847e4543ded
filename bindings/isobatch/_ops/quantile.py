"""Quantiles of segments."""

from collections.abc import Sequence

import torch
from torch import Tensor

from isobatch._ops import segments
from isobatch._ops.registry import Operator


def _ranks(q: Sequence[float], sizes: Tensor, interpolation: str) -> tuple[Tensor, Tensor, Tensor]:
    """The lower rank, the higher rank and the higher one's share, each [segments, quantiles]."""
    last = (sizes - 1).clamp(min=0).to(torch.float32 if sizes.is_mps else torch.float64)
    position = torch.stack([last * last.new_full((), level) for level in q], dim=1)
    low, high = position.floor(), position.ceil()
    if interpolation == "linear":
        return low.long(), high.long(), position - low
    if interpolation == "midpoint":
        return low.long(), high.long(), (high - low) / 2
    rank = {"lower": low, "higher": high, "nearest": position.round()}[interpolation].long()
    return rank, rank, torch.zeros_like(position)


def _quantile(
    x: Tensor,
    index: Tensor | None,
    ptr: Tensor | None,
    size: int,
    q: Sequence[float],
    interpolation: str,
    fill_value: float,
) -> Tensor:
    rows, channels = x.shape
    index = segments.segment_of_rows(x, index, ptr, size)
    keys = segments.widened(x.detach())
    is_nan = keys != keys
    order = segments.grouped(segments.stable_order(keys.masked_fill(is_nan, 0), 0), index)
    order = segments.with_extra_row(order, rows)
    nan_rows = torch.where(is_nan, segments.positions(rows, x)[:, None], rows)
    first_nan = order.new_full((size + 1, channels), rows).scatter_reduce(
        0, index[:, None].expand_as(x), nan_rows, "amin"
    )[:size, None]
    starts, sizes = segments.starts_and_sizes(index, size)
    values = segments.with_extra_row(segments.widened(x), fill_value)

    def values_at(ranks: Tensor) -> Tensor:
        picked = order[torch.where(sizes[:, None] > 0, starts[:, None] + ranks, rows)]
        picked = torch.where(first_nan < rows, first_nan, picked)
        return values.gather(0, picked.flatten(0, 1)).view(size, len(q), channels)

    low, high, share = _ranks(q, sizes, interpolation)
    result = values_at(low)
    if interpolation in ("linear", "midpoint"):
        dtype = result.dtype if result.is_floating_point() else torch.get_default_dtype()
        share = share[:, :, None]
        mixed = result * (1 - share).to(dtype) + values_at(high) * share.to(dtype)
        result = torch.where(share == 0, result, mixed)
    return result.to(x.dtype) if x.is_floating_point() else result


quantile = Operator(
    "quantile",
    "Tensor x, Tensor? index, Tensor? ptr, SymInt size, float[] q, str interpolation, "
    "float fill_value",
    shape=lambda x, index, ptr, size, q, *_: x.new_empty(size, len(q), x.shape[1]),
    portable=_quantile,
    in_triton=True,
)
