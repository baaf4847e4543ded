"""Budgets measured on a dataset. A table is measured without PyTorch."""

from collections.abc import Iterable, Mapping, Sequence, Sized, ValuesView
from typing import TYPE_CHECKING, Any

from isobatch._base import checks
from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions
from isobatch._base.warnings import warn
from isobatch._columns import conform
from isobatch._columns.block import Block
from isobatch._native import UnsupportedError
from isobatch._schema.layout import Layout
from isobatch._schema.levels import padded_layout
from isobatch._schema.planner import BudgetPlanner, Forcing
from isobatch._schema.settings import Settings, keys_of
from isobatch._schema.slots import padded_to_max
from isobatch._tables.table import GraphTable
from isobatch._transforms.steps import steps_of
from isobatch._transforms.transformed import Transformed

if TYPE_CHECKING:
    from isobatch._reading.chunk import Chunk


def measure_items(
    datasets: Sequence[Any], settings: Settings, limit: int | None = None, show: bool | None = None
) -> tuple["Chunk", list[Layout]]:
    """The sizes of all graphs, and layouts that are good for nothing but naming them."""
    from isobatch._reading.chunk import Chunk
    from isobatch._reading.randomness import isolated_randomness
    from isobatch._reading.transformed import planned_sizes

    with isolated_randomness():
        found = [planned_sizes(dataset, settings.exclude, limit, show) for dataset in datasets]
    parts = [measured for measured in found if measured is not None]
    if not parts:
        raise ValueError("the dataset is empty, so it has no sizes to go by")
    measured = Chunk.join(parts, sizes_only=True)
    layouts = [
        padded_layout(block, settings.fields, settings.edge_length, sizes_only=True)
        for block in measured.blocks
    ]
    return measured, layouts


def _table_sizes(
    datasets: Sequence[Any], exclude: frozenset[str], limit: int | None
) -> list[Block]:
    """Empty unless all are tables that can be measured without PyTorch."""

    def measure(table: GraphTable) -> Block:
        if table.transform is None:
            return table._block.without(exclude)
        return Transformed(table._block, steps_of(table.transform), exclude, exact=True).block

    if not all(type(dataset) is GraphTable and len(dataset) for dataset in datasets):
        return []
    try:
        return [measure(table[:limit]).sizes_only() for table in datasets]
    except UnsupportedError:
        return []


def _measure(
    datasets: Sequence[Any], settings: Settings, limit: int | None = None, show: bool | None = None
) -> tuple[list[Block], list[Layout]]:
    if parts := _table_sizes(datasets, settings.exclude, limit):
        blocks = [conform.join(parts, sizes_only=True)]
        layouts = [padded_layout(blocks[0], settings.fields, settings.edge_length, sizes_only=True)]
    else:
        measured, layouts = measure_items(datasets, settings, limit, show)
        blocks = measured.blocks
    settings.report_unknown(keys_of(layouts), frozenset().union(*(b.left_out for b in blocks)))
    return blocks, layouts


def _datasets_in(given: Any) -> Sequence[Any]:
    """Short tuples or lists of one length are items, such as pairs of graphs, and not datasets."""
    parts = list(given.values()) if isinstance(given, Mapping) else given
    parts = list(parts) if isinstance(parts, ValuesView) else parts
    if not isinstance(parts, list | tuple) or not parts:
        return [given]
    if all(isinstance(part, GraphTable) for part in parts):
        return parts
    from torch.utils.data import Dataset

    if not all(isinstance(part, list | tuple | Dataset | GraphTable) for part in parts):
        return [given]
    first = parts[0]
    if not isinstance(first, list | tuple):
        return parts
    alike = all(type(part) is type(first) and len(part) == len(first) for part in parts)
    longest_item = 16 if isinstance(first, tuple) else min(4, len(parts) - 1)
    return [given] if alike and len(first) <= longest_item else parts


def _warn_if_forced(forcing: Forcing | None, datasets: Sequence[Any], target: float) -> None:
    if forcing is None:
        return
    graph, where = forcing.graph, ""
    for number, dataset in enumerate(datasets if len(datasets) > 1 else ()):
        if not isinstance(dataset, Sized) or graph < len(dataset):
            where = f" of dataset {number}"
            break
        graph -= len(dataset)
    warn(
        f"batches will hold about {forcing.average:.1f} graphs, not {target:g}: graph {graph}"
        f"{where} has {forcing.size} {forcing.dimension}, and every batch has room for it. For "
        "smaller batches, plan without the largest graphs, and load with OverSizeStrategy.Skip"
    )


def plan_options(
    dataset: Any,
    graphs_per_batch: float,
    multiple_of: int,
    max_bytes: int | None,
    fields: Fields | None,
    exclude_keys: Iterable[str] | None,
    edge_length: float | None,
) -> FixedSizeOptions:
    target = checks.graphs_per_batch(graphs_per_batch)
    multiple_of = checks.count("multiple_of", multiple_of, 1)
    limit = None if max_bytes is None else checks.count("max_bytes", max_bytes, 1)
    datasets = _datasets_in(dataset)
    blocks, layouts = _measure(datasets, Settings.of(None, exclude_keys, fields, edge_length))
    allowance = limit
    while True:
        planner = BudgetPlanner(layouts, blocks, multiple_of, allowance)
        options = planner.for_average(target)
        size = planner.batch_bytes(options)
        if allowance is None or limit is None or size <= limit:
            _warn_if_forced(planner.forcing_graph(options, target), datasets, target)
            return options
        # Dimensions that share an option have grown to the largest of them.
        allowance = int(allowance * limit / size)


def measure_dataset(
    dataset: Any,
    batch_size: int,
    sample_limit: int | None,
    show: bool | None,
    fields: Fields | None,
    exclude_keys: Iterable[str] | None,
    edge_length: float | None,
) -> FixedSizeOptions:
    num_graphs = checks.graph_budget("batch_size", batch_size)
    limit = None if sample_limit is None else checks.count("sample_limit", sample_limit, 1)
    blocks, layouts = _measure(
        [dataset], Settings.of(None, exclude_keys, fields, edge_length), limit, show
    )
    return padded_to_max(layouts, blocks, num_graphs)
