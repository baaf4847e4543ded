"""Runs users' datasets and transforms, on the calling thread or in PyTorch's worker processes."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from time import thread_time
from typing import Any

from torch import Generator
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from isobatch._base.warnings import WarnOnce
from isobatch._epochs.source import Request
from isobatch._epochs.transfer import Transfer
from isobatch._reading.datasets import holds_its_items, ids_of
from isobatch._reading.randomness import Seeds
from isobatch._reading.stored_items import ItemReader

_WORKER_ARGUMENTS = (
    "num_workers",
    "timeout",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
    "in_order",
)


Job = Callable[[Any, Request], Any]
"""Makes a result from a dataset and a request."""


@dataclass(frozen=True)
class ItemJob:
    """Gets a request's items, and hands them to `process` with the numbers that name them."""

    process: Callable[[list[Any], Sequence[int]], Any]
    reader: ItemReader = field(default_factory=lambda: ItemReader(WarnOnce()))

    def __reduce__(self) -> Any:
        return ItemJob, (self.process, self.reader)

    def __setstate__(self, state: list[Any]) -> None:
        ItemJob.__init__(self, *state)  # Older pickles hold no reader.

    def __call__(self, dataset: Any, request: Request) -> Any:
        start = thread_time()
        items = self.reader.read(dataset, request.indices)
        is_aligned = len(items) == len(request.indices)
        result = self.process(items, ids_of(request.indices) if is_aligned else ())
        self.reader.account(dataset, thread_time() - start)
        return result


class _JobDataset(Dataset[Transfer]):
    """Takes the dataset's place in a worker, so that PyTorch does not read it by its own rules."""

    def __init__(self, dataset: Any, job: Job, warnings: WarnOnce) -> None:
        self.dataset, self._job, self._warnings = dataset, job, warnings

    def __getitem__(self, request: Request) -> Transfer:
        if request.seed is not None:
            Seeds.of(request.seed).apply()
        held = self._warnings.hold()
        return Transfer((self._job(self.dataset, request), held))


class _StreamCollate:
    """Numbers the items of an iterable dataset as they come."""

    def __init__(self, job: ItemJob, warnings: WarnOnce) -> None:
        self._job, self._warnings, self._seen = job, warnings, 0

    def __call__(self, items: list[Any]) -> Any:
        ids, self._seen = range(self._seen, self._seen + len(items)), self._seen + len(items)
        if get_worker_info() is None:
            return self._job.process(items, ids), ()
        held = self._warnings.hold()
        return Transfer((self._job.process(items, ids), held))


class _Requests:
    """A sampler that can be replaced between the epochs of persistent workers."""

    def __init__(self) -> None:
        self.batches: Iterable[Iterable[Any]] = ()

    def __iter__(self) -> Iterator[Request]:
        return map(Request.of, iter(self.batches))


def _exit_with(trainer: Any, parent_id: int) -> None:
    # A process that the trainer forked later can hold the pipe behind `is_alive` open.
    while trainer.is_alive() and os.getppid() == parent_id:
        trainer.join(1)
    os._exit(1)


@dataclass(frozen=True, slots=True)
class StartWorker:
    """A `worker_init_fn` around the user's, which ends the worker when the trainer has died.

    PyTorch looks only between batches, and then waits for ever on a pipe that nobody reads.
    """

    initialise: Callable[[int], None] | None

    def __call__(self, worker_id: int) -> None:
        watched = multiprocessing.parent_process(), os.getppid()
        if watched[0] is not None:
            threading.Thread(target=_exit_with, args=watched, daemon=True).start()
        worker = get_worker_info()
        if worker is not None and isinstance(worker.dataset, _JobDataset):
            object.__setattr__(worker, "dataset", worker.dataset.dataset)
        if self.initialise is not None:
            self.initialise(worker_id)


def _unchanged(value: Any) -> Any:
    return value


class Fetcher:
    """Runs a job for each request. Its iterators carry on after an exception, as PyTorch's do."""

    def __init__(self, job: Job, warnings: WarnOnce) -> None:
        self._job = job
        self._warnings = warnings
        self._requests = _Requests()
        self._inner: DataLoader[Any] | None = None

    def __reduce__(self) -> Any:
        return Fetcher, (self._job, self._warnings)

    def here(self, dataset: Any, batches: Iterator[Any]) -> Iterator[Any]:
        job = self._job
        return map(lambda indices: job(dataset, Request.of(indices)), batches)  # noqa: C417

    def through_torch(
        self,
        loader: DataLoader[Any],
        batches: Any,
        *,
        pin_memory: bool = False,
        base_seed: int | None = None,
    ) -> Iterator[Any]:
        """Runs the job in an inner loader of PyTorch's, which has the workers of `loader`.

        For an iterable dataset, `batches` is the `BatchSampler` that says how to cut it. Without a
        `base_seed` for the workers, PyTorch draws one.
        """
        if (inner := self._inner) is None:
            seeded = loader.generator if base_seed is None else Generator().manual_seed(base_seed)
            inner = DataLoader(
                pin_memory=pin_memory,
                generator=seeded,
                worker_init_fn=StartWorker(loader.worker_init_fn),
                **self._reading(loader.dataset, batches),
                **{name: getattr(loader, name) for name in _WORKER_ARGUMENTS},
            )
        self._inner = inner if loader.persistent_workers else None
        self._requests.batches = batches
        warnings = self._warnings

        def deliver(result: Any) -> Any:
            warnings.warn_all(result[1])
            return result[0]

        return map(deliver, iter(inner))

    def _reading(self, dataset: Any, batches: Any) -> dict[str, Any]:
        if isinstance(dataset, IterableDataset):
            assert isinstance(self._job, ItemJob)
            return {
                "dataset": dataset,
                "batch_size": batches.batch_size,
                "drop_last": batches.drop_last,
                "collate_fn": _StreamCollate(self._job, self._warnings),
            }
        return {
            "dataset": _JobDataset(dataset, self._job, self._warnings),
            "batch_size": None,
            "sampler": self._requests,
            "collate_fn": _unchanged,
        }


def needs_torch(loader: DataLoader[Any], *, in_place: bool) -> bool:
    """Whether items go through PyTorch's loader: a stream does, and user code for workers."""
    if isinstance(loader.dataset, IterableDataset):
        return True
    if loader.num_workers == 0:
        return False
    return loader.worker_init_fn is not None or not (in_place or holds_its_items(loader.dataset))
