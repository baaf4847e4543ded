"""Collation into batches of one shape."""

import copy
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from isobatch import _arguments, _native
from isobatch._collation import budgets
from isobatch._collation.assembler import PaddingStyle
from isobatch._collation.engine import Collated, Engine
from isobatch._collation.layout import BUDGETED, Dimension, Layout
from isobatch._collation.settings import Settings
from isobatch._native import DimensionKind
from isobatch._notices import Notices
from isobatch._options import FixedSizeOptions
from isobatch._reading.block import Block, FieldSpec, Indices
from isobatch._reading.chunk import GRAPH, Chunk, rebuild
from isobatch._reading.conform import align
from isobatch._reading.tensors import carrier_value
from isobatch._stats import Tally
from isobatch._strategies import OverSizeStrategy

# Five layers that each sum over more loops than this overflow float16.
_SAFE_16_BIT_DEGREE = 8
_NO_GRAPHS = np.empty(0, dtype=np.int64)


@dataclass(frozen=True, slots=True)
class PaddingRules:
    over_size: OverSizeStrategy
    add_masks: bool
    allow_exact_fit: bool = False


@dataclass(frozen=True, slots=True)
class Limit:
    """The budget of one dimension of one part of the items."""

    name: str
    part: int
    index: int
    dimension: Dimension
    slots: int
    capacity: int


class Padder:
    """Pads chunks of items under one schema, with an engine for each part of an item."""

    def __init__(
        self,
        sample: Chunk,
        layouts: Sequence[Layout],
        options: FixedSizeOptions,
        rules: PaddingRules,
        settings: Settings,
        *,
        complete: bool,
    ) -> None:
        """`complete` says that `sample` has the sizes of the whole dataset."""
        self.options = options
        """As given, or a copy with the own-length budgets that were left out."""
        self.rules = rules
        self.engines: list[Engine] = []
        self.limits: list[Limit] = []
        self._tree = sample.tree
        self._notices = settings.notices
        self._over_size = _native.OverSize(rules.over_size.value)
        self._check_field_budgets(layouts)
        for layout, block in zip(layouts, sample.blocks, strict=True):
            self._derive_missing_budgets(layout, block, options, complete)
        for layout, block in zip(layouts, sample.blocks, strict=True):
            self._add_engine(layout, block, settings)
        self.slots = {**{x.name: x.slots for x in self.limits}, "graphs": options.num_graphs}
        dtypes = {spec.type[0] for layout in layouts for spec in layout.structure.fields}
        self._is_16_bit = not dtypes.isdisjoint(("float16", "bfloat16"))
        settings.report(layouts)

    def _check_field_budgets(self, layouts: Sequence[Layout]) -> None:
        own = [(d.store, key) for layout in layouts for d in layout.dimensions for key in d.keys]
        known = {spec.name for layout in layouts for spec in layout.structure.fields}
        for key in self.options.field_budgets:
            name = key[-1] if isinstance(key, tuple) else key
            if name in known and key not in own and all(key != other for _, other in own):
                self._notices.give(
                    f"field_budgets {key}",
                    f"field_budgets names {key!r}, which has no length of its own in these graphs. "
                    f'To give it one, pass fields={{{key!r}: Field(level="own")}}',
                )

    def _derive_missing_budgets(
        self, layout: Layout, block: Block, given: FixedSizeOptions, complete: bool
    ) -> None:
        for dimension in layout.dimensions:
            if (
                dimension.kind != DimensionKind.Own
                or budgets.stated_slots(given, dimension) is not None
            ):
                continue
            if self.options is given:
                self.options = copy.copy(given)
                self.options.field_budgets = dict(given.field_budgets)
            slots = budgets.derived_slots(given, layout, block, dimension, complete)
            for name in dimension.keys:
                key = budgets.field_key(dimension, name)
                self.options.field_budgets[key] = max(slots, self.options.field_budgets.get(key, 0))

    def _add_engine(self, layout: Layout, block: Block, settings: Settings) -> None:
        options, part = self.options, len(self.engines)
        budgeted = [(i, d) for i, d in enumerate(layout.dimensions) if d.kind in BUDGETED]
        slots = {d.name: budgets.stated_slots(options, d) or 0 for _, d in budgeted}
        pad_values = options.node_pad_value, options.edge_pad_value, options.graph_pad_value
        native = _native.Options(slots, options.num_graphs, *pad_values)
        samples = {i: v[0] for i, v in enumerate(block.values) if isinstance(v, list)}
        style = PaddingStyle(
            options.num_graphs, self.rules.add_masks, options.pad_graph_defaults, samples
        )
        padding = _native.Padding(native, self._over_size, self.rules.allow_exact_fit)
        fills = {
            index: fill
            for index, spec in layout.tensor_fields()
            if (fill := self._fill(layout, index, spec)) is not None
        }
        engine = Engine(layout, settings, (padding, style), fills)
        self.engines.append(engine)
        capacities = native.capacities(engine.schema)
        suffix = "" if self._tree == GRAPH else f" in part {part}"
        self.limits += [
            Limit(d.name + suffix, part, index, d, slots[d.name], capacities[index])
            for index, d in budgeted
        ]

    def _fill(self, layout: Layout, index: int, spec: FieldSpec) -> float | None:
        options, placement = self.options, layout.placements[index]
        kind = layout.dimensions[placement.level].kind
        fill = layout.override(spec).fill
        default = options.pad_graph_defaults.get(spec.name)
        if fill is None and kind == DimensionKind.Graphs and isinstance(default, numbers.Real):
            fill = _arguments.pad_value(spec.name, default)
        if spec.special is None or placement.offset_by:
            return fill
        by_level = {
            DimensionKind.Nodes: options.node_pad_value,
            DimensionKind.Edges: options.edge_pad_value,
            DimensionKind.Graphs: options.graph_pad_value,
        }
        return carrier_value(
            by_level.get(kind, 0) if fill is None else fill, spec.special, spec.label
        )

    def has_layouts(self, tree: Any, layouts: Sequence[Layout]) -> bool:
        return tree == self._tree and [engine.layout for engine in self.engines] == list(layouts)

    def conform(self, chunk: Chunk, *, hollow: bool = False) -> Chunk:
        chunk.require_tree(self._tree)
        pairs = zip(chunk.blocks, self.engines, strict=True)
        return Chunk(chunk.tree, [align(b, e.layout.structure, hollow=hollow) for b, e in pairs])

    def sizes(self, chunk: Chunk) -> list[_native.Offsets]:
        return [limit.dimension.sizes(chunk.blocks[limit.part]) for limit in self.limits]

    def problem(
        self,
        sizes: Sequence[_native.Offsets],
        count: int,
        ids: Sequence[int] = (),
        *,
        skip: bool = False,
    ) -> _native.PackingProblem:
        constraints = [
            _native.Constraint(x.name, x.dimension.kind, size, x.capacity, x.slots - x.capacity)
            for x, size in zip(self.limits, sizes, strict=True)
        ]
        over_size = _native.OverSize.Skip if skip else self._over_size
        return _native.PackingProblem(
            count, constraints, self.options.num_graphs - 1, over_size, ids
        )

    def tables(self, chunk: Chunk) -> list[_native.Table]:
        return [e.table(block) for e, block in zip(self.engines, chunk.blocks, strict=True)]

    def fits(self, tables: Sequence[_native.Table], items: Indices) -> bool:
        return all(
            e.collator.fits(table, items) for e, table in zip(self.engines, tables, strict=True)
        )

    def collate(
        self, chunk: Chunk, tables: Sequence[_native.Table], items: Indices, tally: Tally
    ) -> Any:
        batches = []
        for part, engine in enumerate(self.engines):
            collated = engine.run(tables[part], items)
            self.observe(collated, tally, part)
            batches.append(engine.finish(collated, chunk.blocks[part], items))
        return batches[0] if self._tree == GRAPH else rebuild(self._tree, iter(batches))

    def empty_batch(self, tally: Tally) -> Any:
        blocks = [Block.without_graphs(engine.layout.structure) for engine in self.engines]
        chunk = Chunk(self._tree, blocks)
        return self.collate(chunk, self.tables(chunk), _NO_GRAPHS, tally)

    def observe(self, collated: Collated, tally: Tally, part: int = 0) -> None:
        """Counts what the collator trimmed, and warns of padding that 16-bit floats cannot bear."""
        _, _, degree, trimmed = collated
        if trimmed is not None:
            lost = {x.name: trimmed[1][x.index] for x in self.limits if x.part == part}
            tally.add_trimmed(trimmed[0], lost)
        if self._is_16_bit:
            warn_of_hubs(degree, self._notices)


def warn_of_hubs(degree: int, notices: Notices) -> None:
    """For a batch with 16-bit floats."""
    if degree > _SAFE_16_BIT_DEGREE:
        notices.give(
            "16-bit",
            f"{degree} padding edges meet at one padding node, and sums over them can overflow "
            "this batch's 16-bit floats. Raise num_nodes or lower num_edges, so that a batch "
            f"has a spare node for every {_SAFE_16_BIT_DEGREE} spare edges",
        )
