"""Decides which attributes of a graph have a row for each node or edge, and so go into a batch."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from isobatch._base.checks import Fill
from isobatch._base.field import Field, field_for
from isobatch._base.options import FixedSizeOptions
from isobatch._collation.sampled_batch import SAMPLED_EDGES, SAMPLED_NODES
from isobatch._columns.block import StoreKey, label, noun_of
from isobatch._compat.stores import stores_of
from isobatch._native import DimensionKind, InvalidGraphError
from isobatch._sampling.graph import GraphSizes
from isobatch._schema.level_names import FEATURE_LEVELS, level_by_name
from isobatch._schema.settings import Settings

HOP_KEYS = {DimensionKind.Nodes: SAMPLED_NODES, DimensionKind.Edges: SAMPLED_EDGES}
_ID_KEYS = {DimensionKind.Nodes: "n_id", DimensionKind.Edges: "e_id"}
_LOADERS_OWN = frozenset({"num_nodes", "edge_index", "batch", "ptr", *HOP_KEYS.values()})
_FIXED_LEVELS = {**FEATURE_LEVELS, "pos": "node"}


class Supplied(Enum):
    """A value that the sample itself supplies."""

    Ids = 0
    Ends = 1


@dataclass(frozen=True, slots=True)
class SampleDimension:
    """Rows of a sample that are padded together: a type, or a list such as that of the seeds."""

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
class SampleField:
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
class SampleSchema:
    """The dimensions of a sample, and the keys that have rows in them."""

    sizes: GraphSizes
    dimensions: list[SampleDimension]
    specs: list[SampleField] = field(default_factory=list)
    constants: dict[StoreKey, dict[str, Any]] = field(default_factory=dict)
    """What every batch shares with the graph."""
    counted: set[StoreKey] = field(default_factory=set)
    """The stores that have a `num_nodes`."""
    excluded: frozenset[str] = frozenset()
    left_out: set[str] = field(default_factory=set)
    """The excluded keys that a batch would have had."""

    def typed_keys(self) -> set[tuple[StoreKey, str]]:
        shared = {(store, key) for store, values in self.constants.items() for key in values}
        return shared | {(spec.store, spec.key) for spec in self.specs}


def graph_dimensions(sizes: GraphSizes) -> list[SampleDimension]:
    """One for each node type, and then one for each edge type."""
    nodes = partial(SampleDimension, kind=DimensionKind.Nodes, masks=("nodes_mask",))
    edges = partial(SampleDimension, kind=DimensionKind.Edges, masks=("edges_mask",))
    found = [nodes(noun_of(key, "nodes"), store=key, rows=n) for key, n in sizes.num_nodes.items()]
    return found + [
        edges(noun_of(key, "edges"), store=key, rows=n, ends=sizes.end_numbers(key))
        for key, n in sizes.num_edges.items()
    ]


def _level_of(dimension: SampleDimension) -> str:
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


class SchemaReader:
    """Infers the level of each key of a graph.

    For samples that users' code makes, it decides on a key once, when it first sees it.
    """

    def __init__(self, settings: Settings, *, of_samples: bool) -> None:
        self._settings = settings
        self._of_samples = of_samples
        self._decided: dict[tuple[StoreKey, str], str | None] = {}
        self._expected: dict[str, str] = {}

    def expect(self, key: str, level: str) -> None:
        """Says which level a key has, should it have as many rows as several."""
        self._expected[key] = level

    def learn_from(self, schema: SampleSchema) -> None:
        for spec in schema.specs:
            self.expect(spec.key, _level_of(schema.dimensions[spec.dimension]))
        for store, constants in schema.constants.items():
            self._decided.update(dict.fromkeys((store, key) for key in constants))

    def _override(self, store: StoreKey, key: str) -> Field:
        return field_for(self._settings.fields, store, key)

    def _infer(
        self, store: StoreKey, key: str, rows: int | None, levels: Mapping[str, SampleDimension]
    ) -> str | None:
        if _FIXED_LEVELS.get(key) in levels and rows is not None:
            return _FIXED_LEVELS[key]
        fitting = [level for level, dimension in levels.items() if dimension.rows == rows]
        for likely in (self._expected.get(key), level_by_name(key, fitting, rows)):
            if likely in fitting:
                return likely
        if {"node", "edge"} <= set(fitting) and self._settings.takes_fields:
            raise InvalidGraphError(
                f"'{label(store, key)}' has {rows} rows, and there are as many nodes as edges. Say "
                f'which it describes: fields={{"{key}": Field(level="node")}}, or "edge"'
            )
        return fitting[0] if fitting else None  # As in PyG, nodes come before edges.

    def _level(
        self, store: StoreKey, key: str, rows: int | None, dimensions: Mapping[int, SampleDimension]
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
            remedy = "Correct it, or delete it from the graph"
            if self._settings.takes_fields:
                remedy = (
                    "If it has no row for each, give it another level, such as "
                    f'fields={{"{key}": Field(level="graph")}}, or list "{key}" in exclude_keys'
                )
            raise InvalidGraphError(
                f"'{label(store, key)}' has {rows or 'no'} rows, but the "
                f"{'sample' if self._of_samples else 'graph'} has {levels[level].rows} "
                f"{levels[level].name}. {remedy}"
            )
        return indices[level]

    def read(
        self,
        data: Any,
        sizes: GraphSizes,
        lists: Iterable[SampleDimension],
        given: Iterable[SampleField],
        taken: Iterable[tuple[StoreKey, str]] = (),
        *,
        keeps_batch: bool = False,
    ) -> SampleSchema:
        """The schema of `data`. The loader's `given` fields, and `taken`, replace its keys."""
        skipped = _LOADERS_OWN - {"batch"} if keeps_batch else _LOADERS_OWN
        schema = SampleSchema(sizes, [*graph_dimensions(sizes), *lists], list(given))
        replaced = {*taken, *((spec.store, spec.key) for spec in schema.specs)}
        stores, exclude = stores_of(data), self._settings.exclude
        schema.excluded = exclude
        by_store: dict[StoreKey, dict[int, SampleDimension]] = {name: {} for name in sizes.stores}
        for number, dimension in enumerate(schema.dimensions):
            by_store.setdefault(dimension.store, {})[number] = dimension
        for name in sizes.stores:
            store, constants = stores.get(name, {}), schema.constants.setdefault(name, {})
            schema.left_out |= exclude.intersection(store.keys())
            if "num_nodes" in store:
                schema.counted.add(name)
            for key, value in store.items():
                if key in skipped or key in exclude or (name, key) in replaced:
                    continue
                rows, axis = _length_of(data, store, key) or (None, 0)
                index = self._level(name, key, rows, by_store[name])
                if index is None:
                    constants[key] = value
                else:
                    fill = -1 if key in _ID_KEYS.values() else None
                    schema.specs.append(SampleField(name, key, index, value, axis, fill))
        self._add_structure(schema)
        schema.left_out |= exclude & {*HOP_KEYS.values(), *(spec.key for spec in schema.specs)}
        schema.specs = [self._filled(spec) for spec in schema.specs if spec.key not in exclude]
        return schema

    def _filled(self, spec: SampleField) -> SampleField:
        fill = self._override(spec.store, spec.key).fill
        return spec if fill is None or spec.value is Supplied.Ends else replace(spec, fill=fill)

    def report(self, schema: SampleSchema, options: FixedSizeOptions) -> None:
        """Warns of arguments that do nothing to this schema."""
        settings = self._settings
        settings.report_unknown(schema.typed_keys(), frozenset(schema.left_out), options)
        specs = {(spec.store, spec.key): spec for spec in schema.specs}
        for store, key in schema.typed_keys():
            override, spec = self._override(store, key), specs.get((store, key))
            value, name = None if spec is None else spec.value, f"'{label(store, key)}'"
            is_list = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.object_
            if override.offset not in (None, value is Supplied.Ends) or override.ignore_index:
                reason = "of a graph's indices, a sample renumbers edge_index and the links alone"
                settings.ignore(f"the offset of {name}", reason)
            if override.fill is not None and (spec is None or value is Supplied.Ends or is_list):
                settings.ignore(f"the fill of {name}", "it has no padding that could hold it")
            if key in options.pad_graph_defaults and not is_list:
                reason = "in a sample it pads only lists. Use Field(fill=...) for a tensor"
                settings.ignore(f"pad_graph_defaults[{key!r}]", reason)
            level = None if spec is None else _level_of(schema.dimensions[spec.dimension])
            if override.level not in (None, level or "graph"):
                reason = "a sample takes rows of nodes and of edges, and passes all else on whole"
                settings.ignore(f"the level of {name}", reason)

    def _add_structure(self, schema: SampleSchema) -> None:
        present = {(spec.store, spec.key) for spec in schema.specs}
        for index, dimension in enumerate(schema.dimensions):
            store, ids = dimension.store, _ID_KEYS.get(dimension.kind)
            if dimension.kind == DimensionKind.Edges:
                schema.specs.append(SampleField(store, "edge_index", index, Supplied.Ends, axis=1))
            if ids is not None and (store, ids) not in present and not self._of_samples:
                schema.specs.append(SampleField(store, ids, index, Supplied.Ids, fill=-1))
