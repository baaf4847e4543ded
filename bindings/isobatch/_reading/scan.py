"""Whole passes over a dataset."""

from collections.abc import Iterator, Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from isobatch._base.warnings import progress
from isobatch._reading.chunk import GRAPH, Chunk, read_chunk
from isobatch._reading.datasets import get_items, holds_its_items, read_in_place

# Lazy items are held in memory a chunk at a time.
_LAZY_CHUNK = 128
_RESIDENT_CHUNK = 1024


def is_indexed(dataset: Any) -> bool:
    return (
        not isinstance(dataset, IterableDataset)
        and isinstance(dataset, Sized)
        and hasattr(dataset, "__getitem__")
        and (not isinstance(dataset, Mapping) or 0 in dataset)
    )


def _item_lists(dataset: Any, limit: int | None, step: int) -> Iterator[list[Any]]:
    if is_indexed(dataset):
        stop = len(dataset) if limit is None else min(limit, len(dataset))
        for start in range(0, stop, step):
            yield get_items(dataset, list(range(start, min(start + step, stop))))
    else:
        items = islice(dataset.values() if isinstance(dataset, Mapping) else dataset, limit)
        while part := list(islice(items, step)):
            yield part


def scan(
    dataset: Any, exclude: frozenset[str], limit: int | None = None, show: bool | None = None
) -> Iterator[Chunk]:
    """The first `limit` items, in order."""
    total = len(dataset) if is_indexed(dataset) else None
    if limit is not None:
        total = min(limit, limit if total is None else total)
    step = _RESIDENT_CHUNK if holds_its_items(dataset) else _LAZY_CHUNK
    start = 0
    with progress(total, "Reading graphs", show) as bar:
        for items in _item_lists(dataset, limit, step):
            yield read_chunk(items, range(start, start + len(items)), exclude)
            start += len(items)
            bar.update(len(items))


def read_sizes(
    dataset: Any, exclude: frozenset[str], limit: int | None = None, show: bool | None = None
) -> Chunk | None:
    """The structure and sizes of the first `limit` items; None if there are none."""
    source = read_in_place(dataset, exclude)
    if source is not None:
        size = source.block.size if limit is None else min(limit, source.block.size)
        block = source.block.hollow()
        if size < block.size:
            block = block.take(np.arange(size), renumber=True)
        return Chunk(GRAPH, [block]) if size else None
    chunks = [chunk.hollow() for chunk in scan(dataset, exclude, limit, show)]
    if not chunks:
        return None
    outline = Chunk.join(chunks, hollow=True)
    for block in outline.blocks:
        block.ids = ()
    return outline
