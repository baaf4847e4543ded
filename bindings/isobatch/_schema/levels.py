"""Infers, from the sizes of many graphs, the level that each field is padded at."""

from collections.abc import Sequence
from math import prod
from typing import Any

from isobatch._base.field import Fields
from isobatch._columns.block import Block, CountKey, FieldSpec
from isobatch._columns.rules import E_KEYS, MAX_RANK, N_KEYS
from isobatch._native import DimensionKind, InvalidGraphError, Offsets
from isobatch._schema.layout import GRAPHS, Dimension, Layout, Placement, example, require_counted
from isobatch._schema.lengths import check_features, features_of
from isobatch._schema.level_names import OWN_KEYS, level_by_name


def padded_layout(
    block: Block, overrides: Fields, edge_length: float | None = None, *, sizes_only: bool = False
) -> Layout:
    """Infers each field's level. With `sizes_only`, a field that cannot be padded is no error."""
    layout = _Inference(block, overrides, sizes_only).run()
    layout.edge_length = edge_length
    return layout


def stored_layout(block: Block) -> Layout:
    """The layout that a table on disk records.

    A feature that is out of line gets a length of its own here. It is the loader's to report, since
    a subset may leave the graph out.
    """
    counted = {store.key for store in block.structure.stores if store.counted}
    for spec in block.structure.fields:
        require_counted(spec, spec.lanes or (), counted)
    return _Inference(block, {}, sizes_only=True).run(check_lengths=False)


def settles_layout(block: Block, overrides: Fields) -> bool:
    """Whether no later graph could have led to another layout, however few these graphs are."""
    layout = Layout(block.structure, overrides)
    edges = next(
        (block.lengths(i) for i, f in layout.tensor_fields() if f.name == "edge_index"), None
    )

    def evident(index: int, spec: FieldSpec) -> bool:
        lengths = block.lengths(index)
        if lengths.total == 0 or any(count[0] == "inc" for count in spec.lanes or ()):
            return False
        if layout.override(spec).level not in (None, "own") or spec.form != "rows":
            return True
        if spec.path == ("y",) and lengths.total == block.size and lengths.largest == 1:
            return any(sizes.largest > 1 for sizes in block.counts.values())
        like = block.counts.get(("nodes", None)) if spec.name in N_KEYS else edges
        named = spec.name in N_KEYS | E_KEYS
        return named and like is not None and lengths.first_difference(like) is None

    return not block.structure.is_hetero and all(evident(*f) for f in layout.tensor_fields())


def _why_foreign(values: Sequence[Any]) -> str:
    rank = getattr(values[0], "ndim", 0)
    if rank > MAX_RANK:
        return f"has {rank} dimensions, but the limit is {MAX_RANK}. Flatten some"
    return (
        "is not a dense tensor (it is sparse, nested or an empty dict), so it cannot have a fixed "
        "shape. Convert it, to an edge_index for example"
    )


def _constant(lengths: Offsets) -> int | None:
    return lengths.largest if lengths.largest * len(lengths) == lengths.total else None


class _Inference:
    """Builds the layout of one block."""

    def __init__(self, block: Block, overrides: Fields, sizes_only: bool) -> None:
        self.sizes_only = sizes_only
        self.block = block
        self.layout = Layout(block.structure, overrides)

    def run(self, *, check_lengths: bool = True) -> Layout:
        layout = self.layout
        for index, spec in enumerate(layout.structure.fields):
            if spec.form == "foreign" and not self.sizes_only:
                cause = _why_foreign(self.block.values[index])
                raise ValueError(f"'{spec.label}' {cause}, or {spec.exclusion}")
        self._find_edges()
        if check_lengths:
            layout.warnings += check_features(layout, self.block, features_of(layout))
        levels = {index: self._level(index, spec) for index, spec in layout.tensor_fields()}
        for index, spec in layout.tensor_fields():
            lanes, checked = layout.offset_rule(spec)
            if lanes is None and not self.sizes_only:
                raise ValueError(
                    f"'{spec.label}' is offset in a way that padding cannot follow: offsets must "
                    "be integers of at least 0, on a field of integers or 32- or 64-bit floats, "
                    "and in an edge type on one of the shape [2, *]. "
                    f"Pass {example(spec, offset=False)}, or {spec.exclusion}"
                )
            targets = tuple(self._target(count, spec) for count in lanes or ())
            layout.placements[index] = Placement(levels[index], targets, checked)
        self._promote_unnamed_graphs()
        return layout

    def _find_edges(self) -> None:
        layout = self.layout
        candidates = [
            (spec.path != ("edge_index",), index, spec)
            for index, spec in layout.tensor_fields()
            if spec.form == "rows"
            and spec.name in E_KEYS
            and layout.override(spec).level in (None, "edge")
            and layout.store(spec.store).role in ("graph", "edge")
        ]
        for _, index, spec in sorted(candidates, key=lambda candidate: candidate[:2]):
            if spec.store not in layout.edges:
                layout.add_edges(spec.store, index)

    def _matches(self, lengths: Offsets, dimension: int | None) -> bool:
        if dimension is None:
            return False
        return lengths.first_difference(self.layout.dimensions[dimension].sizes(self.block)) is None

    def _level(self, index: int, spec: FieldSpec) -> int:
        level = self.layout.override(spec).level or self._infer(index, spec)
        if level == "own":
            return self._own_dimension(index, spec)
        if level == "graph":
            return self._graph_dimension(index, spec)
        dimension = (self.layout.nodes if level == "node" else self.layout.edges).get(spec.store)
        if dimension is None:
            raise ValueError(f"'{spec.label}' is given the level {level!r}, but has no {level}s")
        return dimension

    def _infer(self, index: int, spec: FieldSpec) -> str:
        layout, name, lengths = self.layout, spec.name, self.block.lengths(index)
        rows = _constant(lengths)
        if spec.form != "rows":
            return "graph" if rows == 1 else "own"
        if name in OWN_KEYS and (name != "edge_label" or self._has_label_edges(spec)):
            return "own"
        fitting = [
            level
            for level, fits in (
                ("node", self._matches(lengths, layout.nodes.get(spec.store))),
                ("edge", self._matches(lengths, layout.edges.get(spec.store))),
                ("graph", bool(rows)),
            )
            if fits
        ]
        if fitting == ["graph"] and "index" in name and prod(spec.type[1]) > 1:
            return "own"
        if len(fitting) < 2:
            return fitting[0] if fitting else "own"
        return self._by_convention(spec, fitting, rows)

    def _has_label_edges(self, spec: FieldSpec) -> bool:
        wanted = (spec.store, ("edge_label_index",))
        return any(other[:2] == wanted for other in self.layout.structure.fields)

    def _by_convention(self, spec: FieldSpec, fitting: list[str], rows: int | None) -> str:
        if level := level_by_name(spec.name, fitting, rows):
            return level
        # Graphs that are all of one size, such as point clouds: PyG goes by that size.
        by_size = len(fitting) == 2 and "graph" in fitting and (rows != 1 or spec.store is not None)
        if by_size or self.sizes_only:
            return fitting[0]
        raise ValueError(
            f"'{spec.label}' could be a field of the {' or of the '.join(fitting)} level: its "
            f"length fits each in all {self.block.size} graphs read. Say which, as in "
            f"{example(spec, level=fitting[1])}"
        )

    def _graph_dimension(self, index: int, spec: FieldSpec) -> int:
        lengths = self.block.lengths(index)
        rows = _constant(lengths)
        if rows is None:
            sizes = lengths.sizes()
            odd = int((sizes != sizes[0]).argmax())
            raise InvalidGraphError(
                f"graph {self.block.id(odd)}: '{spec.label}' has {sizes[odd]} rows, but {sizes[0]} "
                f"in graph {self.block.id(0)}. At the level 'graph' all must have as many; "
                f"otherwise pass {example(spec, level='own')}"
            )
        if rows == 1:
            return GRAPHS
        name = f"'{spec.label}' rows"
        return self.layout.add(Dimension(name, DimensionKind.Graphs, spec.store, index, rows))

    def _own_dimension(self, index: int, spec: FieldSpec) -> int:
        """Fields of equal lengths share a dimension, so that they are padded and trimmed alike."""
        lengths = self.block.lengths(index)
        by_chance = _constant(lengths) is not None
        for known, dimension in enumerate(self.layout.dimensions):
            if not dimension.keys or dimension.store != spec.store:
                continue
            related = spec.name.removesuffix("_index") == dimension.keys[0].removesuffix("_index")
            if (related or not by_chance) and self._matches(lengths, known):
                dimension.keys.append(spec.name)
                return known
        own = self.layout.add_own(index)
        self.layout.dimensions[own].keys.append(spec.name)
        return own

    def _target(self, count: CountKey, spec: FieldSpec) -> int:
        layout = self.layout
        if count[0] == "nodes":
            return layout.nodes[count[1]]
        if count in layout.matched_counts:
            return layout.matched_counts[count]
        ends = (spec.store[0], spec.store[2]) if isinstance(spec.store, tuple) else (spec.store,)
        likely = [layout.nodes.get(ends[count[3] % len(ends)]), *layout.nodes.values()]
        for dimension in [*likely, *range(len(layout.dimensions))]:
            if dimension is not None and self._matches(self.block.counts[count], dimension):
                layout.matched_counts[count] = dimension
                return dimension
        return layout.add_counter(count, spec)

    def _promote_unnamed_graphs(self) -> None:
        """In a pair such as `x_s` and `edge_index_s`, the budget's nodes and edges are those."""
        layout = self.layout
        for index, placement in layout.placements.items():
            spec = layout.structure.fields[index]
            if not spec.name.startswith("edge_index"):
                continue
            own = layout.dimensions[placement.level]
            if own.keys and spec.store not in layout.edges:
                own.kind = DimensionKind.Edges
            store = layout.store(spec.store)
            for target in (layout.dimensions[d] for d in placement.offset_by):
                if target.keys and (store.guessed or not store.counted):
                    target.kind = DimensionKind.Nodes
