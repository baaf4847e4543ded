"""Reductions, scans, sorting and matrix products."""

import math
from functools import partial
from typing import Any

from isobatch._simulator import DeviceTensor
from isobatch.ipu._lowering.indexing import gather_along
from isobatch.ipu._lowering.program import Operand, Program, narrow_type, wide_type
from isobatch.ipu._lowering.rules import rule
from isobatch.ipu._trace import Value


def _dims_of(x: Operand, dim: Any) -> list[int]:
    """No dimension stands for all."""
    rank = len(x.shape)
    listed = [dim] if isinstance(dim, int) else dim or range(rank)
    return sorted(d % rank for d in listed) if rank > 0 else []


def _reduce(
    op: str, p: Program, out: Value, x: Operand, dim: Any = None, *_: Any, **__: Any
) -> DeviceTensor:
    data = x.data if op in ("min", "max") else p.cast(x, wide_type(out.dtype))
    dims = _dims_of(x, dim)
    if all(x.shape[d] == 1 for d in dims):
        return data
    return p.reduce(op, data, dims)


def _truth(op: str, p: Program, out: Value, x: Operand, dim: Any = None, *_: Any) -> DeviceTensor:
    data = p.cast(x, "bool")
    return data if dim == [] else p.reduce(op, data, _dims_of(x, dim))


for _name, _op in (("sum", "sum"), ("prod", "prod"), ("amin", "min"), ("amax", "max")):
    rule(_name, f"prims.{_name}")(partial(_reduce, _op))
for _name in ("all", "any"):
    rule(_name)(partial(_truth, _name))


def _mean_of(p: Program, x: DeviceTensor, dims: list[int], correction: float = 0) -> DeviceTensor:
    count = math.prod(x.shape[d] for d in dims)
    return p.binary("div", p.reduce("sum", x, dims), max(count - correction, 0))


@rule("mean")
def _mean(p: Program, out: Value, x: Operand, dim: Any = None, *_: Any, **__: Any) -> DeviceTensor:
    return _mean_of(p, p.cast(x, "float32"), _dims_of(x, dim))


@rule("prims.var")
def _var(
    p: Program, out: Value, x: Operand, dim: Any, correction: float | None = 1, **_: Any
) -> DeviceTensor:
    data, dims = p.cast(x, "float32"), _dims_of(x, dim)
    kept = [1 if d in dims else size for d, size in enumerate(x.shape)]
    centred = p.binary("sub", data, p.reshape(_mean_of(p, data, dims), kept))
    squares = p.binary("mul", centred, centred)
    return _mean_of(p, squares, dims, 1 if correction is None else correction)


def _scan(
    op: str, identity: int, p: Program, out: Value, x: Operand, dim: int, **_: Any
) -> DeviceTensor:
    """Each step combines an element with the one that is twice as far back as in the last."""
    data = p.cast(x, "float32" if out.dtype.is_floating_point else wide_type(out.dtype))
    if not x.shape:
        return data
    dim %= len(x.shape)
    size, distance = x.shape[dim], 1
    while distance < size:
        start = p.full((*x.shape[:dim], distance, *x.shape[dim + 1 :]), identity, data.type)
        shifted = p.call("concat", [start, p.slice(data, dim, 0, size - distance)], dim)
        data, distance = p.binary(op, data, shifted), 2 * distance
    return data


rule("cumsum")(partial(_scan, "add", 0))
rule("cumprod")(partial(_scan, "mul", 1))


@rule("sort")
def _sort(
    p: Program,
    out: Value,
    x: Operand,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: Any = None,
) -> list[DeviceTensor]:
    data = p.with_dimension(x.data)
    last = len(data.shape) - 1
    dim %= last + 1
    moved = p.move(p.cast(data, "int32") if data.type == "bool" else data, dim, last)
    keys = p.reshape(moved, [math.prod(moved.shape[:-1]), moved.shape[-1]])
    order = p.move(p.reshape(p.call("sort_order", keys, descending), moved.shape), last, dim)
    return [gather_along(p, data, dim, order), order]


@rule("mm", "bmm")
def _matmul(p: Program, out: Value, x: Operand, y: Operand) -> Any:
    if not out.dtype.is_floating_point:
        left = p.reshape(p.cast(x, wide_type(out.dtype)), (*x.shape, 1))
        right = p.reshape(y.data, (*y.shape[:-2], 1, *y.shape[-2:]))
        return p.reduce("sum", p.binary("mul", left, right), [len(x.shape) - 1])
    groups = [p.reshape(p.cast(z, narrow_type(out.dtype)), (1, *z.shape)[-3:]) for z in (x, y)]
    return p.call("matmul", *groups)


@rule("addmm")
def _addmm(
    p: Program,
    out: Value,
    bias: Operand,
    x: Operand,
    y: Operand,
    *,
    beta: float = 1,
    alpha: float = 1,
) -> DeviceTensor:
    product = p.reshape(_matmul(p, out, x, y), out.shape)
    product = product if alpha == 1 else p.binary("mul", product, alpha)
    if beta == 0:
        return product
    return p.binary("add", product, bias if beta == 1 else p.binary("mul", bias.data, beta))
