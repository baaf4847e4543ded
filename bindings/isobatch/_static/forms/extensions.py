"""The functions of torch-scatter and torch-cluster, by name, since neither need be installed."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from isobatch import nn
from isobatch._masks.padding import StaticError, current


def _along(op: str, index: Tensor, dim: int, src: Tensor) -> Tensor:
    """An index that is the same for all positions along the other axes, as a vector."""
    axis = 0 if index.dim() == 1 else dim % src.dim()
    others = [i for i in range(index.dim()) if i != axis]
    if any(index.shape[i] > 1 and index.stride(i) > 0 for i in others):
        raise StaticError(
            f"{op} got an index for each element, which has no static form. Use "
            "Tensor.scatter_reduce, with a result of a fixed size"
        )
    return index.movedim(axis, 0).reshape(index.shape[axis], -1)[:, 0] if others else index


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Any:
    if current() is None or out is not None or dim_size is not None:
        import torch_scatter  # type: ignore[import-not-found]

        is_fused = out is None and index.dim() == 1 and src.is_floating_point()
        if current() is None or not is_fused:
            return torch_scatter.scatter(src, index, dim, out, dim_size, reduce)
    if reduce in ("min", "max"):
        return _extreme(reduce, src, index, dim, dim_size)[0]
    index = _along("scatter", index, dim, src)
    if reduce == "mean" and not src.is_floating_point():
        counts = nn.scatter(torch.ones_like(src), index, dim, dim_size).clamp(min=1)
        return nn.scatter(src, index, dim, dim_size) // counts
    return nn.scatter(src, index, dim, dim_size, reduce)


def _extreme(
    reduce: str, src: Tensor, index: Tensor, dim: int, size: int | None
) -> tuple[Tensor, Tensor]:
    """In torch-scatter, one of several equal rows gets the whole gradient."""
    find = nn.scatter_argmax if reduce == "max" else nn.scatter_argmin
    rows = find(src, _along(f"scatter_{reduce}", index, dim, src), dim, size)
    return torch.cat([src, src.new_zeros(src.narrow(dim, 0, 1).shape)], dim).gather(dim, rows), rows


def _scatter_by(reduce: str) -> Callable[..., Any]:
    def function(
        src: Tensor,
        index: Tensor,
        dim: int = -1,
        out: Tensor | None = None,
        dim_size: int | None = None,
    ) -> Any:
        if reduce not in ("min", "max"):
            return scatter(src, index, dim, out, dim_size, reduce)
        if current() is not None and out is None:
            return _extreme(reduce, src, index, dim, dim_size)
        import torch_scatter

        return getattr(torch_scatter, f"scatter_{reduce}")(src, index, dim, out, dim_size)

    return function


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Any:
    if current() is not None:
        return nn.softmax(src, _along("scatter_softmax", index, dim, src), None, dim_size, dim)
    import torch_scatter

    return torch_scatter.scatter_softmax(src, index, dim, dim_size)


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
) -> Any:
    return nn.fps(src, batch, 0.5 if ratio is None else ratio, random_start, batch_size)


def graclus_cluster(
    row: Tensor, col: Tensor, weight: Tensor | None = None, num_nodes: int | None = None
) -> Any:
    return nn.graclus(torch.stack([row, col]), weight, num_nodes)


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Any:
    return nn.voxel_grid(pos, size, None, start, end)


BY_NAME: dict[str, Callable[..., Any]] = {
    "torch_cluster.fps.fps": fps,
    "torch_cluster.graclus.graclus_cluster": graclus_cluster,
    "torch_cluster.grid.grid_cluster": grid_cluster,
    "torch_cluster.knn.knn": nn.knn,
    "torch_cluster.knn.knn_graph": nn.knn_graph,
    "torch_cluster.nearest.nearest": nn.nearest,
    "torch_cluster.radius.radius": nn.radius,
    "torch_cluster.radius.radius_graph": nn.radius_graph,
    "torch_scatter.composite.softmax.scatter_softmax": scatter_softmax,
    "torch_scatter.scatter.scatter": scatter,
    "torch_scatter.scatter.scatter_add": _scatter_by("sum"),
    **{
        f"torch_scatter.scatter.scatter_{reduce}": _scatter_by(reduce)
        for reduce in ("sum", "mean", "mul", "min", "max")
    },
}
