"""The batch of a sample, and the way back to the sample."""

import copy
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Batch

from isobatch._collation.added import level_of_added
from isobatch._collation.marks import HOP_SIZES, LAYOUT, MASK_KEYS, NUM_REAL, REAL_ROWS, REPEATS
from isobatch._columns.block import StoreKey, ends_of
from isobatch._compat.batches import NUM_GRAPHS, graph_class, marks_of
from isobatch._compat.graphs import edge_stores_of, node_stores_of
from isobatch._compat.stores import stores_of

SAMPLED_NODES, SAMPLED_EDGES = "num_sampled_nodes", "num_sampled_edges"
"""PyG's keys for the rows of each hop."""
LEVEL_NAMES = {SAMPLED_NODES: "nodes", SAMPLED_EDGES: "edges", None: "seeds or links"}
_MARKS = (NUM_GRAPHS, NUM_REAL, MASK_KEYS, LAYOUT, REAL_ROWS, HOP_SIZES, REPEATS)


class Rows(NamedTuple):
    """One dimension of a batch."""

    store: StoreKey
    slots: int
    hop_key: str | None


class Cut(NamedTuple):
    """Where a value has its padding."""

    dimension: int
    axis: int
    per_row: int = 1
    """The rows of the dimension in one row of the value."""


class Repeats(NamedTuple):
    """The rows of a short batch that repeat its seeds. They lie between real rows."""

    dimension: int
    begin: int
    end: int

    def moved_last(self, rows: Any, axis: int = 0) -> Any:
        if not isinstance(rows, Tensor):
            return [*rows[: self.begin], *rows[self.end :], *rows[self.begin : self.end]]
        seeds, repeats, rest = rows.tensor_split((self.begin, self.end), axis)
        return torch.cat((seeds, rest, repeats), axis)


@dataclass(frozen=True, slots=True)
class SampleLayout:
    """Where the padding lies in every batch of a loader of samples."""

    dimensions: tuple[Rows, ...]
    cuts: dict[tuple[StoreKey, str], Cut | None]
    """For each key that the loader put there; None if it has no padding."""
    padding_keys: tuple[tuple[StoreKey, str], ...]
    """The keys that the sample itself does not have."""
    seeds: int | None
    """The dimension that `batch_size` counts."""


class SampledBatch(Batch):
    """A `Batch` whose `batch_size` counts seeds, as in PyG's neighbour loaders."""

    @property
    def batch_size(self) -> int:
        for store in stores_of(self).values():
            if "batch_size" in store:
                return store["batch_size"]  # type: ignore[no-any-return]
        return self.num_graphs  # type: ignore[no-any-return]

    def get_example(self, idx: int) -> Any:
        """The nodes and edges of one graph, with their attributes."""
        if not -self.num_graphs <= idx < self.num_graphs:
            raise IndexError(f"index {idx} is out of range for {self.num_graphs} graphs")
        graph = _as_graph(self)
        layout, stores = marks_of(self)[LAYOUT], stores_of(graph)
        chosen = {
            key: s["batch"] == idx % self.num_graphs for key, s in node_stores_of(graph).items()
        }
        for (store, key), cut in layout.cuts.items():
            if cut is not None and layout.dimensions[cut.dimension].hop_key is None:
                stores[store].pop(key, None)
        for store in graph.stores:
            for key in ("batch", "ptr", "batch_size", SAMPLED_NODES, SAMPLED_EDGES):
                store.pop(key, None)
        for store, key in layout.padding_keys:
            stores[store].pop(key, None)
        return graph.subgraph(chosen.get(None, chosen))


def _as_graph(batch: Any) -> Any:
    graph = copy.copy(batch)
    object.__setattr__(graph, "__class__", graph_class(type(batch)))
    for mark in _MARKS:
        marks_of(graph).pop(mark, None)
    return graph


def _added_cut(
    batch: Any, layout: SampleLayout, name: StoreKey, store: Any, key: str
) -> Cut | None:
    """For a tensor that the user has added."""
    value = store[key]
    is_tensor = isinstance(value, Tensor) and value.dim() > 0
    axis = batch.__cat_dim__(key, value, store) if is_tensor else None
    if not isinstance(axis, int):
        return None
    fitting: dict[str, int] = {}
    for index, rows in enumerate(layout.dimensions):
        if rows.store == name and rows.slots == value.size(axis):
            fitting.setdefault(LEVEL_NAMES[rows.hop_key], index)
    real = marks_of(batch)[REAL_ROWS]
    level = level_of_added(key, {level: real[index] for level, index in fitting.items()})
    return None if level is None else Cut(fitting[level], axis)


def repeats_in(batch: Any) -> Repeats | None:
    found = marks_of(batch).get(REPEATS)
    return None if found is None else Repeats(*found)


def _cut_of(batch: Any, name: StoreKey, store: Any, key: str) -> Cut | None:
    layout: SampleLayout = marks_of(batch)[LAYOUT]
    place = name, key
    return (
        layout.cuts[place] if place in layout.cuts else _added_cut(batch, layout, name, store, key)
    )


def with_repeats_last(batch: Any) -> Any:
    """The same batch, in which the real rows of every key come first."""
    repeats = repeats_in(batch) if isinstance(batch, SampledBatch) else None
    if repeats is None:
        return batch
    result = copy.copy(batch)
    del marks_of(result)[REPEATS]
    node_type, slots, hop_key = marks_of(batch)[LAYOUT].dimensions[repeats.dimension]
    store = stores_of(result)[node_type]
    for key, value in list(store.items()):
        cut = _cut_of(batch, node_type, store, key)
        if cut is not None and cut.dimension == repeats.dimension:
            rows = value.size(cut.axis) if isinstance(value, Tensor) else len(value)
            store[key] = repeats.moved_last(value, cut.axis) if rows == slots else value
    if "ptr" in store:
        store.ptr = store.ptr - store.ptr.new_tensor([0, repeats.end - repeats.begin, 0])
    if hop_key in store:
        sizes = marks_of(batch)[HOP_SIZES][repeats.dimension]
        bounds = [max(bound, repeats.end) for bound in accumulate(sizes[:-1])]
        store[hop_key] = [end - begin for begin, end in pairwise([0, *bounds, slots])]
    new_rows = repeats.moved_last(torch.arange(slots)).argsort()
    for name, edges in edge_stores_of(result).items():
        if "edge_index" not in edges:
            continue
        edges.edge_index = torch.stack(
            [
                new_rows.to(ends)[ends] if end_type == node_type else ends
                for end_type, ends in zip(ends_of(name), edges.edge_index, strict=True)
            ]
        )
    return result


def real_part(batch: Any) -> Any:
    """The sample without padding or masks, as PyG's loader would give it."""
    batch = with_repeats_last(batch)
    layout, real = marks_of(batch)[LAYOUT], marks_of(batch)[REAL_ROWS]
    graph = _as_graph(batch)
    stores = stores_of(graph)
    for name, key in layout.padding_keys:
        stores[name].pop(key, None)
    for name, store in stores.items():
        for key, value in list(store.items()):
            cut = _cut_of(batch, name, store, key)
            if cut is None:
                continue
            slots = layout.dimensions[cut.dimension].slots // cut.per_row
            rows = real[cut.dimension] // cut.per_row
            if not isinstance(value, Tensor):
                store[key] = value[:rows]
            elif value.size(cut.axis) in (slots, rows):
                store[key] = value.narrow(cut.axis, 0, rows).contiguous()
            else:
                raise ValueError(
                    f"'{key}' had {slots} rows when the batch was made and now has "
                    f"{value.size(cut.axis)}, so its padding cannot be told apart. Unpad first, "
                    "then change it"
                )
    for index, (name, _, hop_key) in enumerate(layout.dimensions):
        store = stores[name]
        if hop_key in store:
            sizes = marks_of(batch)[HOP_SIZES][index]
            store[hop_key] = list(sizes) if real[index] else [0] * len(sizes)
        if hop_key == SAMPLED_NODES and "num_nodes" in store:
            store["num_nodes"] = real[index]
        if index == layout.seeds:
            store["batch_size"] = real[index]
    return graph
