"""`DataLoader`: PyG's batches, of varying shape, made faster."""

from collections.abc import Iterator, Sized
from typing import Any, NoReturn

from torch.utils.data import BatchSampler, IterableDataset

from isobatch._base.field import Fields
from isobatch._base.step_options import StepOptions, mini_batches_of
from isobatch._base.warnings import warn
from isobatch._collation.steps import join_batches
from isobatch._collation.unpadded import Collater
from isobatch._compat.samplers import draw_seed
from isobatch._epochs.epoch import Epoch, Started
from isobatch._epochs.fetcher import Fetcher, ItemJob, StartWorker, needs_torch
from isobatch._epochs.identity import dataset_identity
from isobatch._epochs.in_place import InPlaceCollator, prefetch_depth
from isobatch._epochs.pyg_batches import StockSamplerBatches
from isobatch._epochs.pyg_order import PygOrder
from isobatch._epochs.samplers import distributed_within, draws_at_once
from isobatch._epochs.steps import JoinedSteps
from isobatch._loaders.base import (
    ResumableLoader,
    check_collate_fn,
    follow_torch_threads,
    makes_own_sampler,
)
from isobatch._loaders.samplers import StreamPackingSampler
from isobatch._native import step_seed
from isobatch._reading.datasets import as_indices
from isobatch._reading.dict_graphs import as_dict
from isobatch._reading.stored_items import ItemReader
from isobatch._reading.transformed import read_columns
from isobatch._schema.settings import Settings
from isobatch._transforms.steps import may_be_inexact


class DataLoader(ResumableLoader):
    """A faster `torch_geometric.loader.DataLoader`: the same batches, in the same order.

    Args:
        dataset: Anything that PyG's loader takes.
        batch_size: The graphs in a batch.
        shuffle: Whether each epoch has a new order.
        follow_batch: Keys that get a `<key>_batch` and a `<key>_ptr` vector.
        exclude_keys: Keys to leave out.
        options: Those of an IPU. Each step then joins as many batches as one call takes.
        fields: Overrides by key; see `Field`.
        **kwargs: Any argument of `torch.utils.data.DataLoader`.
    """

    _epochs: PygOrder
    _collater_class = Collater
    _takes_bounds = True
    """Whether its collator can do with upper bounds of a transform's sizes."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool = False,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        options: StepOptions | None = None,
        *,
        fields: Fields | None = None,
        **kwargs: Any,
    ) -> None:
        check_collate_fn(kwargs.pop("collate_fn", None), Collater)
        self.follow_batch = follow_batch
        self.exclude_keys = exclude_keys
        self.options = options
        self.fields = fields
        self._collater = self._collater_class(Settings.of(follow_batch, exclude_keys, fields))
        warnings = self._collater.settings.warnings
        self._fetcher = Fetcher(ItemJob(self._collater, ItemReader(warnings)), warnings)
        super().__init__(dataset, batch_size, shuffle, collate_fn=self._collater, **kwargs)
        self._epochs = PygOrder(self, made_sampler=makes_own_sampler(kwargs))
        self._mini_batches = mini_batches_of(options)
        self._check_steps()

    def _check_steps(self) -> None:
        count, sampler = self._mini_batches, self.batch_sampler
        if count > 1 and type(sampler) is BatchSampler and not sampler.drop_last:
            size = len(sampler.sampler) if isinstance(sampler.sampler, Sized) else 0
            if size % (count * sampler.batch_size):
                _refuse_short_step()
        if isinstance(sampler, StreamPackingSampler) and _world_size(sampler) > 1:
            warn(
                "a StreamPackingSampler over a DistributedSampler gives the ranks different "
                "numbers of batches, so training can hang. Use FixedSizeDataLoader with rank and "
                "world_size, which gives all as many"
            )

    def _drops_last(self) -> bool:
        return bool(getattr(self.batch_sampler, "drop_last", False))

    def __len__(self) -> int:
        whole, rest = divmod(super().__len__(), self._mini_batches)
        return whole + (rest > 0 and not self._drops_last())

    def _identity(self) -> dict[str, Any]:
        return {
            "kind": "DataLoader",
            **dataset_identity(self.dataset),
            "batch size": self.batch_size,
            "world size": max(_world_size(self.batch_sampler), _world_size(self.sampler)),
        }

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        follow_torch_threads()
        progress = self._epochs.progress
        progress.leave()
        return Epoch(self._start, [as_dict], late=progress.resumable(None) is not None)

    def _start(self) -> Started:
        order = self._epochs
        position = order.progress.resumable(order.number.get())
        if position is None:
            batches, position = order.begin(self._batches)
        elif self._is_plain() or isinstance(self.dataset, IterableDataset):
            batches = order.catch_up(position, self._batches)
        else:
            collators = []

            def start() -> Iterator[Any]:
                collators.append(self._in_place_collator())  # It may draw, as the epoch did.
                return order.requests(self)

            requests = order.catch_up(position, start)
            # New workers must not repeat the random draws that the epoch began with.
            seed = step_seed(order.base_seed, position.delivered)
            batches = self._fetch(collators[0], requests, seed)
        count = self._mini_batches
        if count > 1:
            fill = None if self._drops_last() else _refuse_short_step
            batches = self._pinned(JoinedSteps(batches, count, join_batches, fill))
        return Started(batches, self.__len__, position, count)

    def _is_plain(self) -> bool:
        """Whether PyTorch's own iterator serves: nothing is batched, or `collate_fn` was set."""
        return self.batch_sampler is None or self.collate_fn is not self._collater

    def _in_place_collator(self) -> InPlaceCollator | None:
        exclude = self._collater.settings.exclude
        columns = read_columns(self.dataset, exclude)
        blocks = None if columns is None else self._collater.native_collator(columns.block)
        if columns is None or blocks is None:
            return None
        seed, transformed = 0, columns.transformed
        if transformed is not None:
            runs_in_workers = needs_torch(self, in_place=True)
            if runs_in_workers or (may_be_inexact(transformed.steps) and not self._takes_bounds):
                return None
            seed = draw_seed(self.generator) if transformed.is_random else 0
        return InPlaceCollator(self.dataset, exclude, columns, blocks, seed)

    def _batches(self) -> Iterator[Any]:
        if self._is_plain():
            return self._stock_iterator()
        order, collator, depth = self._epochs, self._in_place_collator(), prefetch_depth(self)
        sampler: Any = self.batch_sampler
        if needs_torch(self, in_place=collator is not None):
            seed = order.base_seed if order.has_workers else None
            order.has_workers = self.persistent_workers
            streamed = isinstance(self.dataset, IterableDataset)
            return self._fetch(collator, sampler if streamed else order.batch_sampler(self), seed)
        is_stock = type(sampler) is BatchSampler and draws_at_once(sampler.sampler)
        if collator is not None and is_stock:
            order.draw_base_seed(self)
            return self._pinned(StockSamplerBatches(collator, sampler, depth))
        return self._fetch(collator, order.requests(self), None)

    def _stock_iterator(self) -> Iterator[Any]:
        initialise = self.worker_init_fn
        self.worker_init_fn = StartWorker(initialise)
        try:
            return super().__iter__()
        finally:
            self.worker_init_fn = initialise

    def _pinned(self, batches: Iterator[Any]) -> Iterator[Any]:
        pin = self._pinner()
        return batches if pin is None else map(pin, batches)

    def _fetch(
        self, collator: InPlaceCollator | None, requests: Any, seed: int | None
    ) -> Iterator[Any]:
        if needs_torch(self, in_place=collator is not None):
            pin = self._pinner() is not None
            return self._fetcher.through_torch(self, requests, pin_memory=pin, base_seed=seed)
        if collator is None:
            return self._pinned(self._fetcher.here(self.dataset, requests))
        size = collator.columns.block.size

        def collate(indices: Any) -> Any:
            graphs = as_indices(indices if isinstance(indices, list) else list(indices), size)
            return collator.collate(graphs) if len(graphs) else self._collater([])

        return self._pinned(map(collate, requests))


def _world_size(sampler: Any) -> int:
    return int(getattr(distributed_within(sampler), "num_replicas", 1))


def _refuse_short_step() -> NoReturn:
    raise ValueError(
        "the graphs do not divide into whole steps of batch_size times the mini-batches of "
        "options=, and this loader has no masks to fill the last step with. Pass drop_last=True, "
        "or use FixedSizeDataLoader"
    )
