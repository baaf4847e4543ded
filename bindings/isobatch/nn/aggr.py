"""PyG's aggregations on native kernels. They take a sorted or unsorted `index`, or `ptr`."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import aggr as pyg
from torch_geometric.nn.aggr.fused import FusedAggregation

from isobatch._base import checks
from isobatch._compat.dispatch import is_exporting
from isobatch._compat.modules import StateDictEvents, quantile_levels, set_quantile_levels
from isobatch._masks.padding import Level, current, site_of
from isobatch._ops.dense import sort_pool
from isobatch._ops.quantile import quantile
from isobatch._ops.reduce import power_mean
from isobatch._ops.segments import positions, segment_of_rows, with_extra_row
from isobatch.nn import _rows
from isobatch.nn._reduce import reduce_along

__all__ = [
    "MaxAggregation",
    "MeanAggregation",
    "MedianAggregation",
    "MinAggregation",
    "PowerMeanAggregation",
    "QuantileAggregation",
    "SortAggregation",
    "SumAggregation",
]


def _first_rows(out: Any, x: Tensor, dim: int, size: int) -> Any:
    """A `FusedAggregation` gives a list."""
    dim %= x.dim()
    if isinstance(out, list):
        return [part.narrow(dim, 0, size) for part in out]
    return out.narrow(dim, 0, size)


def _index_for(x: Tensor, ptr: Tensor, dim: int) -> tuple[Tensor, int]:
    """An index and its size. Rows that `ptr` may leave out get an extra segment."""
    padding, size = current(), ptr.numel() - 1
    for level in [] if padding is None else padding.levels:
        if level.ptr is ptr and level.batch is not None:
            return level.batch, size
    return segment_of_rows(x.movedim(dim, 0), None, ptr, size), size + 1


class InfersDimSize:
    """In a static model, gives an aggregation the `dim_size` that PyG would read from the index."""

    def assert_sorted_index(self, index: Tensor | None) -> None:
        """The check reads the index, and a static model's dense batch takes any order."""
        if current() is None:
            super().assert_sorted_index(index)  # type: ignore[misc]

    def __call__(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        **kwargs: Any,
    ) -> Any:
        call = super().__call__  # type: ignore[misc]
        if ptr is not None and is_exporting() and dim_size in (None, ptr.numel() - 1):
            # PyG's operators by `ptr` have no form in ONNX.
            size = ptr.numel() - 1
            index, count = _index_for(x, ptr, dim) if index is None else (index, size)
            return _first_rows(call(x, index, None, count, dim, **kwargs), x, dim, size)
        is_open = ptr is None and (index is None or dim_size is None)
        padding = current(self) if is_open else None
        if padding is not None and index is not None:
            index, count, size = padding.segments_of(site_of(self), index, "dim_size")
            if count == size:
                return call(x, index, None, count, dim, **kwargs)
            levels = padding.levels
            if size == padding.num_graphs and not padding.with_rows(count):
                # For the norms of an aggregation that has layers after its reduction.
                padding.add(Level("graph", None, with_extra_row(padding.graphs_mask, False)))
            out, padding.levels = call(x, index, None, count, dim, **kwargs), levels
            return _first_rows(out, x, dim, size)
        if padding is not None:
            mask = padding.mask_of(site_of(self), x.shape[dim], prefer_nodes=True)
            size = dim_size or 1
            if mask is not None:
                return _first_rows(
                    call(x, ~mask * size, None, size + 1, dim, **kwargs), x, dim, size
                )
            dim_size = size
        return call(x, index, ptr, dim_size, dim, **kwargs)


class _NativeReduce(InfersDimSize):
    """Gives an aggregation's `reduce` the native kernel."""

    def reduce(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        reduce: str = "sum",
    ) -> Tensor:
        return reduce_along(type(self).__name__, x, index, ptr, dim_size, dim, reduce)


class SumAggregation(_NativeReduce, pyg.SumAggregation):
    """The sum of each segment."""


class MeanAggregation(_NativeReduce, pyg.MeanAggregation):
    """The mean of each segment, or 0 if it is empty."""


class MinAggregation(_NativeReduce, pyg.MinAggregation):
    """The minimum of each segment, or 0 if it is empty. Ties share the gradient."""


class MaxAggregation(_NativeReduce, pyg.MaxAggregation):
    """The maximum of each segment, or 0 if it is empty. Ties share the gradient."""


# PyG fuses only the exact classes in these sets, and then goes by their names.
FusedAggregation.FUSABLE_AGGRS |= {SumAggregation, MeanAggregation, MinAggregation, MaxAggregation}
FusedAggregation.DEGREE_BASED_AGGRS |= {MeanAggregation}


class PowerMeanAggregation(_NativeReduce, pyg.PowerMeanAggregation):
    """`mean(x ** p) ** (1 / p)`, with both bases clamped. A fixed `p` of 1 is the plain mean.

    Args:
        p: The power.
        learn: Whether `p` is a parameter.
        channels: The number of powers to learn: 1, or one for each channel.
        clamp_min: The lower bound of the bases.
        clamp_max: Their upper bound.
    """

    def __init__(
        self,
        p: float = 1.0,
        learn: bool = False,
        channels: int = 1,
        clamp_min: float | None = 1e-4,
        clamp_max: float | None = 100.0,
    ) -> None:
        if p == 0:
            raise ValueError("PowerMeanAggregation: p must not be 0")
        super().__init__(p, learn, channels)
        self.min_value, self.max_value = clamp_min, clamp_max

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        op, p = "PowerMeanAggregation", self.p
        if not isinstance(p, Tensor) and p == 1:
            return self.reduce(x, index, ptr, dim_size, dim, "mean")
        axis = _rows.axis_of(op, x, dim)
        rows = _rows.as_rows(x if x.is_floating_point() else x.to(torch.get_default_dtype()), axis)
        if not isinstance(p, Tensor):
            p = rows.new_full((1,), p, dtype=torch.promote_types(rows.dtype, torch.float32))
        elif self.channels != 1:
            others = x.shape[:axis] + x.shape[axis + 1 :]
            if others[-1:] != (self.channels,):
                raise ValueError(f"{op}: p has {self.channels} channels, but x is {list(x.shape)}")
            p = p.expand(others).flatten()
        low = -math.inf if self.min_value is None else float(self.min_value)
        high = math.inf if self.max_value is None else float(self.max_value)
        result = power_mean(rows, p, *_rows.segments_of(rows, index, ptr, dim_size), low, high)
        return _rows.from_rows(result, x, axis)


class QuantileAggregation(InfersDimSize, StateDictEvents, pyg.QuantileAggregation):
    """Each channel's quantiles `q`, as NumPy defines them; `fill_value` for an empty segment.

    Several quantiles are concatenated along the axis after `dim`.
    """

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        axis = _rows.axis_of(type(self).__name__, x, dim)
        rows = _rows.as_rows(x, axis)
        if self.interpolation == "linear" and _rows.is_autocast(x):
            rows = _rows.promoted(rows, self.q)  # As PyG's weights promote it.
        index, ptr, size = _rows.segments_of(rows, index, ptr, dim_size)
        levels = quantile_levels(self)
        result: Tensor = quantile(
            rows, index, ptr, size, levels, self.interpolation, float(self.fill_value)
        )
        if axis == 0 and x.dim() == 2:
            return result.flatten(1)
        result = _rows.from_rows(result.flatten(0, 1), x, axis)
        if len(levels) == 1:
            return result
        width = len(levels) * math.prod(x.shape[axis + 1 : axis + 2])
        return result.view(*x.shape[:axis], size, width, *x.shape[axis + 2 :])

    def _before_load(self, state: dict[str, Any], prefix: str) -> None:
        stored = state.get(prefix + "q")
        if not isinstance(stored, Tensor) or stored.shape != self.q.shape or stored.is_meta:
            return
        stored = stored.detach().cpu().flatten()
        if not torch.equal(
            stored, torch.tensor(quantile_levels(self), device="cpu").to(stored.dtype)
        ):
            # The shortest decimals are what the other module was given.
            set_quantile_levels(self, [float(str(np.float32(q))) for q in stored.tolist()])


class MedianAggregation(QuantileAggregation, pyg.MedianAggregation):
    """Each channel's lower median, or `fill_value` for an empty segment."""


class SortAggregation(InfersDimSize, pyg.SortAggregation):
    """Each segment's `k` rows with the largest last channel, concatenated and padded with zeros.

    Ties keep their order. The channels are the last axis other than `dim`, and each position along
    any further axes is sorted on its own. `max_num_elements` is accepted and never needed.
    """

    def __init__(self, k: int) -> None:
        super().__init__(checks.count("k", k))

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        max_num_elements: int | None = None,
    ) -> Tensor:
        axis = _rows.axis_of("SortAggregation", x, dim)
        if axis == 0 and x.dim() <= 2:
            rows = _rows.as_rows(x, 0)
            result: Tensor = sort_pool(rows, *_rows.segments_of(rows, index, ptr, dim_size), self.k)
            return result.flatten(1)

        moved = x.movedim(axis, 0)
        index, ptr, size = _rows.segments_of(moved, index, ptr, dim_size)
        copies, channels = math.prod(moved.shape[1:-1]), moved.shape[-1]
        if index is not None and index.shape != moved.shape[:1]:
            shape = list(index.shape)
            raise ValueError(
                f"SortAggregation: index must have the shape [{len(moved)}], not {shape}"
            )
        # Each copy gets segments of its own. The extra ones take the rows that `ptr` leaves out.
        spread = segment_of_rows(moved, index, ptr, size)[:, None] * copies + positions(copies, x)
        total = (size + (index is None)) * copies
        result = sort_pool(moved.reshape(-1, channels), spread.flatten(), None, total, self.k)
        shape = [size, *moved.shape[1:-1], self.k * channels]
        return result[: size * copies].view(shape).movedim(0, axis).contiguous()
