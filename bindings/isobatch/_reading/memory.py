"""Reads users' tensors in place: keeps their memory alive, and notices when they change."""

from collections.abc import Callable
from operator import is_

import torch
from torch import Tensor

from isobatch._compat.loading import COUNTS_WRITES, VERSION_AND_SHAPE, can_hold_memory, hold_memory


def owner_of(tensor: Tensor) -> object:
    """Keeps the tensor's present memory alive, even if `share_memory_` or `resize_` moves it."""
    storage = tensor.untyped_storage()
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)
    if tensor.numel() and (last + 1) * tensor.element_size() > storage.nbytes():
        raise RuntimeError(f"a tensor of the shape {list(tensor.shape)} has lost its storage")
    # Shared memory stays where it is, and would no longer be known as shared once pinned.
    return storage if storage.data_ptr() == 0 or storage.is_shared() else hold_memory(storage)


def _is_plain_memory(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not tensor.is_nested
    )


class EditWatch:
    """Notices that one of some values has been replaced, or that PyTorch has written or moved it.

    `read` gives the values. A tensor that records gradients is never read in place, so only with
    `of_parameters` do writes to it count.
    """

    def __init__(self, read: Callable[[], list[object]], *, of_parameters: bool = False) -> None:
        self._read = read
        self._values = read()
        tensors = [
            value
            for value in self._values
            if isinstance(value, Tensor) and (of_parameters or not value.requires_grad)
        ]
        self._movable = list(filter(_is_plain_memory, tensors))
        self._counting = [
            t for t in tensors if COUNTS_WRITES and not t.is_inference() and not t.is_nested
        ]
        self.sees_writes = len(self._counting) == len(tensors)
        """A tensor that was made in inference mode does not count the writes to it."""
        self.allows_prefetch = self.sees_writes and can_hold_memory()
        self._state = self._observe()

    def _observe(self) -> list[object]:
        return [*map(VERSION_AND_SHAPE, self._counting), *map(Tensor.data_ptr, self._movable)]

    def has_changed(self) -> bool:
        try:
            values = self._read()
        except LookupError:
            return True
        is_same = len(values) == len(self._values) and all(map(is_, values, self._values))
        return not is_same or self._observe() != self._state
