"""Convolutions and pooling, as matrix products and reductions over sliding windows."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from isobatch.ipu._capture.operator_forms import differentiated

Sizes = Sequence[int]


def _each(sizes: Sizes, dims: int) -> list[int]:
    return list(sizes) * (dims // len(sizes))


def _padded(x: Tensor, before: Sizes, after: Sizes, fill: float = 0) -> Tensor:
    pairs = reversed(list(zip(before, after, strict=True)))
    return functional.pad(x, [size for pair in pairs for size in pair], value=fill)


def _windows(x: Tensor, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Tensor:
    """[..., *grid] to [..., *places, window], with each window flattened."""
    dims = len(kernel)
    for size, step, gap in zip(kernel, _each(stride, dims), _each(dilation, dims), strict=True):
        x = x.unfold(-dims, (size - 1) * gap + 1, step)[..., ::gap]
    return x.flatten(-dims)


def _spread(x: Tensor, stride: Sizes) -> Tensor:
    """With `stride - 1` zeros between neighbours."""
    grid = [(size - 1) * step + 1 for size, step in zip(x.shape[2:], stride, strict=True)]
    result = x.new_zeros(*x.shape[:2], *grid)
    places: Any = ..., *[slice(None, None, step) for step in stride]
    result[places] = x
    return result


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Any:
    kernel, dims = weight.shape[2:], weight.dim() - 2
    before = after = _each(padding, dims)
    filters = weight.flatten(2).unflatten(0, (groups, -1))
    if transposed:
        x, stride, filters = _spread(x, _each(stride, dims)), [1], filters.transpose(1, 2).flip(3)
        sizes = zip(kernel, _each(dilation, dims), before, strict=True)
        before = [(size - 1) * gap - pad for size, gap, pad in sizes]
        after = [a + b for a, b in zip(before, _each(output_padding, dims), strict=True)]
    windows = _windows(_padded(x, before, after), kernel, stride, dilation)
    patches = windows.flatten(2, -2).unflatten(1, (groups, -1))
    out = torch.einsum("ngcpw,gocw->ngop", patches, filters).flatten(1, 2)
    return (out if bias is None else out + bias[:, None]).unflatten(2, windows.shape[2:-1])


def _convolution_backward(
    grad: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any
) -> tuple[Tensor | None, ...]:
    *settings, wanted = rest
    given = grad, x, weight, grad.new_zeros(grad.shape[1]), *settings, wanted
    found = iter(differentiated(_convolution)(*given))
    return tuple(next(found) if is_wanted else None for is_wanted in wanted)


def _max_pool(
    dims: int,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    kernel, before, grid = _each(kernel, dims), _each(padding, dims), x.shape[-dims:]
    stride = _each(stride or kernel, dims)
    after = [pad + ceil_mode * (step - 1) for pad, step in zip(before, stride, strict=True)]
    places = torch.arange(math.prod(grid)).view(grid)
    values, rows = (
        _windows(_padded(tensor, before, after, fill), kernel, stride, dilation)
        for tensor, fill in ((x, -math.inf), (places, -1))
    )
    # No window starts in the padding at the end.
    sizes = zip(grid, before, stride, strict=True)
    kept: Any = (
        ...,
        *[slice(math.ceil((size + pad) / step)) for size, pad, step in sizes],
        slice(None),
    )
    best = values[kept].amax(-1, keepdim=True)
    wins = ((values[kept] == best) | values[kept].isnan()) & (rows[kept] >= 0)
    return best.squeeze(-1), torch.where(wins, rows[kept], places.numel()).amin(-1)


def _max_pool_backward(dims: int, grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    flat = x.new_zeros(x.shape).flatten(-dims)
    return flat.scatter_add(-1, rest[-1].flatten(-dims), grad.flatten(-dims)).view(x.shape)


FORMS: dict[str, Callable[..., Any]] = {
    "aten.convolution": _convolution,
    "aten.convolution_backward": _convolution_backward,
    **{
        f"aten.max_pool{dims}d_with_indices{suffix}": partial(form, dims)
        for dims in (2, 3)
        for suffix, form in (("", _max_pool), ("_backward", _max_pool_backward))
    },
}
