"""Any source of graphs as a stream of blocks. Only PyG's graphs bring PyTorch in."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from isobatch._base.warnings import warn
from isobatch._columns.arrays import read_dicts
from isobatch._columns.block import Block
from isobatch._columns.copies import copy_graph, is_pyg_graph
from isobatch._columns.scan import fitting, items_of, read_in_parts, with_progress
from isobatch._schema.settings import no_such_key

_MOST_IN_PLACE = 1 << 16


def _in_place(source: Any, exclude: frozenset[str]) -> Block | None:
    if "torch_geometric" not in sys.modules:
        return None
    from isobatch._reading.datasets import read_in_place

    found = read_in_place(source, exclude)
    return None if found is None else found.block


def _slices(block: Block) -> Iterator[Block]:
    step = fitting(block, _MOST_IN_PLACE)
    for first in range(0, block.size, step):
        last = min(first + step, block.size)
        yield replace(block.slice(first, last), ids=range(first, last))


def _item_blocks(source: Any, exclude: frozenset[str]) -> Iterator[Block]:
    items, are_dicts = items_of(source), None
    if type(source) not in (list, tuple):
        # Making the next item runs users' code, which may overwrite or move this one.
        items = (copy_graph(item, exclude) for item in items)

    def read(some: Sequence[Any], ids: range) -> Block:
        nonlocal are_dicts
        are_dicts = isinstance(some[0], Mapping) if are_dicts is None else are_dicts
        if are_dicts:
            return read_dicts(some, ids, exclude)
        if not is_pyg_graph(some[0]):
            raise TypeError(
                "a table holds Data or HeteroData objects or dicts of arrays, not tuples or plain "
                f"values such as this {type(some[0]).__name__}"
            )
        from isobatch._reading.items import read_items

        return read_items(some, ids, exclude)

    return read_in_parts(items, read)


def stream_blocks(
    source: Any,
    whole: Block | None,
    exclude: frozenset[str],
    label: str,
    show: bool | None,
    *,
    cut: bool,
) -> Iterator[Block]:
    """The work of `table.blocks_of`. `whole` is the source's own block, if it is a table."""
    whole = _in_place(source, exclude) if whole is None else whole.without(exclude)
    if whole is None:
        blocks = _item_blocks(source, exclude)
    else:
        blocks = _slices(whole) if cut or not whole.size else iter([whole])
    keys: set[str] = set()
    for block in with_progress(blocks, source, label, show):
        keys.update(block.left_out, (spec.path[0] for spec in block.structure.fields))
        yield block
    if "ptr" in keys - exclude:
        warn("'ptr' is the key of a batch's own offsets, so it is left out. Rename it")
    for key in sorted(exclude - keys, key=str) if keys else ():
        warn(no_such_key("exclude_keys", key, keys))
