"""`GraphTable`: a dataset as flat columns, in memory or on disk."""

import copy
import operator
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from isobatch._base import checks
from isobatch._base.text import printable
from isobatch._base.warnings import warn
from isobatch._columns import rules
from isobatch._columns.arrays import graph_as_dict
from isobatch._columns.block import Block, Indices, Structure
from isobatch._native import InvalidGraphError, InvalidTableError
from isobatch._tables.reader import StoredTable, absolute, open_stored
from isobatch._tables.snapshot import snapshot
from isobatch._tables.stream import stream_blocks
from isobatch._tables.writer import write_table


def _compare_rules(written: Structure, given: type) -> None:
    has_hooks = rules.has_hooks(given)
    if has_hooks != written.has_hooks and given.__name__ != written.class_name:
        warn(
            f"data_class is {given.__name__}, but the table was written from {written.class_name}, "
            "which has other rules for batching, and the loaders follow those. Pass that class, "
            f"or write the table from graphs of the class {given.__name__}"
        )


class GraphTable:
    """A snapshot of a dataset as flat columns, in memory or on disk, which the loaders read at
    full speed.

    It is a dataset itself: `table[3]` is a copy of a graph, and a slice, a list of indices or a
    mask gives a smaller table without a copy. Later changes to the source do not reach it.
    Only what returns PyG's objects needs PyTorch.
    """

    transform: Callable[[Any], Any] | None = None
    """Applied to each graph as it is read, as in PyG's datasets. It is not stored on disk."""
    _block: Block
    _whole: Block
    _stored: StoredTable | None = None
    _selection: range | Indices | None = None
    """Which graphs of the stored table these are."""
    _data_class: type | None = None
    _pyg_structure: Structure | None = None

    def __init__(self) -> None:
        raise TypeError("make a table with GraphTable.from_dataset, .write or .open")

    @classmethod
    def _of(cls, block: Block, whole: Block, data_class: type | None = None) -> "GraphTable":
        table = object.__new__(cls)
        table._block, table._whole, table._data_class = block, whole, data_class
        return table

    @classmethod
    def _mapped(cls, stored: StoredTable, data_class: type | None) -> "GraphTable":
        table = cls._of(stored.block, stored.block, data_class)
        table._stored, table._selection = stored, range(stored.block.size)
        return table

    @classmethod
    def from_dataset(
        cls,
        dataset: Iterable[Any],
        *,
        exclude_keys: Iterable[str] | None = None,
        progress_bar: bool | None = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> "GraphTable":
        """Reads every graph once, into memory. The dataset's transform runs now, and not again.

        Args:
            dataset: Any dataset or iterable of `Data`, of `HeteroData` or of dicts of arrays.
            exclude_keys: Keys to leave out.
            progress_bar: By default a bar appears on a terminal, if the pass is long.
            transform: Applied to each graph as it is read from the table.
        """
        exclude = checks.keys("exclude_keys", exclude_keys)
        block = snapshot(blocks_of(dataset, exclude, "Reading graphs", progress_bar, cut=False))
        data_class = dataset._data_class if type(dataset) is cls else None
        return cls._of(block, block, data_class)._given(transform)

    @classmethod
    def write(
        cls,
        path: str | os.PathLike[str],
        graphs: Iterable[Any],
        *,
        exclude_keys: Iterable[str] | None = None,
        progress_bar: bool | None = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> "GraphTable":
        """Streams graphs into a folder, a few megabytes at a time, and opens the result.

        A table that is there already is replaced atomically: whatever stops the write leaves the
        old table or the new one, whole.

        Args:
            path: A table, an empty folder, or nothing yet.
            graphs: Any dataset or iterable of `Data`, of `HeteroData` or of dicts of arrays.
            exclude_keys: Keys to leave out.
            progress_bar: By default a bar appears on a terminal, if the pass is long.
            transform: Applied to each graph as it is read from the table.

        Raises:
            FileExistsError: Something other than a table is at `path`.
            BlockingIOError: Another write to `path` is under way.
        """
        exclude = checks.keys("exclude_keys", exclude_keys)
        blocks = blocks_of(graphs, exclude, "Writing graphs", progress_bar)
        stored, data_class = write_table(absolute(path), blocks, progress_bar)
        if data_class is None and type(graphs) is cls:
            data_class = graphs._data_class
        return cls._mapped(stored, data_class)._given(transform)

    def save(self, path: str | os.PathLike[str], *, progress_bar: bool | None = None) -> None:
        """Writes these graphs, as the table's transform leaves them.

        Args:
            path: As in `write`.
            progress_bar: As in `write`.
        """
        self.write(path, self, progress_bar=progress_bar)

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        *,
        data_class: type | None = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> "GraphTable":
        """Maps a table on disk into memory. Values are read when they are used.

        Args:
            path: The table's folder.
            data_class: The subclass of `Data` or `HeteroData` that the graphs had. A table holds
                no code, so by default they come back as the plain class.
            transform: Applied to each graph as it is read from the table.

        Raises:
            InvalidTableError: The table is damaged, or newer than this isobatch.
        """
        table = cls._mapped(open_stored(absolute(path)), data_class)
        if data_class is not None:
            table._for_pyg(table._block)
            _compare_rules(table._block.structure, data_class)
        return table._given(transform)

    def _given(self, transform: Callable[[Any], Any] | None) -> "GraphTable":
        self.transform = transform
        return self

    @classmethod
    def _reopen(
        cls, folder: Path, checksum: str, data_class: type | None, selection: range | Indices
    ) -> "GraphTable":
        stored = open_stored(folder)
        if stored.checksum != checksum:
            raise InvalidTableError(f"{folder}: the table was replaced after it was pickled")
        table = cls._mapped(stored, data_class)
        whole = isinstance(selection, range) and len(selection) == len(table)
        return table if whole else table._subset(selection)

    def __reduce__(self) -> Any:
        state = None if self.transform is None else {"transform": self.transform}
        if self._stored is None:
            return self._of, (self._block, self._whole, self._data_class), state
        stored = self._stored
        arguments = stored.folder, stored.checksum, self._data_class, self._selection
        return self._reopen, arguments, state

    def __copy__(self) -> "GraphTable":
        """Shares the mapping, which outlives the folder that a pickle would open again."""
        table = object.__new__(type(self))
        vars(table).update(vars(self))
        return table

    def __deepcopy__(self, memo: dict[int, Any]) -> "GraphTable":
        if self._stored is not None:
            table = copy.copy(self)  # Nothing can write to a mapped table.
        else:
            table = self._of(*copy.deepcopy((self._block, self._whole, self._data_class), memo))
        return table._given(copy.deepcopy(self.transform, memo))

    @property
    def path(self) -> Path | None:
        """The folder that the table is mapped from; None for one in memory."""
        return None if self._stored is None else self._stored.folder

    def __len__(self) -> int:
        return self._block.size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            ends = index.start, index.stop  # As in PyG, a float is a share of the graphs.
            start, stop = (round(x * len(self)) if isinstance(x, float) else x for x in ends)
            index = slice(start, stop, index.step)
            graphs = range(len(self))[index]
            adjacent = graphs.step == 1 and len(graphs) > 0
            return self._subset(graphs if adjacent else np.arange(len(self))[index])
        chosen = np.asarray(index)
        if chosen.size and chosen.dtype.kind not in ("iub" if chosen.ndim else "iu"):
            raise TypeError(f"a table takes integers, slices and masks as indices, not {index!r}")
        if chosen.ndim > 0:
            return self._subset(np.arange(len(self))[chosen if chosen.size else []].ravel())
        position = self._position(index)
        from isobatch._reading.restore import restore_graph

        graph = restore_graph(self._for_pyg(self._block), position)
        try:
            return graph if self.transform is None else self.transform(graph)
        except InvalidGraphError as error:
            raise InvalidGraphError(f"graph {position}: {error}") from error

    def arrays(self, index: int) -> dict[Any, Any]:
        """Graph number `index`, untransformed, as a dict of new NumPy arrays.

        Its keys are those that `write` takes.
        """
        return graph_as_dict(self._block, self._position(index))

    def _position(self, index: Any) -> int:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"index {position} is out of range for {len(self)} graphs")
        return position % len(self)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def _subset(self, graphs: range | Indices) -> "GraphTable":
        """A range has the step 1, and takes no memory."""
        known = self._selection
        if isinstance(graphs, range):
            block = self._block.slice(graphs.start, graphs.stop)
            selection = None if known is None else known[graphs.start : graphs.stop]
        else:
            block = self._block.take(graphs, renumber=True)
            if isinstance(known, range):
                selection = graphs + known.start
            else:
                selection = None if known is None else known[graphs]
        table = self._of(block, self._whole, self._data_class)
        table._stored, table._selection = self._stored, selection
        return table._given(self.transform)

    def shuffle(self) -> "GraphTable":
        """The same graphs in the order that PyG's `Dataset.shuffle` would give."""
        import torch

        return self._subset(torch.randperm(len(self)).numpy())

    @property
    def nbytes(self) -> int:
        """The size of the graphs' dense tensors."""
        return self._block.num_bytes

    @property
    def num_node_features(self) -> Any:
        """The width of `x`, as in PyG's datasets."""
        return self[0].num_node_features

    @property
    def num_features(self) -> Any:
        """The same as `num_node_features`."""
        return self.num_node_features

    @property
    def num_edge_features(self) -> Any:
        """The width of `edge_attr`, as in PyG's datasets."""
        return self[0].num_edge_features

    @property
    def num_classes(self) -> int:
        """As in PyG: from the whole snapshot's `y`, or with a transform from these graphs'."""
        from isobatch._reading.restore import count_classes, labels_of, stored_labels

        is_stored = self.transform is None
        return count_classes(stored_labels(self._whole) if is_stored else labels_of(self))

    def __repr__(self) -> str:
        keys = ", ".join(dict.fromkeys(spec.label for spec in self._block.structure.fields))
        return f"GraphTable({len(self)} graphs: {printable(keys)})"

    def _for_pyg(self, block: Block) -> Block:
        """The block with PyG's classes, where it was made with only their names."""
        if not isinstance(block.structure.cls, str):
            return block
        if self._pyg_structure is None:
            from isobatch._reading.restore import with_classes

            self._pyg_structure = with_classes(block.structure, self._data_class)
        return replace(block, structure=self._pyg_structure)

    def _blocks_without(
        self, exclude: frozenset[str], *, for_pyg: bool = True
    ) -> tuple[Block, Block]:
        """These graphs and the whole snapshot, which are one object if they are the same."""

        def prepare(block: Block) -> Block:
            return (self._for_pyg(block) if for_pyg else block).without(exclude)

        block = prepare(self._block)
        return block, block if self._whole is self._block else prepare(self._whole)


def blocks_of(
    source: Any, exclude: frozenset[str], label: str, show: bool | None, *, cut: bool = True
) -> Iterator[Block]:
    """The graphs of any source in order, a few megabytes at a time.

    A block may borrow the source's memory, so copy what must outlast the request for the next.
    Without `cut`, a source that is in columns already is one block.
    """
    whole = source._block if type(source) is GraphTable and source.transform is None else None
    return stream_blocks(source, whole, exclude, label, show, cut=cut)
