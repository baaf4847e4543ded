"""Decides what a PyG batch holds, and builds it from the native collator's arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from isobatch._collation.batch_factory import BatchFactory
from isobatch._collation.layout import GRAPHS, Layout
from isobatch._collation.recipe import Recipe, Selection, Slot, put
from isobatch._native import OutputKind, OverSizeError
from isobatch._reading.block import FieldSpec, StoreSpec
from isobatch._reading.tensors import restore


@dataclass(frozen=True, slots=True)
class PaddingStyle:
    num_graphs: int
    add_masks: bool
    defaults: Mapping[str, Any]
    """What padding graphs hold in fields of objects."""
    samples: Mapping[int, Any]
    """By field: the object to use when a batch has no real graph either."""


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


@dataclass(slots=True)
class _StoreTrees:
    mapping: dict[Any, Any]
    slices: dict[Any, Any]
    increments: dict[Any, Any]
    node_counts: Slot | None = None


class Assembler:
    def __init__(
        self,
        layout: Layout,
        follow_batch: frozenset[str],
        padding: PaddingStyle | None,
    ) -> None:
        self.recipe = Recipe()
        self._layout = layout
        self._follow_batch = follow_batch
        self._padding = padding
        self._native_index = {index: n for n, index in enumerate(layout.placements)}
        keys = [store.key for store in layout.structure.stores]
        self._make = BatchFactory(layout.structure.cls, keys).make
        self._mask_keys: list[tuple[Any, str]] = []
        trees = [self._plan_store(store) for store in layout.structure.stores]
        self._stores = [(self.recipe.container(t.mapping), t.node_counts) for t in trees]
        self._slices = self._by_store([t.slices for t in trees])
        self._increments = self._by_store([t.increments for t in trees])
        self._masks = tuple(self._mask_keys)
        specials = (spec.special for spec in layout.structure.fields if spec.special)
        self._device = next((s.device for s in specials if s.device.type != "cpu"), None)

    def build(self, values: list[Any], num_real: int, selection: Selection | None) -> Any:
        self.recipe.run(values, selection)
        states = [
            {"_mapping": values[mapping]}
            if counts is None
            else {"_mapping": values[mapping], "_num_nodes": values[counts]}
            for mapping, counts in self._stores
        ]
        state = states[0]
        state["_slice_dict"] = values[self._slices]
        state["_inc_dict"] = values[self._increments]
        if self._padding is None:
            state["_num_graphs"] = num_real
        else:
            state["_num_graphs"] = self._padding.num_graphs
            state["_num_real_graphs"] = num_real
            state["_mask_keys"] = self._masks
        batch = self._make(states)
        return batch if self._device is None else batch.to(self._device)

    def _by_store(self, trees: list[dict[Any, Any]]) -> Slot:
        typed = zip(self._layout.structure.stores[1:], trees[1:], strict=True)
        return self.recipe.container({**trees[0], **{(dict, s.key): tree for s, tree in typed}})

    def _slices_of(self, dimension: int) -> Slot:
        return self.recipe.native(OutputKind.Ptr, dimension, share_as=("slices", dimension))

    def _plan_store(self, store: StoreSpec) -> _StoreTrees:
        trees = _StoreTrees({}, {}, {})
        for index, spec in enumerate(self._layout.structure.fields):
            if spec.store == store.key:
                self._plan_field(trees, index, spec)
        nodes = self._layout.nodes.get(store.key)
        has_nodes = store.role in ("graph", "node")
        if nodes is not None and (store.adds_batch or (self._padding and has_nodes)):
            put(trees.mapping, ("batch",), self.recipe.native(OutputKind.Batch, nodes))
            put(trees.mapping, ("ptr",), self.recipe.native(OutputKind.Ptr, nodes))
        if self._padding and self._padding.add_masks:
            self._plan_masks(trees, store)
        return trees

    def _plan_field(self, trees: _StoreTrees, index: int, spec: FieldSpec) -> None:
        recipe = self.recipe
        if spec.form == "count":
            slices = self._slices_of(self._layout.nodes[spec.store])
            trees.node_counts = recipe.convert(slices, _differences)
            put(trees.mapping, spec.path, recipe.convert(trees.node_counts, sum))
            return
        if index in self._layout.placements:
            level = self._layout.placements[index].level
            value = self._tensor(index, spec)
            increments = self._increments_of(index, spec, value)
        elif spec.form == "object":
            level = GRAPHS
            value, increments = self._objects(index, spec), recipe.step(lambda *_: None)
        else:
            return
        put(trees.mapping, spec.path, value)
        put(trees.slices, spec.path, self._slices_of(level))
        put(trees.increments, spec.path, increments)
        if spec.path[0] in self._follow_batch:
            for suffix, kind in (("_batch", OutputKind.Batch), ("_ptr", OutputKind.Ptr)):
                path = (spec.path[0] + suffix, *spec.path[1:])
                put(trees.mapping, path, recipe.native(kind, level))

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

    def _plan_masks(self, trees: _StoreTrees, store: StoreSpec) -> None:
        layout = self._layout
        masks = [("nodes", layout.nodes.get(store.key)), ("edges", layout.edges.get(store.key))]
        for index, dimension in enumerate(layout.dimensions):
            masks += [(key, index) for key in dimension.keys if dimension.store == store.key]
        if store.key is None:
            masks.append(("graphs", GRAPHS))
        for name, level in masks:
            if level is None:
                continue
            key = f"{name}_mask"
            if (dict, key) in trees.mapping:
                raise ValueError(
                    f"the graphs have a key '{key}', which is the name of a padding mask. Rename "
                    "it, list it in exclude_keys, or turn the masks off"
                )
            put(trees.mapping, (key,), self.recipe.native(OutputKind.Mask, level))
            self._mask_keys.append((store.key, key))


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
