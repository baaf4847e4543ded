"""Joins the mini-batches of one step of an IPU along dimension 0, as PopTorch does."""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from isobatch._base.fillers import mark_short
from isobatch._collation.marks import (
    HOP_SIZES,
    LAYOUT,
    MINI_BATCHES,
    NUM_REAL,
    REPEATS,
    TOO_WIDE,
    WIDTHS,
)
from isobatch._compat.batches import INCREMENTS, SLICES, marks_of
from isobatch._compat.graphs import NODE_COUNTS
from isobatch._reading.chunk import container_of, holds, join_parts, parts_of

_OF_ONE_BATCH = (SLICES, INCREMENTS, NODE_COUNTS, LAYOUT, HOP_SIZES, REPEATS)


def mark_joined(batch: Any, count: int, real: int, nodes: Sequence[int | None]) -> Any:
    """Gives it the counts of one mini-batch, and takes away what would split it wrongly.

    Its first `real` mini-batches hold graphs.
    """
    if real < count:
        mark_short((x for s in batch.stores for x in s.values() if isinstance(x, Tensor)), real)
    for store, size in zip(batch.node_stores, nodes, strict=True):
        store["num_nodes"] = size
    for store in batch.edge_stores:
        if isinstance(store.get("edge_index"), Tensor):
            store["num_edges"] = store["edge_index"].size(-1)
    for store in batch.stores:
        for name in _OF_ONE_BATCH:
            vars(store).pop(name, None)
    marks_of(batch)[MINI_BATCHES] = count
    return batch


def join_batches(values: Sequence[Any], name: str = "the batch") -> Any:
    """One step from its mini-batches. A value that is no tensor or list is that of the first."""
    first = values[0]
    if isinstance(first, Tensor):
        other = next((v.shape for v in values if v.shape != first.shape), None)
        if other is not None:
            raise ValueError(
                f"{name} has the shape {list(first.shape)} in one mini-batch and {list(other)} in "
                "another, so they cannot be joined. Use FixedSizeDataLoader"
            )
        return torch.cat(list(values)) if first.dim() else torch.stack(list(values))
    if isinstance(first, BaseData):
        batch = copy.copy(first)
        widest = max(map(marks_of, values), key=lambda marks: TOO_WIDE in marks)
        marks_of(batch).update({key: widest[key] for key in (WIDTHS, TOO_WIDE) if key in widest})
        for store, *sources in zip(batch.stores, *(v.stores for v in values), strict=True):
            for key in list(store):
                store[key] = join_batches([source[key] for source in sources], repr(key))
        counts = [marks_of(value).get(NUM_REAL, 1) for value in values]
        real = max((number + 1 for number, graphs in enumerate(counts) if graphs), default=0)
        return mark_joined(batch, len(values), real, [s.num_nodes for s in first.node_stores])
    container = container_of(first)
    if container is None:
        return first
    if container is list and not holds(first, Tensor | BaseData):
        return list(chain.from_iterable(values))
    parts = {key: join_batches([value[key] for value in values], name) for key in parts_of(first)}
    return join_parts(container, parts)
