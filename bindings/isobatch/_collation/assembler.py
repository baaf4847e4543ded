"""Builds PyG batches from the native collator's arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from isobatch._collation.marks import EDGE_LENGTH, MASK_KEYS, NUM_REAL, WIDTHS
from isobatch._collation.recipe import Recipe, Selection, Slot, put
from isobatch._columns.block import FieldSpec, StoreKey
from isobatch._compat.batches import INCREMENTS, NUM_GRAPHS, SLICES, BatchFactory, split_mark
from isobatch._compat.graphs import NODE_COUNTS
from isobatch._native import OutputKind, OverSizeError
from isobatch._reading.tensors import restore
from isobatch._schema.layout import Layout
from isobatch._schema.outputs import Output, outputs_of


@dataclass(frozen=True, slots=True)
class PaddingStyle:
    """What a padded batch holds besides the arrays of its fields."""

    num_graphs: int
    add_masks: bool
    defaults: Mapping[str, Any]
    """What padding graphs hold in fields of objects."""
    samples: Mapping[int, Any]
    """By field: the object to use when a batch has no real graph either."""
    widths: Mapping[StoreKey, int]


@dataclass(frozen=True)
class MaskedIncrements:
    """What PyG subtracts from a field to split a batch, where some indices were not offset."""

    increments: Tensor
    is_offset: Tensor
    slices: Tensor
    axis: int
    keeps_axis: bool

    def dim(self) -> int:
        """Above 1, PyG does not take a graph's increment for one number."""
        return 2

    def __getitem__(self, graph: int | slice) -> Any:
        if isinstance(graph, slice):
            return self
        begin, end = self.slices[graph : graph + 2].tolist()
        mask = self.is_offset.narrow(self.axis, begin, end - begin)
        return self.increments[graph] * (mask if self.keeps_axis else mask[0])


_Trees = dict[StoreKey, dict[Any, Any]]


class Assembler:
    """Makes a PyG batch of the native collator's arrays, by a recipe that is written once."""

    def __init__(
        self, layout: Layout, follow_batch: frozenset[str], padding: PaddingStyle | None
    ) -> None:
        self.recipe = Recipe()
        self._layout, self._padding = layout, padding
        self._native_index = {index: n for n, index in enumerate(layout.placements)}
        stores = {store.key: number for number, store in enumerate(layout.structure.stores)}
        self._make = BatchFactory(layout.structure.cls, list(stores)).make
        self._node_counts: list[tuple[int, Slot]] = []
        masks = padding is not None and padding.add_masks
        outputs = outputs_of(layout, follow_batch, padded=padding is not None, masks=masks)
        trees: list[_Trees] = [{key: {} for key in stores} for _ in range(3)]
        for output in outputs:
            for tree, slot in zip(trees, self._slots_of(output, stores), strict=False):
                put(tree[output.store], output.path, slot)
        self._stores = [self.recipe.container(tree) for tree in trees[0].values()]
        self._slices = split_mark(SLICES), self._by_store(trees[1])
        self._increments = split_mark(INCREMENTS), self._by_store(trees[2])
        self._count_mark = NUM_GRAPHS if padding is None else NUM_REAL
        self._marks: dict[str, Any] = {}
        if padding is not None:
            mask_keys = tuple((x.store, x.path[0]) for x in outputs if x.is_mask)
            self._marks = {NUM_GRAPHS: padding.num_graphs, MASK_KEYS: mask_keys}
            self._marks[WIDTHS] = tuple(padding.widths.items())
            if layout.edge_length is not None:
                self._marks[EDGE_LENGTH] = layout.edge_length
        specials = (spec.special for spec in layout.structure.fields if spec.special)
        self._device = next((s.device for s in specials if s.device.type != "cpu"), None)

    def build(self, values: list[Any], num_real: int, selection: Selection | None) -> Any:
        self.recipe.run(values, selection)
        (slices, slices_slot), (increments, increments_slot) = self._slices, self._increments
        marks = {
            **self._marks,
            self._count_mark: num_real,
            slices: values[slices_slot],
            increments: values[increments_slot],
        }
        batch = self._make([values[slot] for slot in self._stores], marks)
        if self._node_counts:
            stores = batch.stores
            for store, slot in self._node_counts:
                vars(stores[store])[NODE_COUNTS] = values[slot]
        return batch if self._device is None else batch.to(self._device)

    def _by_store(self, trees: _Trees) -> Slot:
        typed: dict[Any, Any] = {
            (dict, key): tree for key, tree in trees.items() if key is not None
        }
        return self.recipe.container({**trees[None], **typed})

    def _slices_of(self, dimension: int) -> Slot:
        return self.recipe.native(OutputKind.Ptr, dimension, share_as=("slices", dimension))

    def _slots_of(self, output: Output, stores: Mapping[StoreKey, int]) -> tuple[Slot, ...]:
        """Of its value and, for a field, of the slices and increments that split it again."""
        recipe, index, spec = self.recipe, output.position, output.field
        if spec is None or output.kind is not OutputKind.Field:
            return (recipe.native(output.kind, index),)
        if spec.form == "count":
            counts = recipe.convert(self._slices_of(self._layout.nodes[spec.store]), _differences)
            self._node_counts.append((stores[spec.store], counts))
            return (recipe.convert(counts, sum),)
        slices = self._slices_of(self._layout.level_of(index))
        if spec.form == "object":
            return self._objects(index, spec), slices, recipe.step(lambda *_: None)
        value = self._tensor(index, spec)
        return value, slices, self._increments_of(index, spec, value)

    def _tensor(self, index: int, spec: FieldSpec) -> Slot:
        slot = self.recipe.native(OutputKind.Field, self._native_index[index])
        if special := spec.special:
            slot = self.recipe.convert(slot, lambda tensor: restore(tensor, special))
        if not spec.records_gradients:
            return slot
        slices = self._slices_of(self._layout.placements[index].level)
        return self.recipe.step(
            lambda values, chosen: _reattach(values[slot], values[slices], chosen, index, spec),
            reads_selection=True,
        )

    def _increments_of(self, index: int, spec: FieldSpec, value: Slot) -> Slot:
        offset_by = self._layout.placements[index].offset_by
        share_as = ("increments", offset_by, spec.type[1:] if len(offset_by) > 1 else None)
        slot = self.recipe.native(OutputKind.Increments, self._native_index[index], share_as)
        if len(offset_by) > 1 and spec.form == "stacked":
            slot = self.recipe.convert(slot, lambda tensor: tensor.squeeze(1))
        if len(offset_by) > 1 and spec.type[0] != "int64":
            # PyG subtracts them to split the batch, which would widen the dtype.
            slot = self.recipe.convert(slot, lambda tensor: tensor.to(getattr(torch, spec.type[0])))
        ignored = self._layout.override(spec).ignore_index
        if ignored is None:
            return slot
        slices = self._slices_of(self._layout.placements[index].level)
        return self.recipe.step(
            lambda values, _: MaskedIncrements(
                values[slot],
                values[value] != ignored,
                values[slices],
                len(spec.type[1]),
                spec.form != "stacked",
            )
        )

    def _objects(self, index: int, spec: FieldSpec) -> Slot:
        padding = self._padding

        def gather(_: list[Any], chosen: Selection) -> list[Any]:
            column = chosen.block.values[index]
            objects = [column[graph] for graph in chosen.graphs.tolist()]
            if padding is not None:
                first = objects[0] if objects else padding.samples[index]
                objects += [padding.defaults.get(spec.name, first)] * (
                    padding.num_graphs - len(objects)
                )
            return objects

        return self.recipe.step(gather, reads_selection=True)


def _differences(bounds: Tensor) -> list[int]:
    return [end - begin for begin, end in pairwise(bounds.tolist())]


def _reattach(
    tensor: Tensor, slices: Tensor, chosen: Selection, index: int, spec: FieldSpec
) -> Tensor:
    """Rebuilds a collated tensor from the users' own, so that gradients reach those."""
    originals = chosen.block.originals.get(index)
    if originals is None:
        return tensor
    if chosen.trimmed:
        raise OverSizeError(
            f"a batch is over budget, and '{spec.label}' records gradients, so it cannot be "
            "trimmed. Raise the budget, or detach it"
        )
    axis = len(spec.type[1])
    parts = list(tensor.split(_differences(slices), dim=axis))
    for slot, graph in enumerate(chosen.graphs.tolist()):
        if originals[graph] is not None and parts[slot].numel() and not spec.lanes:
            parts[slot] = originals[graph].to(tensor.dtype).reshape(parts[slot].shape)
    return torch.cat(parts, dim=axis)
