"""Decides how a dataset can be read: in place, or item by item."""

import copy
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, takewhile
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, StackDataset, Subset
from torch_geometric.data import Dataset, OnDiskDataset

from isobatch._columns.block import Block, Indices
from isobatch._columns.scan import items_of, read_in_parts, with_progress
from isobatch._compat.graphs import DATASET_ATTRIBUTES, is_selection, storage_of
from isobatch._reading.chunk import GRAPH, Chunk, read_chunk
from isobatch._reading.memory import EditWatch
from isobatch._reading.storage import Place, read_storage, serves_its_storage
from isobatch._tables.table import GraphTable
from isobatch._transforms.transformed import Transformed

_FEW_WATCHES = 4


@dataclass(slots=True)
class InPlaceColumns:
    """A dataset whose columns are read in place."""

    block: Block
    whole: Block
    """All graphs that it was selected from, so that its splits infer the same schema."""
    watches: list[EditWatch]
    """One for each `InMemoryDataset` under the block."""
    origins: Indices | None = None
    """If there are several of those: the one that each graph is from."""
    transformed: Transformed | None = None
    """If a native transform makes the graphs. The blocks then have sizes in place of tensors."""

    @property
    def allows_prefetch(self) -> bool:
        return all(watch.allows_prefetch for watch in self.watches)

    def has_changed(self, graphs: Callable[[], Indices]) -> bool:
        """Whether the user has edited, replaced or moved what these graphs were read from."""
        watches: Iterable[EditWatch] = self.watches
        if self.origins is not None and len(self.watches) > _FEW_WATCHES:
            watches = map(self.watches.__getitem__, set(self.origins[graphs()].tolist()))
        return any(map(EditWatch.has_changed, watches))


def as_indices(values: Any, size: int) -> Indices:
    """Indices into `size` graphs, with negative ones counted from the end."""
    if isinstance(values, range):
        values = np.arange(values.start, values.stop, values.step)
    indices = np.asarray(
        np.from_dlpack(values.cpu()).copy() if isinstance(values, Tensor) else values
    )
    if indices.size == 0:
        return np.empty(0, dtype=np.int64)
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise TypeError(f"dataset indices must be integers, not {values[0]!r}")
    indices = indices.astype(np.int64, copy=False)
    lowest, highest = indices.min(), indices.max()
    if lowest < -size or highest >= size:
        bad = highest if highest >= size else lowest
        raise IndexError(f"index {bad} is out of range for {size} graphs")
    return np.where(indices < 0, indices + size, indices) if lowest < 0 else indices


def _select(source: InPlaceColumns | None, indices: Any) -> InPlaceColumns | None:
    if source is None or indices is None:
        return source
    chosen = as_indices(indices, source.block.size)
    origins = None if source.origins is None else source.origins[chosen]
    return InPlaceColumns(
        source.block.take(chosen, renumber=True), source.whole, source.watches, origins
    )


def _concat(parts: Sequence[InPlaceColumns]) -> InPlaceColumns:
    block = Block.concat([part.block for part in parts])
    watches: list[EditWatch] = []
    firsts: dict[int, int] = {}
    origins = []
    for part in parts:
        if id(part.watches) not in firsts:
            firsts[id(part.watches)] = len(watches) if part.watches else 0
            watches += part.watches
        own = np.zeros(part.block.size, np.int64) if part.origins is None else part.origins
        origins.append(own + firsts[id(part.watches)])
    return InPlaceColumns(block, block, watches, np.concatenate(origins) if watches[1:] else None)


class _InPlaceReading:
    """Reads each dataset and each storage once, however many slices of it there are."""

    def __init__(self, exclude: frozenset[str], untransformed: bool) -> None:
        self._exclude, self._untransformed = exclude, untransformed
        self._datasets: dict[int, InPlaceColumns | None] = {}
        self._storages: dict[tuple[int, int], tuple[Block, list[Place]] | None] = {}

    def read(self, dataset: Any) -> InPlaceColumns | None:
        if id(dataset) not in self._datasets:
            self._datasets[id(dataset)] = self._read(dataset)
        return self._datasets[id(dataset)]

    def _read(self, dataset: Any) -> InPlaceColumns | None:
        if type(dataset) is GraphTable and (self._untransformed or dataset.transform is None):
            block, whole = dataset._blocks_without(self._exclude)
            needs_items = any(spec.form == "foreign" for spec in block.structure.fields)
            return None if needs_items else InPlaceColumns(block, whole, [])
        is_plain = serves_its_storage(dataset, untransformed=self._untransformed)
        if is_plain and (stored := storage_of(dataset)):
            return _select(self._read_storage(dataset, stored[0]), stored[1])
        if type(dataset) is Subset:
            return _select(self.read(dataset.dataset), dataset.indices)
        if type(dataset) is not ConcatDataset:
            return None
        parts = list(takewhile(bool, map(self.read, dataset.datasets)))
        sound = [part for part in parts if part is not None]
        # The dataset goes by the lengths that its parts had when it was made.
        if list(accumulate(part.block.size for part in sound)) != dataset.cumulative_sizes:
            return None
        return _concat(sound) if len({part.block.structure for part in sound}) == 1 else None

    def _read_storage(self, dataset: Any, data: Any) -> InPlaceColumns | None:
        key = id(data), id(dataset.slices)
        if key not in self._storages:
            self._storages[key] = read_storage(dataset, data, self._exclude)
        if (storage := self._storages[key]) is None:
            return None
        block, places = storage
        return InPlaceColumns(block, block, [_watch(dataset, places)])


def _watch(dataset: Any, places: list[Place]) -> EditWatch:
    own = [(vars(dataset), name) for name in DATASET_ATTRIBUTES if name in vars(dataset)]
    holders, keys = zip(*places, *own, strict=True)
    return EditWatch(lambda: list(map(operator.getitem, holders, keys)))


def read_in_place(
    dataset: Any, exclude: frozenset[str], *, untransformed: bool = False
) -> InPlaceColumns | None:
    """None if the dataset has to be read item by item. `untransformed` skips its transform."""
    return _InPlaceReading(exclude, untransformed).read(dataset)


def read_storage_of(dataset: Any) -> tuple[Block | None, EditWatch]:
    """All graphs under an `InMemoryDataset`, if they can be read in place, and a watch on that."""
    stored = storage_of(dataset)
    block, places = (stored and read_storage(dataset, stored[0], frozenset())) or (None, [])
    return block, _watch(dataset, places)


def holds_its_items(dataset: Any) -> bool:
    """Whether `dataset[i]` only looks up an object, so that reading it again is cheap and safe."""
    if type(dataset) is Subset:
        return holds_its_items(dataset.dataset)
    if type(dataset) is ConcatDataset:
        return all(map(holds_its_items, dataset.datasets))
    return type(dataset) in (list, tuple)


def read_sizes(
    dataset: Any, exclude: frozenset[str], limit: int | None = None, show: bool | None = None
) -> Chunk | None:
    """The structure and sizes of the first `limit` items; None if there are none."""
    columns = read_in_place(dataset, exclude)
    if columns is not None:
        block = columns.block.sizes_only()
        if limit is not None and limit < block.size:
            block = block.take(np.arange(limit), renumber=True)
        return Chunk(GRAPH, [block]) if block.size else None
    parts = read_in_parts(items_of(dataset, limit, get_items), partial(read_chunk, exclude=exclude))
    chunks = [x.sizes_only() for x in with_progress(parts, dataset, "Reading graphs", show, limit)]
    if not chunks:
        return None
    sizes = Chunk.join(chunks, sizes_only=True)
    for block in sizes.blocks:
        block.ids = ()
    return sizes


def without_transforms(dataset: Any) -> Any:
    """A view of the dataset that skips PyG's `transform`; the dataset itself if it has none."""
    if type(dataset) is Subset:
        inner = without_transforms(dataset.dataset)
        return dataset if inner is dataset.dataset else Subset(inner, dataset.indices)
    if type(dataset) is ConcatDataset:
        parts = [without_transforms(part) for part in dataset.datasets]
        return dataset if all(map(operator.is_, parts, dataset.datasets)) else ConcatDataset(parts)
    if (
        isinstance(dataset, Dataset | GraphTable)
        and getattr(dataset, "transform", None) is not None
    ):
        dataset = copy.copy(dataset)
        dataset.transform = None
    return dataset


def transforms_of(dataset: Any) -> list[Any]:
    if type(dataset) is Subset:
        return transforms_of(dataset.dataset)
    if type(dataset) is ConcatDataset:
        return [transform for part in dataset.datasets for transform in transforms_of(part)]
    return [getattr(dataset, "transform", None)]


def _owner_of(cls: type, *names: str) -> type | None:
    """The first class that defines one of the names."""
    return next((base for base in cls.__mro__ if any(name in vars(base) for name in names)), None)


def get_items(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    """What `dataset[i]` gives for each index, by a batched read where that gives the same."""
    cls = type(dataset)
    if cls is list and len(indices) > 1:
        return list(operator.itemgetter(*indices)(dataset))
    batched = _owner_of(cls, "__getitems__")
    # A subclass that changes how one item is read is not served by a base's batched read.
    if batched is None or _owner_of(cls, "__getitems__", "__getitem__", "get") is not batched:
        return [dataset[index] for index in indices]
    if batched is Subset:
        return get_items(dataset.dataset, [dataset.indices[index] for index in indices])
    if batched is OnDiskDataset and len(ids_of(indices)) == len(indices):
        shown = dataset.indices()  # PyG's batched read forgets that the dataset is a slice.
        return list(dataset.multi_get([int(shown[index]) for index in indices]))
    is_slice = isinstance(dataset, Dataset) and is_selection(dataset)
    if is_slice or batched in (StackDataset, OnDiskDataset) or not callable(cls.__getitems__):
        return [dataset[index] for index in indices]
    return list(dataset.__getitems__(indices))


def ids_of(indices: Sequence[Any]) -> Sequence[int]:
    """The numbers by which errors name graphs; none for a dataset with other keys."""
    try:
        return list(map(operator.index, indices))
    except TypeError:
        return ()
