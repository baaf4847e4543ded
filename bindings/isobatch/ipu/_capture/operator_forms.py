"""isobatch's operators, in terms of those that the device has as tile programs.

A composed operator's gradient comes from differentiating its form. That form's forward part is then
dropped, or shared with the real one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import enable_reentrant_dispatch

from isobatch._compat.dispatch import assert_async
from isobatch._compat.tracing import OpOverload
from isobatch._ops import (
    attention,
    clusters,
    dense,
    neighbors,
    normalize,
    points,
    quantile,
    reduce,
    softmax,
    spline,
    triplets,
)
from isobatch._ops.segments import segment_of_rows, widened, with_extra_row

_segment_reduce = reduce.segment_reduce.native

# The part of farthest point sampling that is a tile program. It has no kernel on the host.
_LIBRARY = torch.library.Library("isobatch", "FRAGMENT")
_LIBRARY.define("farthest_walk(Tensor x, Tensor graph, Tensor first, int graphs, int n) -> Tensor")
torch.library.register_fake(
    "isobatch::farthest_walk", lambda x, graph, first, *shape: graph.new_empty(shape), lib=_LIBRARY
)


def _index_of(x: Tensor, ptr: Tensor, size: int) -> Tensor:
    """Rows that `ptr` leaves out are in an extra segment."""
    is_valid = (ptr[1:] >= ptr[:-1]).all() & (ptr.shape[0] == size + 1)
    assert_async(is_valid, f"ptr must hold {size + 1} ascending offsets")
    return segment_of_rows(x, None, ptr, size)


def _by_index(op: OpOverload) -> Callable[..., Any]:
    def form(x: Tensor, index: Tensor | None, ptr: Tensor, size: int, *rest: Any) -> Any:
        if index is not None:
            return NotImplemented
        return op(x, _index_of(x, ptr, size), None, size + 1, *rest)[:size]

    return form


def _backward_by_index(
    op: OpOverload, form: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    def backward(
        grad: Tensor, x: Tensor, index: Tensor | None, ptr: Tensor, size: int, *rest: Any
    ) -> Any:
        if index is None:
            return op(with_extra_row(grad, 0), x, _index_of(x, ptr, size), None, size + 1, *rest)
        return NotImplemented if form is None else form(grad, x, index, size, *rest)

    return backward


def differentiated(form: Callable[..., Any]) -> Callable[..., Any]:
    def backward(grad: Tensor, *given: Any) -> list[Tensor]:
        *arguments, wanted = given
        with enable_reentrant_dispatch(), torch.enable_grad():
            chosen = [i for i, is_wanted in enumerate(wanted) if is_wanted]
            arguments = [x.detach() if isinstance(x, Tensor) else x for x in arguments]
            inputs = [arguments[i].requires_grad_() for i in chosen]
            output = form(*arguments)
            first = output[0] if isinstance(output, tuple) else output
            return list(torch.autograd.grad(first, inputs, grad, materialize_grads=True))

    return backward


def _segment_reduce_backward(
    grad: Tensor, x: Tensor, index: Tensor, size: int, reduction: str, _: Any
) -> list[Tensor]:
    if reduction == "sum":
        return [grad.index_select(0, index)]
    if reduction == "mean":
        shares = torch.ones(x.shape[0], 1, dtype=torch.float32)
    else:
        best = _segment_reduce(x, index, None, size, reduction).index_select(0, index)
        is_best = (x == best) | (x != x)
        shares = is_best.float()
    counts = _segment_reduce(shares, index, None, size, "sum").clamp(min=1)
    spread = (grad / counts).index_select(0, index)
    return [spread if reduction == "mean" else torch.where(is_best, spread, 0)]


def _segment_product_backward(
    grad: Tensor, x: Tensor, index: Tensor, size: int, _: Any
) -> list[Tensor]:
    """A row's derivative is the product of the others, which a second zero makes 0."""
    is_zero = x == 0
    factors = widened(x).masked_fill(is_zero, 1)
    zeros = _segment_reduce(is_zero.float(), index, None, size, "sum").index_select(0, index)
    products = reduce.segment_product.native(factors, index, None, size)
    return [torch.where(zeros > is_zero, 0, (grad * products).index_select(0, index) / factors)]


def _farthest_samples(walk: points.Walk, slots: int, rounds: int) -> Tensor:
    segments = walk.counts.shape[0] + 1
    chosen = torch.ops.isobatch.farthest_walk(
        walk.x, walk.graph, walk.distances > 0, segments, rounds
    )
    return points.in_slots(walk, chosen[:-1], slots)


def _gather_reduce(
    x: Tensor, weight: Tensor | None, source: Tensor, target: Tensor, size: int, reduction: str
) -> Any:
    messages = x.index_select(0, source)
    if weight is not None:
        messages = widened(messages) * weight[:, None]
    return _segment_reduce(messages, target, None, size, reduction).to(x.dtype)


def _spline_conv(x: Tensor, weight: Tensor, basis: Tensor, index: Tensor, *edges: Any) -> Any:
    source, target, size, reduction = edges
    messages = spline.spline_weighting.native(x.index_select(0, source), weight, basis, index)
    return _segment_reduce(messages, target, None, size, reduction)


def _power_mean(
    x: Tensor, p: Tensor, index: Tensor | None, ptr: Tensor, size: int, low: float, high: float
) -> Tensor:
    segments = (
        (index, None, size) if index is not None else (_index_of(x, ptr, size), None, size + 1)
    )
    wide = widened(x)
    p = p.to(wide.dtype)
    means = _segment_reduce(reduce.clamped_power(wide, p, low, high), *segments, "mean")[:size]
    return reduce.clamped_power(means, 1 / p, low, high).to(x.dtype)


_COMPOSED: dict[str, Callable[..., Any]] = {
    "gather_reduce": _gather_reduce,
    "interpolate": points.interpolate.portable,
    "normalize": normalize.normalize.portable,
    "power_mean": _power_mean,
    "segment_attention": attention.segment_attention.portable,
    "segment_softmax": partial(softmax.softmax_by, _segment_reduce),
    "spline_conv": _spline_conv,
}

_FORMS: dict[str, Callable[..., Any]] = {
    **_COMPOSED,
    **{f"{name}_backward": differentiated(form) for name, form in _COMPOSED.items()},
    "normalize_backward": lambda grad, _, *given: differentiated(_COMPOSED["normalize"])(
        grad, *given
    ),
    "consecutive_clusters": clusters.consecutive_clusters.portable,
    "farthest_points": partial(points.farthest_points_by, _farthest_samples),
    "graclus": clusters.graclus.portable,
    "nearest": partial(neighbors.nearest_by, neighbors.neighbor_slots.native),
    "pool_edges": clusters.pool_edges.portable,
    "segment_arg_extreme": reduce.segment_arg_extreme.portable,
    "triplets": triplets.triplets.portable,
    "voxel_grid": clusters.voxel_grid.portable,
    "spline_basis_backward": differentiated(spline.spline_basis.portable),
    "segment_reduce": _by_index(_segment_reduce),
    "segment_reduce_backward": _backward_by_index(
        reduce.segment_reduce.native_backward, _segment_reduce_backward
    ),
    "segment_product": _by_index(reduce.segment_product.native),
    "segment_product_backward": _backward_by_index(
        reduce.segment_product.native_backward, _segment_product_backward
    ),
    "quantile": _by_index(quantile.quantile.native),
    "quantile_backward": _backward_by_index(quantile.quantile.native_backward),
    "sort_pool": _by_index(dense.sort_pool.native),
    "sort_pool_backward": _backward_by_index(dense.sort_pool.native_backward),
}
FORMS = {f"isobatch.{name}": form for name, form in _FORMS.items()}
