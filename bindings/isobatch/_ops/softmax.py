"""The softmax over each segment's rows."""

from collections.abc import Callable

from torch import Tensor

from isobatch._ops.reduce import segment_reduce
from isobatch._ops.registry import Operator
from isobatch._ops.segments import segment_of_rows, widened


def softmax_by(
    reduce: Callable[..., Tensor], x: Tensor, index: Tensor | None, ptr: Tensor | None, size: int
) -> Tensor:
    """The softmax, from a form of `segment_reduce`."""
    index = segment_of_rows(x, index, ptr, size)
    is_outside = (index == size)[:, None]
    wide = widened(x).masked_fill(is_outside, 0)
    largest = reduce(wide.detach(), index, None, size + 1, "max")
    powers = (wide - largest.index_select(0, index)).exp()
    totals = reduce(powers, index, None, size + 1, "sum").index_select(0, index)
    result = (powers / totals).masked_fill(is_outside, 0)
    return result.to(x.dtype) if x.is_floating_point() else result


segment_softmax = Operator(
    "segment_softmax",
    "Tensor x, Tensor? index, Tensor? ptr, SymInt size",
    shape=lambda x, *_: x.new_empty(x.shape),
    portable=lambda *arguments: softmax_by(segment_reduce.portable, *arguments),
)
