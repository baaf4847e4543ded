"""A budget measured on the batches of any PyG loader."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from torch_geometric.data import Batch, HeteroData
from torch_geometric.data.data import BaseData
from torch_geometric.loader import DataListLoader, DenseDataLoader

from isobatch._base import checks
from isobatch._base.options import FixedSizeOptions
from isobatch._base.warnings import progress
from isobatch._compat.batches import NUM_GRAPHS, marks_of
from isobatch._compat.graphs import edge_stores_of, node_stores_of
from isobatch._loaders import dense
from isobatch._reading.chunk import leaves_of


def _repeated(loader: Iterable[Any]) -> Iterator[Any]:
    """The batches of pass after pass, until one is empty, as that of a used-up iterator is."""
    found = True
    while found:
        found = False
        for batch in loader:
            found = True
            yield batch


def _count_graphs(batch: Any) -> int:
    """A disjoint sample is a plain `Data` with a `batch` vector."""
    if isinstance(batch, Batch) and NUM_GRAPHS in marks_of(batch):
        return int(batch.num_graphs)
    vectors = [store["batch"] for store in batch.node_stores if "batch" in store]
    return max((int(vector.max()) + 1 for vector in vectors if len(vector)), default=1)


def _as_batches(loader: Any, item: Any) -> Iterator[Any]:
    if isinstance(loader, DataListLoader):
        return iter([Batch.from_data_list(item)])
    if isinstance(loader, DenseDataLoader | dense.DenseDataLoader):
        raise TypeError("a DenseDataLoader's batches have one shape already, and no edge_index")
    return leaves_of(item, BaseData)


def measure_loader(loader: Iterable[Any], sample_limit: int) -> FixedSizeOptions:
    limit = checks.count("sample_limit", sample_limit, 1)
    nodes: dict[Any, int] = {}
    edges: dict[Any, int] = {}
    num_graphs, hetero = 0, False
    with progress(limit, "Sampling batches", unit="batches") as bar:
        for item in islice(_repeated(loader), limit):
            for batch in _as_batches(loader, item):
                hetero = isinstance(batch, HeteroData)
                num_graphs = max(num_graphs, _count_graphs(batch))
                for key, store in node_stores_of(batch).items():
                    # A fixed-size batch keeps the rows of the seeds that a short one lacks.
                    seeds = store.get("batch_size") if "input_id" in store else None
                    lacking = (getattr(loader, "batch_size", None) or seeds) - seeds if seeds else 0
                    rows = (store.num_nodes or 0) + max(lacking, 0)
                    nodes[key] = max(nodes.get(key, 0), rows + 1)
                for key, store in edge_stores_of(batch).items():
                    edges[key] = max(edges.get(key, 0), store.num_edges + 1)
            bar.update()
    if num_graphs == 0:
        raise ValueError("the loader gave no graphs, so it has no sizes to go by")
    if hetero:
        return FixedSizeOptions(nodes, edges, num_graphs + 1)
    return FixedSizeOptions(nodes[None], edges[None], num_graphs + 1)
