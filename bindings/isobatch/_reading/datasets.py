"""Decides how a dataset can be read: in place, or item by item."""

import copy
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import Dataset

from isobatch._reading.block import Block, Indices
from isobatch._reading.storage import read_storage, serves_its_storage
from isobatch._table import GraphTable


@dataclass(slots=True)
class Columnar:
    """A dataset whose columns are read in place."""

    block: Block
    whole: Block
    """All graphs that it was selected from, so that its splits infer the same schema."""
    tensors: list[Tensor]
    """The users' memory under the block."""

    def fingerprint(self) -> list[tuple[int, int]]:
        """Changes when PyTorch writes to that memory, or moves it."""
        return [(0 if t.is_inference() else t._version, t.data_ptr()) for t in self.tensors]


def as_indices(values: Any, size: int) -> Indices:
    """Indices into `size` graphs, with negative ones counted from the end."""
    if isinstance(values, range):
        values = np.arange(values.start, values.stop, values.step)
    indices = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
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


def _select(source: Columnar | None, indices: Any) -> Columnar | None:
    if source is None or indices is None:
        return source
    block = source.block.take(as_indices(indices, source.block.size), renumber=True)
    return Columnar(block, source.whole, source.tensors)


def read_in_place(dataset: Any, exclude: frozenset[str]) -> Columnar | None:
    """None if the dataset has to be read item by item."""
    if type(dataset) is GraphTable:
        block, whole = dataset._blocks_without(exclude)
        needs_items = any(spec.form == "foreign" for spec in block.structure.fields)
        return None if needs_items else Columnar(block, whole, [])
    if serves_its_storage(dataset):
        storage = read_storage(dataset, exclude)
        source = None if storage is None else Columnar(storage[0], *storage)
        return _select(source, dataset._indices)
    if type(dataset) is Subset:
        return _select(read_in_place(dataset.dataset, exclude), dataset.indices)
    if type(dataset) is not ConcatDataset:
        return None
    parts = [part for d in dataset.datasets if (part := read_in_place(d, exclude)) is not None]
    if len(parts) < len(dataset.datasets) or len({part.block.structure for part in parts}) > 1:
        return None
    block = Block.concat([part.block for part in parts])
    return Columnar(block, block, [tensor for part in parts for tensor in part.tensors])


def holds_its_items(dataset: Any) -> bool:
    """Whether `dataset[i]` only looks up an object, so that reading it again is cheap and safe."""
    if type(dataset) is Subset:
        return holds_its_items(dataset.dataset)
    if type(dataset) is ConcatDataset:
        return all(map(holds_its_items, dataset.datasets))
    return type(dataset) in (list, tuple)


def without_transforms(dataset: Any) -> Any:
    """A view of the dataset that skips PyG's `transform`; the dataset itself if it has none."""
    if type(dataset) is Subset:
        inner = without_transforms(dataset.dataset)
        return dataset if inner is dataset.dataset else Subset(inner, dataset.indices)
    if type(dataset) is ConcatDataset:
        parts = [without_transforms(part) for part in dataset.datasets]
        return dataset if all(map(operator.is_, parts, dataset.datasets)) else ConcatDataset(parts)
    if isinstance(dataset, Dataset) and getattr(dataset, "transform", None) is not None:
        dataset = copy.copy(dataset)
        dataset.transform = None
    return dataset


def transforms_of(dataset: Any) -> list[Any]:
    if type(dataset) is Subset:
        return transforms_of(dataset.dataset)
    if type(dataset) is ConcatDataset:
        return [transform for part in dataset.datasets for transform in transforms_of(part)]
    return [getattr(dataset, "transform", None)]


def get_items(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    if type(dataset) is list and len(indices) > 1:
        return list(operator.itemgetter(*indices)(dataset))
    if get_many := getattr(type(dataset), "__getitems__", None):
        return list(get_many(dataset, indices))
    return [dataset[index] for index in indices]


def ids_of(indices: Sequence[Any]) -> Sequence[int]:
    """The numbers by which errors name graphs; none for a dataset with other keys."""
    try:
        return list(map(operator.index, indices))
    except TypeError:
        return ()
