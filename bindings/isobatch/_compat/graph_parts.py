"""Takes PyG's graphs apart and puts them together, in ways that torch.compile can trace."""

from typing import Any, NamedTuple
from weakref import ref

from torch_geometric.data import HeteroData

from isobatch._compat.private import optional
from isobatch._compat.stores import stores_of

pytree = optional("torch:utils._pytree")
"""PyTorch's module for nested containers. Without it, a batch cannot be an export's input."""

_HOLDERS = ("_store", "_global_store", "_node_store_dict", "_edge_store_dict")


def fields_of(store: Any) -> dict[str, Any]:
    """The dictionary behind a store, not a copy."""
    return store._mapping  # type: ignore[no-any-return]


class StoreParts(NamedTuple):
    """A store of a graph: its class, its fields and its other attributes."""

    cls: type
    fields: dict[str, Any]
    attributes: dict[str, Any]


def taken_apart(graph: Any) -> tuple[dict[Any, StoreParts], dict[str, Any]]:
    """Copies of its stores by type, and its other attributes."""
    stores = {
        key: StoreParts(
            type(store),
            dict(fields_of(store)),
            {k: v for k, v in vars(store).items() if k not in ("_mapping", "_parent")},
        )
        for key, store in stores_of(graph).items()
    }
    return stores, {k: v for k, v in vars(graph).items() if k not in _HOLDERS}


def put_together(cls: type, parts: dict[Any, StoreParts], attributes: dict[str, Any]) -> Any:
    """Undoes `taken_apart` without PyG's constructors, which a strict export cannot trace."""
    graph: Any = object.__new__(cls)
    stores: dict[Any, Any] = {}
    for key, (store_class, fields, own) in parts.items():
        stores[key] = object.__new__(store_class)
        for name, value in {**own, "_mapping": dict(fields), "_parent": ref(graph)}.items():
            stores[key].__dict__[name] = value
    state = {**attributes, "_store": stores[None]}
    if issubclass(cls, HeteroData):
        state = {
            **attributes,
            "_global_store": stores[None],
            "_node_store_dict": {k: v for k, v in stores.items() if isinstance(k, str)},
            "_edge_store_dict": {k: v for k, v in stores.items() if isinstance(k, tuple)},
        }
    for name, value in state.items():
        graph.__dict__[name] = value
    return graph
