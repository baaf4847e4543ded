"""Reads a dataset in place although it has a transform, if that has a native form."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import Dataset

from isobatch._native import UnsupportedError
from isobatch._reading.chunk import GRAPH, Chunk
from isobatch._reading.datasets import InPlaceColumns, read_in_place, read_sizes, transforms_of
from isobatch._transforms.steps import Step, may_be_inexact, steps_of
from isobatch._transforms.transformed import Transformed


def native_steps(dataset: Any, *, stock: bool = False) -> list[Step] | None:
    """Of the transform that all its graphs share. None if there is none, or it is not native."""
    transforms = list({id(transform): transform for transform in transforms_of(dataset)}.values())
    try:
        steps = [steps_of(transform, stock=stock) for transform in transforms]
    except UnsupportedError:
        return None
    # Some of PyG's transforms make tensors of the default dtype.
    is_usual = torch.get_default_dtype() == torch.float32
    return steps[0] if is_usual and steps[0] and steps.count(steps[0]) == len(steps) else None


def read_columns(dataset: Any, exclude: frozenset[str]) -> InPlaceColumns | None:
    """As `read_in_place`, but also through a native transform, whose sizes may then be bounds."""
    return ColumnReader(exact=False).read(dataset, exclude)


def planned_sizes(
    dataset: Any, exclude: frozenset[str], limit: int | None = None, show: bool | None = None
) -> Chunk | None:
    """As `read_sizes`, but a native transform tells its sizes, or bounds that hold for any draw."""
    columns = ColumnReader(exact=True).read_transformed(dataset, exclude)
    if columns is None:
        return read_sizes(dataset, exclude, limit, show)
    block = columns.block.sizes_only()
    return Chunk(GRAPH, [block if limit is None else block.slice(0, min(limit, block.size))])


def _selection_of(dataset: Any) -> Any:
    """Equal for as long as the dataset shows the same graphs in the same order."""
    if type(dataset) is ConcatDataset:
        return list(map(_selection_of, dataset.datasets))
    if type(dataset) is Subset:
        return _selection_of(dataset.dataset), np.asarray(dataset.indices).tobytes()
    shown = dataset.indices() if isinstance(dataset, Dataset) else range(0)
    return id(dataset), shown if isinstance(shown, range) else np.asarray(shown).tobytes()


class ColumnReader:
    """Reads a dataset for each epoch. Exact sizes take a pass over it, so they are remembered."""

    def __init__(self, *, exact: bool) -> None:
        self._exact = exact
        self._last: tuple[Any, InPlaceColumns] | None = None

    def read(self, dataset: Any, exclude: frozenset[str]) -> InPlaceColumns | None:
        return self.read_transformed(dataset, exclude) or read_in_place(dataset, exclude)

    def read_transformed(
        self, dataset: Any, exclude: frozenset[str], *, stock: bool = False
    ) -> InPlaceColumns | None:
        steps = native_steps(dataset, stock=stock)
        # A transform sees the excluded keys too.
        stored = read_in_place(dataset, frozenset(), untransformed=True) if steps else None
        if steps is None or stored is None or stored.block.size == 0:
            return None
        remembers = self._exact and may_be_inexact(steps)
        state = (steps, _selection_of(dataset)) if remembers else None
        try:
            made = Transformed(
                stored.block, steps, exclude, exact=self._exact, like=self._unchanged(state)
            )
        except UnsupportedError:
            return None
        columns = InPlaceColumns(made.block, made.block, stored.watches, stored.origins, made)
        self._last = (state, columns) if remembers else None
        return columns

    def _unchanged(self, state: Any) -> Transformed | None:
        if self._last is None or self._last[0] != state:
            return None
        columns = self._last[1]
        is_same = all(watch.sees_writes and not watch.has_changed() for watch in columns.watches)
        return columns.transformed if is_same else None
