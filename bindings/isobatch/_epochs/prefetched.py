"""The steps of an epoch that native threads work ahead on."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from isobatch._native import Prefetcher, SamplePrefetcher

Ahead = TypeVar("Ahead", Prefetcher, SamplePrefetcher)


class PrefetchedSteps(Iterator[Any], Generic[Ahead]):
    """Steps from a native prefetcher. It stops at an error, after which each is made on demand."""

    def __init__(self, steps: int, ahead: Ahead) -> None:
        self._step, self._steps = 0, steps
        self._ahead: Ahead | None = ahead

    def _make(self, step: int) -> Any:
        raise NotImplementedError

    def __next__(self) -> Any:
        step = self._step
        if step == self._steps:
            self._stop()
            raise StopIteration
        self._step = step + 1
        try:
            return self._make(step)
        except BaseException:
            self._stop()
            raise

    def _stop(self) -> None:
        if self._ahead is not None:
            self._ahead.stop()
            self._ahead = None
