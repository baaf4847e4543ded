"""PyG's rules for counting nodes and offsetting indices. Importing them imports no PyG."""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from isobatch._columns.block import (
    Block,
    CountKey,
    FieldSpec,
    Form,
    Path,
    StoreKey,
    StoreSpec,
    Structure,
    ValueType,
)
from isobatch._native import Column, InvalidGraphError, Offsets

# `_compat.keys` checks these rules against what PyG does.
N_KEYS = frozenset({"x", "feat", "pos", "batch", "node_type", "n_id", "tf"})
E_KEYS = frozenset({"edge_index", "edge_weight", "edge_attr", "edge_type", "e_id"})
COUNTING_INDICES = ("edge_index", "face")
"""Without other keys, their values say how many nodes there are."""
MAX_NODES = 2**40
MAX_RANK = 16


@lru_cache(maxsize=256)
def overrides(cls: type, *hooks: str) -> bool:
    from torch_geometric.data import Data, HeteroData

    base = HeteroData if issubclass(cls, HeteroData) else Data
    return any(getattr(cls, hook, None) is not getattr(base, hook) for hook in hooks)


def has_hooks(cls: type) -> bool:
    """Whether a class of graphs has its own idea of axes, offsets or sizes."""
    return overrides(cls, "__cat_dim__", "__inc__", "num_nodes", "num_edges")


def has_custom_offsets(cls: type) -> bool:
    return overrides(cls, "__inc__", "num_nodes")


def has_custom_axes(cls: type) -> bool:
    return overrides(cls, "__cat_dim__")


def node_count_key(array_keys: Iterable[str]) -> str | None:
    """The attribute whose length PyG takes as the number of nodes."""
    fallback = None
    for key in array_keys:
        if key in N_KEYS:
            return key
        if fallback is None and "node" in key:
            fallback = key
    return fallback


def stated_count(value: Any, spec: FieldSpec, graph: int) -> int:
    """A graph's `num_nodes`, checked."""
    try:
        count = operator.index(value)
    except TypeError:
        count = -1
    if not 0 <= count <= MAX_NODES:
        raise InvalidGraphError(
            f"graph {graph}: '{spec.label}' is {value!r}, but it must be an integer from 0 to 2^40"
        )
    return count


def stores_without_counts(structure: Structure) -> list[StoreKey]:
    """Those whose nodes were counted by a key that has since been left out."""

    def is_implied(store: StoreKey) -> bool:
        fields = [spec for spec in structure.fields if spec.store == store]
        names = [spec.path[0] for spec in fields if spec.form == "rows"]
        is_stated = any(spec.form in ("count", "foreign") or spec.special for spec in fields)
        return is_stated or node_count_key(names) is not None

    stores = () if structure.has_hooks else structure.stores
    return [s.key for s in stores if s.counted and not s.guessed and not is_implied(s.key)]


def _implied_counts(block: Block, fields: Sequence[FieldSpec]) -> Offsets | None:
    for key in COUNTING_INDICES:
        for spec, column in zip(fields, block.values, strict=True):
            if spec.path == (key,) and spec.type[0].startswith(("int", "uint")):
                return Column.implied_sizes(column)
    return None


def count_nodes(
    block: Block,
    fields: Sequence[FieldSpec],
    store: StoreSpec,
    array_keys: Collection[str],
    rows_of: Callable[[str], Offsets | None],
    ask: Callable[[], Offsets | None],
    *,
    may_guess: bool = True,
) -> StoreSpec:
    """Adds to the block the node counts that PyG would find for a store, and notes how.

    They are the rows of the first key that counts; without one, the largest index in use.
    `array_keys` includes "num_nodes" if the graphs state it. What `rows_of` a key cannot tell is
    left to `ask`.
    """
    key = "num_nodes" if "num_nodes" in array_keys else node_count_key(array_keys)
    counts, guessed = None if key is None else rows_of(key), False
    if key is None and store.role == "graph" and may_guess:
        counts = _implied_counts(block, fields)
        guessed = counts is not None
    if counts is None and (counts := ask()) is None:
        return store
    block.counts["nodes", store.key] = counts
    return store._replace(counted=True, adds_batch=store.has_nodes, guessed=guessed)


def broadcast_lanes(
    counts: Sequence[CountKey], shape: tuple[int, ...], value_type: ValueType
) -> tuple[CountKey, ...] | None:
    """The count that each element of a row is offset by, given increments of `shape`."""
    _, before, after = value_type
    row = (*before, 1, *after)
    if shape == row or (len(counts) == 1 and len(shape) <= len(row)):
        return tuple(counts)
    try:
        lanes = np.broadcast_to(np.arange(len(counts)).reshape(shape), row)
    except ValueError:
        return None
    return tuple(counts[lane] for lane in lanes.ravel().tolist())


def index_lanes(store: StoreSpec, value_type: ValueType) -> tuple[CountKey, ...] | None:
    """The offsets of a field of node indices."""
    if isinstance(store.key, tuple):
        ends = (("nodes", store.key[0]), ("nodes", store.key[2]))
        return broadcast_lanes(ends, (2, 1), value_type)
    return (("nodes", store.key),)


def names_indices(key: str) -> bool:
    return "index" in key or key == "face"


def names_shifts(key: str) -> bool:
    """Whether a field of edges holds their periodic shifts, under any library's name."""
    return "shift" in key or "offs" in key


def holds_indices(store: StoreSpec, key: str) -> bool:
    if store.role == "graph":
        return names_indices(key)
    return store.role == "edge" and "index" in key


def is_single(column: Column) -> bool:
    """Whether it has one value for each graph."""
    _, before, after = column.type
    lengths = column.offsets
    return bool(
        prod(before + after) == 1 and lengths.total == len(lengths) and lengths.largest == 1
    )


def stock_spec(store: StoreSpec, path: Path, key: str, form: Form, column: Column) -> FieldSpec:
    """The spec of a tensor field under PyG's own `__inc__`."""
    value_type = column.type
    if not holds_indices(store, key):
        return FieldSpec(store.key, path, form, value_type)
    lanes = index_lanes(store, value_type)
    return FieldSpec(store.key, path, form, value_type, lanes, True, is_single(column))
