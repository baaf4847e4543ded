"""Compares a padded run with an unpadded one, and finds the module where they diverge."""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor

from isobatch._masks.padding import current
from isobatch._static.recording import ModuleCall, Reduction


def real_part(padded: Tensor, plain: Tensor) -> Tensor | None:
    """Real rows come first. None if `padded` is not `plain` with more rows."""
    if padded.dim() != plain.dim() or any(
        a < b for a, b in zip(padded.shape, plain.shape, strict=True)
    ):
        return None
    return padded[tuple(slice(size) for size in plain.shape)]


def magnitude(x: Tensor) -> float:
    return float(x.detach().double().nan_to_num(0, 0, 0).abs().max()) if x.numel() > 0 else 0.0


class Tolerance(NamedTuple):
    """How much of a difference rounding can explain."""

    relative: float

    def error(self, padded: Tensor, plain: Tensor, least_scale: float = 0) -> float:
        """The largest difference in the real rows, or 0 if rounding explains it."""
        real = real_part(padded, plain)
        if real is None:
            return torch.inf
        real, expected = real.detach().double(), plain.detach().double()
        agrees = (real == expected) | (real.isnan() & expected.isnan())
        error = magnitude((real - expected).masked_fill(agrees, 0).nan_to_num(1e300, 1e300, 1e300))
        allowed = self.relative * max(magnitude(expected), least_scale) * plain.is_floating_point()
        return 0 if error <= allowed else error if error < 1e300 else torch.inf


class Aligner:
    """Gives a padded run's tensors the unpadded run's last bits, where nothing else differs.

    Rounding would otherwise decide ties in a sort, a maximum or a search differently in the two.
    """

    def __init__(self, plain: list[ModuleCall], tolerance: Tolerance) -> None:
        self._rounding = Tolerance(tolerance.relative / 100)
        self._waiting: dict[tuple[str, bool], list[list[Tensor]]] = defaultdict(list)
        for call in reversed(plain):
            self._waiting[call.module, False].append(call.inputs)
            self._waiting[call.module, True].append(call.outputs)

    def __call__(self, module: str, is_output: bool, tensors: list[Tensor]) -> None:
        waiting = self._waiting[module, is_output]
        for ours, theirs in zip(tensors, waiting.pop() if waiting else [], strict=False):
            if ours.dtype != theirs.dtype or not ours.is_contiguous():
                continue
            rows = _real_rows(ours, theirs)
            real = real_part(ours.data if rows is None else ours.data[rows], theirs)
            if real is None or torch.equal(real, theirs) or self._rounding.error(real, theirs) > 0:
                continue
            if rows is None:
                real.copy_(theirs)
            else:
                ours.data[rows] = theirs


def _real_rows(padded: Tensor, plain: Tensor) -> Tensor | None:
    """Among the edges that a model has made, padding need not come last."""
    padding = current()
    if padding is None or padded.dim() == 0 or padded.shape[1:] != plain.shape[1:]:
        return None
    masks = [level.mask for level in padding.with_rows(len(padded)) if level.ends is not None]
    return next((mask for mask in masks if plain.shape[:1] == (int(mask.sum()),)), None)


def describe(error: float) -> str:
    return f"by {error:.3g}" if error < torch.inf else "in shape, or in not being finite"


class Divergence(NamedTuple):
    """The module in which two runs first differ."""

    time: int
    module: str


def first_divergence(
    padded: list[ModuleCall], plain: list[ModuleCall], tolerance: Tolerance, slots: set[int]
) -> Divergence | None:
    """`slots` are the batch's sizes. Tensors of other sizes may not have their real rows first."""

    def differ(ours: list[Tensor], theirs: list[Tensor]) -> bool:
        pairs = zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ()
        return any(
            a.is_floating_point()
            and (a.shape == b.shape or (a.dim() > 0 and a.shape[0] in slots))
            and tolerance.error(a, b) > 0
            for a, b in pairs
        )

    by_module = defaultdict(list)
    for call in reversed(plain):
        by_module[call.module].append(call)
    divergences = []
    for call in padded:
        if not by_module[call.module]:
            continue
        other = by_module[call.module].pop()
        if differ(call.inputs, other.inputs):
            divergences.append(Divergence(call.started, call.caller))
        elif differ(call.outputs, other.outputs):
            divergences.append(Divergence(call.ended, call.module))
    return min(divergences, default=None)


def first_leak(
    padded: list[Reduction], plain: list[Reduction], tolerance: Tolerance
) -> Reduction | None:
    """The first reduction that gets the same real rows in both runs, and gives other results."""
    by_line = defaultdict(list)
    for reduction in reversed(plain):
        by_line[reduction.location.line].append(reduction)
    for ours in padded:
        waiting = by_line[ours.location.line]
        theirs = waiting.pop() if waiting else ours
        has_same_rows = tolerance.error(ours.input, theirs.input) == 0
        scale = magnitude(theirs.input)
        if has_same_rows and tolerance.error(ours.output, theirs.output, scale) > 0:
            return ours
    return None
