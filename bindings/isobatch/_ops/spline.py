"""The B-spline basis, and the products with the weights that it selects."""

import torch
from torch import Tensor

from isobatch._ops.reduce import segment_reduce
from isobatch._ops.registry import Operator
from isobatch._ops.segments import positions, sizes_of, widened


def _pieces(t: Tensor, degree: int) -> list[Tensor]:
    u = 1 - t
    if degree == 1:
        return [u, t]
    if degree == 2:
        return [u * u / 2, t * u + 0.5, t * t / 2]
    return [
        u * u * u / 6,
        (t * t * (3 * t - 6) + 4) / 6,
        (u * u * (3 * u - 6) + 4) / 6,
        t * t * t / 6,
    ]


def _spline_basis(
    pseudo: Tensor, kernel_size: Tensor, is_open: Tensor, degree: int
) -> tuple[Tensor, Tensor]:
    wide, sizes, is_open = widened(pseudo), kernel_size.long(), is_open != 0
    is_outside = (wide < 0) | (wide > 1)
    clamped = torch.where(is_outside, wide.detach().clamp(0, 1), wide)
    wrapped = torch.where(is_outside, wide - wide.floor(), wide)
    intervals = sizes - degree * is_open.long()
    position = torch.where(is_open, clamped, wrapped) * intervals
    interval = position.detach().floor()
    # An open spline's last interval includes its end, so the slope at 1 is the one from the left.
    interval = torch.where(is_open & (interval == intervals), interval - 1, interval)
    interval = interval.masked_fill(interval != interval, 0)
    values = torch.stack(_pieces(position - interval, degree), dim=2)
    points = (interval.long()[:, :, None] + positions(degree + 1, pseudo)) % sizes[:, None]

    basis = wide.new_ones(pseudo.shape[0], 1)
    index = torch.zeros_like(basis, dtype=torch.int64)
    for d in reversed(range(pseudo.shape[1])):
        basis = (basis[:, :, None] * values[:, d, None]).flatten(1)
        index = (index[:, :, None] * sizes[d] + points[:, d, None]).flatten(1)
    return basis.to(pseudo.dtype), index


def _weighted_sums(
    rows: Tensor, weight: Tensor, basis: Tensor, index: Tensor, target: Tensor, size: int
) -> Tensor:
    """Adds each edge's row, times its matrix, to its target, in the form that needs less memory."""
    weight, basis, index = weight.to(rows.dtype), basis.to(rows.dtype), index.long()
    points, width, out = weight.shape
    terms = basis[:, :, None] * rows[:, None]
    if size * points <= basis.numel() * out:
        slot = (target[:, None] * points + index).flatten()
        mixed = segment_reduce.portable(terms.flatten(0, 1), slot, None, size * points, "sum")
        return mixed.view(size, points * width) @ weight.flatten(0, 1)  # type: ignore[no-any-return]
    messages = (terms[:, :, :, None] * weight[index]).sum((1, 2))
    return segment_reduce.portable(messages, target, None, size, "sum")  # type: ignore[no-any-return]


def _spline_weighting(x: Tensor, weight: Tensor, basis: Tensor, index: Tensor) -> Tensor:
    edges = x.shape[0]
    return _weighted_sums(widened(x), weight, basis, index, positions(edges, x), edges).to(x.dtype)


def _spline_conv(
    x: Tensor,
    weight: Tensor,
    basis: Tensor,
    index: Tensor,
    source: Tensor,
    target: Tensor,
    size: int,
    reduce: str,
) -> Tensor:
    target = target.long()
    result = _weighted_sums(widened(x).index_select(0, source), weight, basis, index, target, size)
    if reduce == "mean":
        result = result / sizes_of(target, size)[:size, None].clamp(min=1)
    return result.to(x.dtype)


def _basis_shape(pseudo: Tensor, _: Tensor, __: Tensor, degree: int) -> tuple[Tensor, Tensor]:
    shape = (pseudo.shape[0], (degree + 1) ** int(pseudo.shape[1]))
    return pseudo.new_empty(shape), pseudo.new_empty(shape, dtype=torch.int64)


spline_basis = Operator(
    "spline_basis",
    "Tensor pseudo, Tensor kernel_size, Tensor is_open_spline, int degree",
    results="(Tensor, Tensor)",
    shape=_basis_shape,
    portable=_spline_basis,
)

spline_weighting = Operator(
    "spline_weighting",
    "Tensor x, Tensor weight, Tensor basis, Tensor weight_index",
    shape=lambda x, weight, *_: x.new_empty(x.shape[0], weight.shape[2]),
    portable=_spline_weighting,
    in_triton=True,
    differentiable=3,
)

spline_conv = Operator(
    "spline_conv",
    "Tensor x, Tensor weight, Tensor basis, Tensor weight_index, Tensor source, Tensor target, "
    "SymInt size, str reduce",
    shape=lambda x, weight, *rest: x.new_empty(rest[-2], weight.shape[2]),
    portable=_spline_conv,
    in_triton=True,
    differentiable=3,
)
