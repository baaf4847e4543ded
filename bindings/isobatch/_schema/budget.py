"""Options applied to a schema: all that padding needs besides a kind of array."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from isobatch import _native
from isobatch._base.checks import Fill
from isobatch._base.options import FixedSizeOptions, own_options
from isobatch._base.stats import StatsRecorder
from isobatch._base.strategies import FixedSizeStrategy, OverSizeStrategy
from isobatch._base.warnings import WarnOnce
from isobatch._columns.block import Block, FieldSpec, StoreKey
from isobatch._native import Collated, DimensionKind, Offsets
from isobatch._schema import slots
from isobatch._schema.fills import fill_of, pad_value_of
from isobatch._schema.geometry import check_positions, geometric_fill
from isobatch._schema.layout import BUDGETED, Dimension, Layout, native_schema
from isobatch._schema.levels import padded_layout
from isobatch._schema.planner import default_options
from isobatch._schema.settings import Settings

# Five layers that each sum over more loops than this overflow float16.
_SAFE_16_BIT_DEGREE = 8

EncodeFill = Callable[[Fill, FieldSpec], Fill]
"""Turns a fill into the bits that native code must write, for a dtype that it lacks."""


@dataclass(frozen=True, slots=True)
class PaddingRules:
    """A loader's arguments about padding, besides the options."""

    over_size: OverSizeStrategy
    add_masks: bool
    allow_exact_fit: bool = False
    encode_fill: EncodeFill | None = None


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
    """What a native collator needs for one part of the items, such as one graph of a pair."""

    layout: Layout
    schema: _native.Schema
    padding: _native.Padding


class Budget:
    """The slots of every dimension, and the fill of every field."""

    def __init__(
        self,
        layouts: Sequence[Layout],
        options: FixedSizeOptions,
        rules: PaddingRules,
        warnings: WarnOnce,
        widths: dict[StoreKey, int],
    ) -> None:
        self.options, self.rules, self._warnings = options, rules, warnings
        self.widths = widths
        """By node type, the nodes of the largest graph; empty if that is unknown."""
        self.limits: list[Limit] = []
        self.parts: list[Part] = []
        self._over_size = _native.OverSize(rules.over_size.value)
        for part, layout in enumerate(layouts):
            self._add_part(layout, f" in part {part}" if len(layouts) > 1 else "")
        self._slots = {**{x.name: x.slots for x in self.limits}, "graphs": options.num_graphs}
        dtypes = {spec.type[0] for layout in layouts for spec in layout.structure.fields}
        self._is_16_bit = not dtypes.isdisjoint(("float16", "bfloat16"))

    @classmethod
    def of_capacities(cls, capacities: Sequence[int], max_graphs: int) -> "Budget":
        """For bare sizes, which have no layout and no padding."""
        options, rules = (
            FixedSizeOptions(1, 0, max_graphs + 1),
            PaddingRules(OverSizeStrategy.Error, False),
        )
        budget = cls([], options, rules, WarnOnce(), {})
        for index, capacity in enumerate(capacities):
            dimension = Dimension(f"column {index}", DimensionKind.Own, None, None)
            budget.limits.append(Limit(dimension.name, 0, index, dimension, capacity, capacity))
        budget._slots = {**{x.name: x.slots for x in budget.limits}, "graphs": max_graphs}
        return budget

    def _add_part(self, layout: Layout, suffix: str) -> None:
        budgeted = [(i, d) for i, d in enumerate(layout.dimensions) if d.kind in BUDGETED]
        counts = {d.name: slots.stated_slots(self.options, d) or 0 for _, d in budgeted}
        native = slots.native_options(self.options, counts, layout.edge_length is not None)
        if layout.edge_length is not None:
            check_positions(layout)
        fills = {index: self._fill(layout, index, spec) for index, spec in layout.tensor_fields()}
        schema = native_schema(layout, fills)
        capacities = native.capacities(schema)
        self.limits += [
            Limit(d.name + suffix, len(self.parts), index, d, counts[d.name], capacities[index])
            for index, d in budgeted
        ]
        padding = _native.Padding(native, self._over_size, self.rules.allow_exact_fit)
        self.parts.append(Part(layout, schema, padding))

    def _fill(self, layout: Layout, index: int, spec: FieldSpec) -> Fill | None:
        fill = fill_of(layout, index, spec, self.options, self._warnings)
        if fill is None and layout.edge_length is not None:
            fill = geometric_fill(layout, index, spec, layout.edge_length)
        placement = layout.placements[index]
        if spec.special is None or placement.offset_by or self.rules.encode_fill is None:
            return fill
        default = pad_value_of(self.options, layout.dimensions[placement.level].kind)
        return self.rules.encode_fill(default if fill is None else fill, spec)

    def sizes(self, blocks: Sequence[Block]) -> list[Offsets]:
        return [limit.dimension.sizes(blocks[limit.part]) for limit in self.limits]

    def problem(
        self, sizes: Sequence[Offsets], count: int, ids: Sequence[int] = (), *, skip: bool = False
    ) -> _native.PackingProblem:
        constraints = [
            _native.Constraint(x.name, x.dimension.kind, size, x.capacity, x.slots - x.capacity)
            for x, size in zip(self.limits, sizes, strict=True)
        ]
        over_size = _native.OverSize.Skip if skip else self._over_size
        return _native.PackingProblem(
            count, constraints, self.options.num_graphs - 1, over_size, ids
        )

    def record(
        self, recorder: StatsRecorder, totals: Sequence[int], num_graphs: int, num_batches: int
    ) -> None:
        """`totals` are the real rows of those batches, for each limit."""
        real = {limit.name: total for limit, total in zip(self.limits, totals, strict=True)}
        recorder.add_batches(num_batches, {**real, "graphs": num_graphs}, self._slots)

    def record_masked(self, recorder: StatsRecorder, num_batches: int) -> None:
        recorder.add_batches(num_batches, {}, self._slots)

    def observe(self, collated: Collated, recorder: StatsRecorder, part: int = 0) -> None:
        """Counts what the collator trimmed, and warns of padding that 16-bit floats cannot bear."""
        if collated.trimmed_graphs:
            lost = {x.name: collated.trimmed_rows[x.index] for x in self.limits if x.part == part}
            recorder.add_trimmed(collated.trimmed_graphs, lost)
        if self._is_16_bit:
            warn_of_hubs(collated.padding_degree, self._warnings)


def warn_of_hubs(degree: int, warnings: WarnOnce) -> None:
    """Warns of a padding node whose sums could overflow a batch's 16-bit floats."""
    if degree > _SAFE_16_BIT_DEGREE:
        warnings.warn(
            "16-bit",
            f"{degree} padding edges meet at one padding node, and sums over them can overflow "
            "this batch's 16-bit floats. Raise num_nodes or lower num_edges, so that a batch "
            f"has a spare node for every {_SAFE_16_BIT_DEGREE} spare edges",
        )


class BudgetSetup:
    """Takes a loader from its arguments and some graphs to a budget: `infer`, then `resolve`."""

    def __init__(
        self,
        options: FixedSizeOptions | None,
        rules: PaddingRules,
        settings: Settings,
        num_graphs: int = 2,
        strategy: FixedSizeStrategy = FixedSizeStrategy.PadToMax,
    ) -> None:
        """The last two serve to derive options that are not given."""
        self._options = None if options is None else own_options(options)
        self.rules, self.settings = rules, settings
        self._num_graphs, self._strategy = num_graphs, strategy

    @property
    def has_options(self) -> bool:
        return self._options is not None

    @property
    def options(self) -> FixedSizeOptions:
        """As given or derived, with the budgets of own-length fields once those are known."""
        if self._options is None:
            raise ValueError("the dataset is empty, so it has no sizes to derive a budget from")
        return self._options

    def infer(self, blocks: Sequence[Block]) -> list[Layout]:
        return [
            padded_layout(block, self.settings.fields, self.settings.edge_length)
            for block in blocks
        ]

    def resolve(
        self,
        layouts: Sequence[Layout],
        basis: Sequence[Block],
        shown: Sequence[Block],
        *,
        complete: bool,
    ) -> Budget:
        """The layouts are those of `basis`, which is the whole dataset if it is `complete`.

        Missing options are derived from `shown`, the graphs that the loader will give.
        """
        if self._options is None and shown[0].size:
            self._options = default_options(layouts, shown, self._num_graphs, self._strategy)
        given = self.options
        self._check_field_budgets(layouts, given)
        self._options = copy.copy(given)
        self._options._type_counts = max(len(layouts[0].nodes), 1), max(len(layouts[0].edges), 1)
        self._options.field_budgets = slots.all_field_budgets(given, layouts, basis, complete)
        widths = slots.widths_of(layouts, basis) if complete else {}
        widths |= slots.stated_widths(given, layouts)
        budget = Budget(layouts, self._options, self.rules, self.settings.warnings, widths)
        self.settings.report(layouts, basis, given)
        return budget

    def _check_field_budgets(self, layouts: Sequence[Layout], options: FixedSizeOptions) -> None:
        own = [(d.store, key) for layout in layouts for d in layout.dimensions for key in d.keys]
        known = {spec.name for layout in layouts for spec in layout.structure.fields}
        for key in options.field_budgets:
            name = key[-1] if isinstance(key, tuple) else key
            if name in known and key not in own and all(key != other for _, other in own):
                self.settings.warnings.warn(
                    f"field_budgets {key}",
                    f"field_budgets names {key!r}, which has no length of its own in these graphs. "
                    f'To give it one, pass fields={{{key!r}: Field(level="own")}}',
                )
