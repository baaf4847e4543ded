"""Batches that use samplers and random generators exactly when PyG's loader would."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from torch.utils.data import BatchSampler

from isobatch._epochs.in_place import InPlaceCollator, PrefetchedBatches
from isobatch._epochs.samplers import draw, grouped


def looking_ahead(batches: Iterator[Any], count: int) -> Iterator[Any]:
    """Draws `count` batches now and stays that far ahead, as PyTorch does for its workers."""
    if count == 0:
        return batches
    queue = deque(islice(batches, count))

    def drain() -> Iterator[Any]:
        while queue:
            queue.extend(islice(batches, 1))
            yield queue.popleft()

    return drain()


class StockSamplerBatches(Iterator[Any]):
    """The batches of a `BatchSampler` whose sampler `draws_at_once`."""

    def __init__(
        self, collator: InPlaceCollator, batch_sampler: BatchSampler, depth: int | None
    ) -> None:
        self._collator = collator
        self._batch_sampler = batch_sampler
        self._depth = depth
        self._batches: PrefetchedBatches | None = None
        if depth:
            self._start()

    def _start(self) -> PrefetchedBatches:
        batch_size = self._batch_sampler.batch_size
        order, self._finish = draw(self._batch_sampler.sampler, self._collator.columns.block.size)
        plan = grouped(self._batch_sampler, order, regroup=False)
        # The sampler runs out while the batch after the last full one is being gathered.
        self._until_finish = len(order) // batch_size - (self._depth or 0)
        if self._until_finish < 0 and self._finish is not None:
            self._finish()
        self._batches = PrefetchedBatches(self._collator, plan, self._depth)
        return self._batches

    def __next__(self) -> Any:
        batches = self._batches or self._start()
        if self._finish is not None:
            if self._until_finish == 0:
                self._finish()
            self._until_finish -= 1
        return next(batches)
