"""Makes PyG `Batch` objects directly: their setters cost more than collating a small batch."""

from collections.abc import Callable
from typing import Any
from weakref import ref

from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import BaseStorage, EdgeStorage, GlobalStorage, NodeStorage

from isobatch._reading.block import Structure

_new = object.__new__

CLASS_LISTENERS: set[Callable[[], None]] = set()
"""Called whenever PyG may have made a new batch class."""


class BatchFactory:
    """Called with the `__dict__` of each store, in the order of the structure's stores."""

    def __init__(self, structure: Structure) -> None:
        self._base = structure.cls
        self._stores = structure.stores
        model = Batch(_base_cls=structure.cls)
        for listener in CLASS_LISTENERS:
            listener()
        self._cls = type(model)
        self._state = dict(vars(model))
        if structure.cls.__init__ is Data.__init__:  # type: ignore[misc]
            self.make = self._make_homogeneous
        elif structure.cls.__init__ is HeteroData.__init__:  # type: ignore[misc]
            self.make = self._make_heterogeneous
        else:
            self.make = self._construct

    def _make_homogeneous(self, states: list[dict[str, Any]]) -> Any:
        batch, store = _new(self._cls), _new(GlobalStorage)
        store.__dict__.update(states[0], _parent=ref(batch))
        batch.__dict__.update(self._state, _store=store)
        return batch

    def _make_heterogeneous(self, states: list[dict[str, Any]]) -> Any:
        batch, shared = _new(self._cls), _new(BaseStorage)
        parent = ref(batch)
        shared.__dict__.update(states[0], _parent=parent)
        nodes: dict[Any, Any] = {}
        edges: dict[Any, Any] = {}
        for spec, state in zip(self._stores[1:], states[1:], strict=True):
            store = _new(NodeStorage if spec.role == "node" else EdgeStorage)
            store.__dict__.update(state, _parent=parent, _key=spec.key)
            (nodes if spec.role == "node" else edges)[spec.key] = store
        batch.__dict__.update(
            self._state, _global_store=shared, _node_store_dict=nodes, _edge_store_dict=edges
        )
        return batch

    def _construct(self, states: list[dict[str, Any]]) -> Any:
        """A subclass's own `__init__` runs for every batch, as in PyG."""
        batch = Batch(_base_cls=self._base)
        for spec, state in zip(self._stores, states, strict=True):
            if spec.key is None:
                store = batch.stores[0]
            elif spec.role == "node":
                store = batch.get_node_store(spec.key)
            else:
                store = batch.get_edge_store(*spec.key)
            store._mapping.update(state.pop("_mapping"))
            store.__dict__.update(state)
        return batch
