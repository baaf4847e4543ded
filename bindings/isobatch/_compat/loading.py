"""The private parts of PyTorch that reading ahead, workers and pinned memory rely on."""

from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from isobatch._native import StoragePinner

_PINNER = StoragePinner(getattr(torch._C, "__file__", ""))
VERSION_AND_SHAPE = attrgetter("_version", "shape")


def _counts_writes() -> bool:
    with torch.inference_mode(False):
        tensor = torch.zeros(1, device="cpu")
        before = getattr(tensor, "_version", None)
        tensor[:].add_(1)
        return getattr(tensor, "_version", None) != before


COUNTS_WRITES = _counts_writes()
"""Whether `VERSION_AND_SHAPE` shows a write. If not, nothing is collated ahead."""


def can_hold_memory() -> bool:
    return _PINNER.is_available and hasattr(torch.UntypedStorage, "_cdata")


def hold_memory(storage: torch.UntypedStorage) -> object:
    """An owner of the storage's present memory; failing that, the storage."""
    return _PINNER.pin(storage._cdata) if can_hold_memory() else storage


def shared_bytes(count: int) -> Tensor:
    """Uninitialised shared memory. The public way to it copies."""
    allocate = getattr(torch.UntypedStorage, "_new_shared", None)
    shared = torch.empty(count if allocate is None else 0, dtype=torch.uint8)
    if allocate is None:
        shared.share_memory_()
    else:
        shared.set_(allocate(count))
    return shared


def batch_pinner() -> Callable[[Any], Any]:
    """Copies the tensors of a batch to pinned memory."""
    try:
        return import_module("torch.utils.data._utils.pin_memory").pin_memory  # type: ignore[no-any-return]
    except (ImportError, AttributeError):
        return lambda batch: batch.pin_memory() if hasattr(batch, "pin_memory") else batch
