"""Any source of graphs as a stream of blocks. Only PyG's graphs bring PyTorch in."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import islice
from typing import Any

from isobatch._notices import progress, warn
from isobatch._reading.arrays import read_dicts
from isobatch._reading.block import Block

_BLOCK_BYTES = 16 << 20
_MOST_ITEMS = 1024
_MOST_IN_PLACE = 1 << 16


def block_in_place(source: Any, exclude: frozenset[str]) -> Block | None:
    """All graphs, if the source has them in columns already."""
    from isobatch._table import GraphTable

    if type(source) is GraphTable:
        return source._block.without(exclude)
    if "torch_geometric" not in sys.modules:
        return None
    from isobatch._reading.datasets import read_in_place

    found = read_in_place(source, exclude)
    return None if found is None else found.block


def _fitting(block: Block, most: int) -> int:
    """How many graphs like the block's make a block of a modest size."""
    return max(1, min(most, _BLOCK_BYTES * block.size // max(block.num_bytes, 1)))


def _slices(block: Block) -> Iterator[Block]:
    step = _fitting(block, _MOST_IN_PLACE)
    for first in range(0, block.size, step):
        last = min(first + step, block.size)
        yield replace(block.slice(first, last), ids=range(first, last))


def _items_of(source: Any) -> Iterator[Any]:
    if isinstance(source, Mapping) and 0 not in source:
        return iter(source.values())
    torch_data = sys.modules.get("torch.utils.data")
    is_stream = torch_data is not None and isinstance(source, torch_data.IterableDataset)
    if isinstance(source, Sized) and hasattr(source, "__getitem__") and not is_stream:
        return (source[index] for index in range(len(source)))
    items: Iterator[Any] = iter(source)
    return items


def _reader_of(item: Any) -> Callable[[Sequence[Any], Sequence[int], frozenset[str]], Block]:
    if isinstance(item, Mapping):
        return read_dicts
    pyg = sys.modules.get("torch_geometric.data.data")
    if pyg is None or not isinstance(item, pyg.BaseData):
        raise TypeError(
            "a table holds Data or HeteroData objects or dicts of arrays, not tuples or plain "
            f"values such as this {type(item).__name__}"
        )
    from isobatch._reading.items import read_items

    return read_items


def _item_blocks(source: Any, exclude: frozenset[str]) -> Iterator[Block]:
    items, read, first, step = _items_of(source), None, 0, 16
    while part := list(islice(items, step)):
        if read is None:
            read = _reader_of(part[0])
            if "ptr" in part[0] and "ptr" not in exclude:
                warn("'ptr' is the key of a batch's own offsets, so it is left out. Rename it")
        block = read(part, range(first, first + len(part)), exclude)
        yield block
        first += len(part)
        step = _fitting(block, min(8 * step, _MOST_ITEMS))


def blocks_of(
    source: Any, exclude: frozenset[str], label: str, show: bool | None
) -> Iterator[Block]:
    """The graphs in order, a few megabytes at a time. A block may borrow the source's memory."""
    whole = block_in_place(source, exclude)
    try:
        total = len(source)
    except TypeError:
        total = None
    with progress(total, label, show) as bar:
        for block in _item_blocks(source, exclude) if whole is None else _slices(whole):
            yield block
            bar.update(block.size)
