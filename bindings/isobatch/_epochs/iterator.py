"""The iterator that users hold, and what both loaders do around an epoch."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.pin_memory import pin_memory

from isobatch import _native
from isobatch._notices import warn
from isobatch._resume import Position


class Started(NamedTuple):
    batches: Iterator[Any]
    length: Callable[[], int]
    position: Position | None = None
    mini_batches: int = 1
    """In each of `batches`. A position counts mini-batches."""


class Epoch:
    """One pass over a loader. An exception costs one batch, as in PyTorch, and not the rest."""

    def __init__(
        self, start: Callable[[], Started], *, pin: bool = False, late: bool = False
    ) -> None:
        """If `late`, it starts with its first batch."""
        self._start: Callable[[], Started] | None = start
        self._pin = pin
        self.running = False
        if not late:
            self._begin()

    def _begin(self) -> None:
        if self._start is not None:
            batches, self._length, position, self._stride = self._start()
            self._batches = map(pin_memory, batches) if self._pin else batches
            self._position = position or Position({}, None)
            self._start, self.running = None, True

    def __iter__(self) -> "Epoch":
        return self

    def __next__(self) -> Any:
        if self._start is not None:
            self._begin()
        try:
            batch = next(self._batches)
        except StopIteration:
            self.running, self._position.finished = False, True
            self._batches = iter(())
            raise
        except Exception:
            self._position.delivered += self._stride
            raise
        self._position.delivered += self._stride
        return batch

    def __len__(self) -> int:
        self._begin()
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
