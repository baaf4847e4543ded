"""The attribute stores of PyG's graphs, also under torch.compile."""

from typing import Any

from torch_geometric.data import Data

from isobatch._compat.graphs import knows_graphs

_KNOWS_GRAPHS = knows_graphs()
STORE_HOLDERS = ("_store", "_global_store", "_node_store_dict", "_edge_store_dict", "_mapping")
"""The attributes that lead from a graph to its keys, which messages leave out."""


def stores_of(batch: Any) -> dict[Any, Any]:
    """By type; the graph's own is under None."""
    if not _KNOWS_GRAPHS:
        typed = () if isinstance(batch, Data) else (*batch.node_items(), *batch.edge_items())
        return {None: batch.stores[0], **dict(typed)}
    if isinstance(batch, Data):
        return {None: batch._store}
    return {None: batch._global_store, **batch._node_store_dict, **batch._edge_store_dict}
