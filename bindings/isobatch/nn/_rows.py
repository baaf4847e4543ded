"""Adapts PyG's arguments to the operators, which take [rows, channels] and a number of segments."""

import math

import torch
from torch import Tensor

from isobatch._base import checks
from isobatch._ops.reduce import REDUCTIONS


def axis_of(op: str, x: Tensor, dim: int) -> int:
    if not -x.dim() <= dim < x.dim():
        raise ValueError(f"{op}: dim is {dim}, but the input has {x.dim()} dimensions")
    return dim % x.dim()


def as_rows(x: Tensor, axis: int) -> Tensor:
    if axis == 0 and x.dim() == 2:
        return x
    if x.dim() == 1:
        return x.unsqueeze(1)
    moved = x.movedim(axis, 0)
    return moved.reshape(moved.shape[0], math.prod(moved.shape[1:]))


def from_rows(rows: Tensor, like: Tensor, axis: int) -> Tensor:
    """Undoes `as_rows(like, axis)`, for any number of rows."""
    if axis == 0 and like.dim() == 2:
        return rows
    if like.dim() == 1:
        return rows.view(-1)
    shape = (rows.shape[0], *like.shape[:axis], *like.shape[axis + 1 :])
    return rows.reshape(shape).movedim(0, axis).contiguous()


def as_index(index: Tensor) -> Tensor:
    """Widens the small integer dtypes that PyG lets through."""
    return index.long() if index.dtype in (torch.uint8, torch.int8, torch.int16) else index


def as_ptr(op: str, ptr: Tensor) -> Tensor:
    """PyG's may have leading axes of extent 1."""
    if ptr.dim() == 0 or ptr.numel() != ptr.shape[-1]:
        raise ValueError(f"{op}: ptr must be one list of offsets, not {list(ptr.shape)}")
    return ptr if ptr.dim() == 1 else ptr.flatten()


def largest_graph(op: str, max_num_nodes: int | None, nodes: int) -> int:
    """The most nodes that one graph of a batch can have."""
    if max_num_nodes is None:
        return nodes
    return min(nodes, checks.count(f"{op}: max_num_nodes", max_num_nodes))


def count_of(index: Tensor) -> int:
    """Reads the index, so a static model must not get here."""
    return max(int(index.max()), 0) + 1 if index.numel() > 0 else 0


def segments_of(
    rows: Tensor, index: Tensor | None, ptr: Tensor | None, size: int | None
) -> tuple[Tensor | None, Tensor | None, int]:
    """As in PyG, an index takes precedence, and with neither all rows are one segment."""
    if index is None and ptr is not None:
        return None, ptr, ptr.numel() - 1 if size is None else size
    if index is None:
        return rows.new_zeros(rows.shape[0], dtype=torch.int64), None, 1 if size is None else size
    return as_index(index), None, count_of(index) if size is None else size


def reduction_named(op: str, reduce: str) -> str:
    name = {"add": "sum", "amin": "min", "amax": "max"}.get(reduce, reduce)
    if name not in REDUCTIONS:
        raise ValueError(f"{op}: reduce must be 'sum', 'mean', 'min' or 'max', not {reduce!r}")
    return name


def is_source_first(op: str, flow: str) -> bool:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(
            f"{op}: flow must be 'source_to_target' or 'target_to_source', not {flow!r}"
        )
    return flow == "source_to_target"


def ends_of(op: str, edge_index: Tensor, flow: str) -> tuple[Tensor, Tensor]:
    """The sources and the targets."""
    if edge_index.layout != torch.strided or edge_index.dim() != 2 or edge_index.shape[0] != 2:
        shape = list(edge_index.shape)
        raise ValueError(f"{op}: edge_index must be a dense tensor of shape [2, *], not {shape}")
    first, second = as_index(edge_index).unbind()
    return (first, second) if is_source_first(op, flow) else (second, first)


def promoted(x: Tensor, other: Tensor) -> Tensor:
    return x if x.dtype == other.dtype else x.to(torch.promote_types(x.dtype, other.dtype))


def is_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)
