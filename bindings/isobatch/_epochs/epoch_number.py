"""The number of the epoch, which a loader and its samplers share."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from torch.utils.data import DataLoader

from isobatch._base import checks
from isobatch._base.state import Progress
from isobatch._epochs.samplers import samplers_within


class _SetEpoch:
    """The `set_epoch` of a sampler that had none."""

    number: int | None = None
    calls = 0

    def __call__(self, epoch: int) -> None:
        self.number, self.calls = checks.count("epoch", epoch), self.calls + 1


class EpochNumber:
    """What `set_epoch` was last given, whether it was called on the loader or on its sampler."""

    def __init__(self, loader: DataLoader[Any], *, made_sampler: bool) -> None:
        # Lightning tells only samplers which epoch it is, and passes them on to rebuilt loaders.
        if made_sampler and not hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch = _SetEpoch()  # type: ignore[attr-defined]
        own = getattr(loader.sampler, "set_epoch", None)
        self._told = own if isinstance(own, _SetEpoch) else _SetEpoch()
        parts = samplers_within(loader.sampler) + samplers_within(loader.batch_sampler)
        others = [
            part for part in parts if getattr(part, "set_epoch", self._told) is not self._told
        ]
        self._listeners: list[Any] = list({id(part): part for part in others}.values())

    def stamp(self) -> tuple[int, int | None]:
        """Changes when the loader is told an epoch, or a sampler is told another one."""
        return self._told.calls, self.get()

    def get(self) -> int | None:
        numbers = [getattr(listener, "epoch", None) for listener in self._listeners]
        return next((int(n) for n in numbers if isinstance(n, Integral)), self._told.number)

    def set(self, epoch: int) -> None:
        self._told(epoch)
        for listener in self._listeners:
            listener.set_epoch(self._told.number)

    @contextmanager
    def held(self, at: int | None = None) -> Iterator[None]:
        """Undoes the advance of a sampler that counts epochs itself. Meanwhile it is `at`."""
        now = self.get()
        self._move_samplers(at)
        try:
            yield
        finally:
            self._move_samplers(now)

    def _move_samplers(self, epoch: int | None) -> None:
        if epoch is not None and epoch != self.get():
            for listener in self._listeners:
                listener.set_epoch(epoch)

    def restore(self, saved: int | None, progress: Progress) -> None:
        """Between epochs, a number that the user has already given comes first."""
        if saved is not None and (progress.resumable(None) or not self.get()):
            self.set(saved)
