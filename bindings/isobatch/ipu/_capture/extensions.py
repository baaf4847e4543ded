"""The kernels of PyG's native packages, which read a tensor's memory, in terms of operators.

Searches and samplings are not here: the model's conversion replaces the functions around them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from isobatch import nn
from isobatch._ops.segments import segment_of_rows

PACKAGES = ("pyg", "torch_cluster", "torch_scatter", "torch_sparse", "torch_spline_conv")


def _scatter(
    reduce: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None
) -> Any:
    if out is not None and reduce == "mean":
        return NotImplemented
    dim, rows, keeps = dim % src.dim(), src.shape[dim], out is not None
    along = [-1 if d == dim else 1 for d in range(src.dim())]
    trailing = [1] * (src.dim() - index.dim())
    index = index.view(along if index.dim() == 1 else [*index.shape, *trailing]).expand_as(src)
    if out is None:
        size = int(index.max()) + 1 if size is None else size
        out = src.new_full([*src.shape[:dim], size, *src.shape[dim + 1 :]], reduce == "prod")
    start = out.clone()
    if reduce not in ("min", "max"):
        return out.copy_(start.scatter_reduce(dim, index, src, reduce, include_self=keeps))
    # The first of equal rows gets the whole gradient, and a segment without one the number of rows.
    best = start.scatter_reduce(dim, index, src, f"a{reduce}", include_self=keeps)
    wins = (src == best.gather(dim, index)) & ((src != start.gather(dim, index)) | (not keeps))
    found = torch.where(wins, torch.arange(rows).view(along), rows)
    first = index.new_full(out.shape, rows).scatter_reduce(dim, index, found, "amin")
    values = src.gather(dim, first.clamp(max=rows - 1))
    return out.copy_(torch.where(first < rows, values, start)), first


def _segment_coo(reduce: str, src: Tensor, index: Tensor, out: Tensor | None, size: Any) -> Any:
    return _scatter(reduce, src, index, index.dim() - 1, out, size)


def _segment_csr(reduce: str, src: Tensor, ptr: Tensor, out: Tensor | None) -> Any:
    if out is not None or ptr.dim() != 1:
        return NotImplemented
    size = ptr.shape[0] - 1
    found = _scatter(reduce, src, segment_of_rows(src, None, ptr, size), 0, None, size + 1)
    return found[:size] if isinstance(found, Tensor) else tuple(x[:size] for x in found)


_REDUCTIONS = ("sum", "mean", "min", "max")
KERNELS: dict[str, Callable[..., Any]] = {
    "pyg.index_sort": lambda x, _=None: x.sort(stable=True),
    "torch_scatter.scatter_mul": partial(_scatter, "prod"),
    **{f"torch_scatter.scatter_{x}": partial(_scatter, x) for x in _REDUCTIONS},
    **{f"torch_scatter.segment_{x}_coo": partial(_segment_coo, x) for x in _REDUCTIONS},
    **{f"torch_scatter.segment_{x}_csr": partial(_segment_csr, x) for x in _REDUCTIONS},
    **{
        f"{package}.{function.__name__}": function
        for package in ("pyg", "torch_spline_conv")
        for function in (nn.spline_basis, nn.spline_weighting)
    },
}
"""Each gives `NotImplemented` for arguments that it does not cover."""
