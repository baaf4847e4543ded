"""The schema of a block: its dimensions, and where each field lies among them."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from isobatch import _native
from isobatch._base.checks import Fill
from isobatch._base.field import Field, Fields, field_for
from isobatch._columns import rules
from isobatch._columns.block import (
    TENSOR_FORMS,
    Block,
    CountKey,
    FieldSpec,
    StoreKey,
    StoreSpec,
    Structure,
    ValueType,
    describe_type,
    noun_of,
)
from isobatch._columns.dtypes import OFFSET_DTYPES
from isobatch._native import DimensionKind, InvalidGraphError, Offsets

BUDGETED = (DimensionKind.Nodes, DimensionKind.Edges, DimensionKind.Own)
_ENDS_ELSEWHERE = ("idx_i", "idx_j", "receivers", "senders")
"""What other libraries call the ends of edges."""
GRAPHS = 0
"""The dimension with one row for each graph."""


@dataclass(slots=True)
class Dimension:
    """Rows that are batched and padded together, such as the nodes of one type."""

    name: str
    kind: DimensionKind
    store: StoreKey
    source: CountKey | int | None
    """Where a block has the sizes: under this count, in this field, or nowhere (one row each)."""
    rows_per_graph: int = 1
    keys: list[str] = field(default_factory=list)
    """The fields that have this length as their own. Empty for a store's nodes and edges."""

    def sizes(self, block: Block) -> Offsets:
        if self.source is None:
            return Offsets.uniform(block.size, 1)
        if isinstance(self.source, int):
            return block.lengths(self.source)
        return block.counts[self.source]


class Placement(NamedTuple):
    """The dimension that a field has a row for, and those that its values index."""

    level: int
    offset_by: tuple[int, ...] = ()
    check_range: bool = False


@dataclass(slots=True)
class Layout:
    """The dimensions of a structure, and the place of each field among them."""

    structure: Structure
    overrides: Fields
    edge_length: float | None = None
    """That of padding edges, which then join pairs of spare nodes."""
    dimensions: list[Dimension] = field(default_factory=list)
    placements: dict[int, Placement] = field(default_factory=dict)
    """By field; only those that the native code collates."""
    nodes: dict[StoreKey, int] = field(default_factory=dict)
    edges: dict[StoreKey, int] = field(default_factory=dict)
    matched_counts: dict[CountKey, int] = field(default_factory=dict)
    """What `__inc__` returned, where that was the size of a dimension in every graph."""
    warnings: list[tuple[str, str]] = field(default_factory=list)
    _names: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.add(Dimension("graphs", DimensionKind.Graphs, None, None))
        for store in self.structure.stores:
            if store.counted:
                name = noun_of(store.key, "nodes")
                source = ("nodes", store.key)
                self.nodes[store.key] = self.add(
                    Dimension(name, DimensionKind.Nodes, store.key, source)
                )
            if store.guessed:
                self.warnings.append(
                    (
                        "guessed",
                        "the graphs have no 'x', so their nodes are counted from the largest "
                        "index in use, which misses isolated nodes. Set num_nodes on each graph",
                    )
                )

    def add(self, dimension: Dimension) -> int:
        while dimension.name in self._names:
            dimension.name += "'"
        self._names.add(dimension.name)
        self.dimensions.append(dimension)
        return len(self.dimensions) - 1

    def add_edges(self, store: StoreKey, index: int) -> int:
        name = noun_of(store, "edges")
        self.edges[store] = self.add(Dimension(name, DimensionKind.Edges, store, index))
        return self.edges[store]

    def add_own(self, index: int) -> int:
        spec = self.structure.fields[index]
        return self.add(Dimension(f"'{spec.label}' rows", DimensionKind.Own, spec.store, index))

    def add_counter(self, count: CountKey, spec: FieldSpec) -> int:
        for known, dimension in enumerate(self.dimensions):
            if dimension.source == count:
                return known
        name = f"ids in '{spec.label}' (by __inc__)"
        return self.add(Dimension(name, DimensionKind.Counter, spec.store, count))

    def store(self, key: StoreKey) -> StoreSpec:
        return next(store for store in self.structure.stores if store.key == key)

    def override(self, spec: FieldSpec) -> Field:
        return field_for(self.overrides, spec.store, spec.name, spec.path[0])

    @property
    def node_types(self) -> list[StoreKey]:
        """The stores whose nodes are counted. That of a homogeneous graph is None."""
        return [store.key for store in self.structure.stores if store.counted and store.has_nodes]

    @property
    def spare_nodes(self) -> int:
        """How many nodes of each type a batch keeps for padding."""
        return 1 if self.edge_length is None else 2

    def level_of(self, index: int) -> int:
        """The dimension of a field. One of objects has a row for each graph."""
        return self.placements[index].level if index in self.placements else GRAPHS

    def native_table(self, schema: _native.Schema, block: Block) -> _native.Table:
        sizes = [dimension.sizes(block) for dimension in self.dimensions]
        columns = [block.values[index] for index in self.placements]
        return _native.Table(schema, block.size, sizes, columns, block.ids)

    def tensor_fields(self) -> list[tuple[int, FieldSpec]]:
        return [
            entry for entry in enumerate(self.structure.fields) if entry[1].form in TENSOR_FORMS
        ]

    def offset_rule(self, spec: FieldSpec) -> tuple[tuple[CountKey, ...] | None, bool]:
        """The counts that offset a field (None if native code cannot), and whether to check it."""
        wanted = self.override(spec).offset
        if wanted is False:
            return (), False
        lanes, checked = spec.lanes, spec.checked and not spec.single
        if wanted:
            lanes, checked = lanes or rules.index_lanes(self.store(spec.store), spec.type), True
        elif spec.checked or not self.structure.has_hooks:
            self._note_surprise(spec)
        if not lanes:
            return lanes, False
        require_counted(spec, lanes, self.nodes, f", or pass {example(spec, offset=False)}")
        return (lanes if spec.type[0] in OFFSET_DTYPES else None), checked

    def _note_surprise(self, spec: FieldSpec) -> None:
        """PyG decides by a key's name whether to offset it, which is not always what is meant."""
        key = spec.path[-1] if len(spec.path) == 1 else str(spec.path[-1][1])
        is_integer = "int" in spec.type[0]
        if spec.lanes != () and (spec.single or not is_integer):
            what = "one value for each graph" if spec.single else spec.type[0]
            like = "a node index" if spec.checked else "a batch vector"
            text = (
                f"is {what}, yet by its name it is offset like {like}, as in PyG. Pass "
                f"{example(spec, offset=False)} to keep its values, or offset=True if that is "
                "intended"
            )
        elif (
            isinstance(spec.store, str)
            and is_integer
            and not spec.lanes
            and rules.names_indices(key)
        ):
            text = (
                "belongs to a node type, so as in PyG it is not offset, and joined along its first "
                f"axis. If it holds indices of that type, pass {example(spec, offset=True)}, and "
                "otherwise offset=False"
            )
        elif key.lstrip("_") in _ENDS_ELSEWHERE and is_integer and not spec.lanes:
            text = (
                'has no "index" in its name, so as in PyG it is not offset. If it names nodes, '
                f"pass {example(spec, offset=True)}, and otherwise offset=False"
            )
        else:
            return
        self.warnings.append((f"offset {spec.label}", f"'{spec.label}' {text}"))


def require_counted(
    spec: FieldSpec, lanes: Sequence[CountKey], counted: Container[StoreKey], remedy: str = ""
) -> None:
    for count in lanes:
        if count[0] == "nodes" and count[1] not in counted:
            owner = "the graphs" if count[1] is None else f"the node type '{count[1]}'"
            raise InvalidGraphError(
                f"'{spec.label}' holds node indices, but the number of nodes is unknown. Set "
                f"x or num_nodes on {owner}{remedy}"
            )


def example(spec: FieldSpec, **arguments: object) -> str:
    """The override to show in a message."""
    key = f'"{spec.name}"' if spec.store is None else f'({spec.store!r}, "{spec.name}")'
    written = ", ".join(f"{name}={value!r}" for name, value in arguments.items()).replace("'", '"')
    return f"fields={{{key}: Field({written})}}"


def unpadded_layout(structure: Structure, overrides: Fields) -> Layout:
    """Without padding, no field has to share its length with another."""
    layout = Layout(structure, overrides)
    for index, spec in layout.tensor_fields():
        lanes, checked = layout.offset_rule(spec)
        if lanes is None:
            # It is left to PyG, which goes by the key's name and knows no ignore_index.
            override = layout.override(spec)
            if override.ignore_index is not None or (override.offset and spec.lanes == ()):
                raise ValueError(
                    f"'{spec.label}' is {describe_type(spec.type)}, which cannot be offset. Make "
                    "it int64, and in an edge type give it the shape [2, *] and 'index' in its name"
                )
            continue
        targets = tuple(
            layout.nodes[count[1]] if count[0] == "nodes" else layout.add_counter(count, spec)
            for count in lanes
        )
        is_edges = spec.path == ("edge_index",) and spec.type[1:] == ((2,), ())
        level = layout.add_edges(spec.store, index) if is_edges else layout.add_own(index)
        layout.placements[index] = Placement(level, targets, checked)
    return layout


def native_schema(layout: Layout, fills: Mapping[int, Fill | None]) -> _native.Schema:
    dimensions = [_native.Dimension(d.name, d.kind, d.rows_per_graph) for d in layout.dimensions]
    fields = []
    for index, (level, offset_by, check_range) in layout.placements.items():
        spec = layout.structure.fields[index]
        ignored = layout.override(spec).ignore_index
        fill = fills.get(index)
        fields.append(
            native_field(spec.label, spec.type, level, offset_by, check_range, fill, ignored)
        )
    return _native.Schema(dimensions, fields)


def native_field(
    label: str,
    value_type: ValueType,
    level: int,
    offset_by: Sequence[int],
    check_range: bool,
    fill: Fill | None,
    ignore_index: int | None = None,
) -> _native.Field:
    """`fill` is None, a number, or a flat tuple."""
    values: Any
    number, values = (None, fill) if isinstance(fill, tuple) else (fill, ())
    return _native.Field(
        label, value_type, level, offset_by, check_range, number, values, ignore_index
    )
