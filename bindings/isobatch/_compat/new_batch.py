"""Makes a PyG batch inside a model, where torch.compile cannot trace PyG's constructor."""

from typing import Any

from torch_geometric.data import Batch

from isobatch._compat.graph_parts import StoreParts, put_together, taken_apart

_CLASS = type(Batch())
_STORES, _ATTRIBUTES = taken_apart(Batch())


def new_batch(fields: dict[str, Any]) -> Any:
    """`Batch(**fields)`."""
    store = StoreParts(_STORES[None].cls, fields, _STORES[None].attributes)
    return put_together(_CLASS, {None: store}, _ATTRIBUTES)
