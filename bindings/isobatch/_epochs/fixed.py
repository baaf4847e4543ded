"""Plans and starts the epochs of a fixed-size loader."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import ref

import numpy as np
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from isobatch._base.ranks import batches_at
from isobatch._base.stats import Tally
from isobatch._collation.padder import Padder
from isobatch._epochs.arrivals import (
    PinnedSteps,
    PlannedArrivals,
    UnplannedArrivals,
    masked_batch,
    settle_schema,
)
from isobatch._epochs.combined import CombinedSteps, combine
from isobatch._epochs.epoch import Epoch, Started
from isobatch._epochs.fetcher import Fetcher, ItemJob, PlannedRequests, needs_torch
from isobatch._epochs.in_place import InPlaceReader, PrefetchedBatches, prefetch_depth
from isobatch._epochs.iterator import pinner
from isobatch._epochs.order import covers_all
from isobatch._epochs.packing import Packer, record, too_few_steps, warn_if_mostly_padding
from isobatch._epochs.randomness import isolated_randomness
from isobatch._epochs.schedule import Schedule, Turn
from isobatch._epochs.survey import Survey, Surveyor
from isobatch._native import Offsets, PackingProblem, Plan
from isobatch._reading.block import Indices
from isobatch._reading.chunk import Chunk, read_chunk
from isobatch._reading.datasets import as_indices
from isobatch._reading.scan import is_indexed
from isobatch._resume import checksum


@dataclass(slots=True)
class _Overrun:
    """Of an epoch that is longer than `len()` last said."""

    announced: int
    length: int
    delivered: int = 0

    def count(self, batch: Any) -> Any:
        self.delivered += 1
        return batch


class _Numbering:
    """Graphs without a dataset index are numbered as they arrive, from whichever worker."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, chunk: Chunk) -> Chunk:
        for block in chunk.blocks:
            block.ids = range(self._count, self._count + chunk.size)
        self._count += chunk.size
        return chunk


class FixedEpochs:
    """Holds no reference to its loader, so that dropping the loader frees it at once."""

    def __init__(
        self,
        loader: DataLoader[Any],
        schedule: Schedule,
        surveyor: Surveyor,
        packer: Packer,
        steps: int | None,
        skips: bool,
    ) -> None:
        self.tally: Tally | None = None
        self._surveyor = surveyor
        self._packer = packer
        self._steps = steps
        self._sampler: Any = loader.batch_sampler
        self._running: ref[Epoch] | None = None
        self._last_plan: tuple[Padder, list[Offsets], Plan, Plan] | None = None
        self._announced: int | None = None
        self._overrun: _Overrun | None = None
        self._length_varies = packer.regroups or skips
        self._schedule = schedule
        self._joined = schedule.sharding.mini_batches
        settings = surveyor.settings
        self._fetcher = Fetcher(
            ItemJob(partial(read_chunk, exclude=settings.exclude)), settings.notices
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": None, "_last_plan": None, "_overrun": None}

    def check(self) -> None:
        """Raises now for a graph that fits no batch, whatever the order."""
        survey = self._surveyor.survey()
        stock = type(self._sampler) is BatchSampler
        if survey.sizes is not None and stock and covers_all(self._sampler.sampler):
            size = len(self._surveyor.dataset)
            self._problem(survey).stream_pack(as_indices(range(size), size))

    def _problem(self, survey: Survey) -> PackingProblem:
        padder = self._surveyor.padder
        assert padder is not None
        assert survey.sizes is not None
        return padder.problem(survey.sizes, len(self._surveyor.dataset))

    def _plan(self, survey: Survey, groups: Plan) -> Plan:
        """Remembers the last plan, which `len()` and then the epoch both ask for."""
        padder, sizes = self._surveyor.padder, survey.sizes
        assert padder is not None
        assert sizes is not None
        if self._last_plan is not None:
            last_padder, last_sizes, last_groups, plan = self._last_plan
            if (
                last_padder is padder
                and np.array_equal(last_groups.graphs, groups.graphs)
                and np.array_equal(last_groups.starts, groups.starts)
                and all(
                    len(a) == len(b) and a.first_difference(b) is None
                    for a, b in zip(sizes, last_sizes, strict=True)
                )
            ):
                return plan
            # Two plans of a huge table need not be held at once.
            self._last_plan = None
            del last_groups, plan
        plan = self._packer.end_epoch(self._packer.pack(self._problem(survey), groups), padder)
        self._last_plan = padder, sizes, groups, plan
        return plan

    def _size(self) -> int:
        return len(self._surveyor.dataset) if self._schedule.can_plan else 0

    def _num_steps(self, num_batches: int) -> int:
        return len(self._schedule.sharding.steps(num_batches)) // self._joined

    def _own_steps(self, plan: Plan, *, in_whole_steps: bool = True) -> range:
        """The positions of this rank's batches that are not fully masked."""
        sharding = self._schedule.sharding
        multiple = self._joined if in_whole_steps else 1
        steps = sharding.place.steps(len(plan), multiple, drop_last=sharding.drops_last)
        return range(steps.start, min(steps.stop, len(plan)), steps.step)

    def _next_plan(self) -> Plan | None:
        survey = self._surveyor.survey()
        if not self._schedule.can_peek or survey.sizes is None:
            return None
        return self._plan(survey, self._schedule.peek(self._size()))

    def order(self) -> Indices:
        if self.tally is not None:
            return self.tally.order()
        plan = self._next_plan()
        if plan is None:
            raise RuntimeError("this loader's order is known only once an epoch has started")
        return batches_at(plan, self._own_steps(plan)).graphs.copy()

    def _warn_if_cut_short(self) -> None:
        """Trainers such as Lightning's ask for `len()` once, and stop every epoch there."""
        overrun = self._overrun
        if overrun is not None and overrun.delivered == overrun.announced < overrun.length:
            self._surveyor.settings.notices.give(
                "cut short",
                f"the last epoch was stopped after {overrun.delivered} of its {overrun.length} "
                "batches, which is what len(loader) gave for an earlier one. The length varies "
                "with the shuffle: pin it with steps_per_epoch, set a little above len(loader)",
            )

    def length(self, loader: DataLoader[Any]) -> int:
        if self._steps is not None:
            return self._steps
        if not self._length_varies:
            if isinstance(loader.dataset, IterableDataset):
                whole, rest = divmod(len(loader.dataset), self._sampler.batch_size)  # type: ignore[arg-type]
                return self._num_steps(whole + (rest > 0 and not self._sampler.drop_last))
            return self._schedule.num_steps(self._size()) // self._joined
        epoch = self._running() if self._running else None
        if epoch is not None and epoch.running:
            return len(epoch)
        plan = self._next_plan()
        if plan is None:
            return 0 if self._schedule.can_plan and len(self._sampler) == 0 else _unknown_length()
        self._announced = self._num_steps(len(plan))
        return self._announced

    def iterate(self, loader: DataLoader[Any]) -> Epoch:
        self._schedule.progress.leave()
        epoch = Epoch(
            partial(self._start, loader), pin=pinner(loader), late=self._schedule.starts_late
        )
        self._running = ref(epoch)
        return epoch

    def _start(self, loader: DataLoader[Any]) -> Started:
        self._warn_if_cut_short()
        self._overrun = None
        survey = self._surveyor.survey()
        tally = self.tally = Tally(self._surveyor.settings.notices)
        turn = self._schedule.begin(self._size())
        count: int | None
        if survey.sizes is not None and turn.groups is not None:
            batches, count = self._planned(loader, survey, turn, tally)
        else:
            batches, count = self._unplanned(loader, survey, turn, tally)
            batches = self._as_steps(batches, tally)
        count = count if self._steps is None else self._steps
        done = turn.position.delivered // self._joined
        if count is not None and (self._steps is not None or self._schedule.sharding.is_sharded):
            batches = PinnedSteps(batches, count, done, partial(self._masked_step, tally))
        announced = self._announced if self._steps is None else None
        if count is not None and announced is not None and announced < count:
            self._overrun = _Overrun(announced, count, done)
            batches = map(self._overrun.count, batches)
        length: Callable[[], int]
        if count is not None:
            length = partial(int, count)
        else:
            length = _unknown_length if self._length_varies else loader.__len__
        return Started(batches, length, turn.position, self._joined)

    def _masked_step(self, tally: Tally) -> Any:
        batches = [masked_batch(self._surveyor, tally) for _ in range(self._joined)]
        return batches[0] if self._joined == 1 else combine(batches)

    def _as_steps(self, batches: Iterator[Any], tally: Tally) -> Iterator[Any]:
        if self._joined == 1:
            return batches
        fill = partial(masked_batch, self._surveyor, tally)
        drops = self._schedule.sharding.drops_last
        return CombinedSteps(batches, self._joined, None if drops else fill, tally.drop_last)

    def _fetch(
        self, loader: DataLoader[Any], survey: Survey, requests: Any, seed: int
    ) -> Iterator[Chunk]:
        if needs_torch(loader, in_place=survey.source is not None):
            return self._fetcher.through_torch(loader, requests, base_seed=seed)
        return self._fetcher.here(loader.dataset, iter(requests))

    def _planned(
        self, loader: DataLoader[Any], survey: Survey, turn: Turn, tally: Tally
    ) -> tuple[Iterator[Any], int]:
        surveyor, padder = self._surveyor, self._surveyor.padder
        assert padder is not None
        assert turn.groups is not None
        plan = self._plan(survey, turn.groups)
        turn.position.verify(checksum(plan.graphs, plan.starts))
        count = self._num_steps(len(plan))
        if self._steps is not None and count > self._steps:
            raise too_few_steps(self._steps, count)
        steps = self._own_steps(plan)
        own = batches_at(plan, steps)
        through_torch = needs_torch(loader, in_place=survey.source is not None)
        record(tally, padder, self._problem(survey).totals(own), len(own.graphs), len(own))
        tally.add_skipped(plan.skipped.tolist())
        tally.planned_order = own.graphs if loader.in_order or not through_torch else None
        warn_if_mostly_padding(tally, padder, self._packer, surveyor.settings.notices)
        steps = steps[turn.position.delivered :]
        left = batches_at(plan, steps) if turn.position.delivered else own
        if survey.source is not None and not through_torch:
            reader = InPlaceReader(
                loader.dataset, surveyor.settings.exclude, survey.source, padder.engines[0]
            )
            observe = partial(padder.observe, tally=tally)
            depth = prefetch_depth(loader)
            if self._joined == 1 or not padder.engines[0].can_join:
                return self._as_steps(PrefetchedBatches(reader, left, depth, observe), tally), count
            record(tally, padder, [0] * len(padder.limits), 0, -len(own) % self._joined)
            return PrefetchedBatches(reader, left, depth, observe, self._joined), count
        chunks = self._fetch(loader, survey, PlannedRequests(left, turn.seed, steps), turn.seed)
        return self._as_steps(PlannedArrivals(chunks, surveyor, self._packer, tally), tally), count

    def _unplanned(
        self, loader: DataLoader[Any], survey: Survey, turn: Turn, tally: Tally
    ) -> tuple[Iterator[Any], int | None]:
        def start(requests: Any) -> Iterator[Any]:
            chunks = self._fetch(loader, survey, requests, turn.seed)
            if not is_indexed(loader.dataset):
                chunks = map(_Numbering(), chunks)
            return UnplannedArrivals(chunks, self._surveyor, self._packer, tally)

        groups, sampler = turn.groups, self._sampler
        if groups is None:
            if self._packer.regroups and type(sampler) is BatchSampler and sampler.drop_last:
                sampler = BatchSampler(sampler.sampler, sampler.batch_size, drop_last=False)
            return self._schedule.catch_up(turn, partial(start, sampler), self._steps), None
        turn.position.verify(checksum(groups.graphs, groups.starts))
        count = self._count_for_all_ranks(groups)
        done = turn.position.delivered
        steps = self._own_steps(groups, in_whole_steps=not self._packer.regroups)
        if self._surveyor.padder is None and (count is not None or done > 0):
            self._settle_schema(groups)
        steps = steps if self._length_varies else steps[done:]
        requests = PlannedRequests(batches_at(groups, steps), turn.seed, steps)
        if not self._length_varies:
            return start(requests), count
        return self._schedule.catch_up(turn, partial(start, requests), count or self._steps), count

    def _count_for_all_ranks(self, groups: Plan) -> int | None:
        sharding = self._schedule.sharding
        if not sharding.is_sharded:
            return None
        if self._packer.regroups and self._steps is None and sharding.place.world_size > 1:
            raise ValueError(
                "this loader packs graphs as they arrive, because a transform changes their sizes, "
                "so the ranks cannot agree on a number of steps. Set steps_per_epoch, or fix the "
                "sizes with GraphTable.from_dataset(dataset), which runs it once"
            )
        return None if self._packer.regroups else self._num_steps(len(groups))

    def _settle_schema(self, groups: Plan) -> None:
        """From the epoch's first batches, whichever rank and step this process begins with."""
        requests = iter(PlannedRequests(groups, 0, range(len(groups))))
        with isolated_randomness():
            chunks = self._fetcher.here(self._surveyor.dataset, requests)
            settle_schema(chunks, self._surveyor, deque())


def _unknown_length() -> int:
    raise TypeError(
        "this loader packs graphs as they arrive, because their sizes are not known ahead (a "
        "transform changes them, or the dataset or sampler is a stream), so it has no len(). Set "
        "steps_per_epoch, or fix the sizes with GraphTable.from_dataset(dataset), which reads "
        "each graph once"
    )
