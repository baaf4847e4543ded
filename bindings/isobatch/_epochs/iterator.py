"""What the loaders do around an epoch."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.pin_memory import pin_memory

from isobatch import _native
from isobatch._base.warnings import warn


def follow_torch_threads() -> None:
    _native.set_num_threads(torch.get_num_threads())


def pinner(loader: DataLoader[Any]) -> Callable[[Any], Any] | None:
    return pin_memory if can_pin(loader) else None


def can_pin(loader: DataLoader[Any]) -> bool:
    if loader.pin_memory_device:
        warn("pin_memory_device is ignored, as in PyTorch: the current accelerator is used")
    if not loader.pin_memory:
        return False
    if torch.accelerator.is_available() and not torch.backends.mps.is_available():
        return True
    warn("pin_memory is set, but no accelerator can use pinned memory", UserWarning)
    return False


def check_collate_fn(collate_fn: Any, own: type | None) -> None:
    from torch_geometric.loader.dataloader import Collater

    # Lightning passes a loader its own collate_fn again.
    is_own = (
        collate_fn is default_collate if own is None else isinstance(collate_fn, own | Collater)
    )
    if collate_fn is not None and not is_own:
        warn(
            "collate_fn is ignored, as in PyG: the loader collates natively. To change items, "
            "give the dataset a transform"
        )
