import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from isobatch._native import Column
from isobatch._reading.block import Block


class GraphTable:
    """A snapshot of a dataset as flat columns, which the loaders read at full speed.

    It is a dataset itself: `table[3]` is a copy of a graph, and a slice, a list of indices or a
    mask gives a smaller table without a copy. Later changes to the source do not reach it.
    """

    _block: Block
    _whole: Block

    def __init__(self) -> None:
        raise TypeError("make a table with GraphTable.from_dataset(dataset)")

    @classmethod
    def _of(cls, block: Block, whole: Block) -> "GraphTable":
        table = object.__new__(cls)
        table._block, table._whole = block, whole
        return table

    @classmethod
    def from_dataset(cls, dataset: Iterable[Any], progress_bar: bool | None = None) -> "GraphTable":
        """Reads every graph once. A transform runs now, and not again.

        Args:
            dataset: Any dataset or iterable of `Data` or of `HeteroData`.
            progress_bar: By default a bar appears on a terminal, if the pass is long.
        """
        from isobatch._reading.snapshot import snapshot

        block = snapshot(dataset, progress_bar)
        return cls._of(block, block)

    def __len__(self) -> int:
        return self._block.size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._subset(np.arange(len(self))[index])
        chosen = np.asarray(index)
        if chosen.size and chosen.dtype.kind not in ("iub" if chosen.ndim else "iu"):
            raise TypeError(f"a table takes integers, slices and masks as indices, not {index!r}")
        if chosen.ndim > 0:
            return self._subset(np.arange(len(self))[chosen if chosen.size else []].ravel())
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"index {position} is out of range for {len(self)} graphs")
        from isobatch._reading.snapshot import restore_graph

        return restore_graph(self._block, position % len(self))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def _subset(self, graphs: Any) -> "GraphTable":
        return self._of(self._block.take(graphs, renumber=True), self._whole)

    def shuffle(self) -> "GraphTable":
        """The same graphs in the order that PyG's `Dataset.shuffle` would give."""
        import torch

        return self._subset(torch.randperm(len(self)).numpy())

    @property
    def nbytes(self) -> int:
        """The size of the graphs' dense tensors."""
        return sum(value.num_bytes for value in self._block.values if isinstance(value, Column))

    @property
    def num_node_features(self) -> Any:
        return self[0].num_node_features

    @property
    def num_features(self) -> Any:
        return self.num_node_features

    @property
    def num_edge_features(self) -> Any:
        return self[0].num_edge_features

    @property
    def num_classes(self) -> int:
        """By PyG's convention, from `y` over the whole snapshot."""
        from isobatch._reading.snapshot import count_classes

        return count_classes(self._whole)

    def __repr__(self) -> str:
        keys = ", ".join(dict.fromkeys(spec.label for spec in self._block.structure.fields))
        return f"GraphTable({len(self)} graphs: {keys})"

    def __reduce__(self) -> Any:
        return self._of, (self._block, self._whole)

    def _blocks_without(self, exclude: frozenset[str]) -> tuple[Block, Block] | None:
        """These graphs and the whole snapshot, for a loader; None if it must read items."""
        block, whole = self._block.without(exclude), self._whole.without(exclude)
        if any(spec.form == "foreign" for spec in block.structure.fields):
            return None
        return block, whole
