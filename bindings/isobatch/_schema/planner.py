"""Plans a budget from the sizes of graphs, with the native planner."""

from collections.abc import Sequence
from math import ceil, prod
from typing import NamedTuple

from isobatch import _native
from isobatch._base.options import FixedSizeOptions
from isobatch._base.strategies import FixedSizeStrategy
from isobatch._columns.block import Block
from isobatch._columns.dtypes import carrier
from isobatch._native import DimensionKind
from isobatch._schema.layout import BUDGETED, Layout
from isobatch._schema.slots import checked_sizes, options_from, padded_to_max, stated_slots

_INDEX_BYTES = 8
WELL_MORE = 1.5
"""The excess of graphs in a batch that is warned of. Whole batches alone can cause a third more."""


def _bytes_per_row(layout: Layout) -> list[int]:
    """By dimension: its fields, its masks, and the batch vector of a store's nodes."""
    sizes = [0] * len(layout.dimensions)
    for index, placement in layout.placements.items():
        dtype, before, after = layout.structure.fields[index].type
        sizes[placement.level] += prod(before + after) * carrier(dtype).itemsize
    for index, dimension in enumerate(layout.dimensions):
        if dimension.kind in BUDGETED:
            sizes[index] += len(dimension.keys) or 1
        if index in layout.nodes.values():
            sizes[index] += _INDEX_BYTES
    return sizes


class Demand(NamedTuple):
    """One dimension that has a budget."""

    name: str
    kind: DimensionKind
    sizes: _native.Offsets
    spare: int
    row_bytes: int

    def native(self) -> _native.Demand:
        return _native.Demand(self.name, self.sizes, self.spare, self.row_bytes)


def demands_of(layouts: Sequence[Layout], blocks: Sequence[Block]) -> tuple[list[Demand], int, int]:
    """The demands, then the bytes that each graph slot takes, and each batch."""
    demands, per_graph, per_batch = [], 0, 0
    for part, (layout, block) in enumerate(zip(layouts, blocks, strict=True)):
        row_bytes = _bytes_per_row(layout)
        indexed = {d for placement in layout.placements.values() for d in placement.offset_by}
        per_batch += _INDEX_BYTES * len(layout.nodes)
        per_graph += _INDEX_BYTES * len(layout.nodes) + 1
        for index, dimension in enumerate(layout.dimensions):
            if dimension.kind not in BUDGETED:
                per_graph += row_bytes[index] * dimension.rows_per_graph
                continue
            is_nodes = dimension.kind == DimensionKind.Nodes
            spare = layout.spare_nodes if is_nodes else int(index in indexed)
            sizes = checked_sizes(dimension, block)
            demands.append(
                Demand(f"{part} {index}", dimension.kind, sizes, spare, row_bytes[index])
            )
    return demands, per_graph, per_batch


def planned_options(
    layouts: Sequence[Layout], blocks: Sequence[Block], planned: _native.Options
) -> FixedSizeOptions:
    slots = planned.slots
    return options_from(layouts, blocks, planned.num_graphs, lambda part, d: slots[f"{part} {d}"])


class Forcing(NamedTuple):
    """A graph that needs so much room that batches hold more graphs than were asked for."""

    graph: int
    size: int
    dimension: str
    average: float


class BudgetPlanner:
    """Plans options for some graphs.

    Dimensions that one option governs, such as the nodes of both graphs of a pair, get the largest
    of their budgets.
    """

    def __init__(
        self,
        layouts: Sequence[Layout],
        blocks: Sequence[Block],
        multiple_of: int = 1,
        max_bytes: int | None = None,
    ) -> None:
        self._layouts, self._blocks, self._multiple_of = layouts, blocks, multiple_of
        demands, per_graph, per_batch = demands_of(layouts, blocks)
        native = [demand.native() for demand in demands]
        self._request = _native.BudgetRequest(
            blocks[0].size, native, per_graph, per_batch, multiple_of, max_bytes
        )

    def for_average(self, graphs_per_batch: float) -> FixedSizeOptions:
        return planned_options(self._layouts, self._blocks, self._request.plan(graphs_per_batch))

    def within(self, graph_slots: int, strategy: FixedSizeStrategy) -> FixedSizeOptions:
        tight = strategy is FixedSizeStrategy.TightPack
        packing = _native.Packing.Tight if tight else _native.Packing.Stream
        return planned_options(
            self._layouts, self._blocks, self._request.plan_within(graph_slots, packing)
        )

    def forcing_graph(self, options: FixedSizeOptions, graphs_per_batch: float) -> Forcing | None:
        """The largest graph in the dimension that fills up first, if it decides that budget."""
        count = self._blocks[0].size
        loads = [
            (sizes.total / slots, slots, dimension.name, sizes)
            for layout, block in zip(self._layouts, self._blocks, strict=True)
            for dimension in layout.dimensions
            if dimension.kind in BUDGETED and (slots := stated_slots(options, dimension))
            for sizes in [dimension.sizes(block)]
        ]
        if not loads:
            return None
        batches, slots, name, sizes = max(loads, key=lambda load: load[0])
        average = count / ceil(max(batches, count / (options.num_graphs - 1)))
        forced = sizes.largest + self._layouts[0].spare_nodes - 1 + self._multiple_of
        if average <= WELL_MORE * graphs_per_batch or slots > forced:
            return None
        return Forcing(int(sizes.sizes().argmax()), sizes.largest, name, average)

    def batch_bytes(self, options: FixedSizeOptions) -> float:
        slots = {
            f"{part} {index}": stated_slots(options, dimension) or 0
            for part, layout in enumerate(self._layouts)
            for index, dimension in enumerate(layout.dimensions)
        }
        return self._request.batch_bytes(_native.Options(slots, options.num_graphs, 0, 0, 0))


def default_options(
    layouts: Sequence[Layout], blocks: Sequence[Block], num_graphs: int, strategy: FixedSizeStrategy
) -> FixedSizeOptions:
    """The budget of a loader that is given none."""
    if strategy is FixedSizeStrategy.PadToMax:
        return padded_to_max(layouts, blocks, num_graphs)
    return BudgetPlanner(layouts, blocks).within(num_graphs, strategy)
