"""Graphs as dicts of NumPy arrays, to and from a block, under PyG's rules but without PyG."""

import copy
import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import chain
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from isobatch._base.checks import fits_int64
from isobatch._columns import dtypes, rules
from isobatch._columns.block import (
    PLAIN_CLASSES,
    TENSOR_FORMS,
    Block,
    FieldSpec,
    Form,
    StoreKey,
    StoreSpec,
    Structure,
    is_edge_type,
    place,
)
from isobatch._columns.conform import fail_on_missing_key
from isobatch._native import Column, InvalidGraphError, Offsets

_ARRAY_KEYS = rules.N_KEYS | rules.E_KEYS | {"y"}


def _split(key: Any) -> tuple[StoreKey, str]:
    if isinstance(key, str):
        return None, key
    if isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str):
        store = key[0]
        if is_edge_type(store) or isinstance(store, str):
            return store, key[1]
    raise TypeError(
        f"a graph's keys are names, or pairs of a node or edge type and a name, not {key!r}"
    )


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, str | bytes)


def _holds_arrays(value: Any) -> bool:
    parts = value.values() if isinstance(value, Mapping) else value
    return isinstance(value, Mapping | list | tuple) and any(
        getattr(part, "ndim", 0) > 0 or _holds_arrays(part) for part in parts
    )


def _holds_numbers(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(
        isinstance(part, int | float) or _holds_numbers(part) for part in value[:1]
    )


def read_dicts(items: Sequence[Any], ids: Sequence[int], exclude: frozenset[str]) -> Block:
    return _DictReader(items, ids).read(exclude)


class _DictReader:
    """Reads some dicts of arrays into a block."""

    def __init__(self, items: Sequence[Any], ids: Sequence[int]) -> None:
        self.items = items
        self.block = Block(Structure(PLAIN_CLASSES[False], (), ()), len(items), [], {}, ids)
        self.fields: list[FieldSpec] = []
        self.rows: dict[StoreKey, dict[str, Offsets | None]] = {}
        """In the keys' order. A key that is left out still says how many nodes there are."""

    def read(self, exclude: frozenset[str]) -> Block:
        if set(map(type, self.items)) != {dict}:
            for position, item in enumerate(self.items):
                if not isinstance(item, Mapping):
                    raise InvalidGraphError(
                        f"item {self.block.id(position)} is a {type(item).__name__}, but the items "
                        "before it are dicts"
                    )
        columns: dict[StoreKey, dict[str, list[Any]]] = {None: {}}
        for key in dict.fromkeys(chain.from_iterable(self.items)):
            store, name = _split(key)
            values = [item.get(key) for item in self.items]
            if (name in exclude or name == "ptr") and any(v is not None for v in values):
                self.block.left_out |= {name}
            if name not in exclude and name != "ptr":
                columns.setdefault(store, {})[name] = values
                self.rows.setdefault(store, {})[name] = None
            elif name != "ptr":
                self.rows.setdefault(store, {})[name] = self._rows_left_out(store, name, values)
        hetero = len(columns) > 1
        stores = [StoreSpec(None, "global" if hetero else "graph")]
        stores += [StoreSpec(key, "node") for key in columns if isinstance(key, str)]
        stores += [StoreSpec(key, "edge") for key in columns if isinstance(key, tuple)]
        stores = [self._read_store(store, columns[store.key]) for store in stores]
        self.block.structure = Structure(PLAIN_CLASSES[hetero], tuple(stores), tuple(self.fields))
        return self.block

    def _rows_left_out(self, store: StoreKey, name: str, values: list[Any]) -> Offsets | None:
        present = [position for position, value in enumerate(values) if value is not None]
        if not present or (store is None and len(present) < len(values)):
            return None
        if name == "num_nodes":
            spec = FieldSpec(store, (name,), "count")
            sizes = [rules.stated_count(values[p], spec, self.block.id(p)) for p in present]
        elif all(getattr(values[p], "ndim", 0) for p in present):
            axis = -1 if store is None and rules.names_indices(name) else 0
            sizes = [values[p].shape[axis] for p in present]
        else:
            return None
        return self.block.spread(sizes, present)

    def _fail(self, position: int, spec: FieldSpec, text: str) -> NoReturn:
        raise InvalidGraphError(f"graph {self.block.id(position)}: '{spec.label}' {text}")

    def _read_store(self, store: StoreSpec, columns: dict[str, list[Any]]) -> StoreSpec:
        having = {
            name: [position for position, value in enumerate(values) if value is not None]
            for name, values in columns.items()
        }
        present: Sequence[int] = range(self.block.size)
        if store.key is not None:
            present = sorted(set().union(*having.values()))
        rows = self.rows.get(store.key, {})
        for name, values in columns.items():
            spec = FieldSpec(store.key, (name,), "object")
            if not having[name]:
                continue
            if len(having[name]) < len(present):
                lacking = next(position for position in present if values[position] is None)
                graphs = self.block.id(lacking), self.block.id(having[name][0])
                fail_on_missing_key(spec, *graphs)
            spec, value = self._read_field(store, spec, values, present)
            if spec.form in ("rows", "count"):
                rows[name] = value.offsets if spec.form == "rows" else value
            self.fields.append(spec)
            self.block.values.append(None if spec.form == "count" else value)
        store = store._replace(partial=len(present) < self.block.size)
        keys = [name for name, counts in rows.items() if counts is not None]
        if not store.has_nodes and "num_nodes" not in keys:
            return store
        return rules.count_nodes(self.block, self.fields, store, keys, rows.get, lambda: None)

    def _read_field(
        self, store: StoreSpec, spec: FieldSpec, values: list[Any], present: Sequence[int]
    ) -> tuple[FieldSpec, Any]:
        given = values if len(present) == len(values) else [values[p] for p in present]
        name, model = spec.path[0], given[0]
        if name == "num_nodes":
            sizes = [rules.stated_count(values[p], spec, self.block.id(p)) for p in present]
            return spec._replace(form="count"), self.block.spread(sizes, present)
        form: Form
        if _is_array(model):
            arrays = self._as_arrays(spec, given, present)
            form = "rows" if arrays[0].ndim else "stacked"
            if form == "stacked":
                arrays = [array[None] for array in arrays]
            axis = arrays[0].ndim - 1 if rules.holds_indices(store, name) else 0
            column = self._join(spec, arrays, axis, present)
        elif isinstance(model, int | float):
            form, column = "number", self._numbers(spec, given, present)
        elif _holds_numbers(model) and (name in _ARRAY_KEYS or rules.holds_indices(store, name)):
            self._fail(present[0], spec, "is a list of numbers. Make it a NumPy array")
        else:
            for position in present:
                if _is_array(values[position]) or _holds_arrays(values[position]):
                    self._fail(
                        position,
                        spec,
                        "mixes arrays with other objects. Give each array a key of its own; for a "
                        'node or edge type, a pair such as ("paper", "x")',
                    )
            return spec, copy.deepcopy(values)
        if "batch" not in name or form == "number" or column.type[0] not in dtypes.OFFSET_DTYPES:
            return rules.stock_spec(store, spec.path, name, form, column), column
        # PyG takes such a key for group numbers, and offsets it by the number of groups.
        count = ("inc", store.key, spec.path, 0)
        groups = [max(int(array.max()) + 1, 0) if array.size else 0 for array in arrays]
        self.block.counts[count] = self.block.spread(groups, present)
        single = rules.is_single(column)
        return FieldSpec(store.key, spec.path, form, column.type, (count,), single=single), column

    def _numbers(self, spec: FieldSpec, given: list[Any], present: Sequence[int]) -> Column:
        for position, value in zip(present, given, strict=True):
            if not isinstance(value, int | float | np.integer | np.floating | np.bool_):
                self._fail(position, spec, f"is a {type(value).__name__}, but elsewhere a number")
            if isinstance(value, int) and not fits_int64(value):
                self._fail(position, spec, f"is {value}, which overflows int64")
        array = np.array(given)
        dtype = {"b": "bool", "f": "float32"}.get(array.dtype.kind, "int64")
        if integers := [int(v) for v in given if dtype == "float32" and isinstance(v, int)]:
            dtypes.warn_if_rounded(np.array(integers), dtype, spec.label)
        return dtypes.column_of(array, dtype, 0, self.block.spread(1, present))

    def _as_arrays(
        self, spec: FieldSpec, given: list[Any], present: Sequence[int]
    ) -> list[NDArray[Any]]:
        if set(map(type, given)) == {np.ndarray}:
            return given
        for position, value in zip(present, given, strict=True):
            if not _is_array(value):
                self._fail(position, spec, f"is a {type(value).__name__}, but elsewhere an array")
            if isinstance(value, np.ma.MaskedArray):
                self._fail(position, spec, "is a masked array. Fill it, and store its mask apart")
        return list(map(np.asarray, given))

    def _join(
        self, spec: FieldSpec, arrays: list[NDArray[Any]], axis: int, present: Sequence[int]
    ) -> Column:
        found = set(map(operator.attrgetter("dtype"), arrays))
        for dtype in found:
            if dtype.name not in dtypes.NATIVE_DTYPES:
                position = next(p for p, a in zip(present, arrays, strict=True) if a.dtype == dtype)
                self._fail(position, spec, f"is {dtype}, but an array must hold numbers or bools")
        if arrays[0].ndim > rules.MAX_RANK:
            self._fail(present[0], spec, f"has more than {rules.MAX_RANK} dimensions")
        if len(found) > 1:  # An empty array does not decide the dtype.
            found = {array.dtype for array in arrays if array.size} or found
        name = reduce(dtypes.promoted, sorted(dtype.name for dtype in found))
        target = dtypes.numpy_dtype(name, spec.label)
        for array in arrays if len(found) > 1 else ():
            dtypes.warn_if_rounded(array, name, spec.label)
        try:
            with np.errstate(over="ignore"):
                joined = np.concatenate(arrays, axis, dtype=target, casting="unsafe")
        except ValueError:
            self._fail_on_shapes(spec, arrays, axis, present)
        sizes = self.block.spread([array.shape[axis] for array in arrays], present)
        return dtypes.column_of(joined.view(dtypes.carrier(name)), name, axis, sizes)

    def _fail_on_shapes(
        self, spec: FieldSpec, arrays: list[NDArray[Any]], axis: int, present: Sequence[int]
    ) -> NoReturn:
        fixed = [(a.ndim, a.shape[:axis], a.shape[axis + 1 :]) for a in arrays]
        odd = next(i for i, part in enumerate(fixed) if part != fixed[0])
        self._fail(
            present[odd],
            spec,
            f"has the shape {list(arrays[odd].shape)}, but {list(arrays[0].shape)} in graph "
            f"{self.block.id(present[0])}. The shapes must differ in dimension {axis} only",
        )


def array_dtype(spec: FieldSpec) -> np.dtype[Any]:
    """The dtype of a field in NumPy."""
    if spec.special and spec.special.dtype_name != spec.type[0]:
        raise ValueError(f"'{spec.label}' is {spec.special.dtype_name}, which NumPy lacks")
    return dtypes.numpy_dtype(spec.type[0], spec.label)


def graph_as_dict(block: Block, position: int) -> dict[Any, Any]:
    one = block.slice(position, position + 1)
    graph: dict[Any, Any] = {}
    for spec, value in zip(block.structure.fields, one.values, strict=True):
        if spec.form == "count":
            value = one.counts["nodes", spec.store].total
        elif spec.form not in TENSOR_FORMS:
            value = copy.deepcopy(value[0])
        else:
            value = value.to_numpy().view(array_dtype(spec))
            if spec.form != "rows" and len(value) == 1:
                value = value[0, ...] if spec.form == "stacked" else value.item()
        key = spec.path[0] if spec.store is None else (spec.store, spec.path[0])
        place(graph, (key, *spec.path[1:]), value)
    for store in rules.stores_without_counts(block.structure):
        key = "num_nodes" if store is None else (store, "num_nodes")
        graph[key] = one.counts["nodes", store].total
    return graph
