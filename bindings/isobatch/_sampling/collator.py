"""Joins a sample's schema to the native writer, and builds PyG batches from its arrays."""

from dataclasses import dataclass
from math import prod
from typing import Any

from torch import Tensor

from isobatch import _native
from isobatch._base.options import FixedSizeOptions
from isobatch._base.stats import StatsRecorder
from isobatch._base.strategies import OverSizeStrategy
from isobatch._collation.marks import HOP_SIZES, LAYOUT, MASK_KEYS, NUM_REAL, REAL_ROWS, REPEATS
from isobatch._collation.sampled_batch import SAMPLED_NODES, Cut, Rows, SampledBatch, SampleLayout
from isobatch._columns.block import StoreKey, label
from isobatch._compat.batches import NUM_GRAPHS, BatchFactory
from isobatch._compat.dlpack import BRIDGE
from isobatch._native import CollatedSample, DimensionKind, Filling, OutputKind
from isobatch._sampling.columns import SampleColumns
from isobatch._sampling.schema import HOP_KEYS, SampleDimension, SampleSchema, Supplied
from isobatch._schema.budget import warn_of_hubs
from isobatch._schema.layout import native_field
from isobatch._schema.outputs import Output, check_mask_names
from isobatch._schema.slots import native_options, typed_budget

# Copying a larger value of the whole graph would make a batch cost as much as the graph.
_MAX_COPIED = 2**16


@dataclass(frozen=True, slots=True)
class SampleBudget:
    """What all batches of a loader have in common."""

    options: FixedSizeOptions
    batch_size: int
    over_size: OverSizeStrategy
    add_masks: bool

    def slots(self, dimension: SampleDimension) -> int:
        if dimension.slots is not None:
            return dimension.slots(self.batch_size)
        name = "num_nodes" if dimension.kind == DimensionKind.Nodes else "num_edges"
        return typed_budget(getattr(self.options, name), name, dimension.store)


def _padded_hops(sizes: list[int], repeats: int, slots: int) -> list[int]:
    """So that PyG's trim_to_layer drops the padding first, and never a slot for a seed."""
    earlier = [sizes[0] + repeats, *sizes[1:]][:-1]
    return [*earlier, slots - sum(earlier)]


class SampleCollator:
    """Makes batches from samples, for all columns of one signature.

    Without a budget they are plain graphs, as PyG's loaders give them.
    """

    def __init__(
        self, columns: SampleColumns, budget: SampleBudget | None, *, disjoint: bool
    ) -> None:
        schema = columns.schema
        self._budget = budget
        self._stores = schema.sizes.stores
        self._make = BatchFactory(
            schema.sizes.cls, self._stores, SampledBatch if budget else None
        ).make
        self._outputs = [(OutputKind.Field, index) for index in range(len(schema.specs))]
        self._places = [(spec.store, spec.key) for spec in schema.specs]
        self._slots = [budget.slots(d) if budget else 0 for d in schema.dimensions]
        self._seeds = next((i for i, d in enumerate(schema.dimensions) if d.slots), None)
        seed_store = None if self._seeds is None else schema.dimensions[self._seeds].store
        types = list(schema.sizes.num_nodes)
        has_seed_rows = self._seeds is not None and schema.dimensions[self._seeds].ends is None
        self._seed_nodes = types.index(seed_store) if has_seed_rows else None
        self._copied = [
            (store, key)
            for store, constants in schema.constants.items()
            for key, value in constants.items()
            if isinstance(value, Tensor) and value.numel() <= _MAX_COPIED
        ]
        self._mask_keys: tuple[tuple[StoreKey, str], ...] = ()
        padding_keys = self._add_vectors(schema, disjoint) if budget or disjoint else []
        if budget is not None and budget.add_masks:
            padding_keys += self._add_masks(schema)
        self._layout = self._layout_of(schema, padding_keys)
        self._by_store: dict[StoreKey, list[tuple[str, int]]] = {s: [] for s in self._stores}
        for index, (store, key) in enumerate(self._places):
            self._by_store[store].append((key, index))
        self.native = self._native_writer(columns)
        self._names = [dimension.name for dimension in schema.dimensions]
        self.batch_bytes = sum(
            self._slots[spec.dimension] * prod((*before, *after)) * 4
            for spec, (_, before, after) in zip(schema.specs, columns.types, strict=True)
        )
        """Roughly."""
        self._is_16_bit = any(dtype in ("float16", "bfloat16") for dtype, *_ in columns.types)

    def _add(self, store: StoreKey, key: str, kind: OutputKind, index: int) -> tuple[StoreKey, str]:
        self._outputs.append((kind, index))
        self._places.append((store, key))
        return store, key

    def _add_vectors(self, schema: SampleSchema, disjoint: bool) -> list[tuple[StoreKey, str]]:
        added = []
        for index, store in enumerate(schema.sizes.num_nodes):
            vector = self._add(store, "batch", OutputKind.Batch, index)
            if not disjoint:
                added += [vector, self._add(store, "ptr", OutputKind.Ptr, index)]
        return added

    def _add_masks(self, schema: SampleSchema) -> list[tuple[StoreKey, str]]:
        masks = [
            Output(dimension.store, (key,), OutputKind.Mask, index)
            for index, dimension in enumerate(schema.dimensions)
            for key in dimension.masks
        ]
        masks.append(Output(None, ("graphs_mask",), OutputKind.GraphMask, 0))
        check_mask_names(masks, schema.typed_keys())
        added = [self._add(mask.store, mask.path[0], mask.kind, mask.position) for mask in masks]
        # Static layers tell rows apart by their number, so of a link's masks they get one.
        doubles = ["edge_label_mask"]
        doubles += ["seed_mask"] if any(key == "edge_label_index_mask" for _, key in added) else []
        self._mask_keys = tuple(mask for mask in added if mask[1] not in doubles)
        return added

    def _layout_of(self, schema: SampleSchema, padding: list[tuple[StoreKey, str]]) -> SampleLayout:
        cuts: dict[tuple[StoreKey, str], Cut | None] = {
            (store, key): None for store, values in schema.constants.items() for key in values
        }
        for index, store in enumerate(schema.sizes.num_nodes):
            cuts[store, "batch"], cuts[store, "ptr"] = Cut(index, 0), None
        for spec in schema.specs:
            slots = schema.dimensions[spec.dimension].slots
            per_row = slots(1) if slots and spec.finish else 1
            cuts[spec.store, spec.key] = Cut(spec.dimension, spec.axis, per_row)
        rows = tuple(
            Rows(dimension.store, slots, HOP_KEYS.get(dimension.kind))
            for dimension, slots in zip(schema.dimensions, self._slots, strict=True)
        )
        return SampleLayout(rows, cuts, tuple(padding), self._seeds)

    def _native_writer(self, columns: SampleColumns) -> _native.SampleWriter:
        dimensions, budget = columns.schema.dimensions, self._budget
        fields = [
            native_field(
                label(spec.store, spec.key),
                value_type,
                spec.dimension,
                (dimensions[spec.dimension].ends or ()) if spec.value is Supplied.Ends else (),
                False,
                fill,
            )
            for spec, value_type, fill in zip(
                columns.schema.specs, columns.types, columns.fills, strict=True
            )
        ]
        schema = _native.Schema([_native.Dimension(d.name, d.kind, 1) for d in dimensions], fields)
        padding = None
        if budget is not None:
            slots = {d.name: n for d, n in zip(dimensions, self._slots, strict=True)}
            native = native_options(budget.options, slots)
            padding = _native.Padding(native, _native.OverSize(budget.over_size.value), False)
        return _native.SampleWriter(schema, padding, self._outputs)

    def run(
        self, sample: _native.Sample, columns: SampleColumns, filling: Filling
    ) -> CollatedSample:
        return self.native.write(BRIDGE, sample, columns.native, filling)

    def record(self, collated: CollatedSample, recorder: StatsRecorder) -> None:
        if self._budget is None:
            return
        rows = dict(zip(self._names, collated.real_rows, strict=True))
        lost = dict(zip(self._names, collated.trimmed_rows, strict=False))
        real = {name: count + lost.get(name, 0) for name, count in rows.items()}
        slots = dict(zip(self._names, self._slots, strict=True))
        graphs = self._budget.options.num_graphs
        recorder.add_batches(
            1, real | {"graphs": collated.num_real_graphs}, slots | {"graphs": graphs}
        )
        if lost:
            recorder.add_trimmed(1, lost)
        if self._is_16_bit:
            warn_of_hubs(collated.padding_degree, recorder.warnings)

    def build(self, collated: CollatedSample, columns: SampleColumns) -> Any:
        values, real_rows, hop_sizes = collated.arrays, collated.real_rows, collated.hop_sizes
        num_real, repeats = collated.num_real_graphs, collated.num_repeats
        for index, finish in columns.finishers:
            values[index] = finish(values[index])
        schema, budget = columns.schema, self._budget
        for index, spec, fill in columns.blanks:
            real, rows = real_rows[spec.dimension], self._slots[spec.dimension]
            if real < rows:
                values[index].narrow(spec.axis, real, rows - real).copy_(fill)
        mappings = {
            store: {**schema.constants[store], **{key: values[index] for key, index in keys}}
            for store, keys in self._by_store.items()
        }
        for store, key in self._copied:
            mappings[store][key] = mappings[store][key].clone()
        slots = self._slots if budget else real_rows
        for index, (store, _, hop_key) in enumerate(self._layout.dimensions):
            if hop_key and hop_sizes[index] and hop_key not in schema.excluded:
                added = repeats if index == self._seed_nodes else 0
                mappings[store][hop_key] = _padded_hops(hop_sizes[index], added, slots[index])
            if store in schema.counted and hop_key == SAMPLED_NODES:
                mappings[store]["num_nodes"] = slots[index]
        if self._seeds is not None and (budget or self._seed_nodes is not None):
            mappings[self._layout.dimensions[self._seeds].store]["batch_size"] = slots[self._seeds]
        if budget is None:
            return self._make(list(mappings.values()), {})
        marks = {
            NUM_GRAPHS: budget.options.num_graphs,
            NUM_REAL: num_real,
            MASK_KEYS: self._mask_keys,
            LAYOUT: self._layout,
            REAL_ROWS: real_rows,
            HOP_SIZES: hop_sizes,
            # On every batch, or PyTorch 2.7 would compile again for the last.
            REPEATS: None,
        }
        if repeats and num_real:
            seed_slots = slots[self._seeds or 0]
            marks[REPEATS] = self._seed_nodes, seed_slots - repeats, seed_slots
        return self._make(list(mappings.values()), marks)
