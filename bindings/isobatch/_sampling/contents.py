"""Decides which attributes of a graph have a row for each node or edge, and so go into a batch."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data.storage import N_KEYS

from isobatch._base.checks import Fill
from isobatch._base.field import Field
from isobatch._base.options import FixedSizeOptions
from isobatch._collation.settings import Settings
from isobatch._compat.stores import stores_of
from isobatch._native import DimensionKind, InvalidGraphError
from isobatch._reading.block import StoreKey, noun_of
from isobatch._sampling.graph import GraphSizes, label

HOP_KEYS = {DimensionKind.Nodes: "num_sampled_nodes", DimensionKind.Edges: "num_sampled_edges"}
_ID_KEYS = {DimensionKind.Nodes: "n_id", DimensionKind.Edges: "e_id"}
_LOADERS_OWN = frozenset({"num_nodes", "edge_index", "batch", "ptr", *HOP_KEYS.values()})
_FIXED_LEVELS = {"x": "node", "pos": "node", "edge_attr": "edge", "edge_weight": "edge"}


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
    fill: Fill | None = None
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
    excluded: frozenset[str] = frozenset()
    left_out: set[str] = field(default_factory=set)
    """The excluded keys that a batch would have had."""

    def typed_keys(self) -> set[tuple[StoreKey, str]]:
        shared = {(store, key) for store, values in self.constants.items() for key in values}
        return shared | {(entry.store, entry.key) for entry in self.entries}


def graph_dimensions(sizes: GraphSizes) -> list[Dimension]:
    return [
        *(
            Dimension(noun_of(key, "nodes"), DimensionKind.Nodes, key, count, None, ("nodes_mask",))
            for key, count in sizes.num_nodes.items()
        ),
        *(
            Dimension(
                noun_of(key, "edges"),
                DimensionKind.Edges,
                key,
                count,
                sizes.end_numbers(key),
                ("edges_mask",),
            )
            for key, count in sizes.num_edges.items()
        ),
    ]


def _level_of(dimension: Dimension) -> str:
    levels = {DimensionKind.Nodes: "node", DimensionKind.Edges: "edge"}
    return levels.get(dimension.kind, dimension.name)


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


def _level_by_name(key: str) -> str | None:
    if "edge" in key or key == "e_id":
        return "edge"
    is_of_nodes = key in (*N_KEYS, "y", "time") or "node" in key or key.endswith("_mask")
    return "node" if is_of_nodes else None


class ContentsReader:
    """For samples that users' code makes, it decides on a key once, when it first sees it."""

    def __init__(self, settings: Settings, *, of_samples: bool) -> None:
        self._settings = settings
        self._of_samples = of_samples
        self._decided: dict[tuple[StoreKey, str], str | None] = {}
        self._expected: dict[str, str] = {}

    def expect(self, key: str, level: str) -> None:
        """For when a key has as many rows as several levels."""
        self._expected[key] = level

    def learn_from(self, contents: Contents) -> None:
        for entry in contents.entries:
            self.expect(entry.key, _level_of(contents.dimensions[entry.dimension]))
        for store, constants in contents.constants.items():
            self._decided.update(dict.fromkeys((store, key) for key in constants))

    def _override(self, store: StoreKey, key: str) -> Field:
        fields = self._settings.fields
        return fields.get((store, key)) or fields.get(key) or Field()

    def _infer(
        self, store: StoreKey, key: str, rows: int | None, levels: Mapping[str, Dimension]
    ) -> str | None:
        if key in _FIXED_LEVELS and rows is not None:
            return _FIXED_LEVELS[key]
        fitting = [level for level, dimension in levels.items() if dimension.rows == rows]
        for likely in (self._expected.get(key), _level_by_name(key)):
            if likely in fitting:
                return likely
        if {"node", "edge"} <= set(fitting):
            raise InvalidGraphError(
                f"'{label(store, key)}' has {rows} rows, and there are as many nodes as edges. Say "
                f'which it describes: fields={{"{key}": Field(level="node")}}, or "edge"'
            )
        return fitting[0] if fitting else None

    def _level(
        self, store: StoreKey, key: str, rows: int | None, dimensions: Mapping[int, Dimension]
    ) -> int | None:
        indices = {
            _level_of(dimension): index
            for index, dimension in dimensions.items()
            if dimension.kind != DimensionKind.Own or self._of_samples
        }
        levels = {level: dimensions[index] for level, index in indices.items()}
        level: str | None = self._override(store, key).level
        if level in ("node", "edge") and level not in levels:
            raise InvalidGraphError(
                f"fields gives '{label(store, key)}' the level {level!r}, but its type has no "
                f"{level}s. Name the type that is meant: fields={{(type, {key!r}): ...}}"
            )
        if level is None:
            is_known = (store, key) in self._decided
            level = self._decided[store, key] if is_known else self._infer(store, key, rows, levels)
        if self._of_samples:
            self._decided[store, key] = level
        if level is None or level not in levels:
            return None
        if levels[level].rows != rows:
            raise InvalidGraphError(
                f"'{label(store, key)}' has {rows or 'no'} rows, but the "
                f"{'sample' if self._of_samples else 'graph'} has {levels[level].rows} "
                f"{levels[level].name}. If it has no row for each, give it another level, such as "
                f'fields={{"{key}": Field(level="graph")}}, or list "{key}" in exclude_keys'
            )
        return indices[level]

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
        contents.excluded = exclude
        by_store: dict[StoreKey, dict[int, Dimension]] = {name: {} for name in sizes.stores}
        for number, dimension in enumerate(contents.dimensions):
            by_store.setdefault(dimension.store, {})[number] = dimension
        for name in sizes.stores:
            store, constants = stores.get(name, {}), contents.constants.setdefault(name, {})
            contents.left_out |= exclude.intersection(store.keys())
            if "num_nodes" in store:
                contents.counted.add(name)
            for key, value in store.items():
                if key in _LOADERS_OWN or key in exclude or (name, key) in replaced:
                    continue
                rows, axis = _length_of(data, store, key) or (None, 0)
                index = self._level(name, key, rows, by_store[name])
                if index is None:
                    constants[key] = value
                else:
                    fill = -1 if key in _ID_KEYS.values() else None
                    contents.entries.append(Entry(name, key, index, value, axis, fill))
        self._add_structure(contents)
        contents.left_out |= exclude & {*HOP_KEYS.values(), *(e.key for e in contents.entries)}
        contents.entries = [self._filled(e) for e in contents.entries if e.key not in exclude]
        return contents

    def _filled(self, entry: Entry) -> Entry:
        fill = self._override(entry.store, entry.key).fill
        return entry if fill is None or entry.value is Own.Ends else replace(entry, fill=fill)

    def report(self, contents: Contents, options: FixedSizeOptions) -> None:
        """Warns of arguments that do nothing to these contents."""
        settings = self._settings
        settings.report_unknown(contents.typed_keys(), frozenset(contents.left_out), options)
        entries = {(entry.store, entry.key): entry for entry in contents.entries}
        for store, key in contents.typed_keys():
            override, entry = self._override(store, key), entries.get((store, key))
            value, name = None if entry is None else entry.value, f"'{label(store, key)}'"
            is_list = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.object_
            if override.offset not in (None, value is Own.Ends) or override.ignore_index:
                reason = "of a graph's indices, a sample renumbers edge_index and the links alone"
                settings.ignore(f"the offset of {name}", reason)
            if override.fill is not None and (entry is None or value is Own.Ends or is_list):
                settings.ignore(f"the fill of {name}", "it has no padding that could hold it")
            if key in options.pad_graph_defaults and not is_list:
                reason = "in a sample it pads only lists. Use Field(fill=...) for a tensor"
                settings.ignore(f"pad_graph_defaults[{key!r}]", reason)
            level = None if entry is None else _level_of(contents.dimensions[entry.dimension])
            if override.level not in (None, level or "graph"):
                reason = "a sample takes rows of nodes and of edges, and passes all else on whole"
                settings.ignore(f"the level of {name}", reason)

    def _add_structure(self, contents: Contents) -> None:
        present = {(entry.store, entry.key) for entry in contents.entries}
        for index, dimension in enumerate(contents.dimensions):
            store, ids = dimension.store, _ID_KEYS.get(dimension.kind)
            if dimension.kind == DimensionKind.Edges:
                contents.entries.append(Entry(store, "edge_index", index, Own.Ends, axis=1))
            if ids is not None and (store, ids) not in present and not self._of_samples:
                contents.entries.append(Entry(store, ids, index, Own.Ids, fill=-1))
