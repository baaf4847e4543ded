"""Plans and starts the epochs of a fixed-size loader."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import ref

import numpy as np
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from isobatch._collation.padder import Padder
from isobatch._epochs.arrivals import PinnedSteps, PlannedArrivals, UnplannedArrivals, too_few_steps
from isobatch._epochs.fetcher import Fetcher, needs_torch
from isobatch._epochs.in_place import InPlaceReader, PrefetchedBatches, prefetch_depth
from isobatch._epochs.iterator import Epoch, can_pin
from isobatch._epochs.order import UpcomingOrder, can_plan, covers_all, draw_groups
from isobatch._epochs.packing import Packer, record, warn_if_mostly_padding
from isobatch._epochs.survey import Survey, Surveyor
from isobatch._native import Offsets, PackingProblem, Plan
from isobatch._reading.block import Indices
from isobatch._reading.chunk import Chunk, read_chunk
from isobatch._reading.datasets import as_indices
from isobatch._reading.scan import is_indexed
from isobatch._stats import Tally


@dataclass(frozen=True, slots=True)
class _PlannedRequests:
    plan: Plan

    def __iter__(self) -> Iterator[list[int]]:
        return (self.plan[index].tolist() for index in range(len(self.plan)))


@dataclass(slots=True)
class _Progress:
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
        self._progress: _Progress | None = None
        self._length_varies = packer.regroups or skips
        self._upcoming = None
        if self._length_varies and can_plan(self._sampler):
            self._upcoming = UpcomingOrder(self._sampler, regroup=packer.regroups)
        settings = surveyor.settings
        self._fetcher = Fetcher(partial(read_chunk, exclude=settings.exclude), settings.notices)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": None, "_last_plan": None, "_progress": None}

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
        plan = self._packer.end_epoch(self._packer.pack(self._problem(survey), groups), padder)
        self._last_plan = padder, sizes, groups, plan
        return plan

    def order(self) -> Indices:
        if self.tally is not None:
            return self.tally.order()
        survey = self._surveyor.survey()
        if self._upcoming is None or survey.sizes is None:
            raise RuntimeError("this loader's order is known only once an epoch has started")
        return self._plan(survey, self._upcoming.peek(len(self._surveyor.dataset))).graphs.copy()

    def _warn_if_cut_short(self) -> None:
        """Trainers such as Lightning's ask for `len()` once, and stop every epoch there."""
        progress = self._progress
        if progress is not None and progress.delivered == progress.announced < progress.length:
            self._surveyor.settings.notices.give(
                "cut short",
                f"the last epoch was stopped after {progress.delivered} of its {progress.length} "
                "batches, which is what len(loader) gave for an earlier one. The length varies "
                "with the shuffle: pin it with steps_per_epoch, set a little above len(loader)",
            )

    def length(self, loader: DataLoader[Any]) -> int:
        if self._steps is not None:
            return self._steps
        if not self._length_varies:
            if isinstance(loader.dataset, IterableDataset):
                whole, rest = divmod(len(loader.dataset), self._sampler.batch_size)  # type: ignore[arg-type]
                return int(whole + (rest > 0 and not self._sampler.drop_last))
            return len(self._sampler)
        epoch = self._running() if self._running else None
        if epoch is not None and epoch.running:
            return len(epoch)
        survey = self._surveyor.survey()
        if self._upcoming is None or survey.sizes is None:
            return 0 if can_plan(self._sampler) and len(self._sampler) == 0 else _unknown_length()
        self._announced = len(self._plan(survey, self._upcoming.peek(len(self._surveyor.dataset))))
        return self._announced

    def start(self, loader: DataLoader[Any]) -> Epoch:
        self._warn_if_cut_short()
        self._progress = None
        survey = self._surveyor.survey()
        tally = self.tally = Tally(self._surveyor.settings.notices)
        count = self._steps
        if survey.sizes is not None and can_plan(self._sampler):
            batches, planned = self._planned(loader, survey, tally)
            count = planned if count is None else count
        else:
            chunks = self._unplanned_chunks(loader, survey)
            if not is_indexed(loader.dataset):
                chunks = map(_Numbering(), chunks)
            batches = UnplannedArrivals(chunks, self._surveyor, self._packer, tally)
        if self._steps is not None:
            batches = PinnedSteps(batches, self._steps, self._surveyor, tally)
        elif count is not None and self._announced is not None and self._announced < count:
            self._progress = _Progress(self._announced, count)
            batches = map(self._progress.count, batches)
        length: Callable[[], int]
        if count is not None:
            length = partial(int, count)
        else:
            length = _unknown_length if self._length_varies else loader.__len__
        epoch = Epoch(batches, length, pin=can_pin(loader))
        self._running = ref(epoch)
        return epoch

    def _planned(
        self, loader: DataLoader[Any], survey: Survey, tally: Tally
    ) -> tuple[Iterator[Any], int]:
        surveyor, size = self._surveyor, len(self._surveyor.dataset)
        padder, problem = surveyor.padder, self._problem(survey)
        assert padder is not None
        through_torch = needs_torch(loader, in_place=survey.source is not None)
        if self._upcoming is not None:
            groups = self._upcoming.take(size)
            self._fetcher.draw_base_seed(loader)
        else:
            self._fetcher.draw_base_seed(loader)
            groups = draw_groups(self._sampler, size, regroup=False)
        plan = self._plan(survey, groups)
        if self._steps is not None and len(plan) > self._steps:
            raise too_few_steps(self._steps, len(plan))
        record(tally, padder, problem.totals(plan), len(plan.graphs), len(plan))
        tally.add_skipped(plan.skipped.tolist())
        tally.planned_order = plan.graphs if loader.in_order or not through_torch else None
        warn_if_mostly_padding(tally, padder, self._packer, surveyor.settings.notices)
        if survey.source is not None and not through_torch:
            reader = InPlaceReader(
                loader.dataset, surveyor.settings.exclude, survey.source, padder.engines[0]
            )
            observe = partial(padder.observe, tally=tally)
            return PrefetchedBatches(reader, plan, prefetch_depth(loader), observe), len(plan)
        if through_torch:
            chunks = self._fetcher.through_torch(loader, _PlannedRequests(plan), seeded=True)
        else:
            chunks = self._fetcher.here(loader.dataset, iter(_PlannedRequests(plan)))
        return PlannedArrivals(chunks, surveyor, self._packer, tally), len(plan)

    def _unplanned_chunks(self, loader: DataLoader[Any], survey: Survey) -> Iterator[Chunk]:
        sampler = self._sampler
        if self._packer.regroups and type(sampler) is BatchSampler and sampler.drop_last:
            sampler = BatchSampler(sampler.sampler, sampler.batch_size, drop_last=False)
        if needs_torch(loader, in_place=survey.source is not None):
            return self._fetcher.through_torch(loader, sampler)
        return self._fetcher.here(loader.dataset, self._fetcher.start_sampler(loader, sampler))


def _unknown_length() -> int:
    raise TypeError(
        "this loader packs graphs as they arrive, because their sizes are not known ahead (a "
        "transform changes them, or the dataset or sampler is a stream), so it has no len(). Set "
        "steps_per_epoch, or fix the sizes with GraphTable.from_dataset(dataset)"
    )
