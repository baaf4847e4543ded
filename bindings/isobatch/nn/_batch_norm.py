"""Norms over a whole batch. Outside a static model, `mask=` gives the real rows."""

from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch_geometric import nn as pyg

from isobatch._compat.modules import BatchNormBase, check_input_dim
from isobatch._masks.padding import StaticError, current, mask_for, site_of
from isobatch._ops.normalize import normalize, standardize
from isobatch._ops.registry import KERNELS, run_in_place
from isobatch._ops.segments import sizes_of, widened
from isobatch.nn import _fusion
from isobatch.nn._by_type import with_valid_padding
from isobatch.nn._reduce import scatter


def _step(norm: Any, active: Tensor) -> Tensor:
    """How far the running statistics move: not at all if `active` is false."""
    share = active.to(norm.running_mean.dtype)
    return (
        share / norm.num_batches_tracked.clamp(min=1)
        if norm.momentum is None
        else share * norm.momentum
    )


def _call(norm: Any, x: Tensor, mask: Tensor | None) -> Tensor:
    """The inner norm may be one that takes no mask."""
    is_unconverted = type(norm) is torch.nn.SyncBatchNorm and norm.training
    if is_unconverted and current() is not None and site_of(norm).level is not None:
        raise StaticError(
            "a norm of isobatch.nn holds a SyncBatchNorm, which takes no mask. Call make_static "
            "on the model"
        )
    return norm(x) if mask is None else norm(x, mask=mask)


def _are_like(x: Tensor, *vectors: Any) -> bool:
    """Whether the kernels can read and write them as they are."""
    for vector in vectors:
        if not (type(vector) is Tensor and vector.is_cpu and vector.dtype == x.dtype):
            return False
        if not vector.is_contiguous():
            return False
    return True


class _Normalized(NamedTuple):
    values: Tensor
    moments: Tensor
    """The mean and the unbiased variance."""
    rows: Tensor | None = None
    """How many are behind these, if the mask does not tell."""


class MaskedBatchNorm(BatchNormBase):
    """PyTorch's batch norms, over real rows.

    Under the batch's own statistics, padding rows give 0 and pass no gradient on. With fewer than
    two real values, which PyTorch refuses, the running statistics stay as they are.
    """

    def _mask_of_rows(self, input: Tensor, given: Tensor | None) -> Tensor | None:
        uses_batch = self.training or self.running_mean is None
        return mask_for(self, input.shape[0], given) if uses_batch else None

    def _forward_fused(self, relu: bool, input: Any) -> Tensor | None:
        if not _fusion.can_fuse(input):
            return None
        mask = self._mask_of_rows(input, None)
        if mask is not None:
            return self._over_real_rows(input, mask, relu)
        statistics = self.running_mean, self.running_var
        if self.training or torch.is_grad_enabled() or not _are_like(input, *statistics):
            return None
        check_input_dim(self, input)
        return standardize(input, self.weight, self.bias, *statistics, self.eps, relu)

    def forward(self, input: Tensor, *, mask: Tensor | None = None) -> Tensor:
        out = self._forward_fused(False, input) if mask is None else None
        if out is not None:
            return out
        mask = self._mask_of_rows(input, mask)
        return super().forward(input) if mask is None else self._over_real_rows(input, mask)

    _static_fusion = forward, _forward_fused

    def _over_real_rows(self, input: Tensor, mask: Tensor, relu: bool = False) -> Tensor:
        check_input_dim(self, input)
        rows = input
        if input.dim() > 2:
            moved = input.movedim(1, -1)
            rows = moved.flatten(0, -2)
            mask = mask.view(-1, *[1] * (input.dim() - 2)).expand(moved.shape[:-1]).flatten()
        out, moments, count = self._normalize(rows, mask, relu)
        if self.training and self.track_running_stats:
            self._track(moments, mask, count)
        return out if input.dim() == 2 else out.view(moved.shape).movedim(-1, 1).contiguous()

    def _normalize(self, rows: Tensor, mask: Tensor, relu: bool) -> _Normalized:
        return _Normalized(*normalize(rows, self.weight, self.bias, mask, self.eps, relu))

    def _track(self, moments: Tensor, mask: Tensor, count: Tensor | None) -> None:
        assert self.running_mean is not None
        assert self.running_var is not None
        assert self.num_batches_tracked is not None
        running = self.running_mean, self.running_var
        is_native = not torch.compiler.is_compiling() and _fusion.can_fuse(moments)
        if is_native and count is None and _are_like(moments, *running):
            state = *running, self.num_batches_tracked, self.momentum
            run_in_place(KERNELS.track_moments, moments, mask, *state)
            return
        active = (mask.sum() if count is None else count) > 1
        self.num_batches_tracked.add_(active)
        step = _step(self, active)
        mean, unbiased_variance = moments.to(step.dtype).unbind()
        self.running_mean.lerp_(mean, step)
        self.running_var.lerp_(unbiased_variance, step)


class BatchNorm1d(MaskedBatchNorm, torch.nn.BatchNorm1d):
    """PyTorch's `BatchNorm1d`, over real rows."""


class BatchNorm2d(MaskedBatchNorm, torch.nn.BatchNorm2d):
    """PyTorch's `BatchNorm2d`, over real rows."""


class BatchNorm3d(MaskedBatchNorm, torch.nn.BatchNorm3d):
    """PyTorch's `BatchNorm3d`, over real rows."""


class _SumOverRanks(torch.autograd.Function):
    """An all-reduce. Every rank's loss depends on the sum, so its gradient is one too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, x.clone()
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        total = grad.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=ctx.group)
        return total, None


class SyncBatchNorm(MaskedBatchNorm, torch.nn.SyncBatchNorm):
    """PyTorch's `SyncBatchNorm`, over the real rows of all ranks, on any device."""

    def _is_synchronised(self) -> bool:
        return self.training and distributed.is_available() and distributed.is_initialized()

    def forward(self, input: Tensor, *, mask: Tensor | None = None) -> Tensor:
        if not self._is_synchronised():
            return super().forward(input, mask=mask)
        mask = mask_for(self, input.shape[0], mask)
        # A rank without padding must make the same exchanges as the others.
        every = input.new_ones(input.shape[0], dtype=torch.bool)
        return self._over_real_rows(input, every if mask is None else mask)

    def _normalize(self, rows: Tensor, mask: Tensor, relu: bool) -> _Normalized:
        if not self._is_synchronised():
            return super()._normalize(rows, mask, relu)
        hidden, group = ~mask[:, None], self.process_group
        real = widened(rows).masked_fill(hidden, 0)
        sums = _SumOverRanks.apply(torch.cat([real.sum(0), mask.sum()[None].to(real)]), group)
        count = sums[-1].detach()
        mean = sums[:-1] / count.clamp(min=1)
        centred = (real - mean).masked_fill(hidden, 0)
        squares = _SumOverRanks.apply(centred.square().sum(0), group)
        out = centred * (squares / count.clamp(min=1) + self.eps).rsqrt()
        out = out if self.weight is None else out * self.weight
        out = out if self.bias is None else out + self.bias
        moments = torch.stack([mean, squares / (count - 1).clamp(min=1)]).detach()
        return _Normalized(out.masked_fill(hidden, 0).to(rows.dtype), moments, count)


class BatchNorm(pyg.BatchNorm):
    """PyG's `BatchNorm`, over real rows."""

    @wraps(pyg.BatchNorm.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.module.__class__ = BatchNorm1d

    def _forward_fused(self, relu: bool, x: Any) -> Tensor | None:
        return None if self.allow_single_element else _fusion.fused(self.module, relu, x)

    def forward(self, x: Tensor, *, mask: Tensor | None = None) -> Tensor:
        norm = self.module
        if not (self.allow_single_element and norm.training):
            return _call(norm, x, mask)
        given, mask = mask, mask_for(norm, x.shape[0], mask)
        if mask is None and x.shape[0] > 1:
            return norm(x)
        statistics = norm.running_mean.clone(), norm.running_var.clone()
        alone = functional.batch_norm(x, *statistics, norm.weight, norm.bias, False, 0.0, norm.eps)
        return alone if mask is None else torch.where(mask.sum() > 1, _call(norm, x, given), alone)

    _static_fusion = forward, _forward_fused


class DiffGroupNorm(pyg.DiffGroupNorm):
    """PyG's `DiffGroupNorm`, over real rows."""

    @wraps(pyg.DiffGroupNorm.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.norm.__class__ = BatchNorm1d

    def forward(self, x: Tensor, *, mask: Tensor | None = None) -> Tensor:
        shares = self.lin(x).softmax(-1)
        grouped = _call(self.norm, (shares[:, :, None] * x[:, None]).flatten(1), mask)
        return x + self.lamda * grouped.unflatten(1, (self.groups, -1)).sum(1)


class HeteroBatchNorm(pyg.HeteroBatchNorm):
    """PyG's `HeteroBatchNorm`, over real rows. As there, the statistics pass no gradient on."""

    def forward(self, x: Tensor, type_vec: Tensor, *, mask: Tensor | None = None) -> Tensor:
        uses_batch = self.training or not self.track_running_stats
        mask = mask_for(self, x.shape[0], mask) if uses_batch else None
        wide = widened(x)
        if uses_batch:
            index = type_vec if mask is None else torch.where(mask, type_vec, self.num_types)
            mean, variance = self._moments(wide.detach(), index.long(), mask is not None)
            types = type_vec if mask is None else type_vec * mask
        else:
            mean, variance = self.running_mean, self.running_var
            types = with_valid_padding(self, type_vec)
        out = (wide - mean.index_select(0, types)) / variance.clamp(
            min=self.eps
        ).sqrt().index_select(0, types)
        out = (out if mask is None else out.masked_fill(~mask[:, None], 0)).to(x.dtype)
        if self.affine:
            out = out * self.weight.index_select(0, types) + self.bias.index_select(0, types)
        return out

    def _moments(self, x: Tensor, index: Tensor, has_extra_type: bool) -> tuple[Tensor, Tensor]:
        types = self.num_types
        mean = scatter(x, index, 0, types + has_extra_type, "mean")
        variance = scatter((x - mean.index_select(0, index)).square(), index, 0, len(mean), "mean")
        if self.training and self.track_running_stats:
            is_present = sizes_of(index, types)[:types, None] > 0
            if self.momentum is None:
                self.num_batches_tracked.add_(is_present.any())
            step = _step(self, is_present)
            self.running_mean.lerp_(mean[:types].to(step.dtype), step)
            self.running_var.lerp_(variance[:types].to(step.dtype), step)
        return mean, variance
