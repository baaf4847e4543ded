"""The source of `FixedSizeDataLoader`: it reads a dataset in place if it can, and else fetches."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from torch.utils.data import BatchSampler, DataLoader

from isobatch._base.stats import StatsRecorder
from isobatch._collation.padded import CollatorSetup
from isobatch._collation.steps import join_batches
from isobatch._columns.scan import is_indexed
from isobatch._epochs.fetched import PlannedBatches, StreamedBatches, settle_schema
from isobatch._epochs.fetcher import Fetcher, ItemJob, needs_torch
from isobatch._epochs.in_place import InPlaceCollator, PrefetchedBatches, prefetch_depth
from isobatch._epochs.packer import Packer
from isobatch._epochs.source import Share, Sizes, Source, Task
from isobatch._reading.chunk import Chunk, read_chunk
from isobatch._reading.randomness import isolated_randomness
from isobatch._reading.sizes import Measurement, SizeReader
from isobatch._reading.stored_items import ItemReader


class _Numbering:
    """Numbers graphs without a dataset index as they arrive, from whichever worker."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, chunk: Chunk) -> Chunk:
        for block in chunk.blocks:
            block.ids = range(self._count, self._count + chunk.size)
        self._count += chunk.size
        return chunk


def _fetches_through_torch(loader: DataLoader[Any], task: Task) -> bool:
    return needs_torch(loader, in_place=task.sizes is not None and task.sizes.columns is not None)


class DatasetSource(Source[DataLoader[Any]]):
    """Makes padded PyG batches from any dataset."""

    def __init__(self, reader: SizeReader, setup: CollatorSetup, packer: Packer) -> None:
        self._reader, self._setup, self._packer = reader, setup, packer
        self._settings = setup.budgets.settings
        items = ItemReader(self._settings.warnings)
        job = ItemJob(partial(read_chunk, exclude=self._settings.exclude), items)
        self._fetcher = Fetcher(job, self._settings.warnings)
        self._lazy: tuple[Measurement, Sizes | None] | None = None

    def __reduce__(self) -> Any:
        return DatasetSource, (self._reader, self._setup, self._packer)

    def measure(self) -> Sizes | None:
        """Reads the sizes, infers the schema, resolves the budget and builds the collator."""
        found = self._reader.read()
        if found is None:
            return None
        if self._lazy is not None:
            if found is self._lazy[0]:
                return self._lazy[1]
            self._setup.collator = None
        sizes = None
        if found.sizes is not None:
            collator = self._setup.fit(found.basis or found.sizes, found.sizes, complete=True)
            offsets, count = collator.sizes(found.sizes), found.sizes.size
            if found.is_stable:
                sizes = Sizes(collator.budget, offsets, count, found.is_certain, found.columns)
        self._lazy = (found, sizes) if found.is_lazy else None
        return sizes

    def new_recorder(self) -> StatsRecorder:
        return StatsRecorder(self._settings.warnings)

    def batches(self, loader: DataLoader[Any], task: Task) -> Iterator[Any]:
        if task.share is None:
            return self._stream(loader, task, self._whole_groups(loader.batch_sampler))
        if task.sizes is None:
            if self._setup.collator is None:
                self._settle_schema(loader, task.share)
            return self._stream(loader, task, task.share)
        if (batches := self.joined_batches(loader, task, 1)) is not None:
            return batches
        if not loader.in_order and _fetches_through_torch(loader, task):
            task.recorder.plan = None
        assert self._setup.collator is not None
        chunks = self._fetch(loader, task, task.share)
        return PlannedBatches(chunks, self._setup.collator, self._packer, task)

    def joined_batches(
        self, loader: DataLoader[Any], task: Task, count: int
    ) -> Iterator[Any] | None:
        sizes, padded = task.sizes, self._setup.collator
        if not (task.share and sizes and sizes.columns and padded):
            return None
        if _fetches_through_torch(loader, task):
            return None
        exclude, plan = self._settings.exclude, task.share.plan
        collator = InPlaceCollator(
            loader.dataset, exclude, sizes.columns, padded.parts[0], task.seed
        )
        if count > 1 and not collator.blocks.can_join:
            return None
        sizes.budget.record_masked(task.recorder, -len(plan) % count)
        observe = partial(sizes.budget.observe, recorder=task.recorder)
        return PrefetchedBatches(collator, plan, prefetch_depth(loader), observe, count)

    def masked_batch(self, recorder: StatsRecorder) -> Any:
        if self._setup.collator is None:
            raise ValueError("the dataset is empty, so steps_per_epoch has no shapes to fill with")
        return self._setup.collator.masked_batch(recorder)

    def join(self, batches: Sequence[Any]) -> Any:
        return join_batches(batches)

    def _fetch(
        self, loader: DataLoader[Any], task: Task, requests: Iterable[Any]
    ) -> Iterator[Chunk]:
        if _fetches_through_torch(loader, task):
            return self._fetcher.through_torch(loader, requests, base_seed=task.seed)
        return self._fetcher.here(loader.dataset, iter(requests))

    def _stream(
        self, loader: DataLoader[Any], task: Task, requests: Iterable[Any]
    ) -> Iterator[Any]:
        chunks = self._fetch(loader, task, requests)
        if not is_indexed(loader.dataset):
            chunks = map(_Numbering(), chunks)
        return StreamedBatches(chunks, self._setup, self._packer, task.recorder)

    def _whole_groups(self, batch_sampler: Any) -> Any:
        """A packer applies `drop_last` to its own batches, and not to the sampler's."""
        if self._packer.regroups and type(batch_sampler) is BatchSampler:
            return BatchSampler(batch_sampler.sampler, batch_sampler.batch_size, drop_last=False)
        return batch_sampler

    def _settle_schema(self, loader: DataLoader[Any], share: Share) -> None:
        """From the epoch's first batches, if this process begins at another rank or step."""
        if (share.positions.start, share.positions.step) != (0, 1):
            first = Share(share.whole, range(len(share.whole)), share.whole, 0)
            with isolated_randomness():
                settle_schema(self._fetcher.here(loader.dataset, iter(first)), self._setup, deque())
