"""The softmax over each segment's rows."""

from torch import Tensor

from isobatch._ops.reduce import portable_reduce
from isobatch._ops.registry import Operator
from isobatch._ops.segments import segment_of_rows, widened


def _segment_softmax(x: Tensor, index: Tensor | None, ptr: Tensor | None, size: int) -> Tensor:
    index = segment_of_rows(x, index, ptr, size)
    is_outside = (index == size)[:, None]
    wide = widened(x).masked_fill(is_outside, 0)
    largest = portable_reduce(wide.detach(), index, size + 1, "max")
    powers = (wide - largest.index_select(0, index)).exp()
    totals = portable_reduce(powers, index, size + 1, "sum").index_select(0, index)
    result = (powers / totals).masked_fill(is_outside, 0)
    return result.to(x.dtype) if x.is_floating_point() else result


segment_softmax = Operator(
    "segment_softmax",
    "Tensor x, Tensor? index, Tensor? ptr, SymInt size",
    shape=lambda x, *_: x.new_empty(x.shape),
    portable=_segment_softmax,
)
