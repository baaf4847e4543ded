"""Comparing the rows of a segment with each other: the softmax, and the row of an extreme."""

from torch import Tensor

from isobatch._masks.padding import current
from isobatch._ops.reduce import segment_arg_extreme
from isobatch._ops.segments import widened
from isobatch._ops.softmax import segment_softmax
from isobatch.nn import _rows


def softmax(
    src: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | None = None,
    dim: int = 0,
) -> Tensor:
    """The softmax over the slices of `src` along `dim` that share an `index`, or a range of `ptr`.

    The index need not be sorted. As in PyG, `ptr` takes precedence; slices outside it get 0.

    Args:
        src: The values.
        index: The segment of each slice along `dim`.
        ptr: Where each segment starts, and then where the last ends.
        num_nodes: The number of segments. By default it is read from `index`.
        dim: The axis that the segments lie along.
    """
    axis, padding = _rows.axis_of("softmax", src, dim), current()
    rows = _rows.as_rows(src, axis)
    if src.is_cuda and _rows.is_autocast(src):
        rows = widened(rows)  # As PyG's exponential does there.
    if ptr is not None:
        index, ptr, num_nodes = None, _rows.as_ptr("softmax", ptr), None
    elif index is None:
        raise ValueError("softmax: either index or ptr must be given")
    elif num_nodes is None and padding is not None:
        # The result does not show the number of segments, so that of any level's slots will do.
        most = max([index.shape[0], *[level.mask.shape[0] for level in padding.levels]])
        index, num_nodes = padding.isolate(padding.site("softmax"), index, most)
    result = segment_softmax(rows, *_rows.segments_of(rows, index, ptr, num_nodes))
    return _rows.from_rows(result, src, axis)


def _arg_extreme(reduce: str, src: Tensor, index: Tensor, dim: int, size: int | None) -> Tensor:
    op, padding = f"scatter_arg{reduce}", current()
    if size is None and padding is not None:
        index, count, size = padding.segments_of(padding.site(op), index, "dim_size")
        return _arg_extreme(reduce, src, index, dim, count).narrow(dim, 0, size)
    axis = _rows.axis_of(op, src, dim)
    rows = _rows.as_rows(src.detach(), axis)
    result = segment_arg_extreme(rows, *_rows.segments_of(rows, index, None, size), reduce)
    return _rows.from_rows(result, src, axis)


def scatter_argmax(src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None) -> Tensor:
    """Where along `dim` the maximum of `scatter` lies: the first of equals, or the first NaN.

    As in torch-scatter, an empty segment gives `src.shape[dim]`.

    Args:
        src: The values.
        index: The segment of each slice along `dim`.
        dim: The axis to reduce.
        dim_size: The number of segments. By default it is read from `index`.
    """
    return _arg_extreme("max", src, index, dim, dim_size)


def scatter_argmin(src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None) -> Tensor:
    """As `scatter_argmax`, for the minimum.

    Args:
        src: The values.
        index: The segment of each slice along `dim`.
        dim: The axis to reduce.
        dim_size: The number of segments. By default it is read from `index`.
    """
    return _arg_extreme("min", src, index, dim, dim_size)
