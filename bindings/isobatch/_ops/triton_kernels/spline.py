"""The spline layer. Its terms are grouped by control point, so a block of them is one product."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from isobatch._ops.segments import positions, sizes_of
from isobatch._ops.triton_kernels.common import block, block_of, checked, dense, grouped, launch


@triton.jit
def _product(a, b):
    if a.dtype == tl.float64:
        product = tl.sum(a[:, :, None] * b[None, :, :], 1)
    else:
        product = tl.dot(a, b, input_precision="ieee")
    return product


@triton.jit
def _terms_of_block(order, offsets, points, first_blocks, TERMS: tl.constexpr):
    """Its control point, its terms, and which of them exist."""
    point = tl.load(points + tl.program_id(0))
    skipped = (tl.program_id(0) - tl.load(first_blocks + point)) * TERMS
    place = tl.load(offsets + point) + skipped + tl.arange(0, TERMS)
    is_term = place < tl.load(offsets + point + 1)
    return point, tl.load(order + place, is_term, 0), is_term


@triton.jit
def _tile(matrix, row, is_row, column, columns):
    inside = is_row[:, None] & (column < columns)[None, :]
    return tl.load(matrix + row[:, None] * columns + column[None, :], inside, 0)


@triton.jit
def _apply_weights(
    x, weight, basis, source, target, out, other, basis_grad, order, offsets, points, first_blocks,
    per_edge, width, out_width, TERMS: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr,
):  # fmt: skip
    """Adds each term to its target in `out`, and its slope along `other` to `basis_grad`."""
    point, term, is_term = _terms_of_block(order, offsets, points, first_blocks, TERMS)
    sources = tl.load(source + term // per_edge, is_term, 0)
    targets = tl.load(target + term // per_edge, is_term, 0)
    column = block(1, OUT)
    total = tl.zeros((TERMS, OUT), x.dtype.element_ty)
    for first in range(0, width, IN):
        inner = first + tl.arange(0, IN)
        matrix = _tile(weight, point * width + inner, inner < width, column, out_width)
        total += _product(_tile(x, sources, is_term, inner, width), matrix)
    inside = is_term[:, None] & (column < out_width)[None, :]
    if out is not None:
        scaled = total * tl.load(basis + term, is_term, 0)[:, None]
        places = out + targets[:, None] * out_width + column[None, :]
        tl.atomic_add(places, scaled, inside, sem="relaxed")
    if basis_grad is not None:
        slopes = tl.where(inside, total * _tile(other, targets, is_term, column, out_width), 0)
        tl.atomic_add(basis_grad + term, tl.sum(slopes, 1), is_term, sem="relaxed")


@triton.jit
def _weight_gradient(
    x, weight_grad, basis, source, target, grad, order, offsets, points, first_blocks,
    per_edge, width, out_width, TERMS: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr,
):  # fmt: skip
    point, term, is_term = _terms_of_block(order, offsets, points, first_blocks, TERMS)
    inner, column = block(2, IN), block(1, OUT)
    rows = _tile(x, tl.load(source + term // per_edge, is_term, 0), is_term, inner, width)
    given = _tile(grad, tl.load(target + term // per_edge, is_term, 0), is_term, column, out_width)
    total = _product(tl.trans(rows * tl.load(basis + term, is_term, 0)[:, None]), given)
    places = weight_grad + (point * width + inner)[:, None] * out_width + column[None, :]
    inside = (inner < width)[:, None] & (column < out_width)[None, :]
    tl.atomic_add(places, total, inside, sem="relaxed")


class _Terms:
    """The arguments of one call, with each control point's terms cut into blocks."""

    def __init__(
        self,
        x: Tensor,
        weight: Tensor,
        basis: Tensor,
        index: Tensor,
        source: Tensor,
        target: Tensor,
        size: int,
        reduce: str,
    ) -> None:
        if weight.dim() != 3 or weight.shape[1] != x.shape[1] or basis.shape != index.shape:
            shapes = ", ".join(str(list(part.shape)) for part in (x, weight, basis, index))
            raise ValueError(f"spline: x, weight, basis and weight_index do not fit: {shapes}")
        self.x = dense(x)
        self.weight, self.basis = dense(weight.to(self.x.dtype)), dense(basis.to(self.x.dtype))
        self.source = checked("spline", source, len(basis), len(x))
        self.target = checked("spline", target, len(basis), size)
        self.counts = (
            sizes_of(self.target, size)[:size, None].clamp(min=1) if reduce == "mean" else 1
        )
        self._most = 16 if self.x.dtype == torch.float64 else 64

        order, offsets = grouped("spline", index.flatten(), index.numel(), len(weight))
        blocks = (offsets.diff() + self._most - 1) // self._most
        ends = blocks.cumsum(0)
        # Each control point may leave a block part empty. Spare blocks fall to the last one.
        self._blocks = index.numel() // self._most + min(len(weight), index.numel())
        points = torch.searchsorted(ends, positions(self._blocks, x), right=True)
        self._plan = order, offsets, points.clamp(max=len(weight) - 1), ends - blocks

    def run(self, kernel: Any, x: Tensor, weight: Tensor, *tensors: Tensor | None) -> None:
        sizes = weight.shape[1:]
        inner, outer = (block_of(size, self._most, 16) for size in sizes)
        depth = triton.cdiv(sizes[0], inner) if kernel is _weight_gradient else 1
        grid = self._blocks, triton.cdiv(sizes[1], outer), depth
        given = x, weight, self.basis, *tensors, *self._plan, self.basis.shape[1], *sizes
        launch(kernel, grid, *given, TERMS=self._most, IN=inner, OUT=outer)


def spline_conv(x: Tensor, *arguments: Any) -> Tensor:
    terms = _Terms(x, *arguments)
    out = terms.x.new_zeros(arguments[-2], terms.weight.shape[2])
    terms.run(_apply_weights, terms.x, terms.weight, terms.source, terms.target, out, None, None)
    return out.div_(terms.counts).to(x.dtype)


def spline_conv_backward(grad: Tensor, *arguments: Any) -> list[Tensor | None]:
    terms, wanted = _Terms(*arguments[:-1]), arguments[-1]
    grad, inputs = dense(grad) / terms.counts, (terms.x, terms.weight, terms.basis)
    found = [torch.zeros_like(x) if w else None for x, w in zip(inputs, wanted, strict=True)]
    if wanted[0] or wanted[2]:
        back = terms.weight.mT.contiguous(), terms.target, terms.source
        terms.run(_apply_weights, grad, *back, found[0], terms.x, found[2])
    if found[1] is not None:
        terms.run(_weight_gradient, terms.x, found[1], terms.source, terms.target, grad)
    return [x if x is None else x.to(like.dtype) for x, like in zip(found, arguments, strict=False)]


def _own_rows(x: Tensor) -> tuple[Any, ...]:
    """Edges that make a convolution of a weighting."""
    rows = positions(len(x), x)
    return rows, rows, len(x), "sum"


def spline_weighting(x: Tensor, *arguments: Tensor) -> Tensor:
    return spline_conv(x, *arguments, *_own_rows(x))


def spline_weighting_backward(grad: Tensor, x: Tensor, *arguments: Any) -> list[Tensor | None]:
    return spline_conv_backward(grad, x, *arguments[:-1], *_own_rows(x), arguments[-1])
