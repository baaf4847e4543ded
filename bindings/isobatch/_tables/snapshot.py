"""Copies a stream of blocks into one block that owns its memory."""

from collections.abc import Iterable
from dataclasses import replace

from isobatch._columns import conform
from isobatch._columns.block import Block
from isobatch._columns.copies import copy_object
from isobatch._columns.encoded import EncodedObjects


def _detached(block: Block) -> Block:
    block = block.compact()
    fields = tuple(spec._replace(records_gradients=False) for spec in block.structure.fields)
    values = [
        list(map(copy_object, value)) if isinstance(value, list | EncodedObjects) else value
        for value in block.values
    ]
    structure = block.structure._replace(fields=fields)
    return replace(block, structure=structure, values=values, originals={}, left_out=frozenset())


def snapshot(stream: Iterable[Block]) -> Block:
    blocks = list(map(_detached, stream))
    if not blocks:
        raise ValueError("a table needs at least one graph")
    return replace(conform.join(blocks).compact() if blocks[1:] else blocks[0], ids=())
