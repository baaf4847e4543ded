"""Translates between `FixedSizeOptions` and the slots of a layout's dimensions."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from isobatch._base.options import FixedSizeOptions
from isobatch._columns.block import Block, StoreKey
from isobatch._native import DimensionKind, Offsets, Options
from isobatch._schema.layout import BUDGETED, Dimension, Layout

MAX_SLOTS = 2**31 - 1


def field_key(dimension: Dimension, name: str) -> Any:
    return name if dimension.store is None else (dimension.store, name)


def widths_of(layouts: Sequence[Layout], blocks: Sequence[Block]) -> dict[StoreKey, int]:
    """By node type, the nodes of the largest graph."""
    widths: dict[StoreKey, int] = {}
    for layout, block in zip(layouts, blocks, strict=True):
        for key in layout.node_types:
            widths[key] = max(widths.get(key, 0), block.counts["nodes", key].largest)
    return widths


def stated_widths(options: FixedSizeOptions, layouts: Sequence[Layout]) -> dict[StoreKey, int]:
    stated = options.max_graph_nodes
    types = [key for layout in layouts for key in layout.node_types]
    if stated is None:
        return {}
    return {key: typed_budget(stated, "max_graph_nodes", key) for key in types}


def native_options(
    options: FixedSizeOptions, slots: dict[str, int], in_pairs: bool = False
) -> Options:
    """`slots` are by the name of each dimension."""
    pad_values = options.node_pad_value, options.edge_pad_value, options.graph_pad_value
    return Options(slots, options.num_graphs, *pad_values, in_pairs)


def options_from(
    layouts: Sequence[Layout],
    blocks: Sequence[Block],
    num_graphs: int,
    slots_of: Callable[[int, int], int],
) -> FixedSizeOptions:
    """Options that give dimension d of layout i at least `slots_of(i, d)` slots."""
    typed: dict[DimensionKind, dict[Any, int]] = {kind: {} for kind in BUDGETED}
    for part, layout in enumerate(layouts):
        for index, dimension in enumerate(layout.dimensions):
            if dimension.kind not in BUDGETED:
                continue
            own = dimension.kind == DimensionKind.Own
            for key in (
                [field_key(dimension, k) for k in dimension.keys] if own else [dimension.store]
            ):
                budgets = typed[dimension.kind]
                budgets[key] = max(budgets.get(key, 0), slots_of(part, index))
    nodes, edges, fields = (typed[kind] for kind in BUDGETED)
    widths: dict[Any, int] = widths_of(layouts, blocks)
    if None not in nodes and any(layout.structure.is_hetero for layout in layouts):
        return FixedSizeOptions(
            nodes, edges, num_graphs, field_budgets=fields, max_graph_nodes=widths or None
        )
    largest = max(nodes.values(), default=1), max(edges.values(), default=1)
    return FixedSizeOptions(
        *largest,
        num_graphs,
        field_budgets=fields,
        max_graph_nodes=max(widths.values(), default=None),
    )


def checked_sizes(dimension: Dimension, block: Block) -> Offsets:
    """Raises for a graph that no budget could hold."""
    sizes = dimension.sizes(block)
    if sizes.total >= MAX_SLOTS and sizes.largest >= MAX_SLOTS:
        raise ValueError(
            f"graph {block.id(int(sizes.sizes().argmax()))} has {sizes.largest} {dimension.name}, "
            f"but the limit of a fixed-size batch is {MAX_SLOTS}. Correct that if it is wrong, or "
            "leave the graph out"
        )
    return sizes


def padded_to_max(
    layouts: Sequence[Layout], blocks: Sequence[Block], num_graphs: int
) -> FixedSizeOptions:
    def slots_of(part: int, dimension: int) -> int:
        layout, own = layouts[part], layouts[part].dimensions[dimension]
        spare = layout.spare_nodes if own.kind == DimensionKind.Nodes else 1
        return checked_sizes(own, blocks[part]).largest * (num_graphs - 1) + spare

    return options_from(layouts, blocks, num_graphs, slots_of)


def typed_budget(budget: int | Mapping[Any, int], argument: str, store: StoreKey) -> int:
    if not isinstance(budget, Mapping):
        return budget
    if store is None:
        raise ValueError(f"{argument} is given by type, but the graphs are homogeneous")
    if store not in budget:
        raise ValueError(
            f"{argument} has no budget for the type {store!r}, only for {list(budget)}"
        )
    return budget[store]


def stated_slots(options: FixedSizeOptions, dimension: Dimension) -> int | None:
    stated = {
        options.field_budgets[key]
        for name in dimension.keys
        for key in [
            (dimension.store, name) if (dimension.store, name) in options.field_budgets else name
        ]
        if key in options.field_budgets
    }
    if len(stated) > 1:
        raise ValueError(
            f"{dimension.keys} have equal lengths in every graph, so they share one budget, but "
            f"field_budgets gives them {sorted(stated)}"
        )
    if stated:
        return stated.pop()
    if dimension.kind == DimensionKind.Nodes:
        return typed_budget(options.num_nodes, "num_nodes", dimension.store)
    if dimension.kind == DimensionKind.Edges:
        return typed_budget(options.num_edges, "num_edges", dimension.store)
    return None


def all_field_budgets(
    options: FixedSizeOptions, layouts: Sequence[Layout], blocks: Sequence[Block], complete: bool
) -> dict[Any, int]:
    """Those of the options, and one for each own-length field that they leave out."""
    budgets = dict(options.field_budgets)
    for layout, block in zip(layouts, blocks, strict=True):
        for dimension in layout.dimensions:
            if dimension.kind == DimensionKind.Own and stated_slots(options, dimension) is None:
                slots = _derived_slots(options, layout, block, dimension, complete)
                for key in (field_key(dimension, name) for name in dimension.keys):
                    budgets[key] = max(slots, budgets.get(key, 0))
    return budgets


def _derived_slots(
    options: FixedSizeOptions, layout: Layout, block: Block, dimension: Dimension, complete: bool
) -> int:
    """A budget for an own-length field that no batch within the other budgets exceeds.

    Unless the block is the `complete` dataset, it is the more generous of two estimates.
    """
    lengths = dimension.sizes(block).sizes()
    bounds = [int(lengths.max(initial=0)) * (options.num_graphs - 1)]
    for other in (layout.nodes.get(dimension.store), layout.edges.get(dimension.store)):
        if other is None:
            continue
        sizes = layout.dimensions[other].sizes(block).sizes()
        slots = stated_slots(options, layout.dimensions[other])
        if slots is not None and sizes.any() and not lengths[sizes == 0].any():
            bounds.append(math.ceil((lengths[sizes > 0] / sizes[sizes > 0]).max() * slots))
            if not complete:
                break
    return (min(bounds) if complete else max(bounds)) + 1
