"""Joins the contents of a graph to the native writer, and builds PyG batches from its arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor

from isobatch import _native
from isobatch._base.options import FixedSizeOptions
from isobatch._base.strategies import OverSizeStrategy
from isobatch._collation.batch_factory import BatchFactory
from isobatch._collation.budgets import typed_budget
from isobatch._collation.fills import flattened, spread
from isobatch._collation.layout import native_field
from isobatch._compat.dlpack import BRIDGE
from isobatch._native import Column, DimensionKind, Filling, OutputKind
from isobatch._reading.block import StoreKey
from isobatch._sampling.batch import Cut, Rows, SampledBatch, SampleLayout
from isobatch._sampling.columns import gatherer, native_column
from isobatch._sampling.contents import HOP_KEYS, Contents, Dimension, Entry, Own
from isobatch._sampling.graph import label

Written = tuple[list[Tensor], int, int, list[int], list[list[int]], list[int], list[int], int]
"""Arrays, real graphs, padding degree, real rows, hop sizes, trimmed, skipped, repeats."""
# Copying a larger value of the whole graph would make a batch cost as much as the graph.
_MAX_COPIED = 2**16
_OWN_TYPES = {Own.Ids: ("int64", (), ()), Own.Ends: ("int64", (2,), ())}


@dataclass(frozen=True, slots=True)
class Shape:
    """What all batches of a loader have in common."""

    options: FixedSizeOptions
    batch_size: int
    over_size: OverSizeStrategy
    add_masks: bool

    def slots(self, dimension: Dimension) -> int:
        if dimension.slots is not None:
            return dimension.slots(self.batch_size)
        name = "num_nodes" if dimension.kind == DimensionKind.Nodes else "num_edges"
        return typed_budget(getattr(self.options, name), name, dimension.store)


class Columns:
    """The values behind one `Contents`."""

    def __init__(self, contents: Contents, options: FixedSizeOptions | None) -> None:
        self.contents = contents
        self.native: list[Column | None] = []
        self.types: list[Any] = []
        self.finishers: list[tuple[int, Callable[[Tensor], Any]]] = []
        self.fills: list[Any] = []
        self.blanks: list[tuple[int, Entry, Tensor]] = []
        """The entries of lists that have a fill, which their repeated rows take."""
        for index, entry in enumerate(contents.entries):
            dimension, column = contents.dimensions[entry.dimension], None
            if not isinstance(entry.value, Own):
                column = native_column(entry.value, entry.axis, dimension.rows)
            fill = entry.fill
            if dimension.kind == DimensionKind.Own and fill is not None:
                self.blanks.append((index, entry, _fill_tensor(entry, fill)))
                fill = None
            if column is None and not isinstance(entry.value, Own):
                self.finishers.append((index, _gatherer(entry, fill, dimension, options)))
                fill = -1
            elif entry.finish is not None:
                self.finishers.append((index, entry.finish))
            self.native.append(column)
            own = entry.value if isinstance(entry.value, Own) else Own.Ids
            self.types.append(_OWN_TYPES[own] if column is None else column.type)
            name = label(entry.store, entry.key)
            self.fills.append(None if fill is None else flattened(fill, name, self.types[-1]))

    def signature(self) -> dict[str, Any]:
        """By key: what decides its shape and dtype in a batch."""
        found: dict[str, Any] = {
            label(entry.store, entry.key): (entry.dimension, _row_type(entry), value_type)
            for entry, value_type in zip(self.contents.entries, self.types, strict=True)
        }
        for store, constants in self.contents.constants.items():
            for key, value in constants.items():
                is_tensor = isinstance(value, Tensor)
                found[label(store, key)] = (value.dtype, list(value.shape)) if is_tensor else None
        return found


def _row_type(entry: Entry) -> Any:
    if not isinstance(entry.value, Tensor):
        return None
    return entry.value.dtype, [n for axis, n in enumerate(entry.value.shape) if axis != entry.axis]


def _fill_tensor(entry: Entry, fill: Any) -> Tensor:
    shape = tuple(getattr(entry.value, "shape", (1,)))
    value_type = "", shape[: entry.axis], shape[entry.axis + 1 :]
    return torch.tensor(spread(fill, label(entry.store, entry.key), value_type))


def _gatherer(
    entry: Entry, fill: Any, dimension: Dimension, options: FixedSizeOptions | None
) -> Callable[[Tensor], Any]:
    blank = None
    if options is not None:
        by_kind = {
            DimensionKind.Nodes: options.node_pad_value,
            DimensionKind.Edges: options.edge_pad_value,
        }
        fill = by_kind.get(dimension.kind) if fill is None else fill
        blank = options.pad_graph_defaults.get(entry.key)
    return gatherer(
        label(entry.store, entry.key),
        entry.value,
        entry.axis,
        _fill_tensor(entry, fill or 0),
        blank,
    )


def _padded_hops(sizes: list[int], repeats: int, slots: int) -> list[int]:
    """So that PyG's trim_to_layer drops the padding first, and never a slot for a seed."""
    earlier = [sizes[0] + repeats, *sizes[1:]][:-1]
    return [*earlier, slots - sum(earlier)]


class Writer:
    """Serves all columns of one signature. Without a `shape`, batches have no padding."""

    def __init__(self, columns: Columns, shape: Shape | None, *, disjoint: bool) -> None:
        contents = columns.contents
        self._shape = shape
        self._stores = contents.sizes.stores
        self._make = BatchFactory(contents.sizes.cls, self._stores, SampledBatch).make
        self._outputs = [(OutputKind.Field, index) for index in range(len(contents.entries))]
        self._places = [(entry.store, entry.key) for entry in contents.entries]
        self._slots = [shape.slots(d) if shape else 0 for d in contents.dimensions]
        self._seeds = next((i for i, d in enumerate(contents.dimensions) if d.slots), None)
        seed_store = None if self._seeds is None else contents.dimensions[self._seeds].store
        types = list(contents.sizes.num_nodes)
        has_seed_rows = self._seeds is not None and contents.dimensions[self._seeds].ends is None
        self._seed_nodes = types.index(seed_store) if has_seed_rows else None
        self._copied = [
            (store, key)
            for store, constants in contents.constants.items()
            for key, value in constants.items()
            if isinstance(value, Tensor) and value.numel() <= _MAX_COPIED
        ]
        self._mask_keys: tuple[tuple[StoreKey, str], ...] = ()
        padding_keys = self._add_vectors(contents, disjoint)
        if shape is not None and shape.add_masks:
            padding_keys += self._add_masks(contents)
        self._layout = self._layout_of(contents, padding_keys)
        self._by_store: dict[StoreKey, list[tuple[str, int]]] = {s: [] for s in self._stores}
        for index, (store, key) in enumerate(self._places):
            self._by_store[store].append((key, index))
        self.native = self._native_writer(columns)
        self.slots = {d.name: n for d, n in zip(contents.dimensions, self._slots, strict=True)}
        self.batch_bytes = sum(
            self._slots[entry.dimension] * prod((*before, *after)) * 4
            for entry, (_, before, after) in zip(contents.entries, columns.types, strict=True)
        )
        """Roughly."""
        self.is_16_bit = any(dtype in ("float16", "bfloat16") for dtype, *_ in columns.types)

    def _add(self, store: StoreKey, key: str, kind: OutputKind, index: int) -> tuple[StoreKey, str]:
        self._outputs.append((kind, index))
        self._places.append((store, key))
        return store, key

    def _add_vectors(self, contents: Contents, disjoint: bool) -> list[tuple[StoreKey, str]]:
        added = []
        for index, store in enumerate(contents.sizes.num_nodes):
            vector = self._add(store, "batch", OutputKind.Batch, index)
            if not disjoint:
                added += [vector, self._add(store, "ptr", OutputKind.Ptr, index)]
        return added

    def _add_masks(self, contents: Contents) -> list[tuple[StoreKey, str]]:
        masks = [
            (dimension.store, key, OutputKind.Mask, index)
            for index, dimension in enumerate(contents.dimensions)
            for key in dimension.masks
        ]
        masks.append((None, "graphs_mask", OutputKind.GraphMask, 0))
        taken = set(self._places)
        for store, key, _, _ in masks:
            if (store, key) in taken or key in contents.constants[store]:
                raise ValueError(
                    f"the graph has a key '{key}', which is the name of a padding mask. Rename it, "
                    "list it in exclude_keys, or turn the masks off"
                )
        added = [self._add(*mask) for mask in masks]
        # Static layers tell rows apart by their number, so of a link's masks they get one.
        doubles = ["edge_label_mask"]
        doubles += ["seed_mask"] if any(key == "edge_label_index_mask" for _, key in added) else []
        self._mask_keys = tuple(mask for mask in added if mask[1] not in doubles)
        return added

    def _layout_of(self, contents: Contents, padding: list[tuple[StoreKey, str]]) -> SampleLayout:
        cuts: dict[tuple[StoreKey, str], Cut | None] = {
            (store, key): None for store, values in contents.constants.items() for key in values
        }
        for index, store in enumerate(contents.sizes.num_nodes):
            cuts[store, "batch"], cuts[store, "ptr"] = Cut(index, 0), None
        for entry in contents.entries:
            slots = contents.dimensions[entry.dimension].slots
            per_row = slots(1) if slots and entry.finish else 1
            cuts[entry.store, entry.key] = Cut(entry.dimension, entry.axis, per_row)
        rows = tuple(
            Rows(dimension.store, slots, HOP_KEYS.get(dimension.kind))
            for dimension, slots in zip(contents.dimensions, self._slots, strict=True)
        )
        return SampleLayout(rows, cuts, tuple(padding), self._seeds)

    def _native_writer(self, columns: Columns) -> _native.SampleWriter:
        dimensions, shape = columns.contents.dimensions, self._shape
        fields = [
            native_field(
                label(entry.store, entry.key),
                value_type,
                entry.dimension,
                (dimensions[entry.dimension].ends or ()) if entry.value is Own.Ends else (),
                False,
                fill,
            )
            for entry, value_type, fill in zip(
                columns.contents.entries, columns.types, columns.fills, strict=True
            )
        ]
        schema = _native.Schema([_native.Dimension(d.name, d.kind, 1) for d in dimensions], fields)
        padding = None
        if shape is not None:
            options = shape.options
            native = _native.Options(
                {d.name: slots for d, slots in zip(dimensions, self._slots, strict=True)},
                options.num_graphs,
                options.node_pad_value,
                options.edge_pad_value,
                options.graph_pad_value,
            )
            padding = _native.Padding(native, _native.OverSize(shape.over_size.value), False)
        return _native.SampleWriter(schema, padding, self._outputs)

    def write(self, sample: _native.Sample, columns: Columns, filling: Filling) -> Written:
        return self.native.write(BRIDGE, sample, columns.native, filling)

    def build(self, written: Written, columns: Columns) -> Any:
        values: list[Any]
        values, num_real, _, real_rows, hop_sizes, _, _, repeats = written
        for index, finish in columns.finishers:
            values[index] = finish(values[index])
        contents, shape = columns.contents, self._shape
        for index, entry, fill in columns.blanks:
            real, rows = real_rows[entry.dimension], self._slots[entry.dimension]
            if real < rows:
                values[index].narrow(entry.axis, real, rows - real).copy_(fill)
        mappings = {
            store: {**contents.constants[store], **{key: values[index] for key, index in keys}}
            for store, keys in self._by_store.items()
        }
        for store, key in self._copied:
            mappings[store][key] = mappings[store][key].clone()
        slots = self._slots if shape else real_rows
        for index, (store, _, hop_key) in enumerate(self._layout.dimensions):
            if hop_key and hop_sizes[index] and hop_key not in contents.excluded:
                added = repeats if index == self._seed_nodes else 0
                mappings[store][hop_key] = _padded_hops(hop_sizes[index], added, slots[index])
            if store in contents.counted and hop_key == "num_sampled_nodes":
                mappings[store]["num_nodes"] = slots[index]
        if self._seeds is not None:
            mappings[self._layout.dimensions[self._seeds].store]["batch_size"] = slots[self._seeds]
        states: list[dict[str, Any]] = [{"_mapping": mapping} for mapping in mappings.values()]
        states[0].update(
            _num_graphs=shape.options.num_graphs if shape else num_real,
            _num_real_graphs=num_real,
            _mask_keys=self._mask_keys,
            _sample_layout=self._layout,
            _real_rows=real_rows,
            _hop_sizes=hop_sizes,
        )
        if repeats and num_real:
            seed_slots = slots[self._seeds or 0]
            states[0]["_repeats"] = self._seed_nodes, seed_slots - repeats, seed_slots
        return self._make(states)
