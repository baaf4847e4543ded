"""A loader's place among the ranks of a distributed run, and the seed that all of them share."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import torch.distributed
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from isobatch._base import checks
from isobatch._base.ranks import Rank
from isobatch._base.warnings import warn
from isobatch._epochs.randomness import Seeds, isolated_randomness
from isobatch._native import step_seed
from isobatch._resume import Progress

_WRAPPED = ("sampler", "base_sampler", "batch_sampler")


def sampler_of(batch_sampler: Any) -> Any:
    return getattr(batch_sampler, "sampler", getattr(batch_sampler, "base_sampler", batch_sampler))


def samplers_within(sampler: Any) -> list[Any]:
    """The sampler, the one that it wraps, and so on."""
    found: list[Any] = []
    while sampler is not None and all(sampler is not earlier for earlier in found):
        found.append(sampler)
        inner = (getattr(sampler, name, None) for name in _WRAPPED)
        sampler = next((part for part in inner if part is not None), None)
    return found


def distributed_within(sampler: Any) -> Any:
    return next((s for s in samplers_within(sampler) if isinstance(s, DistributedSampler)), None)


def _place(rank: Any, world_size: Any) -> Rank | None:
    if rank is None and world_size is None:
        return None
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank = torch.distributed.get_rank() if rank is None else rank
        world_size = torch.distributed.get_world_size() if world_size is None else world_size
    return Rank.checked(rank, world_size)


class _SetEpoch:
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

    @property
    def times_set(self) -> int:
        return self._told.calls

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


class Sharding:
    """Without a rank, a `DistributedSampler` or a seed, it leaves the loader as it is."""

    def __init__(self, rank: Any, world_size: Any, seed: Any, mini_batches: int) -> None:
        self.mini_batches = mini_batches
        """How many batches of the plan a rank takes in one step."""
        self._given = _place(rank, world_size)
        self._seed = None if seed is None else checks.seed("seed", seed)
        self._sampler: Any = None
        self.place = self._given or Rank()
        self.drops_last = False

    def arguments(self, dataset: Any, shuffle: Any, others: dict[str, Any]) -> dict[str, Any]:
        """For PyTorch's constructor. A `DistributedSampler` tells trainers not to add their own."""
        if isinstance(dataset, IterableDataset) and self.is_seeded:
            raise ValueError(
                "rank, world_size and seed need a dataset with indices. Give each rank its own "
                "part of an iterable dataset, and all ranks the same steps_per_epoch"
            )
        has_sampler = any(others.get(key) is not None for key in ("sampler", "batch_sampler"))
        if self._given is None or has_sampler:
            return {**others, "shuffle": shuffle}
        rank, size = self._given
        sampler: Any = DistributedSampler(dataset, size, rank, bool(shuffle), self._seed or 0)
        return {**others, "sampler": sampler}

    def attach(self, batch_sampler: Any) -> None:
        sampler = distributed_within(batch_sampler)
        self.drops_last = bool(getattr(batch_sampler, "drop_last", False))
        if sampler is None:
            return
        place = Rank(sampler.rank, sampler.num_replicas)
        if self._given not in (None, place):
            raise ValueError(
                f"the loader is rank {self.place.rank} of {self.place.world_size}, but its "
                f"DistributedSampler is rank {place.rank} of {place.world_size}. Give only one"
            )
        if self._seed not in (None, getattr(sampler, "seed", self._seed)):
            warn(
                f"seed is not used for the order: the DistributedSampler's own, {sampler.seed}, "
                "decides it. Give both the same"
            )
        self._sampler, self.place = sampler, place
        self.drops_last |= sampler.drop_last
        if type(sampler) is not DistributedSampler:
            self._check_subclass()
        if (outer := sampler_of(batch_sampler)) is not sampler and isinstance(outer, Sized):
            self._check_wrapper(outer)

    def check_generators(self, loaders: Any, samplers: Any) -> None:
        """Warns if a generator and the seed would each decide the order."""
        if samplers is not None and self._seed is not None:
            warn("seed is not used for the order: the generator decides it. Give only one of them")
        elif loaders is not None and loaders is not samplers and self.is_seeded:
            warn("generator is not used: with a seed or ranks, all follows from the seed. Drop it")

    def _check_subclass(self) -> None:
        share, size = len(self._sampler), len(self._sampler.dataset)
        with isolated_randomness(), self.undivided(getattr(self._sampler, "epoch", None)):
            if sum(1 for _ in self._sampler) <= share < size:
                raise _keeps_its_share(self._sampler)

    def _check_wrapper(self, wrapper: Sized) -> None:
        count, is_divided = len(wrapper), len(self._sampler) < len(self._sampler.dataset)
        with self.undivided():
            if is_divided and len(wrapper) <= count:
                raise _keeps_its_share(wrapper)

    @property
    def is_sharded(self) -> bool:
        return self._given is not None or self._sampler is not None

    @property
    def is_seeded(self) -> bool:
        """Whether the order follows from the seed and the epoch, and not from global generators."""
        return self.is_sharded or self._seed is not None

    @property
    def seed(self) -> int:
        return int(getattr(self._sampler, "seed", 0)) if self._seed is None else self._seed

    def seeds(self, epoch: int) -> Seeds:
        return Seeds.of(step_seed(self.seed % 2**64, epoch))

    def steps(self, num_batches: int) -> range:
        return self.place.steps(num_batches, self.mini_batches, drop_last=self.drops_last)

    @contextmanager
    def undivided(self, epoch: int | None = None) -> Iterator[None]:
        """Meanwhile a `DistributedSampler` gives every index once, whatever has wrapped it."""
        if self._sampler is None:
            yield
            return
        size, attributes = len(self._sampler.dataset), vars(self._sampler)
        whole = {"num_replicas": 1, "rank": 0, "num_samples": size, "total_size": size}
        whole |= {} if epoch is None else {"epoch": epoch}
        before = {name: attributes[name] for name in whole if name in attributes}
        attributes.update(whole)
        try:
            yield
        finally:
            attributes.update(before)


def _keeps_its_share(sampler: Any) -> ValueError:
    return ValueError(
        f"{type(sampler).__name__} gives one rank's share even when num_replicas is 1, so the "
        "ranks cannot agree on one plan. Pass rank and world_size, with a sampler over the whole "
        "dataset"
    )
