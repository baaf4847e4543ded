"""Dense batches, and pooling by cluster."""

import torch
from torch import Tensor

from isobatch._ops.dense import dense_batch
from isobatch._ops.reduce import segment_reduce
from isobatch.nn import _rows
from isobatch.nn._reduce import reduce_along


def to_dense_batch(
    x: Tensor,
    batch: Tensor | None = None,
    fill_value: float = 0.0,
    max_num_nodes: int | None = None,
    batch_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`x` as [graphs, max_num_nodes, ...], and the mask of the slots that hold a node.

    `batch` need not be sorted. As in PyG, nodes beyond `max_num_nodes` are left out. The shapes
    are static if both `max_num_nodes` and `batch_size` are given.
    """
    rows = _rows.as_rows(x, _rows.axis_of("to_dense_batch", x, 0))
    if batch is None and max_num_nodes is None:
        return x.unsqueeze(0), x.new_ones(1, x.shape[0], dtype=torch.bool)
    index, _, size = _rows.segments_of(rows, batch, None, batch_size)
    if max_num_nodes is None:
        ones = rows.new_ones(rows.shape[0], 1, dtype=torch.float32 if x.is_mps else torch.float64)
        max_num_nodes = int(segment_reduce(ones, index, None, size, "sum").max()) if size else 0
    is_tensor = isinstance(fill_value, Tensor)
    values, mask = dense_batch(rows, index, size, max_num_nodes, 0 if is_tensor else fill_value)
    if x.dim() != 2:
        values = values.view(size, max_num_nodes, *x.shape[1:])
    if isinstance(fill_value, Tensor):
        values = values.where(mask.view(*mask.shape, *[1] * (x.dim() - 1)), fill_value.to(values))
    return values, mask


def _pool_x(
    op: str,
    reduce: str,
    cluster: Tensor,
    x: Tensor,
    batch: Tensor,
    batch_size: int | None,
    size: int | None,
) -> tuple[Tensor, Tensor | None]:
    if size is not None:
        graphs = _rows.count_of(batch) if batch_size is None else batch_size
        return reduce_along(op, x, cluster, None, graphs * size, 0, reduce), None
    if batch.shape != cluster.shape:
        raise ValueError(
            f"{op}: batch is {list(batch.shape)}, but cluster is {list(cluster.shape)}"
        )
    names, index = cluster.unique(return_inverse=True)
    pooled = reduce_along(op, x, index, None, names.shape[0], 0, reduce)
    nodes = torch.arange(index.shape[0], device=index.device)
    last_nodes = nodes.new_zeros(names.shape[0]).scatter_reduce(0, index, nodes, "amax")
    return pooled, batch[last_nodes]


def avg_pool_x(
    cluster: Tensor,
    x: Tensor,
    batch: Tensor,
    batch_size: int | None = None,
    size: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The mean of `x` in each cluster, and the clusters' graphs.

    With `size`, the clusters that a graph can have, the result has `batch_size * size` rows and
    no graphs. It is static if `batch_size` is given too.
    """
    return _pool_x("avg_pool_x", "mean", cluster, x, batch, batch_size, size)


def max_pool_x(
    cluster: Tensor,
    x: Tensor,
    batch: Tensor,
    batch_size: int | None = None,
    size: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """As `avg_pool_x`, with the maximum."""
    return _pool_x("max_pool_x", "max", cluster, x, batch, batch_size, size)
