"""Dense batches, and pooling by graph and by cluster."""

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.experimental import disable_dynamic_shapes

from isobatch._compat.dispatch import assert_async
from isobatch._masks.padding import Level, Padding, current
from isobatch._native import OverSizeError
from isobatch._ops.dense import dense_batch
from isobatch._ops.reduce import segment_reduce
from isobatch._ops.segments import positions, with_extra_row
from isobatch._ops.slots import placed
from isobatch.nn import _rows
from isobatch.nn._clusters import clusters_of
from isobatch.nn._reduce import reduce_along


def _global_pool(op: str, reduce: str, x: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
    dim, padding = -1 if x.dim() == 1 else -2, current()
    if batch is not None and padding is not None:
        size = padding.num_graphs if size is None else size
        index, count = padding.isolate(padding.site(op), batch, size)
        result = reduce_along(op, x, index, None, count, dim, reduce)
        return result if count == size else result.narrow(dim, 0, size)
    if batch is not None:
        return reduce_along(op, x, batch, None, size, dim, reduce)
    mask = None if padding is None else padding.mask_of(padding.site(op), x.shape[dim], True)
    if mask is None:
        return getattr(pyg, op)(x, None)
    if reduce == "max":  # Without a batch, PyG gives a tie's whole gradient to one row.
        hidden = x.masked_fill(~(mask if x.dim() == 1 else mask[:, None]), -torch.inf)
        return pyg.global_max_pool(hidden, None).masked_fill(~mask.any(), 0)
    result = reduce_along(op, x, (~mask).long(), None, 2, dim, reduce).narrow(dim, 0, 1)
    return result if x.dim() <= 2 else result.squeeze(dim)


def global_add_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The sum over each graph's nodes, or over all real nodes if `batch` is None.

    Args:
        x: The nodes' features.
        batch: The graph of each node.
        size: The number of graphs. By default it is read from `batch`.
    """
    return _global_pool("global_add_pool", "sum", x, batch, size)


def global_mean_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The mean over each graph's nodes, or over all real nodes if `batch` is None.

    Args:
        x: The nodes' features.
        batch: The graph of each node.
        size: The number of graphs. By default it is read from `batch`.
    """
    return _global_pool("global_mean_pool", "mean", x, batch, size)


def global_max_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The maximum over each graph's nodes, or over all real nodes if `batch` is None.

    Args:
        x: The nodes' features.
        batch: The graph of each node.
        size: The number of graphs. By default it is read from `batch`.
    """
    return _global_pool("global_max_pool", "max", x, batch, size)


def to_dense_batch(
    x: Tensor,
    batch: Tensor | None = None,
    fill_value: float = 0.0,
    max_num_nodes: int | None = None,
    batch_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`x` as [graphs, max_num_nodes, ...], and the mask of the slots that hold a node.

    `batch` need not be sorted. As in PyG, nodes beyond `max_num_nodes` are left out. The shapes
    are static if both `max_num_nodes` and `batch_size` are given. In a static model they default
    to the budget's `max_graph_nodes` and graph slots, and padding nodes get no slot.

    Args:
        x: The nodes' features.
        batch: The graph of each node.
        fill_value: What the empty slots hold.
        max_num_nodes: The slots of each graph. By default, the largest graph's nodes.
        batch_size: The number of graphs. By default it is read from the batch vector.
    """
    padding = current()
    if padding is None:
        return _to_dense(x, batch, fill_value, max_num_nodes, batch_size)
    index, size, width = dense_layout(
        padding, "to_dense_batch", x, batch, batch_size, max_num_nodes
    )
    values, mask = _to_dense(x, index, fill_value, width, size + 1)
    if max_num_nodes is None and width < x.shape[0]:
        assert_async(mask[:size].sum() == (index < size).sum(), too_wide("to_dense_batch", width))
    return values[:size], mask[:size]


def from_dense_batch(x: Tensor, mask: Tensor, num_nodes: int) -> Tensor:
    """The way back from `to_dense_batch`: `x[mask]`, at a fixed shape.

    Args:
        x: The dense batch, as [graphs, width, ...].
        mask: The mask that came with it.
        num_nodes: The rows of the result, which `to_dense_batch` was given. Those beyond the
            nodes of the mask are padding, and hold 0. Fewer than it has are an error.
    """
    if mask.dtype != torch.bool or mask.dim() != 2 or mask.shape != x.shape[:2]:
        raise ValueError(
            f"from_dense_batch: the mask must be bool and {list(x.shape[:2])}, not {mask.dtype} "
            f"and {list(mask.shape)}"
        )
    used, slots = mask.flatten(), mask.numel()
    assert_async(used.sum() <= num_nodes, "from_dense_batch: the mask has more than num_nodes")
    rows = torch.where(used, used.long().cumsum(0) - 1, num_nodes).clamp(max=num_nodes)
    places = placed(positions(slots, x), rows, num_nodes, slots)
    return with_extra_row(x.flatten(0, 1), 0).index_select(0, places)


def dense_layout(
    padding: Padding,
    op: str,
    x: Tensor,
    batch: Tensor | None,
    batch_size: int | None,
    given_width: int | None = None,
) -> tuple[Tensor, int, int]:
    """Each row's graph, with padding in an extra one, then the graphs and the most rows of one."""
    if batch is None:
        real = padding.mask_of(padding.site(op), x.shape[0], prefer_nodes=True)
        batch, size, width = x.new_zeros(x.shape[0], dtype=torch.int64), batch_size or 1, x.shape[0]
    else:
        real = padding.rows_of(padding.site(op), batch)
        size, width = batch_size or padding.num_graphs, padding.width_of(batch)
        for level in padding.levels if given_width is None else ():
            if level.too_wide is not None:
                raise OverSizeError(level.too_wide)
    index = batch if real is None else torch.where(real, batch, size)
    return index.long(), size, width if given_width is None else given_width


def too_wide(op: str, width: int) -> str:
    return (
        f"{op}: a segment has more than {width} rows, the most that the budget's max_graph_nodes "
        "allows. Raise that, or pass max_num_nodes or max_num_elements"
    )


@disable_dynamic_shapes(required_args=["batch_size", "max_num_nodes"])  # type: ignore[untyped-decorator]
def _to_dense(
    x: Tensor,
    batch: Tensor | None,
    fill_value: float | Tensor,
    max_num_nodes: int | None,
    batch_size: int | None,
) -> tuple[Tensor, Tensor]:
    rows = _rows.as_rows(x, _rows.axis_of("to_dense_batch", x, 0))
    if batch is None and max_num_nodes is None:
        return x.unsqueeze(0), x.new_ones(1, x.shape[0], dtype=torch.bool)
    index, _, size = _rows.segments_of(rows, batch, None, batch_size)
    if max_num_nodes is None:
        ones = rows.new_ones(rows.shape[0], 1, dtype=torch.float32 if x.is_mps else torch.float64)
        sizes = segment_reduce(ones, index, None, size, "sum").long()
        max_num_nodes = int(sizes.max()) if size else 0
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
    if size is None:
        pooled = clusters_of(op, cluster, batch)
        return pooled.pool(op, x, reduce), pooled.batch
    padding = current()
    if padding is not None:
        total = size * (batch_size or padding.num_graphs)
        # A padding node's cluster could be any, so it gets an extra one.
        real, owner = padding.rows_of(padding.site(op), batch), padding.owner_of(batch)
        index = torch.where(padding.graphs_mask[batch] if real is None else real, cluster, total)
        if (
            owner is not None
            and owner.graphs is not None
            and total == size * len(owner.graphs)
            and size > 1
        ):
            clusters = owner.graphs[:, None].expand(-1, size).flatten()
            padding.add(
                Level("cluster", None, clusters, signature=("cluster", padding.position_of(owner)))
            )
        return reduce_along(op, x, index, None, total + 1, 0, reduce)[:total], None
    graphs = _rows.count_of(batch) if batch_size is None else batch_size
    return reduce_along(op, x, cluster, None, graphs * size, 0, reduce), None


def avg_pool_x(
    cluster: Tensor,
    x: Tensor,
    batch: Tensor,
    batch_size: int | None = None,
    size: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The mean of `x` in each cluster, and the clusters' graphs.

    With `size`, the clusters that a graph can have, the result has `batch_size * size` rows and
    no graphs. It is static if `batch_size` is given too. Without `size`, a static model gives the
    clusters the slots that `avg_pool` does.

    Args:
        cluster: The cluster of each node.
        x: The nodes' features.
        batch: The graph of each node.
        batch_size: The number of graphs. By default it is read from the batch vector.
        size: The most clusters in one graph.
    """
    return _pool_x("avg_pool_x", "mean", cluster, x, batch, batch_size, size)


def max_pool_x(
    cluster: Tensor,
    x: Tensor,
    batch: Tensor,
    batch_size: int | None = None,
    size: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """As `avg_pool_x`, with the maximum.

    Args:
        cluster: The cluster of each node.
        x: The nodes' features.
        batch: The graph of each node.
        batch_size: The number of graphs. By default it is read from the batch vector.
        size: The most clusters in one graph.
    """
    return _pool_x("max_pool_x", "max", cluster, x, batch, batch_size, size)
