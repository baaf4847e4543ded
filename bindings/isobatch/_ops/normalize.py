"""Batch normalisation over the rows of a mask."""

from typing import Any

import torch
from torch import Tensor

from isobatch._ops.registry import Operator, result_of_relu
from isobatch._ops.segments import widened


def _normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mask: Tensor, eps: float, relu: bool
) -> tuple[Tensor, Tensor]:
    is_padding, count = ~mask[:, None], mask.sum()
    real = widened(x).masked_fill(is_padding, 0)
    mean = real.sum(0) / count.clamp(min=1)
    centred = (real - mean).masked_fill(is_padding, 0)
    squares = (centred * centred).sum(0)
    out = centred * (squares / count.clamp(min=1) + eps).rsqrt()
    out = out if weight is None else out * weight
    out = out if bias is None else out + bias
    out = out.relu() if relu else out
    moments = torch.stack([mean, squares / (count - 1).clamp(min=1)]).detach()
    return out.masked_fill(is_padding, 0).to(x.dtype), moments


def _shape(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    wide = torch.promote_types(x.dtype, torch.float32)
    return x.new_empty(x.shape), x.new_empty(2, x.shape[1], dtype=wide)


# The second result holds the mean and the unbiased variance.
normalize = Operator(
    "normalize",
    "Tensor x, Tensor? weight, Tensor? bias, Tensor mask, float eps, bool relu",
    results="(Tensor, Tensor)",
    shape=_shape,
    portable=_normalize,
    differentiable=3,
    saves=result_of_relu,
)


def _standardize(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float, relu: bool
) -> Tensor:
    out = (widened(x) - mean) * (widened(variance) + eps).rsqrt()
    out = out if weight is None else out * weight
    out = out if bias is None else out + bias
    return (out.relu() if relu else out).to(x.dtype).detach()


# With given moments, for inference.
standardize = Operator(
    "standardize",
    "Tensor x, Tensor? weight, Tensor? bias, Tensor mean, Tensor variance, float eps, bool relu",
    shape=lambda x, *_: x.new_empty(x.shape),
    portable=_standardize,
    differentiable=0,
)
