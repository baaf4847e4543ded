"""The attribute stores of PyG's graphs, also under torch.compile."""

from typing import Any

from torch_geometric.data import Data


def stores_of(batch: Any) -> dict[Any, Any]:
    """By type; the graph's own is under None."""
    if isinstance(batch, Data):
        return {None: batch._store}
    return {None: batch._global_store, **batch._node_store_dict, **batch._edge_store_dict}
