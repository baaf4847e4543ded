"""The source of samples that native threads draw and collate, with no Python in between."""

from collections.abc import Iterator
from typing import Any

from isobatch._columns.block import Indices, StoreKey
from isobatch._compat.dlpack import BRIDGE
from isobatch._epochs.in_place import prefetch_depth
from isobatch._epochs.prefetched import PrefetchedSteps
from isobatch._native import CollatedSample, Filling, Plan, SamplePrefetcher
from isobatch._reading.memory import EditWatch
from isobatch._sampling.collator import SampleBudget, SampleCollator
from isobatch._sampling.columns import SampleColumns
from isobatch._sampling.graph import GraphSizes
from isobatch._sampling.indexed import IndexedGraph
from isobatch._sampling.schema import SchemaReader
from isobatch._sampling.source import SampledSource, SampleTask

_LARGE_BATCH_BYTES = 32 << 20


class InPlaceSampler:
    """Collates samples from a graph's own memory, and reads that anew if PyTorch changes it."""

    def __init__(self, graph: IndexedGraph, budget: SampleBudget | None) -> None:
        self._graph, self._budget = graph, budget
        self._signature: list[tuple[str, Any]] | None = None
        self._attach()

    def _attach(self) -> None:
        graph, budget = self._graph, self._budget
        self.native = graph.index().native
        self.watch = EditWatch(graph.values)
        self.columns = SampleColumns(graph.schema(), budget.options if budget else None)
        # The writer takes the columns by position, so their order counts.
        if (signature := list(self.columns.signature().items())) != self._signature:
            self.collator = SampleCollator(self.columns, budget, disjoint=graph.disjoint)
            self._signature = signature

    def is_stale(self) -> bool:
        return self.watch.has_changed() or self._graph.index().native is not self.native

    def refresh(self) -> None:
        if self.is_stale():
            self._graph.refresh()
            self._attach()

    def collate(
        self, inputs: Indices, seed: int, filling: Filling = Filling.Repeats
    ) -> CollatedSample:
        self.refresh()
        return self.collator.run(self.native.sample(inputs, seed), self.columns, filling)


def _default_depth(batch_bytes: int) -> int:
    """Two threads keep each other busy only if each can run ahead of the other."""
    depth = SamplePrefetcher.default_depth(batch_bytes)
    return max(depth, 4) if batch_bytes < _LARGE_BATCH_BYTES else depth


class _PrefetchedSamples(PrefetchedSteps[SamplePrefetcher]):
    """The batches of a share. After an edit to the graph, each is made on demand."""

    def __init__(self, sampler: InPlaceSampler, task: SampleTask) -> None:
        loader, share, self._fillings, self._recorder = task
        self._sampler, self._share = sampler, share
        self._columns, steps = sampler.columns, len(share.plan)
        depth = prefetch_depth(loader) or _default_depth(sampler.collator.batch_bytes)
        ahead = SamplePrefetcher(
            sampler.native,
            sampler.collator.native,
            self._columns.native,
            BRIDGE,
            share.plan,
            [share.seed_of(step) for step in range(steps)],
            task.fillings,
            depth if steps > 1 and sampler.watch.allows_prefetch else 0,
            max(loader.num_workers, 1),
        )
        super().__init__(steps, ahead)

    def _make(self, step: int) -> Any:
        sampler, share = self._sampler, self._share
        if self._ahead and sampler.columns is self._columns and not sampler.is_stale():
            collated = self._ahead.next()
        else:
            self._stop()
            collated = sampler.collate(share.plan[step], share.seed_of(step), self._fillings[step])
        sampler.collator.record(collated, self._recorder)
        if collated.skipped:
            self._recorder.add_skipped(share.plan[step][collated.skipped].tolist())
        return sampler.collator.build(collated, sampler.columns)


class NativeSampledSource(SampledSource):
    """The source of a loader that runs none of the user's code: it samples an indexed graph."""

    def __init__(self, graph: IndexedGraph) -> None:
        self.graph, self.settings = graph, graph.settings
        self.count, self.disjoint, self.is_random = graph.count, graph.disjoint, graph.is_random
        self._sampler: InPlaceSampler | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_sampler": None}

    def prepare(self, batch_size: int) -> None:
        self.graph.refresh()

    def graph_sizes(self) -> GraphSizes:
        return self.graph.index().sizes

    def sample_sizes(self, plan: Plan, seed: int, batch_size: int, copies: bool) -> list[list[int]]:
        return self.graph.index().native.sizes(plan, seed, batch_size, copies)

    def most_seeds(self, batch_size: int) -> dict[StoreKey, int]:
        return self.graph.most_seeds(batch_size)

    def set_budget(self, budget: SampleBudget | None) -> None:
        self.budget, self._sampler = budget, InPlaceSampler(self.graph, budget)
        if budget is not None:
            reader = SchemaReader(self.settings, of_samples=False)
            reader.report(self._sampler.columns.schema, budget.options)

    def sample(self, inputs: Indices, seed: int) -> Any:
        self._sampler = self._sampler or InPlaceSampler(self.graph, self.budget)
        collated = self._sampler.collate(inputs, seed)
        return self._sampler.collator.build(collated, self._sampler.columns)

    def identity(self) -> dict[str, Any]:
        return self.graph.identity()

    def _batches(self, task: SampleTask) -> Iterator[Any]:
        self.graph.refresh()
        sampler = self._sampler = self._sampler or InPlaceSampler(self.graph, self.budget)
        sampler.refresh()
        return _PrefetchedSamples(sampler, task)
