"""Makes PyG's `Batch` objects directly: their setters cost more than collating a small batch."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any
from weakref import ref

import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import BaseStorage, EdgeStorage, GlobalStorage, NodeStorage

from isobatch._columns.block import StoreKey
from isobatch._compat.graphs import NODE_COUNTS, knows_graphs

NUM_GRAPHS, SLICES, INCREMENTS = "_num_graphs", "_slice_dict", "_inc_dict"
"""The marks by which PyG counts a batch's graphs and splits it into them."""
_HIDDEN = "_isobatch"
_new = object.__new__

CLASS_LISTENERS: set[Callable[[], None]] = set()
"""Called whenever PyG may have made a new batch class."""


def marks_of(batch: Any) -> dict[str, Any]:
    """What a batch knows besides its keys."""
    marks: dict[str, Any] = vars(batch.stores[0])
    return marks


def graph_class(batch_class: type) -> type:
    """The class of the graphs that PyG derived a batch's class for."""
    return batch_class.__bases__[-1]


def split_mark(name: str) -> str:
    """Where `SLICES` or `INCREMENTS` is kept: out of PyG's sight, if it would misread ours."""
    return name if splits_as_expected() else _HIDDEN + name


def empty_batch(base: type, front: type = Batch) -> Any:
    """Of the class that PyG derives from `front` and `base`, even if that requires arguments."""
    batch = front(_base_cls=base)
    if isinstance(batch, base) and "_base_cls" not in marks_of(batch):
        return batch
    batch = front.from_data_list([base()])  # type: ignore[attr-defined]
    return type(batch)()


def empty_graph(cls: type) -> Any:
    try:
        return cls()
    except TypeError:  # The class requires arguments, which PyG's Batch fills with None.
        graph: Any = _new(cls)
        vars(graph).update(vars(empty_batch(cls)))
        graph.stores[0]._parent = graph
        return graph


class BatchFactory:
    """Makes batches of one class and one set of types."""

    def __init__(self, base: type, stores: Sequence[StoreKey], front: type | None = Batch) -> None:
        """`stores` is None and then the types. Without `front`, it makes plain graphs."""
        self._base, self._front, self._stores = base, front, stores
        model = self._empty()
        for listener in CLASS_LISTENERS:
            listener()
        self._cls, self._state = type(model), dict(vars(model))
        self.make: Callable[[Sequence[dict[str, Any]], Mapping[str, Any]], Any] = self._construct
        """Takes the values of each store, and the batch's marks."""
        if base.__init__ is Data.__init__ and _builds_directly():  # type: ignore[misc]
            self.make = self._make_homogeneous
        elif base.__init__ is HeteroData.__init__ and _builds_directly():  # type: ignore[misc]
            self.make = self._make_heterogeneous

    def _empty(self) -> Any:
        return empty_batch(self._base, self._front) if self._front else empty_graph(self._base)

    def _make_homogeneous(self, values: Sequence[dict[str, Any]], marks: Mapping[str, Any]) -> Any:
        batch, store = _new(self._cls), _new(GlobalStorage)
        store.__dict__.update(marks, _mapping=values[0], _parent=ref(batch))
        batch.__dict__.update(self._state, _store=store)
        return batch

    def _make_heterogeneous(
        self, values: Sequence[dict[str, Any]], marks: Mapping[str, Any]
    ) -> Any:
        batch, shared = _new(self._cls), _new(BaseStorage)
        parent = ref(batch)
        shared.__dict__.update(marks, _mapping=values[0], _parent=parent)
        nodes: dict[Any, Any] = {}
        edges: dict[Any, Any] = {}
        for key, mapping in zip(self._stores[1:], values[1:], strict=True):
            is_edge = isinstance(key, tuple)
            store = _new(EdgeStorage if is_edge else NodeStorage)
            store.__dict__.update(_mapping=mapping, _parent=parent, _key=key)
            (edges if is_edge else nodes)[key] = store
        batch.__dict__.update(
            self._state, _global_store=shared, _node_store_dict=nodes, _edge_store_dict=edges
        )
        return batch

    def _construct(self, values: Sequence[dict[str, Any]], marks: Mapping[str, Any]) -> Any:
        """The public way. A subclass's own `__init__` runs for every batch, as in PyG."""
        batch = self._empty()
        for key, mapping in zip(self._stores, values, strict=True):
            if isinstance(key, tuple):
                batch.get_edge_store(*key).update(mapping)
            else:
                (batch.stores[0] if key is None else batch.get_node_store(key)).update(mapping)
        marks_of(batch).update(marks)
        return batch


def _insides(value: Any) -> Any:
    """An object's attributes and those of its stores, with the links back to it as a flag."""
    if isinstance(value, dict):
        return {key: _insides(part) for key, part in value.items()}
    if isinstance(value, Data | HeteroData | BaseStorage):
        return type(value), _insides(vars(value))
    return value() is not None if isinstance(value, ref) else value


@cache
def _builds_directly() -> bool:
    """Whether batches that are made directly have the insides of those made the public way."""

    def agrees(base: type, stores: list[StoreKey], make: Callable[..., Any]) -> bool:
        factory = _new(BatchFactory)
        model = empty_batch(base)
        vars(factory).update(
            _base=base, _front=Batch, _stores=stores, _cls=type(model), _state=dict(vars(model))
        )
        values = [{"a": number} for number in range(len(stores))]
        made = [way(factory, values, {}) for way in (make, BatchFactory._construct)]
        return bool(_insides(made[0]) == _insides(made[1]))

    return (
        knows_graphs()
        and agrees(Data, [None], BatchFactory._make_homogeneous)
        and agrees(HeteroData, [None, "v", ("v", "to", "v")], BatchFactory._make_heterogeneous)
    )


@cache
def splits_as_expected() -> bool:
    """Whether PyG splits a batch with our marks into its graphs. If not, PyG collates."""

    def tensor(values: Any) -> torch.Tensor:
        return torch.tensor(values, device="cpu")

    edges = {"edge_index": tensor([[0, 2, 4], [1, 3, 2]])}
    slices, increments = {"edge_index": tensor([0, 1, 3])}, {"edge_index": tensor([0, 2])}
    counted = {"num_nodes": 5}
    plain = BatchFactory(Data, [None]).make(
        [edges | counted], {SLICES: slices, INCREMENTS: increments}
    )
    link = ("v", "to", "v")
    typed = BatchFactory(HeteroData, [None, "v", link]).make(
        [{}, dict(counted), dict(edges)],
        {SLICES: {"v": {}, link: slices}, INCREMENTS: {"v": {}, link: increments}},
    )
    try:
        for batch in (plain, typed):
            marks_of(batch)[NUM_GRAPHS], vars(batch.node_stores[0])[NODE_COUNTS] = 2, [2, 3]
            second = batch.to_data_list()[1]
            found = second.num_nodes, second.edge_stores[0].edge_index.tolist()
            if found != (3, [[0, 2], [1, 0]]):
                return False
    except Exception:  # Whatever PyG makes of marks that it no longer knows.
        return False
    return True
