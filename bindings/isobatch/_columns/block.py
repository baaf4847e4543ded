"""A block: some graphs, held by column."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isobatch._columns.encoded import EncodedObjects
from isobatch._native import Column, Offsets

Indices: TypeAlias = NDArray[np.int64]
ValueType: TypeAlias = tuple[str, tuple[int, ...], tuple[int, ...]]
"""The dtype, and the shape before and after the axis along which graphs are joined."""
StoreKey: TypeAlias = str | tuple[str, str, str] | None
CountKey: TypeAlias = tuple[Any, ...]
"""("nodes", store) for node counts, or ("inc", store, path, i) for what `__inc__` returned."""
Path: TypeAlias = tuple[Any, ...]
"""An attribute's name, then a step (list or dict, key) for each container around the value."""
Form: TypeAlias = Literal["rows", "stacked", "number", "object", "foreign", "count"]
"""How graphs' values are joined: tensors along an axis or in a new one; Python numbers in a
tensor; other objects in a list; sparse tensors and the like by PyG; `num_nodes` by a sum."""

TENSOR_FORMS = frozenset({"rows", "stacked", "number"})
NO_TYPE: ValueType = ("", (), ())
PLAIN_CLASSES = {False: "Data", True: "HeteroData"}
"""By whether the graphs are heterogeneous."""


def _name_of(cls: Any) -> str:
    return cls if isinstance(cls, str) else str(cls.__name__)


class Special(NamedTuple):
    """What tensors were, before they were read as plain CPU memory.

    A table on disk has only the names of the class and the dtype, until PyTorch is needed.
    """

    cls: Any
    dtype: Any
    device: Any

    @property
    def class_name(self) -> str:
        return _name_of(self.cls)

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")


class FieldSpec(NamedTuple):
    """One tensor or object that every graph has: where it lies, and how it is batched."""

    store: StoreKey
    path: Path
    form: Form
    type: ValueType = NO_TYPE
    lanes: tuple[CountKey, ...] | None = ()
    """The counts that offset the values, as in the native `Field::offset_by`; None for offsets
    that cannot be written that way."""
    checked: bool = False
    """Whether the values are indices, which must stay below those counts."""
    single: bool = False
    """Whether offset values are one for each graph, as an id that is no index would be."""
    special: Special | None = None
    records_gradients: bool = False

    @property
    def name(self) -> str:
        """The key by which users' arguments name the field."""
        return "_".join([self.path[0], *(str(key) for _, key in self.path[1:])])

    @property
    def exclusion(self) -> str:
        """The advice to leave the field out. A label may not be a key that `exclude_keys` takes."""
        return f"list {self.path[0]!r} in exclude_keys"

    @property
    def label(self) -> str:
        """The field as messages show it."""
        text = str(self.path[0]) + "".join(f"[{key!r}]" for _, key in self.path[1:])
        return label(self.store, text)


class StoreSpec(NamedTuple):
    """The keys of one node or edge type, or those of the graph itself."""

    key: StoreKey
    role: Literal["graph", "global", "node", "edge"]
    """"graph" is the one store of a homogeneous graph."""
    counted: bool = False
    """Whether its nodes were counted."""
    adds_batch: bool = False
    """Whether PyG gives the store `batch` and `ptr`."""
    guessed: bool = False
    """Whether they were counted by the largest index in use."""
    partial: bool = False
    """Whether some graphs lack the store."""

    @property
    def has_nodes(self) -> bool:
        return self.role in ("graph", "node")


class Structure(NamedTuple):
    """All that a block says about its graphs, besides their values. Hashable."""

    cls: Any
    """Only its name, for graphs that were read without PyG."""
    stores: tuple[StoreSpec, ...]
    fields: tuple[FieldSpec, ...]
    has_hooks: bool = False
    """Whether the class has its own idea of axes, offsets or sizes."""

    @property
    def class_name(self) -> str:
        return _name_of(self.cls)

    @property
    def is_hetero(self) -> bool:
        return self.stores[0].role == "global"

    def count_keys(self) -> list[CountKey]:
        keys: list[CountKey] = [("nodes", store.key) for store in self.stores if store.counted]
        return keys + [key for spec in self.fields for key in spec.lanes or () if key[0] == "inc"]


def noun_of(store: StoreKey, plural: str) -> str:
    """A dimension's name in messages: "nodes", or "'paper' nodes"."""
    return plural if store is None else f"'{type_name(store)}' {plural}"


def type_name(store: StoreKey) -> str:
    return "__".join(store) if isinstance(store, tuple) else str(store)


def label(store: StoreKey, key: str) -> str:
    """A key as messages show it: "x", or "paper.x"."""
    return key if store is None else f"{type_name(store)}.{key}"


def ends_of(edge_type: StoreKey) -> tuple[StoreKey, StoreKey]:
    """The types of its sources and its targets."""
    return (None, None) if edge_type is None else (edge_type[0], edge_type[-1])


def is_edge_type(key: Any) -> bool:
    return isinstance(key, tuple) and [*map(type, key)] == [str] * 3


def place(store: Any, path: Path, value: Any) -> None:
    """Sets a field of one graph, and makes the containers around it."""
    holder, key = store, path[0]
    for kind, step in path[1:]:
        if isinstance(holder, list) and key == len(holder):
            holder.append(kind())
        elif not isinstance(holder, list) and key not in holder:
            holder[key] = kind()
        holder, key = holder[key], step
    if isinstance(holder, list):
        holder.append(value)
    else:
        holder[key] = value


def describe_type(value_type: ValueType) -> str:
    dtype, before, after = value_type
    return f"{dtype} [{', '.join(map(str, (*before, '*', *after)))}]"


@dataclass(slots=True)
class Block:
    """Some graphs, with one entry of `values` for each field of the structure.

    A tensor field's entry is a `Column`, or only its `Offsets` after `sizes_only`. Other fields
    have a list with an entry for each graph, or `EncodedObjects` on disk, except that `num_nodes`
    lives in `counts`.
    """

    structure: Structure
    size: int
    values: list[Any]
    counts: dict[CountKey, Offsets]
    ids: Sequence[int] = ()
    """The numbers by which errors name the graphs; their positions if empty."""
    originals: dict[int, list[Any]] = field(default_factory=dict)
    """By field: the users' tensors, where these record gradients."""
    left_out: frozenset[str] = frozenset()
    """The keys that the graphs had and that were not read: excluded ones, and "ptr"."""

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        Block.__init__(self, **state[1])

    @staticmethod
    def without_graphs(structure: Structure) -> "Block":
        values: list[Any] = [
            Column.empty(f.type, 0) if f.form in TENSOR_FORMS else [] for f in structure.fields
        ]
        counts = dict.fromkeys(structure.count_keys(), Offsets.uniform(0, 0))
        return Block(structure, 0, values, counts)

    def id(self, position: int) -> int:
        return self.ids[position] if self.ids else position

    @property
    def num_bytes(self) -> int:
        return sum(value.num_bytes for value in self.values if isinstance(value, Column))

    def spread(self, sizes: ArrayLike, present: Sequence[int]) -> Offsets:
        """Sizes for all graphs, from those of the graphs that have a store."""
        result = np.zeros(self.size, dtype=np.int64)
        result[slice(None) if len(present) == self.size else present] = sizes
        return Offsets.from_sizes(result)

    def lengths(self, index: int) -> Offsets:
        value = self.values[index]
        return value if isinstance(value, Offsets) else value.offsets

    def take(self, graphs: Indices, *, renumber: bool = False) -> "Block":
        """The chosen graphs, without a copy of their tensors."""
        counts = {key: count.take(graphs) for key, count in self.counts.items()}

        def pick(value: Any) -> Any:
            if isinstance(value, list):
                return [value[graph] for graph in graphs.tolist()]
            return None if value is None else value.take(graphs)

        return Block(
            self.structure,
            len(graphs),
            [pick(value) for value in self.values],
            counts,
            () if renumber else [self.id(graph) for graph in graphs.tolist()],
            {index: pick(tensors) for index, tensors in self.originals.items()},
            self.left_out,
        )

    def slice(self, first: int, last: int) -> "Block":
        """The graphs [first, last), numbered anew. Of flat columns, that takes no memory."""

        def cut(value: Any) -> Any:
            if isinstance(value, list):
                return value[first:last]
            return None if value is None else value.slice(first, last)

        counts = {key: cut(count) for key, count in self.counts.items()}
        values = [cut(value) for value in self.values]
        return Block(self.structure, last - first, values, counts, left_out=self.left_out)

    def without(self, keys: frozenset[str]) -> "Block":
        if not keys:
            return self
        kept = [i for i, spec in enumerate(self.structure.fields) if spec.path[0] not in keys]
        structure = self.structure._replace(fields=tuple(self.structure.fields[i] for i in kept))
        originals = {n: self.originals[i] for n, i in enumerate(kept) if i in self.originals}
        values = [self.values[i] for i in kept]
        left_out = self.left_out | keys.intersection(spec.path[0] for spec in self.structure.fields)
        return replace(
            self, structure=structure, values=values, originals=originals, left_out=left_out
        )

    def sizes_only(self) -> "Block":
        """The sizes alone, and one sample of each object."""

        def sizes_of(value: Any) -> Any:
            if isinstance(value, list):
                return value[:1] * self.size
            return value.offsets if isinstance(value, Column) else value

        return replace(self, values=[sizes_of(value) for value in self.values], originals={})

    def compact(self) -> "Block":
        """A copy whose tensors no longer depend on the users'."""
        values = [value.compact() if isinstance(value, Column) else value for value in self.values]
        counts = {key: Offsets.concat([count]) for key, count in self.counts.items()}
        return replace(self, values=values, counts=counts)

    @staticmethod
    def concat(blocks: Sequence["Block"]) -> "Block":
        """Joins blocks of one structure, without a copy of their tensors."""
        first = blocks[0]
        if len(blocks) == 1:
            return first

        def join(parts: Sequence[Any]) -> Any:
            if all(isinstance(part, EncodedObjects) for part in parts):
                files = " or ".join(dict.fromkeys(part.file for part in parts))
                return EncodedObjects(Column.concat([part.texts for part in parts]), files)
            if isinstance(parts[0], list | EncodedObjects):
                return list(chain.from_iterable(parts))
            return None if parts[0] is None else type(parts[0]).concat(parts)

        with_originals = {index for block in blocks for index in block.originals}
        return Block(
            first.structure,
            sum(block.size for block in blocks),
            [join(parts) for parts in zip(*(block.values for block in blocks), strict=True)],
            {
                key: join([block.counts[key] for block in blocks])
                for key in first.structure.count_keys()
            },
            join([list(block.ids) for block in blocks]) if all(b.ids for b in blocks) else (),
            {
                index: join([block.originals.get(index, [None] * block.size) for block in blocks])
                for index in with_originals
            },
            frozenset().union(*(block.left_out for block in blocks)),
        )
