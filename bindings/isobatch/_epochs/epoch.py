"""The iterator that users hold. Nothing here needs PyTorch."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from isobatch._base.state import Position


class Started(NamedTuple):
    """An epoch that has begun."""

    batches: Iterator[Any]
    length: Callable[[], int]
    position: Position | None = None
    mini_batches: int = 1
    """In each of `batches`. A position counts mini-batches."""


class Epoch:
    """One pass over a loader. An exception costs one batch, as in PyTorch, and not the rest."""

    def __init__(
        self,
        start: Callable[[], Started],
        finishers: Sequence[Callable[[Any], Any]] = (),
        *,
        late: bool = False,
    ) -> None:
        """`finishers` are applied to each batch. If `late`, it starts with its first batch."""
        self._start: Callable[[], Started] | None = start
        self._finishers = finishers
        self._in_use = threading.Lock()
        self._is_interrupted = False
        self.running = False
        if not late:
            self._begin()

    def _begin(self) -> None:
        if self._start is not None:
            batches, self._length, position, self._stride = self._start()
            for finish in self._finishers:
                batches = map(finish, batches)
            self._batches = batches
            self._position = position or Position({}, None)
            self._start, self.running = None, True

    def __iter__(self) -> "Epoch":
        return self

    def __next__(self) -> Any:
        if self._is_interrupted:
            raise RuntimeError(
                "this iterator was interrupted while it made a batch, so going on could lose "
                "graphs. Start a new epoch, or take this one up with "
                "loader.load_state_dict(loader.state_dict())"
            )
        if not self._in_use.acquire(False):
            raise RuntimeError("two threads are reading one iterator; give each its own")
        try:
            return self._deliver()
        except BaseException as error:
            if not isinstance(error, Exception):
                self._is_interrupted, self.running, self._batches = True, False, iter(())
            raise
        finally:
            self._in_use.release()

    def _deliver(self) -> Any:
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
