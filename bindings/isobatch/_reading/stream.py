"""Any source of graphs as a stream of blocks. Only PyG's graphs bring PyTorch in."""

import difflib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import islice
from typing import Any

from isobatch._base.warnings import progress, warn
from isobatch._reading.arrays import read_dicts
from isobatch._reading.block import Block
from isobatch._reading.copies import copy_graph, is_pyg_graph, name_in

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
    if not is_pyg_graph(item):
        raise TypeError(
            "a table holds Data or HeteroData objects or dicts of arrays, not tuples or plain "
            f"values such as this {type(item).__name__}"
        )
    from isobatch._reading.items import read_items

    return read_items


def _keys_in(source: Any) -> set[Any]:
    """The names in a graph, or in a dataset that is read in place, with those that are left out."""
    if isinstance(source, Mapping):
        return {name_in(key) for key, value in source.items() if value is not None}
    if is_pyg_graph(source):
        return {key for store in source.stores for key in store._mapping}
    if hasattr(source, "_block"):
        return {spec.path[0] for spec in source._block.structure.fields}
    if hasattr(source, "_data"):
        return _keys_in(source._data)
    parts = source.datasets if hasattr(source, "datasets") else [source.dataset]
    return set().union(*map(_keys_in, parts))


def _report_keys(keys: set[Any], exclude: frozenset[str]) -> None:
    if "ptr" in keys - exclude:
        warn("'ptr' is the key of a batch's own offsets, so it is left out. Rename it")
    for key in sorted(exclude - keys, key=str):
        close = difflib.get_close_matches(str(key), keys, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"They have {sorted(keys)}"
        warn(f"exclude_keys names {key!r}, but the graphs have no such key. {hint}")


def _item_blocks(source: Any, exclude: frozenset[str], keys: set[Any]) -> Iterator[Block]:
    """It adds to `keys` those that it meets."""
    items, read, first, step = _items_of(source), None, 0, 16
    if type(source) not in (list, tuple):
        # Making the next item runs users' code, which may overwrite or move this one.
        items = (copy_graph(item, exclude) for item in items)
    while part := list(islice(items, step)):
        read = read or _reader_of(part[0])
        block = read(part, range(first, first + len(part)), exclude)
        keys.update(*map(_keys_in, part[:1] if keys >= exclude else part))
        yield block
        first += len(part)
        step = _fitting(block, min(8 * step, _MOST_ITEMS))


def blocks_of(
    source: Any, exclude: frozenset[str], label: str, show: bool | None, *, cut: bool = True
) -> Iterator[Block]:
    """The graphs in order, a few megabytes at a time.

    A block may borrow the source's memory, so copy what must outlast the request for the next.
    Without `cut`, a source that is in columns already is one block.
    """
    whole = block_in_place(source, exclude)
    keys: set[Any] = set()
    if whole is None:
        blocks = _item_blocks(source, exclude, keys)
    else:
        blocks = _slices(whole) if cut or not whole.size else iter([whole])
        keys = _keys_in(source)
    try:
        total = len(source)
    except TypeError:
        total = None
    with progress(total, label, show) as bar:
        for block in blocks:
            yield block
            bar.update(block.size)
    if keys:
        _report_keys(keys, exclude)
