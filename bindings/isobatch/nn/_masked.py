"""Helpers that keep padding out of losses and gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional

from isobatch._base.warnings import warn
from isobatch._compat.dispatch import assert_async
from isobatch._masks.padding import StaticError
from isobatch._ops.segments import widened
from isobatch.nn._fusion import is_unwatched
from isobatch.nn._loops import power_or_zero

_OWN = (
    "Only on the CPU, uncompiled and on one rank, can the real rows be taken out for it. Compute "
    "it from masked_mean, or from masked_loss with one of PyTorch's losses"
)
_BY_CLASS = (functional.cross_entropy, functional.nll_loss)
_BY_VALUE = {
    functional.binary_cross_entropy: torch.nn.BCELoss,
    functional.binary_cross_entropy_with_logits: torch.nn.BCEWithLogitsLoss,
    functional.huber_loss: torch.nn.HuberLoss,
    functional.l1_loss: torch.nn.L1Loss,
    functional.mse_loss: torch.nn.MSELoss,
    functional.smooth_l1_loss: torch.nn.SmoothL1Loss,
}


def _aligned(op: str, mask: Tensor, x: Tensor) -> Tensor:
    """`mask`, for the leading axes of `x`."""
    if mask.dtype != torch.bool or mask.shape != x.shape[: mask.dim()]:
        raise ValueError(
            f"{op}: the mask must be bool and match the leading axes of {list(x.shape)}, but it is "
            f"{mask.dtype} and {list(mask.shape)}"
        )
    return mask.view(*mask.shape, *[1] * (x.dim() - mask.dim()))


def _group(across_ranks: Any) -> Any:
    """None if this process is alone."""
    if not across_ranks or not distributed.is_available() or not distributed.is_initialized():
        return None
    return distributed.group.WORLD if across_ranks is True else across_ranks


def _share_of_mean(total: Tensor, count: Tensor, across_ranks: Any) -> Tensor:
    """The average of the ranks' results is the mean over all their rows."""
    group = _group(across_ranks)
    if group is not None:
        count = count.detach().clone()
        distributed.all_reduce(count, group=group)
        total = total * distributed.get_world_size(group)
    return total / count.masked_fill(count == 0, 1)


def masked_mean(x: Tensor, mask: Tensor, *, across_ranks: Any = False) -> Tensor:
    """`x[mask].mean()` at a fixed shape, or 0 if nothing is left. See also `masked_loss`.

    Args:
        x: The values.
        mask: True for those that count. It covers the leading axes.
        across_ranks: True, or a process group, to average over all ranks, as in `masked_loss`.
    """
    mask = _aligned("masked_mean", mask, x).expand_as(x)
    mean = _share_of_mean(widened(x).masked_fill(~mask, 0).sum(), mask.sum(), across_ranks)
    return mean.to(x.dtype) if x.is_floating_point() else mean


def _is_pytorchs(criterion: Any) -> bool:
    function = type(criterion).forward if isinstance(criterion, torch.nn.Module) else criterion
    return str(getattr(function, "__module__", "")).startswith("torch.nn.")


def _can_filter(criterion: Any, mask: Tensor, options: dict[str, Any]) -> bool:
    """Not if the result or a weight has a row for each slot."""
    held = list(criterion.buffers()) if isinstance(criterion, torch.nn.Module) else []
    tensors = [x for x in [*options.values(), *held] if isinstance(x, Tensor)]
    reduction = options.get("reduction", getattr(criterion, "reduction", None))
    return reduction != "none" and all(x.shape[:1] != mask.shape[:1] for x in tensors)


def _unreduced(criterion: Any, *given: Tensor, **options: Any) -> tuple[Tensor, str]:
    """Each element's loss, and how the criterion says that it reduces them."""
    if hasattr(criterion, "reduction") and isinstance(criterion, torch.nn.Module):
        module: Any = criterion
        reduction, module.reduction = module.reduction, "none"
        try:
            return module(*given, **options), reduction
        finally:
            module.reduction = reduction
    try:
        losses = criterion(*given, **{**options, "reduction": "none"})
    except TypeError as error:
        if "reduction" not in str(error):
            raise
        raise StaticError(f"masked_loss: the criterion has no reduction='none'. {_OWN}") from None
    return losses, options.get("reduction", "mean")


def _check_reduction(whole: Tensor, losses: Tensor, reduction: str) -> None:
    """A criterion of the user's may weight its elements, or do more after it has reduced them."""
    count = {"sum": 1, "batchmean": losses.shape[0], "mean": losses.numel()}[reduction]
    tolerance = 1e-4 if losses.dtype in (torch.float32, torch.float64) else 2e-2
    gap = (widened(whole) - widened(losses).sum() / count).abs().sum()
    problem = f"masked_loss: the criterion is not the plain {reduction} of its elements. {_OWN}"
    assert_async(~(gap > tolerance * widened(losses).abs().sum() / count), problem)


def _leading_rows(criterion: Any, input: Tensor, target: Tensor, mask: Tensor) -> int | None:
    """How many rows are real, if the loss can simply be taken of a slice. That spares a dozen
    operators."""
    if type(criterion) in _BY_VALUE.values():
        if criterion.reduction == "none" or any(True for _ in criterion.buffers()):
            return None  # Its weights may be by row.
    elif not any(criterion is function for function in _BY_VALUE):
        return None
    is_usual = input.shape == target.shape and input.dtype in (torch.float32, torch.float64)
    if not (is_usual and mask.dtype == torch.bool and mask.shape == input.shape[:1] and mask.dim()):
        return None
    flags = mask.numpy().tobytes()
    count = len(flags.rstrip(b"\0"))
    return count if input.numel() > 0 and flags.find(0, 0, count) < 0 else None


def masked_loss(
    criterion: Callable[..., Tensor],
    input: Tensor,
    target: Tensor,
    mask: Tensor,
    *,
    across_ranks: Any = False,
    **options: Any,
) -> Tensor:
    """`criterion(input[mask], target[mask], **options)` at a fixed shape, or 0 if nothing is left.

    The mask is applied first, so what it hides may be NaN. It covers the leading axes: rows, or
    single labels.

    A loss of `torch.nn` or `torch.nn.functional` works everywhere. Any other works on the CPU,
    uncompiled. Elsewhere it must take `reduction="none"`, and be the plain mean or sum of what that
    gives, which each call checks.

    With `across_ranks`, True or a process group, the loss is scaled so that the gradients that
    `DistributedDataParallel` averages are those of one batch of all ranks' real rows. Every rank
    must then make the call. Outside a distributed run it has no effect.

    Args:
        criterion: The loss function or module.
        input: The predictions, with padding.
        target: The labels, with padding.
        mask: True for the rows or labels that count, such as `batch.graphs_mask`.
        across_ranks: True, or a process group, to average over all ranks.
        **options: Passed on to `criterion`.
    """
    op = "masked_loss"
    if isinstance(criterion, partial) and not criterion.args:
        options = {**criterion.keywords, **options}
        criterion = criterion.func
    is_own = not _is_pytorchs(criterion)
    # Nothing that traces may see the mask being read.
    if not (across_ranks or torch.compiler.is_compiling()) and is_unwatched(input) and mask.is_cpu:
        if real_rows := None if options else _leading_rows(criterion, input, target, mask):
            return criterion(input[:real_rows], target[:real_rows])
        if is_own and _can_filter(criterion, mask, options):
            real, labels = (x[_aligned(op, mask, x).view(mask.shape)] for x in (input, target))
            return criterion(real, labels, **options) if len(real) > 0 else real.sum()
    if mask.dim() > 1 and not target.is_floating_point() and input.dim() > target.dim():
        input, target, mask = (
            input.flatten(0, mask.dim() - 1),
            target.flatten(0, mask.dim() - 1),
            mask.flatten(),
        )
    input = input.masked_fill(~_aligned(op, mask, input), 0)
    target = target.masked_fill(~_aligned(op, mask, target), 0)
    module: Any = criterion if isinstance(criterion, torch.nn.Module) else None
    losses, reduction = _unreduced(criterion, input, target, **options)
    if reduction not in ("none", "sum", "mean", "batchmean"):
        raise ValueError(
            f"{op}: reduction must be 'none', 'sum', 'mean' or 'batchmean', not {reduction!r}"
        )
    real = _aligned(op, mask, losses).expand_as(losses)
    if is_own and reduction != "none":
        _check_reduction(criterion(input, target, **options).detach(), losses.detach(), reduction)
    losses = widened(losses).masked_fill(~real, 0)
    if reduction == "none":
        if across_ranks and not torch.compiler.is_compiling():
            warn(f"{op}: across_ranks is ignored, because reduction='none' takes no mean or sum")
        return losses
    if reduction == "sum":
        group = _group(across_ranks)
        return losses.sum() if group is None else losses.sum() * distributed.get_world_size(group)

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
    return _share_of_mean(losses.sum(), counts.sum(), across_ranks)


def edge_length(pos: Tensor, edge_index: Tensor) -> Tensor:
    """Each edge's length. Where it is 0, as on padding, so are its derivatives.

    Args:
        pos: The positions, as [nodes, dimensions].
        edge_index: The edges, as [2, edges].
    """
    wide = widened(pos if pos.dim() > 1 else pos[:, None])
    squares = (
        (wide.index_select(0, edge_index[0]) - wide.index_select(0, edge_index[1])).square().sum(-1)
    )
    length = power_or_zero(squares, 0.5)
    return length.to(pos.dtype) if pos.is_floating_point() else length
