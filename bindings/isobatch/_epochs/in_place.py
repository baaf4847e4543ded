"""Batches of a dataset that is read in place, which native code collates ahead."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from isobatch._collation.collator import BlockCollator
from isobatch._collation.steps import mark_joined
from isobatch._columns.block import Indices
from isobatch._compat.dlpack import BRIDGE
from isobatch._epochs.prefetched import PrefetchedSteps
from isobatch._native import Collated, Plan, Prefetcher, Table, TransformedTable
from isobatch._reading.datasets import InPlaceColumns
from isobatch._reading.transformed import read_columns


def _form_of(columns: InPlaceColumns) -> Any:
    return columns.block.structure, columns.transformed and columns.transformed.steps


class InPlaceCollator:
    """Collates from a dataset's own memory, and reads that anew if PyTorch changes it."""

    def __init__(
        self,
        dataset: Any,
        exclude: frozenset[str],
        columns: InPlaceColumns,
        blocks: BlockCollator,
        seed: int,
    ) -> None:
        """`seed` decides the draws of a native transform."""
        self._dataset, self._exclude, self.blocks, self._seed = dataset, exclude, blocks, seed
        self.columns, self.table = columns, self._table_of(columns)

    def _table_of(self, columns: InPlaceColumns) -> Table | TransformedTable:
        if columns.transformed is None:
            return self.blocks.table(columns.block)
        return self.blocks.transformed_table(columns.transformed, self._seed)

    def refresh(self, graphs: Callable[[], Indices]) -> None:
        if self.columns.has_changed(graphs):
            columns = read_columns(self._dataset, self._exclude)
            if columns is None or _form_of(columns) != _form_of(self.columns):
                raise RuntimeError(
                    "the dataset's keys, shapes or transform changed during an epoch. Change them "
                    "between epochs"
                )
            self.columns, self.table = columns, self._table_of(columns)

    def collate(self, graphs: Indices) -> Any:
        self.refresh(lambda: graphs)
        return self.blocks.finish(self.blocks.run(self.table, graphs), self.columns.block, graphs)


class PrefetchedBatches(PrefetchedSteps[Prefetcher]):
    """The batches of a plan. After an edit to the dataset or an error, each is made on demand."""

    def __init__(
        self,
        collator: InPlaceCollator,
        plan: Plan,
        depth: int | None,
        observe: Callable[[Collated], None] | None = None,
        joined: int = 1,
    ) -> None:
        """Each step joins `joined` batches of the plan."""
        self._collator, self._plan, self._observe, self._joined = collator, plan, observe, joined
        depth = depth if collator.columns.allows_prefetch else 0
        ahead = Prefetcher(collator.blocks.native, BRIDGE, collator.table, plan, depth, joined)
        super().__init__(-(-len(plan) // joined), ahead)

    def _graphs_of(self, step: int) -> Indices:
        starts = self._plan.starts[step * self._joined :][: self._joined + 1]
        return self._plan.graphs[starts[0] : starts[-1]]

    def _make(self, step: int) -> Any:
        collator, blocks = self._collator, self._collator.blocks
        graphs = partial(self._graphs_of, step)
        if self._ahead is not None and not collator.columns.has_changed(graphs):
            collated = self._ahead.next()
        else:
            self._stop()
            collator.refresh(graphs)
            collated = blocks.native.collate_step(
                BRIDGE, collator.table, self._plan, step, self._joined
            )
        if self._observe is not None:
            self._observe(collated)
        if blocks.reads_selection:
            return blocks.finish(collated, collator.columns.block, self._plan[step])
        batch = blocks.build(collated.arrays, collated.num_real_graphs, None)
        if self._joined == 1:
            return batch
        nodes = [len(store["batch"]) // self._joined for store in batch.node_stores]
        return mark_joined(batch, self._joined, len(self._plan) - step * self._joined, nodes)


def prefetch_depth(loader: DataLoader[Any]) -> int | None:
    """As many batches as the loader's workers would have held; by default, a few megabytes."""
    return loader.num_workers * (loader.prefetch_factor or 0) or None
