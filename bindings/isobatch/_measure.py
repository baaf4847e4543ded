"""Budgets measured on a dataset or a loader. A table is measured without PyTorch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized, ValuesView
from itertools import islice
from typing import TYPE_CHECKING, Any

from isobatch._base import checks
from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions
from isobatch._base.warnings import progress, warn
from isobatch._collation.budgets import padded_to_max
from isobatch._collation.layout import Layout
from isobatch._collation.levels import padded_layout
from isobatch._collation.planning import Forcing, Planner
from isobatch._collation.settings import Settings, keys_of
from isobatch._reading import conform
from isobatch._reading.block import Block
from isobatch._table import GraphTable

if TYPE_CHECKING:
    from isobatch._reading.chunk import Chunk


def survey(
    datasets: Sequence[Any], settings: Settings, limit: int | None = None, show: bool | None = None
) -> tuple["Chunk", list[Layout]]:
    """The sizes of all graphs, and layouts that are good for nothing but naming them."""
    from isobatch._epochs.randomness import isolated_randomness
    from isobatch._reading.chunk import Chunk
    from isobatch._reading.scan import read_sizes

    with isolated_randomness():
        found = [read_sizes(dataset, settings.exclude, limit, show) for dataset in datasets]
    outlines = [outline for outline in found if outline is not None]
    if not outlines:
        raise ValueError("the dataset is empty, so it has no sizes to go by")
    outline = Chunk.join(outlines, hollow=True)
    layouts = [padded_layout(block, settings.fields, sizes_only=True) for block in outline.blocks]
    return outline, layouts


def _measure(
    datasets: Sequence[Any], settings: Settings, limit: int | None = None, show: bool | None = None
) -> tuple[list[Block], list[Layout]]:
    if all(type(dataset) is GraphTable and len(dataset) for dataset in datasets):
        parts = [table[:limit]._block.without(settings.exclude).hollow() for table in datasets]
        blocks = [conform.join(parts, hollow=True)]
        layouts = [padded_layout(blocks[0], settings.fields, sizes_only=True)]
    else:
        outline, layouts = survey(datasets, settings, limit, show)
        blocks = outline.blocks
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
) -> FixedSizeOptions:
    target = checks.graphs_per_batch(graphs_per_batch)
    multiple_of = checks.count("multiple_of", multiple_of, 1)
    limit = None if max_bytes is None else checks.count("max_bytes", max_bytes, 1)
    datasets = _datasets_in(dataset)
    blocks, layouts = _measure(datasets, Settings.of(None, exclude_keys, fields))
    allowance = limit
    while True:
        planner = Planner(layouts, blocks, multiple_of, allowance)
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
) -> FixedSizeOptions:
    num_graphs = checks.graph_budget("batch_size", batch_size)
    limit = None if sample_limit is None else checks.count("sample_limit", sample_limit, 1)
    blocks, layouts = _measure([dataset], Settings.of(None, exclude_keys, fields), limit, show)
    return padded_to_max(layouts, blocks, num_graphs)


def _repeated(loader: Iterable[Any]) -> Iterator[Any]:
    """Ends when a pass is empty, as that of a used-up iterator is."""
    found = True
    while found:
        found = False
        for batch in loader:
            found = True
            yield batch


def _graphs_in(batch: Any) -> Iterator[Any]:
    from torch_geometric.data.data import BaseData

    if isinstance(batch, BaseData):
        yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _graphs_in(part)


def _count_graphs(batch: Any) -> int:
    """A disjoint sample is a plain `Data` with a `batch` vector."""
    from torch_geometric.data import Batch

    if isinstance(batch, Batch) and "_num_graphs" in vars(batch.stores[0]):
        return int(batch.num_graphs)
    vectors = [store["batch"] for store in batch.node_stores if "batch" in store]
    return max((int(vector.max()) + 1 for vector in vectors if len(vector)), default=1)


def _as_batches(loader: Any, item: Any) -> Iterator[Any]:
    from torch_geometric.data import Batch
    from torch_geometric.loader import DataListLoader, DenseDataLoader

    if isinstance(loader, DataListLoader):
        return iter([Batch.from_data_list(item)])
    if isinstance(loader, DenseDataLoader):
        raise TypeError("a DenseDataLoader's batches have one shape already, and no edge_index")
    return _graphs_in(item)


def measure_loader(loader: Iterable[Any], sample_limit: int) -> FixedSizeOptions:
    from torch_geometric.data import HeteroData

    limit = checks.count("sample_limit", sample_limit, 1)
    nodes: dict[Any, int] = {}
    edges: dict[Any, int] = {}
    num_graphs, hetero = 0, False
    with progress(limit, "Sampling batches", unit="batches") as bar:
        for item in islice(_repeated(loader), limit):
            for batch in _as_batches(loader, item):
                hetero = isinstance(batch, HeteroData)
                num_graphs = max(num_graphs, _count_graphs(batch))
                for store in batch.node_stores:
                    # A fixed-size batch keeps the rows of the seeds that a short one lacks.
                    seeds = store.get("batch_size") if "input_id" in store else None
                    lacking = (getattr(loader, "batch_size", None) or seeds) - seeds if seeds else 0
                    rows = (store.num_nodes or 0) + max(lacking, 0)
                    nodes[store._key] = max(nodes.get(store._key, 0), rows + 1)
                for store in batch.edge_stores:
                    edges[store._key] = max(edges.get(store._key, 0), store.num_edges + 1)
            bar.update()
    if num_graphs == 0:
        raise ValueError("the loader gave no graphs, so it has no sizes to go by")
    if hetero:
        return FixedSizeOptions(nodes, edges, num_graphs + 1)
    return FixedSizeOptions(nodes[None], edges[None], num_graphs + 1)
