"""Tells the fully masked mini-batches, which fill a loader's short last step, from real ones."""

from collections.abc import Iterable, Mapping
from typing import Any

MASK = "graphs_mask"
_REAL = "_isobatch_real_mini_batches"


def mark_short(tensors: Iterable[Any], real: int) -> None:
    """The tensors of a step then say how many mini-batches are real, even if passed one by one."""
    for tensor in tensors:
        setattr(tensor, _REAL, real)


def is_filler(number: int, step: Mapping[str, Any], mini_batch: Mapping[str, Any]) -> bool:
    """Takes the tensors of the step and of its mini-batch, by path."""
    masks = [x for path, x in mini_batch.items() if _is_mask(path)]
    if masks:
        return not any(mask.any() for mask in masks)
    counts = [getattr(tensor, _REAL) for tensor in step.values() if hasattr(tensor, _REAL)]
    return bool(counts) and number >= max(counts)


def _is_mask(path: str) -> bool:
    return path == MASK or path.endswith((f".{MASK}", f"[{MASK!r}]"))
