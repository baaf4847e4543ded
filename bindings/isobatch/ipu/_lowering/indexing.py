"""Gathers and scatters. Each is brought into the device's form: a matrix, and an index of rows."""

import math
from typing import Any

import numpy as np
import torch

from isobatch._simulator import DeviceTensor
from isobatch.ipu._lowering.program import INT32, Operand, Program, type_for
from isobatch.ipu._lowering.rules import NotLowerable, rule
from isobatch.ipu._trace import Value

_REDUCTIONS = {"add": "sum", "multiply": "prod", "amin": "min", "amax": "max"}


def _as_rows(p: Program, x: DeviceTensor, dim: int) -> DeviceTensor:
    moved = p.move(x, dim, 0)
    return p.reshape(moved, [moved.shape[0], math.prod(moved.shape[1:])])


def _from_rows(p: Program, rows: DeviceTensor, shape: tuple[int, ...], dim: int) -> DeviceTensor:
    return p.move(p.reshape(rows, (shape[dim], *shape[:dim], *shape[dim + 1 :])), 0, dim)


def _as_column(p: Program, x: DeviceTensor) -> DeviceTensor:
    return p.reshape(x, [math.prod(x.shape), 1])


def _checked(p: Program, index: DeviceTensor, low: int, size: int) -> DeviceTensor:
    p.require(index, low, size - 1, f"the index {{}} is not in [{low}, {size})")
    return p.cast(index, "int32")


def _element_numbers(
    p: Program, shape: tuple[int, ...], dim: int, index: DeviceTensor
) -> DeviceTensor:
    """Where `gather` and `scatter` find the elements of a flattened tensor."""
    if math.prod(shape) > INT32.max:
        raise NotLowerable(f"the shape {list(shape)} has too many elements for a 32-bit index")
    strides = [math.prod(shape[d + 1 :]) for d in range(len(shape))]
    numbers = index if strides[dim] == 1 else p.binary("mul", index, strides[dim])
    grid = np.indices(index.shape, sparse=True)
    others = [grid[d] * strides[d] for d in range(len(shape)) if d != dim and index.shape[d] > 1]
    return p.flatten(
        p.binary("add", numbers, p.constant(sum(others), "int32")) if others else numbers
    )


def _row_index(p: Program, shape: tuple[int, ...], dim: int, index: Operand) -> DeviceTensor | None:
    """The index as a vector, if it was only expanded over whole slices, as PyG's are."""
    line = index.data
    for d in range(len(index.shape)):
        if d != dim:
            if index.shape[d] != shape[d] or (index.shape[d] > 1 and index.strides[d] != 0):
                return None
            line = p.slice(line, d, 0, 1)
    return p.index(line)


def gather_along(p: Program, x: DeviceTensor, dim: int, index: DeviceTensor) -> DeviceTensor:
    """`torch.gather`, for a 32-bit index that is in range."""
    picked = p.gather(_as_column(p, x), _element_numbers(p, x.shape, dim, index))
    return p.reshape(picked, index.shape)


@rule("index_select")
def _index_select(p: Program, out: Value, x: Operand, dim: int, index: Operand) -> DeviceTensor:
    data = p.with_dimension(x.data)
    dim %= len(data.shape)
    picked = p.gather(_as_rows(p, data, dim), p.index(index.data))
    return _from_rows(p, picked, out.shape or (1,), dim)


@rule("gather")
def _gather(p: Program, out: Value, x: Operand, dim: int, index: Operand, **_: Any) -> DeviceTensor:
    data = p.with_dimension(x.data)
    dim %= len(data.shape)
    rows = _row_index(p, data.shape, dim, index)
    if rows is not None:
        return _from_rows(p, p.gather(_as_rows(p, data, dim), rows), out.shape or (1,), dim)
    return gather_along(p, data, dim, _checked(p, index.data, 0, data.shape[dim]))


def _scatter_rows(p: Program, x: DeviceTensor, index: DeviceTensor, count: int, how: str) -> Any:
    """Integers are scattered in 32 bits, so the same in floating point watches for overflow."""
    if x.type.startswith("float"):
        return p.scatter(x, index, count, how)
    is_small = x.type == "bool" or abs(p.uniform.get(x, math.inf)) <= 1
    if how in ("sum", "prod") and not is_small:
        rough = p.scatter(p.cast(x, "float32"), index, count, how)
        limit = 0.99 * INT32.max
        p.require(rough, -limit, limit, f"the integer {how} {{:.0f}} is too large for 32 bits")
    return p.scatter(p.narrowed(x), index, count, how)


def _combine(
    p: Program,
    table: DeviceTensor,
    index: DeviceTensor,
    rows: DeviceTensor,
    how: str,
    keeps: bool = True,
) -> DeviceTensor:
    """`keeps` says whether the table's own values count in the rows that the index names."""
    count, updates = table.shape[0], index.shape[0]
    if updates == 0:
        return table
    if how == "assign":
        # The last update of a row wins. A row without one gets -1, which gathers nothing.
        turns = p.constant(np.arange(1, updates + 1)[:, None], "int32")
        last = p.binary("sub", p.scatter(turns, index, count, "max"), 1)
        return p.select(p.binary("ge", last, 0), p.gather(rows, p.flatten(last), True), table)
    if how == "mean" and not table.type.startswith("float"):
        raise NotLowerable("the device has no mean of integers")
    found = _scatter_rows(p, rows, index, count, "sum" if how == "mean" and keeps else how)
    is_zero = p.uniform.get(table) == 0
    if is_zero and (how == "sum" or not keeps) and how != "prod":
        return p.cast(found, table.type)
    type = "int32" if table.type == "bool" else "int64" if table.type == "int32" else table.type
    found, table = p.cast(found, type), p.cast(table, type)
    if how in ("sum", "prod") and keeps:
        return p.binary("add" if how == "sum" else "mul", found, table)
    sizes = p.scatter(p.full([updates, 1], 1, "int32"), index, count, "sum")
    if keeps and how == "mean":
        return p.binary("div", p.binary("add", found, table), p.binary("add", sizes, 1))
    merged = p.binary(f"{how}imum", found, table) if keeps else found
    return p.select(p.binary("gt", sizes, 0), merged, table)


def _typed(p: Program, out: Value, x: Operand, source: Any) -> tuple[DeviceTensor, DeviceTensor]:
    type = type_for(out.dtype, x, source)
    return p.with_dimension(p.cast(x, type)), p.cast(source, type)


def _scatter_along(
    p: Program, out: Value, x: Operand, dim: int, index: Operand, source: Any, how: str, keeps: bool
) -> DeviceTensor:
    table, updates = _typed(p, out, x, source)
    if 0 in index.shape:
        return table
    dim %= len(table.shape)
    shape = index.shape or (1,)
    updates = updates if updates.shape else p.expand(updates, shape)
    for d, size in enumerate(shape):
        updates = p.slice(updates, d, 0, size)
    rows = _row_index(p, table.shape, dim, index)
    if rows is not None:
        result = _combine(p, _as_rows(p, table, dim), rows, _as_rows(p, updates, dim), how, keeps)
        return _from_rows(p, result, table.shape, dim)
    numbers = _element_numbers(p, table.shape, dim, _checked(p, index.data, 0, table.shape[dim]))
    return _combine(p, _as_column(p, table), numbers, _as_column(p, updates), how, keeps)


@rule("scatter")
def _scatter(p: Program, out: Value, *args: Any, reduce: str | None = None) -> DeviceTensor:
    x, dim, index, source = args
    how = "assign" if reduce is None else _REDUCTIONS.get(reduce, reduce)
    return _scatter_along(p, out, x, dim, index, source, how, True)


@rule("scatter_add")
def _scatter_add(p: Program, out: Value, *args: Any) -> DeviceTensor:
    return _scatter(p, out, *args, reduce="sum")


@rule("scatter_reduce")
def _scatter_reduce(p: Program, out: Value, *args: Any, include_self: bool = True) -> DeviceTensor:
    x, dim, index, source, reduce = args
    how = _REDUCTIONS.get(reduce, reduce)
    return _scatter_along(p, out, x, dim, index, source, how, include_self)


@rule("index_add")
def _index_add(
    p: Program,
    out: Value,
    x: Operand,
    dim: int,
    index: Operand,
    source: Operand,
    *,
    alpha: float = 1,
) -> DeviceTensor:
    table, updates = _typed(p, out, x, source)
    dim %= len(table.shape)
    rows = _as_rows(p, p.with_dimension(updates), dim)
    if alpha != 1:
        rows = p.binary("mul", p.cast(rows, "int64") if out.dtype == torch.int64 else rows, alpha)
    result = _combine(p, _as_rows(p, table, dim), p.index(index.data), rows, "sum")
    return _from_rows(p, result, table.shape, dim)


class _Subscript:
    """NumPy's indexing by integer tensors, as an index into the rows of a matrix."""

    def __init__(self, p: Program, shape: tuple[int, ...], indices: list[Operand | None]) -> None:
        given = {d: index for d, index in enumerate(indices) if index is not None}
        rest = [d for d in range(len(shape)) if d not in given]
        self.order = [*given, *rest]
        self.matrix = [math.prod(shape[d] for d in given), math.prod(shape[d] for d in rest)]
        lookups = np.broadcast_shapes(*[index.shape for index in given.values()])
        self.gathered = (*lookups, *[shape[d] for d in rest])
        # The lookups take the place of adjacent indexed dimensions, and otherwise come first.
        before = min(given) if max(given) - min(given) + 1 == len(given) else 0
        dims = list(range(len(self.gathered)))
        split = len(lookups)
        self.result_order = [*dims[split : split + before], *dims[:split], *dims[split + before :]]

        rows = None
        for d, index in given.items():
            signed = _checked(p, index.data, -shape[d], shape[d])
            # One that is too low stays in range here, so that the check reports it as it was given.
            wrapped = p.binary("maximum", p.binary("add", signed, shape[d]), 0)
            own = p.select(p.binary("lt", signed, 0), wrapped, signed)
            rows = own if rows is None else p.binary("add", p.binary("mul", rows, shape[d]), own)
        assert rows is not None
        self.rows = p.flatten(rows)


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@rule("index")
def _index(p: Program, out: Value, x: Operand, indices: list[Operand | None]) -> DeviceTensor:
    subscript = _Subscript(p, x.shape, indices)
    table = p.reshape(p.permute(x.data, subscript.order), subscript.matrix)
    picked = p.reshape(p.gather(table, subscript.rows), subscript.gathered)
    return p.permute(picked, subscript.result_order)


@rule("index_put")
def _index_put(
    p: Program,
    out: Value,
    x: Operand,
    indices: list[Any],
    values: Operand,
    accumulate: bool = False,
) -> DeviceTensor:
    subscript = _Subscript(p, x.shape, indices)
    table, updates = _typed(p, out, x, values)
    shape = [subscript.gathered[d] for d in subscript.result_order]
    updates = p.reshape(updates, updates.shape[max(len(updates.shape) - len(shape), 0) :])
    updates = p.permute(p.expand(updates, shape), _inverse(subscript.result_order))
    rows = p.reshape(updates, [subscript.rows.shape[0], subscript.matrix[1]])
    table = p.permute(table, subscript.order)
    how = "sum" if accumulate else "assign"
    result = _combine(p, p.reshape(table, subscript.matrix), subscript.rows, rows, how)
    return p.permute(p.reshape(result, table.shape), _inverse(subscript.order))
