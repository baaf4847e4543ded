"""Copies a dataset into a block of its own."""

import copy
from dataclasses import replace
from typing import Any

from isobatch._reading import conform
from isobatch._reading.block import Block
from isobatch._reading.encoded import EncodedObjects
from isobatch._reading.stream import block_in_place, blocks_of


def copy_object(value: Any) -> Any:
    is_tensor = hasattr(value, "__torch_function__") and hasattr(value, "detach")
    return value.detach().clone() if is_tensor else copy.deepcopy(value)


def _detached(block: Block) -> Block:
    block = block.compact()
    fields = tuple(spec._replace(records_gradients=False) for spec in block.structure.fields)
    values = [
        list(map(copy_object, value)) if isinstance(value, list | EncodedObjects) else value
        for value in block.values
    ]
    structure = block.structure._replace(fields=fields)
    return replace(block, structure=structure, values=values, originals={})


def snapshot(dataset: Any, exclude: frozenset[str], show: bool | None) -> Block:
    whole = block_in_place(dataset, exclude)
    if whole is not None and whole.size > 0:
        return _detached(whole)
    blocks = list(map(_detached, blocks_of(dataset, exclude, "Reading graphs", show)))
    if not blocks:
        raise ValueError("a table needs at least one graph")
    return replace(conform.join(blocks).compact(), ids=())
