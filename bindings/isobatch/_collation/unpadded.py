"""Collation that gives what PyG's gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData
from torch_geometric.loader.dataloader import Collater as PygCollater

from isobatch._collation.collator import BlockCollator
from isobatch._columns.block import TENSOR_FORMS, Block, StoreKey, Structure
from isobatch._compat.batches import INCREMENTS, SLICES, marks_of, splits_as_expected
from isobatch._native import InvalidGraphError
from isobatch._reading.chunk import collate_parts, container_of, join_parts
from isobatch._reading.items import read_items
from isobatch._schema.layout import Layout, unpadded_layout
from isobatch._schema.settings import Settings

_MAX_COLLATORS = 64
Attribute = tuple[StoreKey, str]


class Collater:
    """The `collate_fn` of `isobatch.DataLoader`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        for key, field in settings.fields.items():
            if field.fill is not None:
                settings.ignore(f"the fill of {key!r}", "only a fixed-size loader has padding")
        self._collators: dict[Structure, tuple[BlockCollator, list[Attribute]]] = {}
        self._pyg = PygCollater(None, list(settings.follow_batch), list(settings.exclude))

    def __reduce__(self) -> Any:
        return type(self), (self.settings,)

    def __call__(self, items: Sequence[Any], ids: Sequence[int] = ()) -> Any:
        if len(items) == 0:
            raise ValueError("cannot collate an empty list of graphs")
        first = items[0]
        if isinstance(first, BaseData) and not isinstance(first, Batch):
            return self._collate_graphs(items, ids)
        container = container_of(first)
        if container is None:
            if first is None:
                raise InvalidGraphError(f"item {ids[0] if ids else 0} is None")
            return self._pyg(items)
        as_pyg_passes: type = list if container is dict else tuple
        parts = collate_parts(items, ids, lambda part: self(as_pyg_passes(part), ids))
        return join_parts(container, parts)

    def native_collator(self, block: Block) -> BlockCollator | None:
        """None if some attribute needs the items themselves."""
        collator, left_to_pyg = self._collator(block)
        return None if left_to_pyg or not splits_as_expected() else collator

    def _collator(self, block: Block) -> tuple[BlockCollator, list[Attribute]]:
        entry = self._collators.get(block.structure)
        if entry is None:
            layout = unpadded_layout(block.structure, self.settings.fields)
            self.settings.report([layout], [block])
            collator = BlockCollator(layout, self.settings)
            if len(self._collators) == _MAX_COLLATORS:
                self._collators.clear()
            entry = self._collators[block.structure] = collator, _left_to_pyg(layout)
        return entry

    def _collate_graphs(self, items: Sequence[Any], ids: Sequence[int]) -> Any:
        if not splits_as_expected():
            return self._pyg(list(items))
        block = read_items(items, ids, self.settings.exclude, copy_from_devices=False)
        collator, left_to_pyg = self._collator(block)
        graphs = np.arange(block.size)
        batch = collator.finish(collator.run(collator.table(block), graphs), block, graphs)
        if left_to_pyg:
            self._complete(batch, items, block.structure, left_to_pyg)
        return batch

    def _complete(
        self, batch: Any, items: Sequence[Any], structure: Structure, attributes: list[Attribute]
    ) -> None:
        names = {name for _, name in attributes}
        others = {spec.path[0] for spec in structure.fields} - names | self.settings.exclude
        reference = Batch.from_data_list(
            list(items), list(self.settings.follow_batch), list(others)
        )
        device = None
        for key, name in attributes:
            source, target = _store(reference, key), _store(batch, key)
            followed = (
                (f"{name}_batch", f"{name}_ptr") if name in self.settings.follow_batch else ()
            )
            target.update({part: source[part] for part in (name, *followed) if part in source})
            for mark in (SLICES, INCREMENTS):
                theirs, ours = marks_of(reference)[mark], marks_of(batch)[mark]
                (ours if key is None else ours[key])[name] = (
                    theirs if key is None else theirs[key]
                )[name]
            if isinstance(source[name], torch.Tensor) and source[name].is_cuda:
                device = source[name].device
        if device is not None:
            batch.to(device, "batch", "ptr")


def _store(batch: Any, key: StoreKey) -> Any:
    return batch.stores[0] if key is None else batch[key]


def _left_to_pyg(layout: Layout) -> list[Attribute]:
    """Sparse tensors and the like, and subclasses such as `EdgeIndex` for their metadata."""
    attributes: dict[Attribute, None] = {}
    for index, spec in enumerate(layout.structure.fields):
        partial = layout.store(spec.store).partial
        if spec.form == "foreign" or (spec.form in TENSOR_FORMS and index not in layout.placements):
            if partial:
                raise InvalidGraphError(
                    f"'{spec.label}' is not a dense CPU tensor with plain offsets, so it cannot be "
                    "filled in for the graphs that lack its type. Give all graphs that type"
                )
            attributes[spec.store, spec.path[0]] = None
        elif (
            spec.special
            and spec.special.cls is not torch.Tensor
            and not partial
            and layout.override(spec).offset is None
        ):
            attributes[spec.store, spec.path[0]] = None
    return list(attributes)
