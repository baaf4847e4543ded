"""The steps of an epoch that native threads work ahead on."""

from typing import Any


class PrefetchedSteps:
    """The threads stop at the epoch's end or at an error, after which a step is made on demand."""

    def __init__(self, steps: int, ahead: Any) -> None:
        """`ahead` is a native prefetcher."""
        self._step, self._steps = 0, steps
        self._ahead = ahead

    def _make(self, step: int) -> Any:
        raise NotImplementedError

    def __iter__(self) -> "PrefetchedSteps":
        return self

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
