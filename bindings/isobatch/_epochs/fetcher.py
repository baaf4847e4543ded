"""Gets items from a dataset, on the calling thread or in PyTorch's worker processes."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Generator
from torch.utils.data import DataLoader, IterableDataset, MapDataPipe

from isobatch._epochs.randomness import Seeds
from isobatch._epochs.shipping import Shipment
from isobatch._native import Plan, step_seed
from isobatch._notices import Notices
from isobatch._reading.datasets import get_items, holds_its_items, ids_of

Process = Callable[[list[Any], Sequence[int]], Any]
"""Turns the items of a batch, and the numbers that name them, into a result."""

_WORKER_ARGUMENTS = (
    "num_workers",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
    "in_order",
)
# PyTorch does not pass indices to `collate_fn`, so they are noted as the dataset is given them.
_requested = threading.local()


def _note(indices: list[Any]) -> list[Any]:
    _requested.indices = indices
    return indices


def _arrive(indices: list[Any], seed: int | None) -> list[Any]:
    _requested.seed = seed
    if seed is not None:
        Seeds.of(seed).apply()
    return _note(indices)


def requested_seed() -> int:
    """In a worker: that of the request in hand."""
    return int(_requested.seed)


class Request(list[Any]):
    """With a seed, a worker's random draws for this batch do not depend on its earlier batches."""

    def __init__(self, indices: Iterable[Any], seed: int | None = None) -> None:
        super().__init__(indices)
        self.seed = seed

    def __reduce__(self) -> Any:
        return _arrive, (list(self), self.seed)


@dataclass(frozen=True, slots=True)
class PlannedRequests:
    plan: Plan
    seed: int
    positions: range
    """Of the plan's batches in the epoch of all ranks."""

    def seed_of(self, step: int) -> int:
        return step_seed(self.seed, self.positions[step])

    def __iter__(self) -> Iterator[Request]:
        return (Request(self.plan[i].tolist(), self.seed_of(i)) for i in range(len(self.plan)))


class _Requests:
    """A batch sampler that can be replaced between the epochs of persistent workers."""

    def __init__(self) -> None:
        self.batches: Iterable[Iterable[Any]] = ()

    def __iter__(self) -> Iterator[list[Any]]:
        return (_note(x if type(x) is Request else Request(x)) for x in iter(self.batches))


class _Collate:
    def __init__(self, process: Process, notices: Notices, indexed: bool, ships: bool) -> None:
        self._process, self._notices, self._indexed, self._ships = process, notices, indexed, ships
        self.seen = 0

    def __call__(self, items: list[Any]) -> Any:
        if self._indexed:
            ids = ids_of(_requested.indices)
        else:
            ids, self.seen = range(self.seen, self.seen + len(items)), self.seen + len(items)
        ids = ids if len(ids) == len(items) else ()
        if not self._ships:
            return self._process(items, ids), ()
        held = self._notices.hold()
        return Shipment((self._process(items, ids), held))


def wants_workers(loader: DataLoader[Any], *, in_place: bool) -> bool:
    """Workers start only if there is user code for them to run."""
    if loader.num_workers == 0:
        return False
    return loader.worker_init_fn is not None or not (in_place or holds_its_items(loader.dataset))


class Fetcher:
    """Its iterators carry on after an exception, as PyTorch's do."""

    def __init__(self, process: Process, notices: Notices) -> None:
        self._process = process
        self._notices = notices
        self._requests = _Requests()
        self._inner: DataLoader[Any] | None = None

    def __reduce__(self) -> Any:
        return Fetcher, (self._process, self._notices)

    def here(self, dataset: Any, batches: Iterator[Any]) -> Iterator[Any]:
        process = self._process

        def fetch(indices: Any) -> Any:
            indices = indices if isinstance(indices, list) else list(indices)
            items = get_items(dataset, indices)
            return process(items, ids_of(indices) if len(items) == len(indices) else ())

        return map(fetch, batches)

    def through_torch(
        self,
        loader: DataLoader[Any],
        batches: Any,
        *,
        pin_memory: bool = False,
        base_seed: int | None = None,
    ) -> Iterator[Any]:
        """For an iterable dataset, `batches` is the `BatchSampler` that says how to cut it.

        Without a `base_seed` for the workers, PyTorch draws one.
        """
        indexed = not isinstance(loader.dataset, IterableDataset)
        inner = self._inner
        if inner is None:
            cutting: dict[str, Any] = {"batch_sampler": self._requests}
            if not indexed:
                cutting = {"batch_size": batches.batch_size, "drop_last": batches.drop_last}
            generator = (
                loader.generator if base_seed is None else Generator().manual_seed(base_seed)
            )
            inner = DataLoader(
                loader.dataset,
                collate_fn=_Collate(self._process, self._notices, indexed, loader.num_workers > 0),
                pin_memory=pin_memory,
                generator=generator,
                **cutting,
                **{name: getattr(loader, name) for name in _WORKER_ARGUMENTS},
            )
            self._inner = inner if loader.persistent_workers else None
        self._requests.batches = batches
        notices = self._notices

        def deliver(result: Any) -> Any:
            notices.give_all(result[1])
            return result[0]

        return map(deliver, iter(inner))


def needs_torch(loader: DataLoader[Any], *, in_place: bool) -> bool:
    streamed = isinstance(loader.dataset, IterableDataset | MapDataPipe)
    return streamed or wants_workers(loader, in_place=in_place)
