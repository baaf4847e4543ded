"""Reads the storage of an `InMemoryDataset` in place."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset

from isobatch._native import Column, InvalidGraphError, Offsets
from isobatch._reading import rules
from isobatch._reading.attributes import is_tensor_list
from isobatch._reading.block import Block, FieldSpec, Indices, Path, StoreSpec, Structure
from isobatch._reading.tensors import flat_column

_ACCESSORS = ("__getitem__", "__len__", "get", "len", "indices")
_LEVELS_OF_A_STORE = 4


class _NotColumnar(Exception):
    """Only reading the dataset item by item gives what PyG would give."""


def serves_its_storage(dataset: Any) -> bool:
    """Whether `dataset[i]` is a slice of the storage, with no user code in between."""
    return (
        isinstance(dataset, InMemoryDataset)
        and dataset.transform is None
        and not hasattr(type(dataset), "__getitems__")
        and all(
            getattr(type(dataset), name) is getattr(InMemoryDataset, name)
            and name not in vars(dataset)
            for name in _ACCESSORS
        )
    )


Place = tuple[Any, Any]
"""A dict or a list, and a key of it."""


def read_storage(dataset: Any, exclude: frozenset[str]) -> tuple[Block, list[Place]] | None:
    """All graphs of the storage, whatever subset `dataset` shows, and the places of its values."""
    data, cls = dataset._data, type(dataset._data)
    if (
        not isinstance(data, Data | HeteroData)
        or isinstance(data, Batch)
        or rules.has_custom_offsets(cls)
        or rules.has_custom_axes(cls)
        or not dataset.slices
        or dataset.len() < 2
    ):
        return None
    reader = _StorageReader(data, dataset.len(), exclude)
    try:
        return reader.read(dataset.slices), reader.places
    except _NotColumnar:
        return None


class _StorageReader:
    def __init__(self, data: Any, size: int, exclude: frozenset[str]) -> None:
        self.data = data
        self.exclude = exclude
        self.block = Block(Structure(type(data), (), ()), size, [], {})
        self.fields: list[FieldSpec] = []
        self.bounds: deque[tuple[Indices, Offsets]] = deque(maxlen=_LEVELS_OF_A_STORE)
        self.places: list[Place] = []

    def read(self, slices: Mapping[Any, Any]) -> Block:
        if isinstance(self.data, Data):
            stores = [self._read_store(StoreSpec(None, "graph"), self.data._store, slices)]
        else:
            stores = [self._read_store(StoreSpec(None, "global"), self.data._global_store, slices)]
            for key, store in [*self.data.node_items(), *self.data.edge_items()]:
                spec = StoreSpec(key, "edge" if isinstance(key, tuple) else "node")
                stores.append(self._read_store(spec, store, slices.get(key, {})))
        self.block.structure = Structure(type(self.data), tuple(stores), tuple(self.fields))
        return self.block

    def _add(self, spec: FieldSpec, value: Any) -> None:
        self.fields.append(spec)
        self.block.values.append(value)

    def _read_store(self, spec: StoreSpec, store: Any, slices: Mapping[Any, Any]) -> StoreSpec:
        keys = [key for key in slices if key in store._mapping]
        if "num_nodes" in keys:
            raise _NotColumnar
        for key in keys:
            self.places += [(store._mapping, key), (slices, key)]
            if key in self.exclude:
                self.block.left_out |= {key}
            elif key != "ptr":
                self._read_value(spec, store, (key,), key, store[key], slices[key])
        stated = vars(store).get("_num_nodes")
        if stated is not None and "num_nodes" not in self.exclude:
            self._add(FieldSpec(spec.key, ("num_nodes",), "count"), None)
        has_nodes = spec.role in ("graph", "node")
        if stated is None and not has_nodes:
            return spec
        guessed = self._count_nodes(spec, store, keys, slices, stated)
        return spec._replace(counted=True, adds_batch=has_nodes, guessed=guessed)

    def _count_nodes(
        self, spec: StoreSpec, store: Any, keys: list[str], slices: Mapping[Any, Any], stated: Any
    ) -> bool:
        if stated is not None:
            sizes = np.asarray(stated)
            if sizes.shape != (self.block.size,) or sizes.dtype.kind != "i":
                raise _NotColumnar
            self.block.counts["nodes", spec.key] = Offsets.from_sizes(sizes)
            return False
        # Lists may hold arrays, and a key without slices is missing from the items.
        countable = [key for key in keys if isinstance(store[key], Tensor | list)]
        key = rules.node_count_key(countable)
        if key is not None:
            if not isinstance(store[key], Tensor) or (
                key != "x" and key != "pos" and "node" not in key
            ):
                raise _NotColumnar
            self.block.counts["nodes", spec.key] = self._offsets(spec, (key,), slices[key])
            return False
        self.block.structure = self.block.structure._replace(fields=tuple(self.fields))
        has_adjacency = "adj" in keys or "adj_t" in keys
        if spec.role == "node" or has_adjacency or not rules.guess_node_counts(self.block):
            raise _NotColumnar
        return True

    def _offsets(self, spec: StoreSpec, path: Path, slices: Any) -> Offsets:
        if not isinstance(slices, Tensor) or slices.shape != (self.block.size + 1,):
            raise _NotColumnar
        if slices.is_floating_point() or not slices.is_cpu or slices[0] != 0:
            raise _NotColumnar
        bounds = np.from_dlpack(slices)
        # They are copied, since sizes outlive epochs. Fields of one level share their copy.
        known = next((known for copy, known in self.bounds if np.array_equal(copy, bounds)), None)
        try:
            if known is None:
                copy = bounds.astype(np.int64)
                known = Offsets.view(copy)
                self.bounds.appendleft((copy, known))
            return known
        except InvalidGraphError as error:
            raise self._corrupt(spec, path, error) from None

    @staticmethod
    def _corrupt(spec: StoreSpec, path: Path, error: Exception) -> InvalidGraphError:
        label = FieldSpec(spec.key, path, "rows").label
        return InvalidGraphError(
            f"the dataset's slices do not match its '{label}': {error}. Process the dataset again"
        )

    def _read_value(
        self, spec: StoreSpec, store: Any, path: Path, key: str, value: Any, slices: Any
    ) -> None:
        if isinstance(value, Tensor):
            column = self._read_tensor(spec, store, path, key, value, slices)
            self._add(rules.stock_spec(spec, path, key, "rows", column), column)
        elif isinstance(value, Mapping) and value:
            for name, part in value.items():
                self.places += [(value, name), (slices, name)]
                self._read_value(spec, store, (*path, (dict, name)), str(name), part, slices[name])
        elif isinstance(slices, list) and is_tensor_list(value):
            for index, part in enumerate(value):
                self.places += [(value, index), (slices, index)]
                self._read_value(spec, store, (*path, (list, index)), key, part, slices[index])
        elif isinstance(slices, Tensor) and self._holds_plain_objects(value):
            self._add(FieldSpec(spec.key, path, "object"), value)
        else:
            raise _NotColumnar

    def _read_tensor(
        self, spec: StoreSpec, store: Any, path: Path, key: str, value: Tensor, slices: Any
    ) -> Column:
        axis = self.data.__cat_dim__(key, value, store)
        if "batch" in key or not isinstance(axis, int):
            raise _NotColumnar
        offsets = self._offsets(spec, path, slices)
        try:
            column = flat_column(value, axis, offsets)
        except InvalidGraphError as error:
            raise self._corrupt(spec, path, error) from None
        if column is None:
            raise _NotColumnar
        return column

    def _holds_plain_objects(self, value: Any) -> bool:
        """Whether any batch of these per-graph values is simply their list."""
        if not isinstance(value, list) or len(value) != self.block.size:
            return False
        kinds = set(map(type, value))
        if not all(issubclass(kind, str | bytes | list | tuple | np.ndarray) for kind in kinds):
            return False
        if kinds.isdisjoint((list, tuple)):
            return True
        firsts = {type(entry[0]) for entry in value if isinstance(entry, list | tuple) and entry}
        return not any(issubclass(kind, Tensor) for kind in firsts)
