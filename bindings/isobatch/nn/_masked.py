"""Helpers that keep padding out of losses and gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from isobatch._ops.segments import widened

_BY_CLASS = (functional.cross_entropy, functional.nll_loss)


def _aligned(op: str, mask: Tensor, x: Tensor) -> Tensor:
    """`mask`, for the leading axes of `x`."""
    if mask.dtype != torch.bool or mask.shape != x.shape[: mask.dim()]:
        raise ValueError(
            f"{op}: the mask must be bool and match the leading axes of {list(x.shape)}, but it is "
            f"{mask.dtype} and {list(mask.shape)}"
        )
    return mask.view(*mask.shape, *[1] * (x.dim() - mask.dim()))


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """`x[mask].mean()` at a fixed shape, or 0 if nothing is left."""
    mask = _aligned("masked_mean", mask, x).expand_as(x)
    mean = widened(x).masked_fill(~mask, 0).sum() / mask.sum().clamp(min=1)
    return mean.to(x.dtype) if x.is_floating_point() else mean


def masked_loss(
    criterion: Callable[..., Tensor], input: Tensor, target: Tensor, mask: Tensor, **options: Any
) -> Tensor:
    """`criterion(input[mask], target[mask], **options)` at a fixed shape, or 0 if nothing is left.

    `criterion` is a loss of `torch.nn` or `torch.nn.functional`, or any that takes
    `reduction="none"`. The mask is applied first, so what it hides may be NaN. It covers the
    leading axes: rows, or single labels.
    """
    op = "masked_loss"
    if isinstance(criterion, partial) and not criterion.args:
        options = {**criterion.keywords, **options}
        criterion = criterion.func
    if mask.dim() > 1 and not target.is_floating_point() and input.dim() > target.dim():
        input, target, mask = (
            input.flatten(0, mask.dim() - 1),
            target.flatten(0, mask.dim() - 1),
            mask.flatten(),
        )
    input = input.masked_fill(~_aligned(op, mask, input), 0)
    target = target.masked_fill(~_aligned(op, mask, target), 0)
    module: Any = criterion if isinstance(criterion, torch.nn.Module) else None
    if module is None:
        reduction = options.pop("reduction", "mean")
        losses = criterion(input, target, reduction="none", **options)
    else:
        reduction, module.reduction = module.reduction, "none"
        try:
            losses = criterion(input, target, **options)
        finally:
            module.reduction = reduction
    real = _aligned(op, mask, losses).expand_as(losses)
    losses = widened(losses).masked_fill(~real, 0)
    if reduction in ("none", "sum"):
        return losses if reduction == "none" else losses.sum()

    counts = mask if reduction == "batchmean" else real
    is_by_class = criterion in _BY_CLASS or isinstance(
        module, (torch.nn.CrossEntropyLoss, torch.nn.NLLLoss)
    )
    if is_by_class and not target.is_floating_point():
        # These divide by the weights of the labels that they do not ignore.
        counts = real & (
            target != getattr(module, "ignore_index", options.get("ignore_index", -100))
        )
        weight = getattr(module, "weight", options.get("weight"))
        counts = counts if weight is None else weight[target * counts] * counts
    total = counts.sum()
    return losses.sum() / total.masked_fill(total == 0, 1)


def edge_length(pos: Tensor, edge_index: Tensor) -> Tensor:
    """Each edge's length. Where it is 0, as on padding, so are its derivatives."""
    wide = widened(pos if pos.dim() > 1 else pos[:, None])
    squares = (
        (wide.index_select(0, edge_index[0]) - wide.index_select(0, edge_index[1])).square().sum(-1)
    )
    is_zero = squares == 0
    length = squares.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
    return length.to(pos.dtype) if pos.is_floating_point() else length
