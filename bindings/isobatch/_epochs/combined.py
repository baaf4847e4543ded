"""Joins the mini-batches of one step of an IPU along dimension 0, as PopTorch does."""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from isobatch._fillers import mark_short
from isobatch._reading.chunk import container_of, holds_tensors, join_parts, parts_of
from isobatch.ipu import Options

_OF_ONE_BATCH = (
    "_slice_dict",
    "_inc_dict",
    "_num_nodes",
    "_sample_layout",
    "_hop_sizes",
    "_repeats",
)


def mini_batches_of(options: Options | None) -> int:
    """Freezes the options, since the loader's shapes now depend on them."""
    if options is None:
        return 1
    if not isinstance(options, Options):
        raise TypeError(
            f"options= takes an isobatch.ipu.Options, not a {type(options).__name__}. A budget "
            "goes in fixed_size_options="
        )
    options._freeze()
    return options._mini_batches()


def mark_combined(batch: Any, count: int, real: int, nodes: Sequence[int | None]) -> Any:
    """Gives it the counts of one mini-batch, and takes away what would split it wrongly.

    Its first `real` mini-batches hold graphs.
    """
    if real < count:
        mark_short((x for s in batch.stores for x in s.values() if isinstance(x, Tensor)), real)
    for store, size in zip(batch.node_stores, nodes, strict=True):
        store["num_nodes"] = size
    for store in batch.edge_stores:
        if isinstance(store.get("edge_index"), Tensor):
            store["num_edges"] = store["edge_index"].size(-1)
    for store in batch.stores:
        for name in _OF_ONE_BATCH:
            vars(store).pop(name, None)
    vars(batch.stores[0])["_mini_batches"] = count
    return batch


def combine(values: Sequence[Any], name: str = "the batch") -> Any:
    """Lists of objects are joined too. Any other value is that of the first mini-batch."""
    first = values[0]
    if isinstance(first, Tensor):
        other = next((v.shape for v in values if v.shape != first.shape), None)
        if other is not None:
            raise ValueError(
                f"{name} has the shape {list(first.shape)} in one mini-batch and {list(other)} in "
                "another, so they cannot be joined. Use FixedSizeDataLoader"
            )
        return torch.cat(list(values)) if first.dim() else torch.stack(list(values))
    if isinstance(first, BaseData):
        batch = copy.copy(first)
        for store, *sources in zip(batch.stores, *(v.stores for v in values), strict=True):
            for key in list(store):
                store[key] = combine([source[key] for source in sources], repr(key))
        counts = [vars(value.stores[0]).get("_num_real_graphs", 1) for value in values]
        real = max((number + 1 for number, graphs in enumerate(counts) if graphs), default=0)
        return mark_combined(batch, len(values), real, [s.num_nodes for s in first.node_stores])
    container = container_of(first)
    if container is None:
        return first
    if container is list and not holds_tensors(first):
        return list(chain.from_iterable(values))
    parts = {key: combine([value[key] for value in values], name) for key in parts_of(first)}
    return join_parts(container, parts)


class CombinedSteps:
    """A step always takes `count` mini-batches, so that an error costs just that step."""

    def __init__(
        self,
        batches: Iterator[Any],
        count: int,
        fill: Callable[[], Any] | None = None,
        on_drop: Callable[[int], None] | None = None,
    ) -> None:
        """`fill` makes a mini-batch for a short last step, which is dropped without it."""
        self._batches, self._count, self._fill = batches, count, fill
        self._on_drop = on_drop

    def __iter__(self) -> "CombinedSteps":
        return self

    def __next__(self) -> Any:
        taken, errors = [], []
        for _ in range(self._count):
            try:
                taken.append(next(self._batches))
            except StopIteration:
                break
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        if taken and self._fill is not None:
            taken += [self._fill() for _ in range(self._count - len(taken))]
        if len(taken) < self._count:
            if taken and self._on_drop is not None:
                self._on_drop(len(taken))
            raise StopIteration
        return combine(taken)
