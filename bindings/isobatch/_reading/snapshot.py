"""Copies a dataset into a block of its own."""

from dataclasses import replace
from typing import Any

from isobatch._reading import conform
from isobatch._reading.block import Block
from isobatch._reading.copies import copy_object
from isobatch._reading.encoded import EncodedObjects
from isobatch._reading.stream import blocks_of

__all__ = ["copy_object", "snapshot"]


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
    blocks = list(map(_detached, blocks_of(dataset, exclude, "Reading graphs", show, cut=False)))
    if not blocks:
        raise ValueError("a table needs at least one graph")
    return replace(conform.join(blocks).compact() if blocks[1:] else blocks[0], ids=())
