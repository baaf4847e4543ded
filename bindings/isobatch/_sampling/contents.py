"""Decides which attributes of a graph have a row for each node or edge, and so go into a batch."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
from torch import Tensor

from isobatch._collation.settings import Settings
from isobatch._field import Field
from isobatch._native import DimensionKind, InvalidGraphError
from isobatch._reading.block import StoreKey
from isobatch._sampling.graph import GraphSizes, label, noun
from isobatch._static.batches import stores_of

HOP_KEYS = {DimensionKind.Nodes: "num_sampled_nodes", DimensionKind.Edges: "num_sampled_edges"}
_ID_KEYS = {DimensionKind.Nodes: "n_id", DimensionKind.Edges: "e_id"}
_LOADERS_OWN = frozenset({"num_nodes", "edge_index", "batch", "ptr", *HOP_KEYS.values()})
_LEVEL_BY_NAME = {"x": "node", "pos": "node", "edge_attr": "edge", "edge_weight": "edge"}


class Own(Enum):
    """A value that the sample itself supplies."""

    Ids = 0
    Ends = 1


@dataclass(frozen=True, slots=True)
class Dimension:
    """A node type, an edge type, or a list of a sample."""

    name: str
    kind: DimensionKind
    store: StoreKey
    rows: int
    """In the graph that the rows are taken from."""
    ends: tuple[int, int] | None = None
    masks: tuple[str, ...] = ()
    slots: Callable[[int], int] | None = None
    """Of a list, for a number of inputs."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One key of a batch."""

    store: StoreKey
    key: str
    dimension: int
    value: Any
    axis: int = 0
    fill: float | None = None
    finish: Callable[[Tensor], Any] | None = None
    """Turns ends into the key's value, whose rows then lie along its first axis."""


@dataclass(slots=True)
class Contents:
    sizes: GraphSizes
    dimensions: list[Dimension]
    entries: list[Entry] = field(default_factory=list)
    constants: dict[StoreKey, dict[str, Any]] = field(default_factory=dict)
    """What every batch shares with the graph."""
    counted: set[StoreKey] = field(default_factory=set)
    """The stores that have a `num_nodes`."""


def graph_dimensions(sizes: GraphSizes) -> list[Dimension]:
    return [
        *(
            Dimension(noun(key, "nodes"), DimensionKind.Nodes, key, count, None, ("nodes_mask",))
            for key, count in sizes.num_nodes.items()
        ),
        *(
            Dimension(
                noun(key, "edges"),
                DimensionKind.Edges,
                key,
                count,
                sizes.end_numbers(key),
                ("edges_mask",),
            )
            for key, count in sizes.num_edges.items()
        ),
    ]


def _length_of(data: Any, store: Any, key: str) -> tuple[int, int] | None:
    """The number of rows, and their axis."""
    value = store[key]
    if isinstance(value, Tensor | np.ndarray):
        axis = data.__cat_dim__(key, value, store) if value.ndim else None
        if isinstance(value, Tensor) and str(value.layout) != "torch.strided":
            axis = 0
        return (value.shape[axis], axis % value.ndim) if isinstance(axis, int) else None
    has_rows = isinstance(value, list | tuple) or type(value).__name__ == "TensorFrame"
    return (len(value), 0) if has_rows else None


class ContentsReader:
    """For samples that users' code makes, it decides on a key once, when it first sees it."""

    def __init__(self, settings: Settings, *, of_samples: bool) -> None:
        self._settings = settings
        self._of_samples = of_samples
        self._decided: dict[tuple[StoreKey, str], str | None] = {}

    def learn_from(self, contents: Contents) -> None:
        """The whole graph's sizes tell levels apart better than those of one sample."""
        for entry in contents.entries:
            self._decided[entry.store, entry.key] = contents.dimensions[entry.dimension].name
        for store, constants in contents.constants.items():
            self._decided.update(dict.fromkeys(((store, key) for key in constants), None))

    def _override(self, store: StoreKey, key: str) -> Field:
        fields = self._settings.fields
        return fields.get((store, key)) or fields.get(key) or Field()

    def _level(
        self, store: StoreKey, key: str, rows: int | None, dimensions: Mapping[int, Dimension]
    ) -> int | None:
        by_kind = {
            {DimensionKind.Nodes: "node", DimensionKind.Edges: "edge"}.get(d.kind, d.name): index
            for index, d in dimensions.items()
            if d.kind != DimensionKind.Own or self._of_samples
        }
        stated = self._override(store, key).level
        if (store, key) in self._decided:
            names = {dimension.name: index for index, dimension in dimensions.items()}
            index = names.get(self._decided[store, key] or "")
        elif stated is not None or (key in _LEVEL_BY_NAME and rows is not None):
            index = by_kind.get(stated or _LEVEL_BY_NAME[key])
        else:
            first = "edge" if "edge" in key or key == "e_id" else "node"
            ranked = sorted(by_kind, key=lambda kind: kind != first)
            index = next((by_kind[k] for k in ranked if dimensions[by_kind[k]].rows == rows), None)
        if index is not None and dimensions[index].rows != rows:
            raise InvalidGraphError(
                f"'{label(store, key)}' has {rows or 'no'} rows, but the "
                f"{'sample' if self._of_samples else 'graph'} has {dimensions[index].rows} "
                f"{dimensions[index].name}. If it has no row for each, pass "
                f'fields={{"{key}": Field(level="graph")}}, or list it in exclude_keys'
            )
        if self._of_samples:
            self._decided[store, key] = None if index is None else dimensions[index].name
        return index

    def read(
        self,
        data: Any,
        sizes: GraphSizes,
        lists: Iterable[Dimension],
        given: Iterable[Entry],
        taken: Iterable[tuple[StoreKey, str]] = (),
    ) -> Contents:
        """`given` are entries of the loader's own. They, and `taken`, replace the graph's keys."""
        contents = Contents(sizes, [*graph_dimensions(sizes), *lists], list(given))
        replaced = {*taken, *((entry.store, entry.key) for entry in contents.entries)}
        stores, exclude = stores_of(data), self._settings.exclude
        for name in sizes.stores:
            store, constants = stores.get(name, {}), contents.constants.setdefault(name, {})
            own = {i: d for i, d in enumerate(contents.dimensions) if d.store == name}
            if "num_nodes" in store:
                contents.counted.add(name)
            for key, value in store.items():
                if key in _LOADERS_OWN or key in exclude or (name, key) in replaced:
                    continue
                rows, axis = _length_of(data, store, key) or (None, 0)
                index = self._level(name, key, rows, own)
                fill = self._override(name, key).fill
                if index is None:
                    constants[key] = value
                else:
                    fill = -1 if fill is None and key in _ID_KEYS.values() else fill
                    contents.entries.append(Entry(name, key, index, value, axis, fill))
        self._add_structure(contents)
        contents.entries = [entry for entry in contents.entries if entry.key not in exclude]
        return contents

    def _add_structure(self, contents: Contents) -> None:
        present = {(entry.store, entry.key) for entry in contents.entries}
        for index, dimension in enumerate(contents.dimensions):
            store, ids = dimension.store, _ID_KEYS.get(dimension.kind)
            if dimension.kind == DimensionKind.Edges:
                contents.entries.append(Entry(store, "edge_index", index, Own.Ends, axis=1))
            if ids is not None and (store, ids) not in present and not self._of_samples:
                contents.entries.append(Entry(store, ids, index, Own.Ids, fill=-1))
