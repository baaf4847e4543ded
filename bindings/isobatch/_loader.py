from collections.abc import Iterator
from typing import Any

import torch.utils.data
from torch.utils.data import BatchSampler

from isobatch._collation.settings import Settings
from isobatch._collation.unpadded import Collater
from isobatch._epochs.fetcher import Fetcher, needs_torch
from isobatch._epochs.in_place import InPlaceReader, prefetch_depth
from isobatch._epochs.iterator import Epoch, can_pin, check_common_arguments, follow_torch_threads
from isobatch._epochs.order import draws_at_once
from isobatch._epochs.pyg_order import StockSamplerBatches, looking_ahead
from isobatch._field import Fields
from isobatch._reading.datasets import as_indices, read_in_place


class DataLoader(torch.utils.data.DataLoader[Any]):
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

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        follow_torch_threads()
        if self.batch_sampler is None or self.collate_fn is not self._collater:
            return super().__iter__()
        reader = self._in_place_reader()
        pin = can_pin(self)
        if needs_torch(self, in_place=reader is not None):
            batches = self._fetcher.through_torch(self, self.batch_sampler, pin_memory=pin)
            return Epoch(batches, self.__len__, pin=False)
        return Epoch(self._batches_here(reader), self.__len__, pin=pin)

    def _in_place_reader(self) -> InPlaceReader | None:
        exclude = self._collater.settings.exclude
        source = read_in_place(self.dataset, exclude)
        engine = None if source is None else self._collater.native_engine(source.block)
        if source is None or engine is None:
            return None
        return InPlaceReader(self.dataset, exclude, source, engine)

    def _batches_here(self, reader: InPlaceReader | None) -> Iterator[Any]:
        sampler: Any = self.batch_sampler
        depth = prefetch_depth(self)
        if reader is not None and type(sampler) is BatchSampler and draws_at_once(sampler.sampler):
            self._fetcher.draw_base_seed(self)
            return StockSamplerBatches(reader, sampler, depth)
        requests = self._fetcher.start_sampler(self, sampler)
        requests = looking_ahead(requests, depth or 0)
        if reader is None:
            return self._fetcher.here(self.dataset, requests)
        size = reader.source.block.size

        def collate(indices: Any) -> Any:
            graphs = as_indices(indices if isinstance(indices, list) else list(indices), size)
            return reader.collate(graphs) if len(graphs) else self._collater([])

        return map(collate, requests)
