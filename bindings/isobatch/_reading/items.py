"""Reads a list of `Data` or `HeteroData` objects into a block, without copying their tensors."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.data import BaseData
from torch_geometric.typing import TensorFrame

from isobatch._columns import rules
from isobatch._columns.block import Block, FieldSpec, StoreSpec, Structure
from isobatch._columns.conform import fail_on_missing_key
from isobatch._compat.dlpack import BRIDGE
from isobatch._compat.graphs import own_stores, typed_stores, values_of
from isobatch._compat.keys import stock_rules_hold
from isobatch._native import InvalidGraphError, Offsets, transpose
from isobatch._reading.attributes import AttributeReader

_ARRAYS = (Tensor, np.ndarray, TensorFrame)


def read_items(
    items: Sequence[Any],
    ids: Sequence[int],
    exclude: frozenset[str],
    *,
    copy_from_devices: bool = True,
) -> Block:
    """The graphs by column. Without `copy_from_devices`, tensors off the CPU are left to PyG."""
    return _ItemReader(items, ids, exclude, copy_from_devices).read()


class _ItemReader:
    """Reads some graphs into a block, store by store."""

    def __init__(
        self,
        items: Sequence[Any],
        ids: Sequence[int],
        exclude: frozenset[str],
        copy_from_devices: bool,
    ) -> None:
        self.items = list(items)
        self.exclude = exclude
        self.copy_from_devices = copy_from_devices
        self.cls: type = type(items[0])
        self.block = Block(Structure(self.cls, (), ()), len(items), [], {}, ids)
        self.fields: list[FieldSpec] = []
        self.stores: list[StoreSpec] = []
        classes = set(map(type, items))
        if len(classes) > 1 or self.cls not in (Data, HeteroData):
            self._check_classes(classes)
        self.custom_offsets = any(map(rules.has_custom_offsets, classes))

    def _check_classes(self, classes: set[type]) -> None:
        hetero = issubclass(self.cls, HeteroData)
        for cls in classes:
            if issubclass(cls, Batch):
                raise TypeError("items that are batches already cannot be given a fixed shape")
            if not issubclass(cls, BaseData) or issubclass(cls, HeteroData) != hetero:
                position = list(map(type, self.items)).index(cls)
                raise InvalidGraphError(
                    f"item {self.block.id(position)} is a {cls.__name__}, but item "
                    f"{self.block.id(0)} is a {self.cls.__name__}. All must be Data, or all "
                    "HeteroData"
                )

    def read(self) -> Block:
        if issubclass(self.cls, HeteroData):
            self._read_hetero()
        else:
            stores = own_stores(self.items)
            self._read_store(StoreSpec(None, "graph"), stores, range(len(stores)))
        self.block.structure = self._structure()
        return self.block

    def _structure(self) -> Structure:
        has_hooks = rules.has_hooks(self.cls)
        return Structure(self.cls, tuple(self.stores), tuple(self.fields), has_hooks)

    def _read_hetero(self) -> None:
        stores = own_stores(self.items)
        self._read_store(StoreSpec(None, "global"), stores, range(len(stores)))
        role: Any
        for role in ("node", "edge"):
            by_type = typed_stores(self.items, role)
            for key in dict.fromkeys(chain.from_iterable(by_type)):
                stores = [types.get(key) for types in by_type]
                present = [p for p, store in enumerate(stores) if store]
                spec = StoreSpec(key, role, partial=len(present) < len(stores))
                if present:
                    self._read_store(spec, stores, present)
                else:
                    self.stores.append(spec)

    def _read_store(self, spec: StoreSpec, stores: list[Any], present: Sequence[int]) -> None:
        columns = None if spec.partial else transpose(values_of(stores))
        if columns is None:
            columns = self._transpose_slowly(spec, stores, present)
        self.block.left_out |= (self.exclude | {"ptr"}).intersection(columns)
        is_stock = stock_rules_hold(spec.role, tuple(columns))
        reader = AttributeReader(
            self.block,
            self.fields,
            self.items,
            stores,
            spec,
            present,
            self.custom_offsets or not is_stock,
            self.copy_from_devices,
        )
        positions = {}
        for key, values in columns.items():
            if key in self.exclude or key == "ptr":
                continue
            positions[key] = len(self.fields)
            if key == "num_nodes":
                self.fields.append(FieldSpec(spec.key, (key,), "count"))
                self.block.values.append(None)
            else:
                reader.read((key,), key, values)
        if spec.has_nodes or "num_nodes" in columns:
            spec = self._count_nodes(reader, columns, positions, is_stock=is_stock)
        self.stores.append(spec)

    def _transpose_slowly(
        self, spec: StoreSpec, stores: list[Any], present: Sequence[int]
    ) -> dict[str, list[Any]]:
        mappings: list[dict[str, Any]] = [{}] * len(stores)
        for position, mapping in zip(present, values_of([stores[p] for p in present]), strict=True):
            mappings[position] = mapping
        columns = {}
        for key in dict.fromkeys(chain.from_iterable(mappings)):
            values = columns[key] = [mapping.get(key) for mapping in mappings]
            lacking = [position for position in present if values[position] is None]
            if not lacking or key == "num_nodes":
                continue
            having = next((p for p in present if values[p] is not None), None)
            if having is not None and key not in self.exclude:
                field = FieldSpec(spec.key, (key,), "object")
                fail_on_missing_key(field, self.block.id(lacking[0]), self.block.id(having))
            self.block.left_out |= self.exclude & {key}
            del columns[key]
        return columns

    def _count_nodes(
        self,
        reader: AttributeReader,
        columns: dict[str, list[Any]],
        positions: dict[str, int],
        *,
        is_stock: bool,
    ) -> StoreSpec:
        first = reader.present[0]
        keys = [k for k, v in columns.items() if isinstance(v[first], _ARRAYS) or k == "num_nodes"]
        can_infer = reader.spec.has_nodes and reader.stores[first].can_infer_num_nodes

        def rows_of(key: str) -> Offsets | None:
            if key == "num_nodes":
                return self._stated_counts(reader, columns[key])
            if key in positions and self.fields[positions[key]].form == "rows":
                return self.block.lengths(positions[key])
            is_first_axis = not rules.has_custom_axes(self.cls) and "index" not in key
            column = BRIDGE.read_pieces(columns[key], 0) if is_first_axis else None
            return None if column is None else column.offsets

        def ask() -> Offsets | None:
            if not is_stock or can_infer or rules.node_count_key(keys):
                return self._stated_counts(reader, [None] * self.block.size)
            return None

        # PyG takes the size that these values state, and makes no guess.
        edges = columns["edge_index"][first] if "edge_index" in columns else None
        is_stated = isinstance(edges, EdgeIndex) or "adj" in columns or "adj_t" in columns
        spec = rules.count_nodes(
            self.block,
            self.fields,
            reader.spec,
            keys if is_stock else (),
            rows_of,
            ask,
            may_guess=is_stock and not is_stated,
        )
        return spec if can_infer else spec._replace(adds_batch=False)

    def _stated_counts(self, reader: AttributeReader, stated: list[Any]) -> Offsets:
        """Takes `num_nodes` where a graph has it, and asks PyG elsewhere."""
        if set(map(type, stated)) == {int} and 0 <= min(stated) <= max(stated) <= rules.MAX_NODES:
            return Offsets.from_sizes(np.array(stated, dtype=np.int64))
        spec, sizes = FieldSpec(reader.spec.key, ("num_nodes",), "count"), []
        for position in reader.present:
            value, graph = reader.stores[position].num_nodes, self.block.id(position)
            sizes.append(0 if value is None else rules.stated_count(value, spec, graph))
        return self.block.spread(sizes, reader.present)
