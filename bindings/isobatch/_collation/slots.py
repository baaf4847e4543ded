"""A budget applied to layouts: all that padding needs besides a kind of array. No PyTorch."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from isobatch import _native
from isobatch._base.checks import Fill
from isobatch._base.options import FixedSizeOptions
from isobatch._base.stats import Tally
from isobatch._base.strategies import OverSizeStrategy
from isobatch._base.warnings import Notices
from isobatch._collation import budgets
from isobatch._collation.fills import fill_of
from isobatch._collation.layout import BUDGETED, Dimension, Layout, native_schema
from isobatch._collation.settings import Settings
from isobatch._native import DimensionKind
from isobatch._reading.block import Block, FieldSpec

# Five layers that each sum over more loops than this overflow float16.
_SAFE_16_BIT_DEGREE = 8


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


class Part(NamedTuple):
    """What a native collator needs for one part of the items."""

    schema: _native.Schema
    padding: _native.Padding


class Slots:
    def __init__(
        self,
        blocks: Sequence[Block],
        layouts: Sequence[Layout],
        options: FixedSizeOptions,
        rules: PaddingRules,
        settings: Settings,
        *,
        complete: bool,
        names_parts: bool = False,
    ) -> None:
        """`complete` says that `blocks` have the sizes of the whole dataset."""
        self.options = options
        """As given, or a copy with the own-length budgets that were left out."""
        self.rules = rules
        self.limits: list[Limit] = []
        self.parts: list[Part] = []
        self._notices = settings.notices
        self._over_size = _native.OverSize(rules.over_size.value)
        self._check_field_budgets(layouts)
        for layout, block in zip(layouts, blocks, strict=True):
            self._derive_missing_budgets(layout, block, options, complete)
        for part, layout in enumerate(layouts):
            self._add_part(layout, f" in part {part}" if names_parts else "")
        self.slots = {**{x.name: x.slots for x in self.limits}, "graphs": options.num_graphs}
        dtypes = {spec.type[0] for layout in layouts for spec in layout.structure.fields}
        self._is_16_bit = not dtypes.isdisjoint(("float16", "bfloat16"))
        settings.report(layouts, blocks, options)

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

    def _add_part(self, layout: Layout, suffix: str) -> None:
        options = self.options
        budgeted = [(i, d) for i, d in enumerate(layout.dimensions) if d.kind in BUDGETED]
        slots = {d.name: budgets.stated_slots(options, d) or 0 for _, d in budgeted}
        pad_values = options.node_pad_value, options.edge_pad_value, options.graph_pad_value
        native = _native.Options(slots, options.num_graphs, *pad_values)
        fills = {index: self._fill(layout, index, spec) for index, spec in layout.tensor_fields()}
        schema = native_schema(layout, fills)
        capacities = native.capacities(schema)
        self.limits += [
            Limit(d.name + suffix, len(self.parts), index, d, slots[d.name], capacities[index])
            for index, d in budgeted
        ]
        padding = _native.Padding(native, self._over_size, self.rules.allow_exact_fit)
        self.parts.append(Part(schema, padding))

    def _fill(self, layout: Layout, index: int, spec: FieldSpec) -> Fill | None:
        return fill_of(layout, index, spec, self.options, self._notices)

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

    def observe(self, collated: tuple[Any, ...], tally: Tally, part: int = 0) -> None:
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
