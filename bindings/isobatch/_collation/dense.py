"""Collation that stacks each key along a new first axis, as PyG's `DenseDataLoader` does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import default_collate
from torch_geometric.data import Data

from isobatch._base.field import Field
from isobatch._collation.collator import BlockCollator
from isobatch._collation.unpadded import Collater
from isobatch._columns.block import Block
from isobatch._compat.batches import BatchFactory
from isobatch._native import InvalidGraphError, OutputKind
from isobatch._schema.layout import unpadded_layout
from isobatch._schema.settings import Settings


class _StackingCollator(BlockCollator):
    """Joins tensors natively without offsets, and then gives the graphs an axis."""

    def __init__(self, block: Block, settings: Settings) -> None:
        specs = block.structure.fields
        as_it_is = {spec.name: Field(level="own", offset=False) for spec in specs}
        super().__init__(unpadded_layout(block.structure, as_it_is), settings)
        outputs, make = self._assembler.recipe.outputs, BatchFactory(Data, [None]).make
        slots = [outputs.index((OutputKind.Field, index)) for index in range(len(specs))]

        def stack(values: list[Any], num_real: int, selection: object) -> Any:
            stacked = {}
            for spec, slot in zip(specs, slots, strict=True):
                tensor, axis = values[slot], len(spec.type[1])
                by_graph = tensor.unflatten(axis, (num_real, tensor.size(axis) // num_real))
                stacked[spec.name] = by_graph.movedim(axis, 0).contiguous()
            return make([stacked], {})

        self.build = stack


def _is_stackable(block: Block, index: int) -> bool:
    spec = block.structure.fields[index]
    if spec.form != "rows" or spec.special or len(spec.path) > 1:
        return False
    return block.lengths(index).largest * block.size == block.lengths(index).total


def _require_one_shape(key: str, values: list[Any], ids: Sequence[int]) -> None:
    shapes = [None if value is None else list(getattr(value, "shape", ())) for value in values]
    for name, shape in zip(ids, shapes, strict=True):
        if shape != shapes[0]:
            found = "is missing" if shape is None else f"has the shape {shape}"
            raise InvalidGraphError(
                f"graph {name}: '{key}' {found}, but has the shape {shapes[0]} in graph {ids[0]}, "
                "so they cannot be stacked. Pad them with the transform ToDense, or use "
                "FixedSizeDataLoader"
            )


class DenseCollater(Collater):
    """The `collate_fn` of `isobatch.DenseDataLoader`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._make = BatchFactory(Data, [None]).make

    def native_collator(self, block: Block) -> BlockCollator | None:
        fields = range(len(block.structure.fields))
        if block.structure.is_hetero or not all(_is_stackable(block, index) for index in fields):
            return None
        return _StackingCollator(block, self.settings)

    def __call__(self, items: Sequence[Any], ids: Sequence[int] = ()) -> Any:
        if len(items) == 0:
            raise ValueError("cannot collate an empty list of graphs")
        if not all(isinstance(item, Data) for item in items):
            raise TypeError("a DenseDataLoader takes homogeneous Data objects")
        values = [item.to_dict() for item in items]
        stacked = {}
        for key, first in values[0].items():
            column = [graph.get(key) for graph in values]
            _require_one_shape(key, column, ids or range(len(items)))
            # In a worker, default_collate would stack into shared memory of its own.
            is_tensor = isinstance(first, torch.Tensor)
            stacked[key] = torch.stack(column) if is_tensor else default_collate(column)
        return self._make([stacked], {})
