"""Decides what a batch of NumPy arrays holds. Nothing here needs PyTorch."""

from typing import Any

from numpy.typing import NDArray

from isobatch import _native
from isobatch._collation.layout import GRAPHS, Layout
from isobatch._collation.settings import Settings
from isobatch._collation.slots import Slots
from isobatch._native import OutputKind
from isobatch._reading.arrays import array_dtype
from isobatch._reading.block import Block, StoreKey, type_name


class ArrayCollator:
    """The keys are flat strings, since JAX sorts a dict's keys: "x", or "paper.x" for a type."""

    def __init__(
        self, block: Block, layout: Layout, slots: Slots, settings: Settings, int32: bool
    ) -> None:
        self._outputs: dict[str, tuple[OutputKind, int]] = {}
        self._views: dict[str, Any] = {}
        """The dtypes that the native code has only the bits of."""
        self._add_fields(layout, settings.follow_batch)
        for spec in layout.structure.fields:
            if spec.form == "object" and spec.path[0] in settings.follow_batch:
                settings.ignore(f"follow_batch for '{spec.label}'", "a batch holds only arrays")
        for store in layout.structure.stores:
            if store.role in ("graph", "node") and store.key in layout.nodes:
                self._add(store.key, "batch", OutputKind.Batch, layout.nodes[store.key], wins=True)
                self._add(store.key, "ptr", OutputKind.Ptr, layout.nodes[store.key])
        if slots.rules.add_masks:
            self._add_masks(layout)
        schema, padding = slots.parts[0]
        self._collator = _native.Collator(schema, padding, list(self._outputs.values()))
        self._bridge = _native.NumpyBridge(list(self._outputs), int32)
        sizes = [dimension.sizes(block) for dimension in layout.dimensions]
        columns = [block.values[index] for index in layout.placements]
        self._table = _native.Table(schema, block.size, sizes, columns, ())

    def _add(
        self, store: StoreKey, name: str, kind: OutputKind, index: int, *, wins: bool = False
    ) -> str:
        """With `wins`, it takes the place of a field of that name, as it does in PyG."""
        key = name if store is None else f"{type_name(store)}.{name}"
        if key in self._outputs and not wins:
            raise ValueError(
                f"two arrays of a batch would have the key '{key}'. Rename the field, or list it "
                "in exclude_keys"
            )
        self._outputs[key] = kind, index
        return key

    def _add_fields(self, layout: Layout, follow_batch: frozenset[str]) -> None:
        for position, (index, placement) in enumerate(layout.placements.items()):
            spec = layout.structure.fields[index]
            key = self._add(spec.store, spec.name, OutputKind.Field, position)
            dtype = array_dtype(spec)
            if spec.type[0] == "bfloat16":
                self._views[key] = dtype
            if spec.path[0] in follow_batch:
                self._add(spec.store, f"{spec.name}_batch", OutputKind.Batch, placement.level)
                self._add(spec.store, f"{spec.name}_ptr", OutputKind.Ptr, placement.level)

    def _add_masks(self, layout: Layout) -> None:
        for name, dimensions in (("nodes", layout.nodes), ("edges", layout.edges)):
            for store, index in dimensions.items():
                self._add(store, f"{name}_mask", OutputKind.Mask, index)
        for index, dimension in enumerate(layout.dimensions):
            for name in dimension.keys:
                self._add(dimension.store, f"{name}_mask", OutputKind.Mask, index)
        self._add(None, "graphs_mask", OutputKind.Mask, GRAPHS)

    def start(self, plan: _native.Plan) -> _native.Prefetcher:
        return _native.Prefetcher(self._collator, self._bridge, self._table, plan, None, 1)

    def build(self, arrays: list[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        batch = dict(zip(self._outputs, arrays, strict=True))
        for key, dtype in self._views.items():
            batch[key] = batch[key].view(dtype)
        return batch
