"""The iterator that users hold, and what both loaders do around an epoch."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

from isobatch import _native
from isobatch._notices import warn


class Epoch:
    """One pass over a loader. An exception costs one batch, as in PyTorch, and not the rest."""

    def __init__(self, batches: Iterator[Any], length: Callable[[], int], *, pin: bool) -> None:
        self._batches = map(pin_memory, batches) if pin else batches
        self._length = length
        self.running = True

    def __iter__(self) -> "Epoch":
        return self

    def __next__(self) -> Any:
        try:
            return next(self._batches)
        except StopIteration:
            self.running = False
            self._batches = iter(())
            raise

    def __len__(self) -> int:
        return self._length()


def follow_torch_threads() -> None:
    _native.set_num_threads(torch.get_num_threads())


def can_pin(loader: DataLoader[Any]) -> bool:
    if not loader.pin_memory:
        return False
    if torch.accelerator.is_available() and not torch.backends.mps.is_available():
        return True
    warn("pin_memory is set, but no accelerator can use pinned memory", UserWarning)
    return False


def check_common_arguments(options: Any, collate_fn: Any, own: type) -> None:
    from torch_geometric.loader.dataloader import Collater

    if options is not None:
        raise TypeError(
            "options= takes the options of an IPU device, which this version of isobatch does not "
            "have; leave it out"
        )
    if collate_fn is not None and not isinstance(collate_fn, own | Collater):
        warn(
            "collate_fn is ignored, as in PyG: the loader collates natively. To change items, "
            "give the dataset a transform"
        )
