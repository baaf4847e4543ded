from collections.abc import Iterator
from functools import partial
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler, IterableDataset
from torch.utils.data._utils.pin_memory import pin_memory

from isobatch._collation.settings import Settings
from isobatch._collation.unpadded import Collater
from isobatch._epochs.fetcher import Fetcher, needs_torch
from isobatch._epochs.identity import dataset_identity
from isobatch._epochs.in_place import InPlaceReader, prefetch_depth
from isobatch._epochs.iterator import (
    Epoch,
    Started,
    can_pin,
    check_common_arguments,
    follow_torch_threads,
)
from isobatch._epochs.order import draws_at_once
from isobatch._epochs.pyg_order import StockSamplerBatches
from isobatch._epochs.pyg_timeline import PygTimeline
from isobatch._epochs.resumable import ResumableLoader, makes_own_sampler
from isobatch._epochs.sharding import sampler_of
from isobatch._field import Fields
from isobatch._native import step_seed
from isobatch._reading.datasets import as_indices, read_in_place


class DataLoader(ResumableLoader):
    """A faster `torch_geometric.loader.DataLoader`: the same batches, in the same order.

    Args:
        dataset: Anything that PyG's loader takes.
        batch_size: The graphs in a batch.
        shuffle: Whether each epoch has a new order.
        follow_batch: Keys that get a `<key>_batch` and a `<key>_ptr` vector.
        exclude_keys: Keys to leave out.
        options: Reserved for the options of an IPU device.
        fields: Overrides by key; see `Field`.
        **kwargs: Any argument of `torch.utils.data.DataLoader`.
    """

    _timeline: PygTimeline

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool = False,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        options: None = None,
        *,
        fields: Fields | None = None,
        **kwargs: Any,
    ) -> None:
        check_common_arguments(options, kwargs.pop("collate_fn", None), Collater)
        self.follow_batch = follow_batch
        self.exclude_keys = exclude_keys
        self.options = options
        self.fields = fields
        self._collater = Collater(Settings.of(follow_batch, exclude_keys, fields))
        self._fetcher = Fetcher(self._collater, self._collater.settings.notices)
        super().__init__(dataset, batch_size, shuffle, collate_fn=self._collater, **kwargs)
        self._timeline = PygTimeline(self, made_sampler=makes_own_sampler(kwargs))

    def _identity(self) -> dict[str, Any]:
        sampler = sampler_of(self.batch_sampler)
        return {
            "kind": "DataLoader",
            **dataset_identity(self.dataset),
            "batch size": self.batch_size,
            "world size": sampler.num_replicas if isinstance(sampler, DistributedSampler) else 1,
        }

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        follow_torch_threads()
        progress = self._timeline.progress
        progress.leave()
        return Epoch(self._start, late=progress.resumable(None) is not None)

    def _start(self) -> Started:
        timeline = self._timeline
        position = timeline.progress.resumable(timeline.number.get())
        if position is None:
            batches, position = timeline.begin(self._batches)
        elif self._is_plain() or isinstance(self.dataset, IterableDataset):
            batches = timeline.catch_up(position, self._batches)
        else:
            requests = timeline.catch_up(position, partial(timeline.requests, self))
            # New workers must not repeat the random draws that the epoch began with.
            seed = step_seed(timeline.base_seed, position.delivered)
            batches = self._fetch(self._in_place_reader(), requests, seed)
        return Started(batches, self.__len__, position)

    def _is_plain(self) -> bool:
        """Whether nothing is left for isobatch to do."""
        return self.batch_sampler is None or self.collate_fn is not self._collater

    def _in_place_reader(self) -> InPlaceReader | None:
        exclude = self._collater.settings.exclude
        source = read_in_place(self.dataset, exclude)
        engine = None if source is None else self._collater.native_engine(source.block)
        if source is None or engine is None:
            return None
        return InPlaceReader(self.dataset, exclude, source, engine)

    def _batches(self) -> Iterator[Any]:
        if self._is_plain():
            return super().__iter__()
        timeline, reader, depth = self._timeline, self._in_place_reader(), prefetch_depth(self)
        sampler: Any = self.batch_sampler
        if needs_torch(self, in_place=reader is not None):
            seed = timeline.base_seed if timeline.has_workers else None
            timeline.has_workers = self.persistent_workers
            streamed = isinstance(self.dataset, IterableDataset)
            return self._fetch(reader, sampler if streamed else timeline.batch_sampler(self), seed)
        if reader is not None and type(sampler) is BatchSampler and draws_at_once(sampler.sampler):
            timeline.draw_base_seed(self)
            return self._pinned(StockSamplerBatches(reader, sampler, depth))
        return self._fetch(reader, timeline.requests(self), None)

    def _pinned(self, batches: Iterator[Any]) -> Iterator[Any]:
        return map(pin_memory, batches) if can_pin(self) else batches

    def _fetch(
        self, reader: InPlaceReader | None, requests: Any, seed: int | None
    ) -> Iterator[Any]:
        if needs_torch(self, in_place=reader is not None):
            pin = can_pin(self)
            return self._fetcher.through_torch(self, requests, pin_memory=pin, base_seed=seed)
        if reader is None:
            return self._pinned(self._fetcher.here(self.dataset, requests))
        size = reader.source.block.size

        def collate(indices: Any) -> Any:
            graphs = as_indices(indices if isinstance(indices, list) else list(indices), size)
            return reader.collate(graphs) if len(graphs) else self._collater([])

        return self._pinned(map(collate, requests))
