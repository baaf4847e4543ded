"""isobatch's operators that the device has as tile programs. Segments are given by an index."""

import math
from typing import Any

from isobatch._simulator import DeviceTensor
from isobatch.ipu._lowering.program import Operand, Program, type_for
from isobatch.ipu._lowering.rules import rule
from isobatch.ipu._trace import Value


@rule("isobatch.segment_reduce")
def _segment_reduce(
    p: Program, out: Value, x: Operand, index: Operand, _: None, size: int, reduce: str
) -> Any:
    return p.scatter(x.data, p.index(index.data), size, reduce)


@rule("isobatch.segment_product")
def _segment_product(p: Program, out: Value, x: Operand, index: Operand, _: None, size: int) -> Any:
    return p.scatter(x.data, p.index(index.data), size, "prod")


@rule("isobatch.farthest_walk")
def _farthest_walk(
    p: Program, out: Value, x: Operand, graph: Operand, is_first: Operand, graphs: int, rounds: int
) -> Any:
    return p.call("farthest_points", x.data, p.index(graph.data), graphs, is_first.data, rounds)


@rule("isobatch.quantile")
def _quantile(p: Program, out: Value, x: Operand, index: Operand, _: None, *rest: Any) -> Any:
    return p.call("quantile", x.data, p.index(index.data), *rest)


@rule("isobatch.quantile_backward")
def _quantile_backward(
    p: Program, out: Value, grad: Operand, x: Operand, index: Operand, _: None, *rest: Any
) -> Any:
    size, q, interpolation = rest[:3]
    return p.call(
        "quantile_backward", grad.data, x.data, p.index(index.data), size, q, interpolation
    )


def _sorted_slots(p: Program, x: Operand, index: Operand, _: None, size: int, k: int) -> Any:
    return p.call("sort_pool", x.data, p.index(index.data), size, k)


def _back_to_rows(p: Program, out: Value, grad: Operand, rows: DeviceTensor) -> Any:
    slots = p.reshape(grad.data, [math.prod(rows.shape), out.shape[1]])
    return p.scatter(slots, p.flatten(rows), out.shape[0], "sum", True)


@rule("isobatch.sort_pool")
def _sort_pool(p: Program, out: Value, *args: Any) -> Any:
    return _sorted_slots(p, *args)[0]


@rule("isobatch.sort_pool_backward")
def _sort_pool_backward(p: Program, out: Value, grad: Operand, *args: Any) -> Any:
    return _back_to_rows(p, out, grad, _sorted_slots(p, *args[:-1])[2])


@rule("isobatch.dense_batch")
def _dense_batch(
    p: Program, out: Value, x: Operand, index: Operand, size: int, slots: int, fill_value: float
) -> Any:
    data = p.cast(x, type_for(out.dtype, x, fill_value))
    return p.call("dense_batch", data, p.index(index.data), size, slots, fill_value)[:2]


@rule("isobatch.dense_batch_backward")
def _dense_batch_backward(
    p: Program,
    out: Value,
    grad: Operand,
    x: Operand,
    index: Operand,
    size: int,
    slots: int,
    *_: Any,
) -> Any:
    no_channels = p.slice(x.data, 1, 0, 0)
    rows = p.call("dense_batch", no_channels, p.index(index.data), size, slots, 0)[2]
    return _back_to_rows(p, out, grad, rows)


@rule("isobatch.spline_basis")
def _spline_basis(p: Program, out: Value, pseudo: Operand, *spline: Any) -> Any:
    return p.call("spline_basis", pseudo.data, *spline)


def _control_points(p: Program, index: Operand) -> DeviceTensor:
    """The device would take -1 for "no point"."""
    p.require(index.data, 0, math.inf, "the index {} is negative")
    return p.narrowed(index.data)


@rule("isobatch.spline_weighting")
def _spline_weighting(
    p: Program, out: Value, x: Operand, weight: Operand, basis: Operand, index: Operand
) -> Any:
    return p.call("spline_weighting", x.data, weight.data, basis.data, _control_points(p, index))


@rule("isobatch.spline_weighting_backward")
def _spline_weighting_backward(p: Program, out: Value, *args: Any) -> Any:
    *operands, index, wanted = args
    grad, x, weight, basis = (operand.data for operand in operands)
    points = _control_points(p, index)
    (edges, terms), gradients = basis.shape, []
    if wanted[0]:
        transposed = p.call("copy", p.permute(weight, [0, 2, 1]))
        gradients.append(p.call("spline_weighting", grad, transposed, basis, points))
    if wanted[1]:
        gradients.append(p.call("spline_weight_gradient", grad, x, weight, basis, points))
    if wanted[2]:
        # Each term becomes an edge of its own, with the basis 1.
        repeated = p.expand(p.reshape(x, [edges, 1, x.shape[1]]), [edges, terms, x.shape[1]])
        rows = p.reshape(p.call("copy", repeated), [edges * terms, x.shape[1]])
        ones, own = p.full([edges * terms, 1], 1, basis.type), p.reshape(points, [edges * terms, 1])
        products = p.call("spline_weighting", rows, weight, ones, own)
        by_term = p.reshape(products, [edges, terms, grad.shape[1]])
        weighted = p.binary("mul", by_term, p.reshape(grad, [edges, 1, grad.shape[1]]))
        gradients.append(p.reduce("sum", weighted, [2]))
    return gradients


@rule("isobatch.neighbor_slots")
def _neighbor_slots(p: Program, out: Value, x: Operand, y: Operand, *rest: Any) -> Any:
    batches = [None if batch is None else p.index(batch.data) for batch in rest[:2]]
    masks = [None if mask is None else mask.data for mask in rest[2:4]]
    return p.call("neighbor_slots", x.data, y.data, *batches, *masks, *rest[4:])
