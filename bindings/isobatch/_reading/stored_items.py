"""Makes the graphs that a transform in Python receives, straight from a dataset's storage."""

from collections.abc import Sequence
from itertools import repeat
from time import thread_time
from typing import Any

import numpy as np
from torch.utils.data import Subset

from isobatch._base.warnings import WarnOnce
from isobatch._columns.block import Block, FieldSpec, Indices
from isobatch._compat.batches import BatchFactory
from isobatch._compat.dlpack import BRIDGE
from isobatch._native import InvalidGraphError
from isobatch._reading.datasets import get_items, ids_of, read_storage_of
from isobatch._reading.storage import serves_its_storage
from isobatch._reading.transformed import ColumnReader
from isobatch._transforms.steps import stock_names

SECONDS_BEFORE_ADVICE = 1.0
_NO_MARKS: dict[str, Any] = {}


def _is_simple(block: Block) -> bool:
    fields = block.structure.fields
    return not block.left_out and not any(
        len(spec.path) > 1 or spec.special or spec.records_gradients for spec in fields
    )


class _Storage:
    """Makes graphs of an `InMemoryDataset`. Their tensors are views of one copy for each field."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        block, self.watch = read_storage_of(dataset)
        self.block = block if block is not None and _is_simple(block) else None
        if self.block is not None:
            structure = self.block.structure
            self._stores = [store.key for store in structure.stores]
            self._make = BatchFactory(structure.cls, self._stores, front=None).make

    def graphs(self, block: Block, chosen: Indices) -> list[Any]:
        stores: dict[Any, dict[str, Sequence[Any]]] = {key: {} for key in self._stores}
        for spec, value in zip(block.structure.fields, block.values, strict=True):
            stores[spec.store][spec.path[0]] = self._values(block, spec, value, chosen)
        mappings = [
            map(dict, map(zip, repeat(tuple(keys)), zip(*keys.values(), strict=True)))
            if keys
            else [{} for _ in chosen]
            for keys in stores.values()
        ]
        return list(map(self._make, zip(*mappings, strict=True), repeat(_NO_MARKS)))

    @staticmethod
    def _values(block: Block, spec: FieldSpec, value: Any, chosen: Indices) -> Any:
        if spec.form == "count":
            return block.counts["nodes", spec.store].take(chosen).sizes().tolist()
        if spec.form == "object":
            return [value[graph] for graph in chosen.tolist()]
        column = value.take(chosen)
        sizes = column.offsets.sizes().tolist()
        # Unlike views, these pieces share no version counter, and each takes less time to make.
        return BRIDGE.to_tensor(column).unsafe_split_with_sizes(sizes, len(spec.type[1]))


class ItemReader:
    """Gives what `get_items` gives. It tells once if a native transform would be much faster."""

    def __init__(self, warnings: WarnOnce) -> None:
        self._warnings = warnings
        self._storage: _Storage | None = None
        self._in_transform = self._in_all = 0.0
        self._has_advised = False

    def __reduce__(self) -> Any:
        return ItemReader, (self._warnings,)

    def read(self, dataset: Any, indices: Sequence[Any]) -> list[Any]:
        inner, shown = dataset, indices
        while type(inner) is Subset:
            inner = inner.dataset
        has_transform = getattr(inner, "transform", None) is not None
        if not has_transform or not serves_its_storage(inner, untransformed=True):
            self._storage = None
            return get_items(dataset, indices)
        storage = self._storage
        if storage is None or storage.dataset is not inner or storage.watch.has_changed():
            storage = self._storage = _Storage(inner)
        outer = dataset
        while outer is not inner:
            outer, shown = outer.dataset, [outer.indices[index] for index in shown]
        if storage.block is None or len(ids_of(shown)) != len(shown):
            return get_items(dataset, indices)
        rows = inner.indices()
        chosen = np.array(ids_of([rows[index] for index in ids_of(shown)]), dtype=np.int64)
        if len(chosen) != len(shown) or (chosen < 0).any():
            return get_items(dataset, indices)
        return self._transformed(inner.transform, storage.graphs(storage.block, chosen), indices)

    def _transformed(self, transform: Any, graphs: list[Any], indices: Sequence[Any]) -> list[Any]:
        start, items = thread_time(), []
        try:
            for graph in graphs:
                items.append(transform(graph))
        except InvalidGraphError as error:
            raise InvalidGraphError(f"graph {indices[len(items)]}: {error}") from error
        self._in_transform += thread_time() - start
        return items

    def account(self, dataset: Any, seconds: float) -> None:
        """Takes the time that a whole batch took, its reading included."""
        self._in_all += seconds
        is_slow = self._in_transform > max(SECONDS_BEFORE_ADVICE, self._in_all / 2)
        if self._has_advised or self._storage is None or not is_slow:
            return
        self._has_advised = True
        names = stock_names(self._storage.dataset.transform)
        if names and _would_run_natively(dataset):
            self._warnings.warn(
                "stock transform",
                f"this loader spends {self._in_transform / self._in_all:.0%} of its time in PyG's "
                f"{', '.join(names)}. With `import isobatch.transforms as T` in place of PyG's "
                "module, the transform runs natively, on whole batches",
            )


def _would_run_natively(dataset: Any) -> bool:
    try:
        columns = ColumnReader(exact=False).read_transformed(dataset, frozenset(), stock=True)
    except ValueError:  # PyG lets some mistakes pass, such as a missing `pos`.
        return False
    return columns is not None
