"""Sum, mean, minimum and maximum, by segment and over edges."""

from torch import Tensor
from torch_geometric import utils

from isobatch._masks.padding import current
from isobatch._ops import reduce as ops
from isobatch.nn import _rows


def reduce_along(
    op: str,
    x: Tensor,
    index: Tensor | None,
    ptr: Tensor | None,
    size: int | None,
    dim: int,
    reduce: str,
) -> Tensor:
    axis = _rows.axis_of(op, x, dim)
    rows = _rows.as_rows(x, axis)
    segments = _rows.segments_of(rows, index, ptr, size)
    result = ops.segment_reduce(rows, *segments, _rows.reduction_named(op, reduce))
    return _rows.from_rows(result, x, axis)


def scatter(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces the slices of `src` along `dim` that share an `index`, which need not be sorted.

    `reduce` is "sum", "mean", "min", "max" or "mul". An empty segment gives 0, or 1 for "mul". PyG
    computes "any".

    Args:
        src: The values.
        index: The segment of each slice along `dim`.
        dim: The axis to reduce.
        dim_size: The number of segments. By default it is read from `index`.
        reduce: How a segment's values are combined.
    """
    padding = current()
    if dim_size is None and padding is not None:
        site = padding.site("scatter")
        index, count, size = padding.segments_of(site, index, "dim_size")
        result = scatter(src, index, dim, count, reduce)
        return result if count == size else result.narrow(dim, 0, size)
    if reduce == "any":
        return utils.scatter(src, index, dim, dim_size, reduce)
    if reduce == "mul":
        axis = _rows.axis_of("scatter", src, dim)
        rows = _rows.as_rows(src, axis)
        products = ops.segment_product(rows, *_rows.segments_of(rows, index, None, dim_size))
        return _rows.from_rows(products, src, axis)
    return reduce_along("scatter", src, index, None, dim_size, dim, reduce)


def segment(src: Tensor, ptr: Tensor, reduce: str = "sum") -> Tensor:
    """Reduces `src[ptr[s]:ptr[s + 1]]` for each s. A `ptr` of shape [1, *] works along axis 1.

    Args:
        src: The values.
        ptr: Where each segment starts, and then where the last ends.
        reduce: "sum", "mean", "min" or "max".
    """
    flat = _rows.as_ptr("segment", ptr)
    return reduce_along("segment", src, None, flat, None, ptr.dim() - 1, reduce)


def gather_reduce(
    x: Tensor,
    edge_index: Tensor,
    edge_weight: Tensor | None = None,
    *,
    reduce: str = "sum",
    dim_size: int | None = None,
    dim: int = 0,
    flow: str = "source_to_target",
) -> Tensor:
    """Reduces `edge_weight * x[source]` at each edge's target, without storing these messages.

    `dim` is the axis of the nodes, and `dim_size` the number of targets: by default, that of the
    sources. A mean divides by the number of edges, whatever their weights.

    Args:
        x: The sources' features.
        edge_index: The edges, as [2, edges].
        edge_weight: A factor for each edge.
        reduce: "sum", "mean", "min" or "max".
        dim_size: The number of targets.
        dim: The axis of the nodes.
        flow: "source_to_target" if edges lead from the first row of `edge_index` to the second, or
            "target_to_source".
    """
    op = "gather_reduce"
    axis = _rows.axis_of(op, x, dim)
    rows = _rows.as_rows(x, axis)
    if edge_weight is not None:
        rows = _rows.promoted(rows, edge_weight)
        if edge_weight.dim() == 2 and edge_weight.shape[1] == 1:
            edge_weight = edge_weight[:, 0]
        if not edge_weight.is_floating_point():
            edge_weight = edge_weight.to(rows.dtype)
    size = rows.shape[0] if dim_size is None else dim_size
    source, target = _rows.ends_of(op, edge_index, flow)
    result = ops.gather_reduce(
        rows, edge_weight, source, target, size, _rows.reduction_named(op, reduce)
    )
    return _rows.from_rows(result, x, axis)
