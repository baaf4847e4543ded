"""The list of what a batch holds, whether it becomes a PyG batch or a dict of arrays."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from isobatch._columns.block import FieldSpec, Path, StoreKey, StoreSpec
from isobatch._native import OutputKind
from isobatch._schema.layout import GRAPHS, Layout

_FOLLOWERS = (("_batch", OutputKind.Batch), ("_ptr", OutputKind.Ptr))


class Output(NamedTuple):
    """One value of a batch."""

    store: StoreKey
    path: Path
    kind: OutputKind
    position: int
    """Of a field among the structure's; for any other kind, of the dimension."""
    field: FieldSpec | None = None
    """The field that it is, or that it follows."""

    @property
    def is_mask(self) -> bool:
        return self.kind in (OutputKind.Mask, OutputKind.GraphMask)


def check_mask_names(outputs: Iterable[Output], others: Iterable[tuple[StoreKey, str]]) -> None:
    """`others` are the batch's keys besides the masks, each with its type."""
    for _, key in {(x.store, x.path[0]) for x in outputs if x.is_mask}.intersection(others):
        raise ValueError(
            f"the graphs have a key '{key}', which is the name of a padding mask. Rename it, list "
            "it in exclude_keys, or turn the masks off"
        )


def _of_field(layout: Layout, index: int, follow_batch: frozenset[str]) -> Iterator[Output]:
    spec = layout.structure.fields[index]
    if spec.form not in ("count", "object") and index not in layout.placements:
        return
    yield Output(spec.store, spec.path, OutputKind.Field, index, spec)
    if spec.path[0] in follow_batch and spec.form != "count":
        for suffix, kind in _FOLLOWERS:
            path = (spec.path[0] + suffix, *spec.path[1:])
            yield Output(spec.store, path, kind, layout.level_of(index), spec)


def _masks(layout: Layout, store: StoreSpec, own: list[tuple[str, int]]) -> Iterator[Output]:
    levels = [("nodes", layout.nodes.get(store.key)), ("edges", layout.edges.get(store.key)), *own]
    for name, level in levels if store.key is not None else [*levels, ("graphs", GRAPHS)]:
        if level is not None:
            yield Output(store.key, (f"{name}_mask",), OutputKind.Mask, level)


def outputs_of(
    layout: Layout, follow_batch: frozenset[str], *, padded: bool, masks: bool
) -> list[Output]:
    """In the order of PyG's keys. A later output takes the place of an earlier one of its name."""
    stores = layout.structure.stores
    by_store: dict[StoreKey, list[Output]] = {store.key: [] for store in stores}
    own_levels: dict[StoreKey, list[tuple[str, int]]] = {store.key: [] for store in stores}
    for index, spec in enumerate(layout.structure.fields):
        by_store[spec.store] += _of_field(layout, index, follow_batch)
    for index, dimension in enumerate(layout.dimensions):
        own_levels[dimension.store] += [(key, index) for key in dimension.keys]
    for store in stores:
        found, nodes = by_store[store.key], layout.nodes.get(store.key)
        if nodes is not None and (store.adds_batch or (padded and store.has_nodes)):
            found += [Output(store.key, (name[1:],), kind, nodes) for name, kind in _FOLLOWERS]
        if masks:
            found += _masks(layout, store, own_levels[store.key])
    outputs = [output for found in by_store.values() for output in found]
    check_mask_names(outputs, ((x.store, x.path[0]) for x in outputs if not x.is_mask))
    return outputs
