"""Makes PyG `Batch` objects directly: their setters cost more than collating a small batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import ref

from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import BaseStorage, EdgeStorage, GlobalStorage, NodeStorage

from isobatch._reading.block import StoreKey

_new = object.__new__

CLASS_LISTENERS: set[Callable[[], None]] = set()
"""Called whenever PyG may have made a new batch class."""


class BatchFactory:
    """Called with the `__dict__` of each store, in the order of `stores`: None, then the types."""

    def __init__(self, base: type, stores: Sequence[StoreKey], front: type = Batch) -> None:
        self._empty = partial(front, _base_cls=base)
        self._stores = stores
        model = self._empty()
        for listener in CLASS_LISTENERS:
            listener()
        self._cls = type(model)
        self._state = dict(vars(model))
        if base.__init__ is Data.__init__:  # type: ignore[misc]
            self.make = self._make_homogeneous
        elif base.__init__ is HeteroData.__init__:  # type: ignore[misc]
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
        for key, state in zip(self._stores[1:], states[1:], strict=True):
            is_edge = isinstance(key, tuple)
            store = _new(EdgeStorage if is_edge else NodeStorage)
            store.__dict__.update(state, _parent=parent, _key=key)
            (edges if is_edge else nodes)[key] = store
        batch.__dict__.update(
            self._state, _global_store=shared, _node_store_dict=nodes, _edge_store_dict=edges
        )
        return batch

    def _construct(self, states: list[dict[str, Any]]) -> Any:
        """A subclass's own `__init__` runs for every batch, as in PyG."""
        batch = self._empty()
        for key, state in zip(self._stores, states, strict=True):
            if key is None:
                store = batch.stores[0]
            elif isinstance(key, tuple):
                store = batch.get_edge_store(*key)
            else:
                store = batch.get_node_store(key)
            store._mapping.update(state.pop("_mapping"))
            store.__dict__.update(state)
        return batch
