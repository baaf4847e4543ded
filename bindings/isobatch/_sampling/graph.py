"""The types, sizes and edges of one large graph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from isobatch._columns.block import Indices, StoreKey, ends_of, label, noun_of
from isobatch._compat.batches import graph_class
from isobatch._compat.graphs import edge_stores_of, node_stores_of
from isobatch._compat.stores import stores_of
from isobatch._native import InvalidGraphError

_ADJACENCY_KEYS = ("adj", "adj_t")
_MAX_NODES = 2**32 - 1


def has_adjacency_matrix(data: Any) -> bool:
    """Whether it holds some edges only as a matrix."""
    stores = data.edge_stores if isinstance(data, Data | HeteroData) else ()
    return any("edge_index" not in s and key in s for s in stores for key in _ADJACENCY_KEYS)


def as_array(values: Any) -> NDArray[Any]:
    """It may share a tensor's memory, which PyTorch can free. Copy whatever is kept."""
    if not isinstance(values, Tensor):
        return np.asarray(values)
    tensor = (values.as_tensor() if hasattr(values, "as_tensor") else values).detach().cpu()
    tensor = (
        tensor.resolve_neg().float() if tensor.dtype == torch.bfloat16 else tensor.resolve_neg()
    )
    # Unlike `numpy()`, this leaves the tensor resizable. Older versions of NumPy lack bools here.
    return tensor.clone().numpy() if tensor.dtype == torch.bool else np.from_dlpack(tensor)


def as_integers(name: str, values: Any) -> Indices:
    array = as_array(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    return array.astype(np.int64, copy=False)


def as_pairs(name: str, values: Any) -> tuple[Indices, Indices]:
    array = as_integers(name, values)
    if array.ndim != 2 or len(array) != 2:
        raise InvalidGraphError(f"{name} must have the shape [2, *], not {list(array.shape)}")
    return np.ascontiguousarray(array[0]), np.ascontiguousarray(array[1])


def as_vector(name: str, values: Any, length: int) -> NDArray[Any]:
    array = as_array(values)
    if array.shape not in ((length,), (length, 1)) or array.dtype.kind not in "biuf":
        raise InvalidGraphError(
            f"{name} must hold {length} real numbers, but it is {array.dtype} and has the shape "
            f"{list(array.shape)}"
        )
    return array.reshape(length)


@dataclass(frozen=True)
class GraphSizes:
    """The nodes and edges of each type. A homogeneous graph has one type of each kind, None."""

    cls: type
    stores: tuple[StoreKey, ...]
    num_nodes: dict[StoreKey, int]
    num_edges: dict[StoreKey, int]

    @classmethod
    def of(cls, data: Any) -> "GraphSizes":
        if not isinstance(data, Data | HeteroData):
            raise TypeError(f"data must be a Data or a HeteroData, not a {type(data).__name__}")
        stores = stores_of(data)
        nodes = {key: _count_nodes(key, store) for key, store in node_stores_of(data).items()}
        edges = {}
        for name, store in edge_stores_of(data).items():
            if "edge_index" in store:
                edges[name] = _count_edges(name, store, nodes)
            elif found := [key for key in _ADJACENCY_KEYS if key in store]:
                raise TypeError(
                    f"'{label(name, found[0])}' is a matrix, but a fixed-size batch holds "
                    "its edges as edge_index. Convert it"
                )
        base = graph_class(type(data)) if isinstance(data, Batch) else type(data)
        return cls(base, tuple(stores), nodes, edges)

    @cached_property
    def _numbers(self) -> dict[StoreKey, int]:
        return {node_type: number for number, node_type in enumerate(self.num_nodes)}

    def node_number(self, node_type: StoreKey) -> int:
        if node_type not in self.num_nodes:
            raise ValueError(
                f"the graph has no node type {node_type!r}, only {list(self.num_nodes)}"
            )
        return self._numbers[node_type]

    def end_numbers(self, edge_type: StoreKey) -> tuple[int, int]:
        source, target = ends_of(edge_type)
        return self.node_number(source), self.node_number(target)

    @cached_property
    def _by_ends(self) -> dict[Any, list[Any]]:
        by_ends: dict[Any, list[Any]] = {}
        for key in self.num_edges:
            by_ends.setdefault(ends_of(key), []).append(key)
        return by_ends

    def mirror_of(self, edge_type: Any) -> StoreKey:
        """The edge type that PyG takes to hold the reverses; None if no one type does."""
        if edge_type is None:
            return None
        source, name, target = edge_type
        named = [(target, f"rev_{name}", source), (target, name.removeprefix("rev_"), source)]
        found = [other for other in named if other in self.num_edges and other != edge_type]
        opposite = [edge_type] if source == target else self._by_ends.get((target, source), [])
        return (*found, opposite[0] if len(opposite) == 1 else None)[0]

    def mirrors(self) -> list[int | None]:
        """The number of each edge type's mirror."""
        numbers = {key: number for number, key in enumerate(self.num_edges)}
        return [numbers.get(self.mirror_of(key)) for key in numbers]


def _count_nodes(key: StoreKey, store: Any) -> int:
    count = store.num_nodes
    if count is None:
        raise InvalidGraphError(f"the number of {noun_of(key, 'nodes')} is unknown: set num_nodes")
    if not 0 <= count <= _MAX_NODES:
        raise ValueError(
            f"the graph has {count} {noun_of(key, 'nodes')}, but sampling takes from 0 to "
            f"{_MAX_NODES}. Correct num_nodes if it is wrong"
        )
    return int(count)


def _count_edges(key: StoreKey, store: Any, nodes: dict[StoreKey, int]) -> int:
    name, shape = label(key, "edge_index"), list(np.shape(store["edge_index"]))
    if len(shape) != 2 or shape[0] != 2:
        raise InvalidGraphError(f"'{name}' must have the shape [2, *], not {shape}")
    for end in ends_of(key):
        if end not in nodes:
            raise InvalidGraphError(
                f"'{name}' joins nodes of the type {end!r}, which the graph lacks. Set "
                f"data[{end!r}].num_nodes"
            )
    return int(shape[1])
