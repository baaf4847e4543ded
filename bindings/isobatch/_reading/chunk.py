"""Items by column, where an item is a graph or a tuple or dict of graphs and plain values."""

import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch_geometric.data import Data
from torch_geometric.data.data import BaseData

from isobatch._columns import conform
from isobatch._columns.block import Block, Indices
from isobatch._native import InvalidGraphError
from isobatch._reading.items import read_items

GRAPH, VALUE = "graph", "value"
_GRAPH_KEYS = ("x", "pos", "edge_index")
Tree = Any
"""GRAPH, VALUE, or (container type, keys, subtrees)."""


class _Value(Data):
    """Holds a value that stands beside the graphs of an item."""

    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> None:
        return None


def container_of(item: Any) -> type | None:
    """The type that PyG collates items like this one into, part by part."""
    if isinstance(item, BaseData | str | bytes):
        return None
    if isinstance(item, Mapping):
        return dict
    if isinstance(item, tuple) and hasattr(item, "_fields"):
        return type(item)
    return list if isinstance(item, Sequence) else None


def parts_of(value: Any) -> dict[Any, Any]:
    return dict(value.items() if isinstance(value, Mapping) else enumerate(value))


def leaves_of(value: Any, kind: Any = object) -> Iterator[Any]:
    """The values of that kind within nested lists, tuples and dicts. A graph is one value."""
    if container_of(value) is not None:
        for part in parts_of(value).values():
            yield from leaves_of(part, kind)
    elif isinstance(value, kind):
        yield value


def holds(value: Any, kind: Any) -> bool:
    return any(True for _ in leaves_of(value, kind))


def split_parts(items: Sequence[Any], ids: Sequence[int]) -> dict[Any, list[Any]]:
    """For each key or position of the items, that part of all of them."""

    def keys_of(item: Any) -> Any:
        container = container_of(item)
        return None if container is None else item.keys() if container is dict else range(len(item))

    keys = keys_of(items[0])
    for position, item in enumerate(items):
        if keys_of(item) != keys:
            found = keys_of(item)
            raise InvalidGraphError(
                f"item {ids[position] if ids else position} has the parts "
                f"{reprlib.repr(list(found or ()))}, but "
                f"item {ids[0] if ids else 0} has {reprlib.repr(list(keys))}. "
                "All must have the same parts"
            )
    return {key: [item[key] for item in items] for key in keys}


def join_parts(container: type, parts: dict[Any, Any]) -> Any:
    if container is dict:
        return parts
    return list(parts.values()) if container is list else container(*parts.values())


def collate_parts(
    items: Sequence[Any], ids: Sequence[int], collate: Callable[[list[Any]], Any]
) -> dict[Any, Any]:
    """Applies `collate` to each part of the items. An error about plain values names their key."""
    results = {}
    for key, part in split_parts(items, ids).items():
        try:
            is_array = key in _GRAPH_KEYS and isinstance(part[0], np.ndarray)
            if is_array and not holds(items[0], BaseData):
                raise TypeError("it is a NumPy array")
            results[key] = collate(part)
        except (InvalidGraphError, RuntimeError, TypeError) as error:
            if container_of(part[0]) is not None or isinstance(part[0], BaseData):
                raise
            remedy = ""
            if isinstance(items[0], Mapping) and not holds(items[0], BaseData):
                remedy = (
                    ". If these dicts are graphs, load them as DictDataset(dataset), or read them "
                    "with GraphTable.from_dataset"
                )
            raise type(error)(
                f"the items' part {key!r} cannot be stacked: {error}{remedy}"
            ) from None
    return results


def rebuild(tree: Tree, batches: Iterator[Any]) -> Any:
    """Arranges one batch for each block as the items were arranged."""
    if tree in (GRAPH, VALUE):
        return next(batches) if tree == GRAPH else next(batches)["value"]
    container, keys, subtrees = tree
    parts = {key: rebuild(subtree, batches) for key, subtree in zip(keys, subtrees, strict=True)}
    return join_parts(container, parts)


@dataclass(slots=True)
class Chunk:
    """Some items, with a block for each leaf of their tree."""

    tree: Tree
    blocks: list[Block]

    @property
    def size(self) -> int:
        return self.blocks[0].size

    @property
    def num_bytes(self) -> int:
        return sum(block.num_bytes for block in self.blocks)

    def take(self, items: Indices) -> "Chunk":
        return Chunk(self.tree, [block.take(items) for block in self.blocks])

    def sizes_only(self) -> "Chunk":
        return Chunk(self.tree, [block.sizes_only() for block in self.blocks])

    def compact(self) -> "Chunk":
        return Chunk(self.tree, [block.compact() for block in self.blocks])

    def require_tree(self, tree: Tree) -> None:
        if self.tree != tree:
            raise InvalidGraphError(
                f"item {self.blocks[0].id(0)} does not have the same parts as the items read first"
            )

    @staticmethod
    def concat(chunks: Sequence["Chunk"]) -> "Chunk":
        """Of chunks that have the same structures."""
        by_leaf = zip(*(chunk.blocks for chunk in chunks), strict=True)
        return Chunk(chunks[0].tree, [Block.concat(blocks) for blocks in by_leaf])

    @staticmethod
    def join(chunks: Sequence["Chunk"], *, sizes_only: bool = False) -> "Chunk":
        for chunk in chunks:
            chunk.require_tree(chunks[0].tree)
        by_leaf = zip(*(chunk.blocks for chunk in chunks), strict=True)
        return Chunk(
            chunks[0].tree, [conform.join(blocks, sizes_only=sizes_only) for blocks in by_leaf]
        )


def read_chunk(items: Sequence[Any], ids: Sequence[int], exclude: frozenset[str]) -> Chunk:
    if len(items) == 0:
        raise ValueError("cannot collate an empty list of graphs")
    blocks: list[Block] = []
    tree = _read_tree(items, ids, exclude, blocks)
    if not blocks:
        raise TypeError(f"an item must hold a graph or a value, not {items[0]!r}")
    return Chunk(tree, blocks)


def _read_tree(
    items: Sequence[Any], ids: Sequence[int], exclude: frozenset[str], blocks: list[Block]
) -> Tree:
    if isinstance(items[0], BaseData):
        blocks.append(read_items(items, ids, exclude))
        return GRAPH
    container = container_of(items[0])
    if container is None:
        for position, item in enumerate(items):
            if item is None or isinstance(item, BaseData):
                odd = position if item is None else 0
                raise InvalidGraphError(
                    f"item {ids[odd] if ids else odd} holds a {type(items[odd]).__name__} where a "
                    "graph or a value must be"
                )
        blocks.append(read_items([_Value(value=item) for item in items], ids, frozenset()))
        return VALUE
    subtrees = collate_parts(items, ids, lambda part: _read_tree(part, ids, exclude, blocks))
    return container, tuple(subtrees), tuple(subtrees.values())
