"""Reads the insides of PyG's graphs and datasets, which is faster than asking them."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch_geometric.data import Data, Dataset, HeteroData, InMemoryDataset

from isobatch._native import attribute_of

DATASET_ATTRIBUTES = ("_data", "slices", "transform", "_indices")
"""Those of an `InMemoryDataset` that decide what it gives."""
NODE_COUNTS = "_num_nodes"
"""Where a collated store keeps each graph's `num_nodes`."""


@cache
def knows_graphs() -> bool:
    """Whether graphs keep their stores, and stores their values, where isobatch expects."""
    plain, typed = Data(a=1), HeteroData(a=2)
    typed["v"].a, typed["v", "to", "v"].a = 3, 4
    try:
        stores = [plain._store, typed._global_store, typed._node_store_dict["v"]]
        stores.append(typed._edge_store_dict["v", "to", "v"])
        return [store._mapping for store in stores] == [{"a": n} for n in (1, 2, 3, 4)]
    except (AttributeError, LookupError):
        return False


def own_stores(graphs: list[Any]) -> list[Any]:
    """The store of each graph that belongs to no type."""
    if not knows_graphs():
        return [graph.stores[0] for graph in graphs]
    return attribute_of(graphs, "_global_store" if isinstance(graphs[0], HeteroData) else "_store")


def typed_stores(graphs: list[Any], role: str) -> list[Mapping[Any, Any]]:
    """For each graph, its "node" or its "edge" stores by type."""
    if not knows_graphs():
        return [dict(getattr(graph, f"{role}_items")()) for graph in graphs]
    return attribute_of(graphs, f"_{role}_store_dict")


def node_stores_of(graph: Any) -> dict[Any, Any]:
    """By type, which is None for a homogeneous graph."""
    return dict(graph.node_items()) if isinstance(graph, HeteroData) else {None: graph.stores[0]}


def edge_stores_of(graph: Any) -> dict[Any, Any]:
    return dict(graph.edge_items()) if isinstance(graph, HeteroData) else {None: graph.stores[0]}


def values_of(stores: list[Any]) -> list[Any]:
    """For each store, a mapping that follows later changes to its values."""
    return attribute_of(stores, "_mapping") if knows_graphs() else stores


@cache
def _knows_datasets() -> bool:
    dataset = InMemoryDataset()
    graphs = [Data(x=torch.zeros(n, device="cpu"), num_nodes=n) for n in (1, 2, 3)]
    data, dataset.slices = dataset.collate(graphs)
    dataset.data = data
    inside = vars(dataset[[2, 0]])
    return (
        all(name in inside for name in DATASET_ATTRIBUTES)
        and (inside["_data"], list(inside["_indices"])) == (data, [2, 0])
        and inside["slices"]["x"].tolist() == [0, 1, 3, 6]
        and vars(data.stores[0]).get(NODE_COUNTS) == [1, 2, 3]
    )


def storage_of(dataset: InMemoryDataset) -> tuple[Any, Any] | None:
    """All graphs as one, and the indices that the dataset shows, if it is a slice."""
    return (dataset._data, dataset._indices) if _knows_datasets() else None


def is_selection(dataset: Dataset) -> bool:
    """Whether it may show only some of its graphs, or in another order."""
    return not _knows_datasets() or getattr(dataset, "_indices", None) is not None
