"""Epochs over a dataset that is read in place, where native code collates ahead."""

from collections.abc import Callable
from functools import partial
from typing import Any

from isobatch._collation.engine import Collated, Engine
from isobatch._compat.dlpack import BRIDGE
from isobatch._epochs.combined import mark_combined
from isobatch._epochs.prefetched import PrefetchedSteps
from isobatch._native import Plan, Prefetcher
from isobatch._reading.block import Indices
from isobatch._reading.datasets import Columnar, read_in_place


class InPlaceReader:
    """Collates from a dataset's own memory, and reads it anew if PyTorch changes that."""

    def __init__(
        self, dataset: Any, exclude: frozenset[str], source: Columnar, engine: Engine
    ) -> None:
        self._dataset = dataset
        self._exclude = exclude
        self.engine = engine
        self._attach(source)

    def _attach(self, source: Columnar) -> None:
        self.source = source
        self.table = self.engine.table(source.block)

    def refresh(self, graphs: Callable[[], Indices]) -> None:
        if self.source.has_changed(graphs):
            source = read_in_place(self._dataset, self._exclude)
            if source is None or source.block.structure != self.source.block.structure:
                raise RuntimeError(
                    "the dataset's keys, shapes or transform changed during an epoch. Change them "
                    "between epochs"
                )
            self._attach(source)

    def run(self, graphs: Indices) -> Collated:
        self.refresh(lambda: graphs)
        return self.engine.run(self.table, graphs)

    def collate(self, graphs: Indices) -> Any:
        return self.engine.finish(self.run(graphs), self.source.block, graphs)


class PrefetchedBatches(PrefetchedSteps):
    """The batches of a plan. After an edit to the dataset or an error, each is made on demand."""

    def __init__(
        self,
        reader: InPlaceReader,
        plan: Plan,
        depth: int | None,
        observe: Callable[[Collated], None] | None = None,
        joined: int = 1,
    ) -> None:
        """Each step joins `joined` batches of the plan."""
        self._joined = joined
        self._reader = reader
        self._plan = plan
        self._observe = observe
        depth = depth if reader.source.allows_prefetch else 0
        ahead = Prefetcher(reader.engine.collator, BRIDGE, reader.table, plan, depth, joined)
        super().__init__(-(-len(plan) // joined), ahead)

    def _graphs_of(self, step: int) -> Indices:
        starts = self._plan.starts[step * self._joined :][: self._joined + 1]
        return self._plan.graphs[starts[0] : starts[-1]]

    def _make(self, step: int) -> Any:
        reader = self._reader
        graphs = partial(self._graphs_of, step)
        if self._ahead is not None and not reader.source.has_changed(graphs):
            collated = self._ahead.next()
        else:
            self._stop()
            reader.refresh(graphs)
            collated = reader.engine.collator.collate_step(
                BRIDGE, reader.table, self._plan, step, self._joined
            )
        if self._observe is not None:
            self._observe(collated)
        if reader.engine.reads_selection:
            return reader.engine.finish(collated, reader.source.block, self._plan[step])
        batch = reader.engine.build(collated[0], collated[1], None)
        if self._joined == 1:
            return batch
        nodes = [len(store["batch"]) // self._joined for store in batch.node_stores]
        return mark_combined(batch, self._joined, len(self._plan) - step * self._joined, nodes)


def prefetch_depth(loader: Any) -> int | None:
    """As many batches as the loader's workers would have held; by default, a few megabytes."""
    return loader.num_workers * loader.prefetch_factor if loader.num_workers else None
