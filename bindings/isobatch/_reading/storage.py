"""Reads the storage of an `InMemoryDataset` in place."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset

from isobatch._columns import rules
from isobatch._columns.block import Block, FieldSpec, Indices, Path, StoreSpec, Structure
from isobatch._compat.graphs import NODE_COUNTS, values_of
from isobatch._compat.keys import stock_rules_hold
from isobatch._native import Column, InvalidGraphError, Offsets
from isobatch._reading.attributes import is_tensor_list
from isobatch._reading.tensors import flat_column

_ACCESSORS = ("__getitem__", "__len__", "get", "len", "indices")
_LEVELS_OF_A_STORE = 4


class _NotColumnar(Exception):
    """Only reading the dataset item by item gives what PyG would give."""


def _read_items_instead() -> NoReturn:
    raise _NotColumnar


def serves_its_storage(dataset: Any, *, untransformed: bool = False) -> bool:
    """Whether `dataset[i]` is a slice of the storage, with no user code in between.

    With `untransformed`, that is asked of what its transform receives.
    """
    return (
        isinstance(dataset, InMemoryDataset)
        and (untransformed or dataset.transform is None)
        and not hasattr(type(dataset), "__getitems__")
        and all(
            getattr(type(dataset), name) is getattr(InMemoryDataset, name)
            and name not in vars(dataset)
            for name in _ACCESSORS
        )
    )


Place = tuple[Any, Any]
"""A dict or a list, and a key of it."""


def read_storage(
    dataset: Any, data: Any, exclude: frozenset[str]
) -> tuple[Block, list[Place]] | None:
    """All graphs of the storage, whatever subset `dataset` shows, and the places of its values."""
    cls = type(data)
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
    """Reads the collated graphs of one dataset into a block."""

    def __init__(self, data: Any, size: int, exclude: frozenset[str]) -> None:
        self.data = data
        self.exclude = exclude
        self.block = Block(Structure(type(data), (), ()), size, [], {})
        self.fields: list[FieldSpec] = []
        self.bounds: deque[tuple[Indices, Offsets]] = deque(maxlen=_LEVELS_OF_A_STORE)
        self.places: list[Place] = []

    def read(self, slices: Mapping[Any, Any]) -> Block:
        if isinstance(self.data, Data):
            stores = [self._read_store(StoreSpec(None, "graph"), self.data.stores[0], slices)]
        else:
            stores = [self._read_store(StoreSpec(None, "global"), self.data.stores[0], slices)]
            for key, store in [*self.data.node_items(), *self.data.edge_items()]:
                spec = StoreSpec(key, "edge" if isinstance(key, tuple) else "node")
                stores.append(self._read_store(spec, store, slices.get(key, {})))
        self.block.structure = Structure(type(self.data), tuple(stores), tuple(self.fields))
        return self.block

    def _add(self, spec: FieldSpec, value: Any) -> None:
        self.fields.append(spec)
        self.block.values.append(value)

    def _read_store(self, spec: StoreSpec, store: Any, slices: Mapping[Any, Any]) -> StoreSpec:
        (values,) = values_of([store])
        keys = [key for key in slices if key in values]
        if "num_nodes" in keys or not stock_rules_hold(spec.role, tuple(keys)):
            raise _NotColumnar
        for key in keys:
            self.places += [(values, key), (slices, key)]
            if key in self.exclude or key == "ptr":
                self.block.left_out |= {key}
            else:
                self._read_value(spec, store, (key,), key, store[key], slices[key])
        stated = vars(store).get(NODE_COUNTS)
        if stated is not None and "num_nodes" not in self.exclude:
            self._add(FieldSpec(spec.key, ("num_nodes",), "count"), None)
        if stated is None and not spec.has_nodes:
            return spec

        def rows_of(key: str) -> Offsets | None:
            if key == "num_nodes":
                sizes = np.asarray(stated)
                is_valid = sizes.shape == (self.block.size,) and sizes.dtype.kind == "i"
                return Offsets.from_sizes(sizes) if is_valid else None
            is_plain = isinstance(store[key], Tensor) and (key in ("x", "pos") or "node" in key)
            return self._offsets(spec, (key,), slices[key]) if is_plain else None

        # Lists may hold arrays, and a key without slices is missing from the items.
        counting = [key for key in keys if isinstance(store[key], Tensor | list)]
        return rules.count_nodes(
            self.block,
            self.fields,
            spec,
            counting if stated is None else ["num_nodes"],
            rows_of,
            _read_items_instead,
            may_guess="adj" not in keys and "adj_t" not in keys,
        )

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
