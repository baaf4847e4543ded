"""Budgets measured on a dataset or a loader."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from torch_geometric.data import Batch, HeteroData
from torch_geometric.data.data import BaseData

from isobatch import _arguments
from isobatch._collation.budgets import padded_to_max
from isobatch._collation.layout import Layout
from isobatch._collation.levels import padded_layout
from isobatch._collation.settings import Settings
from isobatch._epochs.randomness import isolated_randomness
from isobatch._field import Fields
from isobatch._notices import progress
from isobatch._options import FixedSizeOptions
from isobatch._reading.chunk import Chunk
from isobatch._reading.scan import read_sizes


def survey(
    dataset: Any, settings: Settings, limit: int | None = None, show: bool | None = None
) -> tuple[Chunk, list[Layout]]:
    """The sizes of a dataset, and layouts that are good for nothing but naming them."""
    with isolated_randomness():
        outline = read_sizes(dataset, settings.exclude, limit, show)
    if outline is None:
        raise ValueError("the dataset is empty, so it has no sizes to go by")
    layouts = [padded_layout(block, settings.fields, sizes_only=True) for block in outline.blocks]
    return outline, layouts


def measure_dataset(
    dataset: Any,
    batch_size: int,
    sample_limit: int | None,
    show: bool | None,
    fields: Fields | None,
    exclude_keys: Iterable[str] | None,
) -> FixedSizeOptions:
    num_graphs = _arguments.graph_budget("batch_size", batch_size)
    limit = None if sample_limit is None else _arguments.count("sample_limit", sample_limit, 1)
    outline, layouts = survey(dataset, Settings.of(None, exclude_keys, fields), limit, show)
    return padded_to_max(layouts, outline.blocks, num_graphs)


def _repeated(loader: Iterable[Any]) -> Iterator[Any]:
    """Ends when a pass is empty, as that of a used-up iterator is."""
    found = True
    while found:
        found = False
        for batch in loader:
            found = True
            yield batch


def _graphs_in(batch: Any) -> Iterator[Any]:
    if isinstance(batch, BaseData):
        yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _graphs_in(part)


def measure_loader(loader: Iterable[Any], sample_limit: int) -> FixedSizeOptions:
    limit = _arguments.count("sample_limit", sample_limit, 1)
    nodes: dict[Any, int] = {}
    edges: dict[Any, int] = {}
    num_graphs, hetero = 0, False
    with progress(limit, "Sampling batches", unit="batches") as bar:
        for item in islice(_repeated(loader), limit):
            for batch in _graphs_in(item):
                hetero = isinstance(batch, HeteroData)
                num_graphs = max(num_graphs, batch.num_graphs if isinstance(batch, Batch) else 1)
                for store in batch.node_stores:
                    nodes[store._key] = max(nodes.get(store._key, 0), (store.num_nodes or 0) + 1)
                for store in batch.edge_stores:
                    edges[store._key] = max(edges.get(store._key, 0), store.num_edges + 1)
            bar.update()
    if num_graphs == 0:
        raise ValueError("the loader gave no graphs, so it has no sizes to go by")
    if hetero:
        return FixedSizeOptions(nodes, edges, num_graphs + 1)
    return FixedSizeOptions(nodes[None], edges[None], num_graphs + 1)
