"""Cuts a model's outputs to the rows that stand for real nodes, edges or graphs."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from isobatch._collation.marks import LAYOUT, NUM_REAL, REAL_ROWS
from isobatch._collation.sampled_batch import LEVEL_NAMES, Repeats, SampledBatch, repeats_in
from isobatch._columns.block import StoreKey, noun_of
from isobatch._compat.batches import SLICES, marks_of, split_mark
from isobatch._compat.stores import stores_of
from isobatch._reading.chunk import container_of, join_parts, leaves_of, parts_of


class PaddedRows(NamedTuple):
    """The slots of one kind in a batch, such as its nodes, and how many of them are real."""

    name: str
    store: StoreKey
    slots: int
    real: int
    repeats: Repeats | None = None


def _levels_of_sample(batch: Any) -> Iterator[PaddedRows]:
    marks, repeats = marks_of(batch), repeats_in(batch)
    dimensions = marks[LAYOUT].dimensions
    for index, (store, slots, hop_key) in enumerate(dimensions):
        own = repeats if repeats is not None and repeats.dimension == index else None
        yield PaddedRows(
            noun_of(store, LEVEL_NAMES[hop_key]), store, slots, marks[REAL_ROWS][index], own
        )
    # The one graph of a sample has no output of its own to be confused with two seeds' outputs.
    if batch.num_graphs > 2 or all(rows.slots != 2 for rows in dimensions):
        yield PaddedRows("graphs", None, batch.num_graphs, marks[NUM_REAL])


def levels_of(batch: Any) -> Iterator[PaddedRows]:
    if isinstance(batch, SampledBatch):
        yield from _levels_of_sample(batch)
        return
    real, all_slices = marks_of(batch)[NUM_REAL], marks_of(batch)[split_mark(SLICES)]
    yield PaddedRows("graphs", None, batch.num_graphs, real)
    for owner, store in stores_of(batch).items():
        slices = all_slices if owner is None else all_slices.get(owner, {})
        named = {"nodes": store["ptr"]} if "ptr" in store else {}
        for key in filter(slices.__contains__, store):
            named["edges" if key == "edge_index" else f"rows of {key}"] = slices[key]
        for name, parts in named.items():
            for bounds in leaves_of(parts):
                yield PaddedRows(noun_of(owner, name), owner, int(bounds[-1]), int(bounds[real]))


def _listed(levels: list[PaddedRows]) -> str:
    distinct = {level[1:]: level for level in reversed(levels)}
    return ", ".join(
        f"{level.slots} {level.name}" for level in levels if distinct[level[1:]] is level
    )


def real_rows(value: Any, levels: list[PaddedRows]) -> Any:
    """Of a tensor, or of each in a container, by the level with as many slots as it has rows."""
    container = container_of(value)
    if container is not None:

        def of_type(key: Any) -> list[PaddedRows]:
            own = [level for level in levels if level.store == key]
            fits = isinstance(value, Mapping) and any(x.slots == _rows(value[key]) for x in own)
            return own if fits else levels

        parts = {key: real_rows(part, of_type(key)) for key, part in parts_of(value).items()}
        return join_parts(container, parts)
    if not isinstance(value, Tensor):
        raise TypeError(f"unpad cuts tensors, not a {type(value).__name__}")
    fitting = [level for level in levels if level.slots == _rows(value)]
    if not fitting:
        raise ValueError(
            f"unpad got a tensor of the shape {list(value.shape)}, but the batch has slots for "
            f"{_listed(levels)}. Pass it with a row for each slot, before any reduction over them"
        )
    if len({(level.real, level.repeats) for level in fitting}) > 1:
        raise ValueError(
            f"unpad cannot tell what a tensor of {len(value)} rows describes: the batch has slots "
            f"for {_listed(fitting)}. Select its rows with a mask, as in out[batch.nodes_mask], or "
            "name its type, as in {'paper': out}"
        )
    level = fitting[0]
    return (value if level.repeats is None else level.repeats.moved_last(value))[: level.real]


def _rows(value: Any) -> int | None:
    return len(value) if isinstance(value, Tensor) and value.dim() > 0 else None
