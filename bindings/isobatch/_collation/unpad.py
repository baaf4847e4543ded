"""`unpad`: from a fixed-size batch back to its real graphs."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData

from isobatch._collation.added import level_of_added
from isobatch._collation.marks import (
    EDGE_LENGTH,
    MASK_KEYS,
    MINI_BATCHES,
    NUM_REAL,
    TOO_WIDE,
    WIDTHS,
    is_padded,
)
from isobatch._collation.real_rows import levels_of, real_rows
from isobatch._collation.sampled_batch import SampledBatch, real_part
from isobatch._compat.batches import INCREMENTS, NUM_GRAPHS, SLICES, marks_of, split_mark
from isobatch._compat.graphs import NODE_COUNTS
from isobatch._compat.stores import stores_of
from isobatch._reading.chunk import container_of, holds, join_parts, leaves_of, parts_of


def unpad(batch: Any, *tensors: Any) -> Any:
    """The real graphs of a fixed-size batch, as an ordinary `Batch` without masks.

    With `tensors`, such as a model's outputs, it returns them too, cut to their real rows:

        batch, out = unpad(batch, model(batch))

    A batch without padding is returned as it is, and a sample of one large graph as the `Data` or
    `HeteroData` that PyG's loader gives. The results may share memory with the arguments.

    Args:
        batch: A batch, or a tuple or dict of batches and values. A tensor that was added to it
            is cut if it has a row for each node, edge or graph slot.
        *tensors: Each has a row for every slot of one kind: graphs, nodes, edges, seeds, links or
            a field's own. Lists and dicts of them are fine, and a dict's keys may name node or
            edge types.
    """
    padded = _padded_in(batch)
    if not padded:
        if isinstance(batch, Mapping) and "graphs_mask" in batch:
            raise TypeError(
                "unpad cannot cut a batch that is a dict. Select its rows with its masks"
            )
        if not isinstance(batch, BaseData) and container_of(batch) is None:
            raise TypeError(f"unpad takes a batch, not a {type(batch).__name__}")
        return (batch, *tensors) if tensors else batch
    if any(MINI_BATCHES in marks_of(part) for part in padded):
        raise ValueError(
            "this batch joins several mini-batches for an IPU, so it cannot be unpadded. "
            "Select rows with its masks, or make the loader without options="
        )
    plain = _unpad_part(batch, padded)
    if not tensors:
        return plain
    levels = [level for part in padded for level in levels_of(part)]
    return (plain, *(real_rows(tensor, levels) for tensor in tensors))


def _padded_in(value: Any) -> list[Any]:
    return list(filter(is_padded, leaves_of(value, Batch)))


def _unpad_part(value: Any, beside: list[Any]) -> Any:
    """Other values go by the batches `beside` them, in the smallest container that has any."""
    if isinstance(value, BaseData):
        return _unpad_batch(value) if _padded_in(value) else value
    container = container_of(value)
    is_column = container is list and not holds(value, Tensor | BaseData)
    if is_column or (isinstance(value, Tensor | np.ndarray) and value.ndim > 0):
        counts = {marks_of(part)[NUM_REAL] for part in beside if part.num_graphs == len(value)}
        if len(counts) > 1:
            raise ValueError(
                "unpad cannot tell which batch a value beside them belongs to. Unpad each with its "
                "own values"
            )
        if counts:
            return value[: counts.pop()]
        if not is_column:
            return real_rows(value, [level for part in beside for level in levels_of(part)])
    if container is None:
        return value
    beside = _padded_in(value) or beside
    return join_parts(container, {k: _unpad_part(x, beside) for k, x in parts_of(value).items()})


def _map_leaves(function: Any, slices: Any, value: Any, key: str) -> Any:
    """Applies `function(slices, value, key)` to each leaf of a nested attribute."""
    if isinstance(slices, Mapping):
        return {k: _map_leaves(function, slices[k], value[k], str(k)) for k in slices}
    if isinstance(slices, list):
        return [_map_leaves(function, s, v, key) for s, v in zip(slices, value, strict=True)]
    return function(slices, value, key)


def _unpad_batch(batch: Any) -> Any:
    if isinstance(batch, SampledBatch):
        return real_part(batch)
    result, real = copy.copy(batch), marks_of(batch)[NUM_REAL]
    marks, new_stores = marks_of(result), stores_of(result)
    slices, increments = marks[split_mark(SLICES)], marks[split_mark(INCREMENTS)]
    for name, old in stores_of(batch).items():
        masks = {key for store, key in marks[MASK_KEYS] if store == name}
        known = slices if name is None else slices.get(name, {})
        _unpad_store(batch, old, new_stores[name], known, masks, real)
    marks[split_mark(SLICES)] = _map_leaves(lambda s, *_: s[: real + 1], slices, slices, "")
    marks[split_mark(INCREMENTS)] = _map_leaves(
        lambda _, v, __: v if v is None else v[:real], slices, increments, ""
    )
    marks[NUM_GRAPHS] = real
    for mark in (NUM_REAL, MASK_KEYS, WIDTHS, TOO_WIDE, EDGE_LENGTH):
        marks.pop(mark, None)
    return result


def _unpad_store(
    batch: Any, old: Any, new: Any, slices: Mapping[Any, Any], masks: set[str], real: int
) -> None:
    def cut(bounds: Tensor, value: Any, key: str) -> Any:
        if not isinstance(value, Tensor):
            return value[:real]
        axis = batch.__cat_dim__(key, value, old) or 0
        if value.size(axis) != bounds[-1]:
            raise ValueError(
                f"'{key}' had {int(bounds[-1])} rows when the batch was made and now has "
                f"{value.size(axis)}, so its padding cannot be told apart. "
                "Unpad first, then change it"
            )
        return value.narrow(axis, 0, int(bounds[real])).contiguous()

    def cut_vector(bounds: Tensor, value: Tensor, _: str) -> Tensor:
        return value[: int(bounds[real])]

    for key, value in old.items():
        stem, _, suffix = key.rpartition("_")
        if key in masks:
            del new[key]
        elif key == "num_nodes" and NODE_COUNTS in vars(old):
            vars(new)[NODE_COUNTS] = vars(old)[NODE_COUNTS][:real]
            new.num_nodes = sum(vars(new)[NODE_COUNTS])
        elif key == "ptr":
            new[key] = value[: real + 1]
        elif key == "batch" and "ptr" in old:
            new[key] = cut_vector(old.ptr, value, key)
        elif key in slices:
            new[key] = _map_leaves(cut, slices[key], value, key)
        elif stem in slices and suffix == "batch":
            new[key] = _map_leaves(cut_vector, slices[stem], value, key)
        elif stem in slices and suffix == "ptr":
            new[key] = _map_leaves(lambda _, v, __: v[: real + 1], slices[stem], value, key)
        elif isinstance(value, Tensor) and value.dim() > 0:
            bounds = _bounds_of_added(batch, old, slices, key, value)
            new[key] = value if bounds is None else cut(bounds, value, key)


def _bounds_of_added(
    batch: Any, store: Any, slices: Mapping[Any, Any], key: str, value: Tensor
) -> Any:
    axis = batch.__cat_dim__(key, value, store)
    if not isinstance(axis, int):
        return None
    edges, graphs = slices.get("edge_index"), range(batch.num_graphs + 1)
    levels = {"nodes": store.get("ptr"), "edges": edges, "graphs": graphs}
    rows, real = value.size(axis), marks_of(batch)[NUM_REAL]
    fitting = {name: int(b[real]) for name, b in levels.items() if b is not None and b[-1] == rows}
    return levels.get(level_of_added(key, fitting) or "")
