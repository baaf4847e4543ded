"""Gather-and-reduce. Each program takes some edges, and joins their messages atomically."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from isobatch._ops.segments import sizes_of
from isobatch._ops.triton_kernels.common import (
    TILE,
    block,
    block_of,
    checked,
    dense,
    key_dtype,
    key_of,
    launch,
)

_SIGNS = {"sum": 0, "mean": 0, "max": 1, "min": -1}


@triton.jit
def _over_edges(
    out, x, weight, source, target, best, grad, weight_grad, edges, channels,
    TASK: tl.constexpr, SIGN: tl.constexpr, NAN: tl.constexpr,
    EDGES: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """`best` holds the greatest key of each target's messages, times `SIGN`, unless that is 0."""
    edge = block(0, EDGES)
    is_edge = edge < edges
    sources = tl.load(source + edge, is_edge, 0)[:, None] * channels
    targets = tl.load(target + edge, is_edge, 0)[:, None] * channels
    factor = tl.full((EDGES, 1), 1, x.dtype.element_ty)
    if weight is not None:
        factor = tl.load(weight + edge, is_edge, 0)[:, None]
    total = tl.zeros((EDGES,), x.dtype.element_ty)
    for first in range(0, channels, CHANNELS):
        channel = first + tl.arange(0, CHANNELS)[None, :]
        inside = is_edge[:, None] & (channel < channels)
        # Triton 3.3 takes only two operands at a time.
        if (TASK != "gradients" or SIGN != 0) or weight_grad is not None:
            row = tl.load(x + sources + channel, inside, 0)
        if SIGN != 0:
            key = key_of(row * factor * SIGN, NAN)
            if TASK != "reduce":
                inside = inside & (key == tl.load(best + targets + channel, inside, 0))
        if TASK == "reduce" and SIGN != 0:
            tl.atomic_max(out + targets + channel, key, inside, sem="relaxed")
        elif TASK == "reduce":
            tl.atomic_add(out + targets + channel, row * factor, inside, sem="relaxed")
        elif TASK == "ties":
            tl.atomic_add(out + targets + channel, inside.to(tl.int32), inside, sem="relaxed")
        else:
            given = tl.load(grad + targets + channel, inside, 0)
            if out is not None:
                tl.atomic_add(out + sources + channel, given * factor, inside, sem="relaxed")
            if weight_grad is not None:
                total += tl.sum(tl.where(inside, given * row, 0), 1)
    if weight_grad is not None:
        tl.store(weight_grad + edge, total, is_edge)


class _Messages:
    """The arguments of one call, as the kernel takes them."""

    def __init__(
        self, x: Tensor, weight: Tensor | None, source: Tensor, target: Tensor, size: int, how: str
    ) -> None:
        self.x, self.edges, self.sign = x, source.shape[0], _SIGNS[how]
        if weight is not None and weight.shape != (self.edges,):
            raise ValueError(f"gather_reduce: {list(weight.shape)} weights for {self.edges} edges")
        self.weight = None if weight is None else dense(weight.to(x.dtype))
        self.source = checked("gather_reduce", source, self.edges, x.shape[0])
        self.target = checked("gather_reduce", target, self.edges, size)
        self.shape = size, x.shape[1]
        self.limits = torch.iinfo(key_dtype(x))

    def run(self, task: str, out: Tensor | None, *more: Tensor | None) -> Any:
        channels = block_of(self.shape[1], 128)
        given = (out, self.x, self.weight, self.source, self.target, *more, *[None] * 3)[:8]
        launch(
            _over_edges,
            (triton.cdiv(self.edges, TILE // channels),),
            *given,
            self.edges,
            self.shape[1],
            TASK=task,
            SIGN=self.sign,
            NAN=self.limits.max,
            EDGES=TILE // channels,
            CHANNELS=channels,
        )
        return out

    def best_keys(self) -> Tensor:
        keys = self.x.new_full(self.shape, self.limits.min, dtype=key_dtype(self.x))
        return self.run("reduce", keys)  # type: ignore[no-any-return]

    def counts(self) -> Tensor:
        return sizes_of(self.target, self.shape[0])[:-1, None].clamp(min=1)


def gather_reduce(x: Tensor, *arguments: Any) -> Tensor:
    messages = _Messages(dense(x), *arguments)
    if messages.sign == 0:
        out = messages.run("reduce", messages.x.new_zeros(messages.shape))
        out = out / messages.counts() if arguments[-1] == "mean" else out
    else:
        keys, limits = messages.best_keys(), messages.limits
        out = torch.where(keys < 0, keys ^ limits.max, keys).view(messages.x.dtype)
        out = (out * messages.sign).masked_fill(keys == limits.min, 0)
    return out.to(x.dtype)  # type: ignore[no-any-return]


def gather_reduce_backward(grad: Tensor, x: Tensor, *arguments: Any) -> list[Tensor | None]:
    """Messages that tie for an extreme share its gradient."""
    weight, *_, how, wanted = arguments
    is_read = wanted[1] or _SIGNS[how] != 0
    messages = _Messages(
        dense(x) if is_read else dense(grad[:0]).new_empty(x.shape), *arguments[:-1]
    )
    grad, best = dense(grad), None
    if messages.sign != 0:
        best = messages.best_keys()
        grad = grad / messages.run("ties", torch.zeros_like(best, dtype=torch.int32), best)
    elif how == "mean":
        grad = grad / messages.counts()
    x_grad = torch.zeros_like(messages.x) if wanted[0] else None
    weight_grad = grad.new_zeros(messages.edges) if wanted[1] else None
    messages.run("gradients", x_grad, best, grad, weight_grad)
    pairs = (x_grad, x), (weight_grad, weight)
    return [None if found is None else found.to(like.dtype) for found, like in pairs]
