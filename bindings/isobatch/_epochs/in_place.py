"""Epochs over a dataset that is read in place, where native code collates ahead."""

from collections.abc import Callable
from typing import Any

from isobatch._bridge import BRIDGE
from isobatch._collation.engine import Collated, Engine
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
        self._fingerprint = source.fingerprint()

    def is_stale(self) -> bool:
        return self.source.fingerprint() != self._fingerprint

    def refresh(self) -> None:
        if self.is_stale():
            source = read_in_place(self._dataset, self._exclude)
            if source is None or source.block.structure != self.source.block.structure:
                raise RuntimeError("the dataset's keys or shapes changed during an epoch")
            self._attach(source)

    def run(self, graphs: Indices) -> Collated:
        self.refresh()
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
        ahead = Prefetcher(reader.engine.collator, BRIDGE, reader.table, plan, depth, joined)
        super().__init__(-(-len(plan) // joined), ahead)

    def _make(self, step: int) -> Any:
        reader = self._reader
        if self._ahead is not None and not reader.is_stale():
            collated = self._ahead.next()
        else:
            self._stop()
            reader.refresh()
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
