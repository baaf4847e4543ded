"""A loader's place among the ranks of a distributed run, and the seed that all of them share."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch.distributed
from torch.utils.data import DistributedSampler, IterableDataset

from isobatch._base import checks
from isobatch._base.ranks import Split, checked_rank
from isobatch._base.warnings import warn
from isobatch._compat.samplers import gives_every_index, undivided
from isobatch._epochs.samplers import distributed_within, sampler_of
from isobatch._native import step_seed
from isobatch._reading.randomness import Seeds, isolated_randomness


def _place(rank: Any, world_size: Any) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank = torch.distributed.get_rank() if rank is None else rank
        world_size = torch.distributed.get_world_size() if world_size is None else world_size
    return checked_rank(rank, world_size)


class Sharding:
    """Reconciles `rank`, `world_size` and `seed` with a `DistributedSampler`, if there is one."""

    def __init__(
        self, rank: Any, world_size: Any, seed: Any, mini_batches: int, *, shares_plan: bool = True
    ) -> None:
        """Without `shares_plan`, each rank takes what its own sampler gives, as under PyG."""
        self.shares_plan = shares_plan
        self._given = _place(rank, world_size)
        self._seed = None if seed is None else checks.seed("seed", seed)
        self._sampler: Any = None
        self.split = Split(*self._given or (0, 1), self._given is not None, False, mini_batches)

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
        self.split = replace(
            self.split, drops_last=bool(getattr(batch_sampler, "drop_last", False))
        )
        if sampler is None:
            return
        rank, size = sampler.rank, sampler.num_replicas
        if self._given not in (None, (rank, size)):
            raise ValueError(
                f"the loader is rank {self.split.rank} of {self.split.world_size}, but its "
                f"DistributedSampler is rank {rank} of {size}. Give only one"
            )
        if self._seed not in (None, getattr(sampler, "seed", self._seed)):
            warn(
                f"seed is not used for the order: the DistributedSampler's own, {sampler.seed}, "
                "decides it. Give both the same"
            )
        self._sampler, drops_last = sampler, self.split.drops_last or bool(sampler.drop_last)
        if not self.shares_plan:
            return
        self.split = Split(rank, size, True, drops_last, self.split.mini_batches)
        if not gives_every_index():
            raise _keeps_its_share(sampler)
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
    def is_seeded(self) -> bool:
        """Whether the order follows from the seed and the epoch, and not from global generators."""
        return self.split.is_sharded or self._sampler is not None or self._seed is not None

    @property
    def seed(self) -> int:
        return int(getattr(self._sampler, "seed", 0)) if self._seed is None else self._seed

    @property
    def place(self) -> tuple[int, int]:
        """The rank and the world size, whether or not the ranks share a plan."""
        sampler = self._sampler
        return self._given or ((0, 1) if sampler is None else (sampler.rank, sampler.num_replicas))

    def seeds(self, epoch: int) -> Seeds:
        return Seeds.of(step_seed(self.seed % 2**64, epoch))

    @contextmanager
    def undivided(self, epoch: int | None = None) -> Iterator[None]:
        """Meanwhile a `DistributedSampler` gives every index once, whatever has wrapped it."""
        if self._sampler is None or not self.shares_plan:
            yield
            return
        before = getattr(self._sampler, "epoch", None)
        with undivided(self._sampler):
            try:
                if epoch is not None:
                    self._sampler.epoch = epoch
                yield
            finally:
                if epoch is not None and before is not None:
                    self._sampler.epoch = before


def _keeps_its_share(sampler: Any) -> ValueError:
    return ValueError(
        f"{type(sampler).__name__} gives one rank's share even when num_replicas is 1, so the "
        "ranks cannot agree on one plan. Pass rank and world_size, with a sampler over the whole "
        "dataset"
    )
