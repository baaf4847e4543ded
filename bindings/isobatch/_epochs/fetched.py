"""Fixed-size batches from items that are fetched as the epoch runs."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from isobatch._base.stats import StatsRecorder
from isobatch._base.strategies import FixedSizeStrategy
from isobatch._collation.padded import CollatorSetup, PaddedCollator
from isobatch._epochs.packer import Packer
from isobatch._epochs.source import Task
from isobatch._native import InvalidGraphError, OverSizeError, PackingProblem, Plan, Table
from isobatch._reading.chunk import Chunk
from isobatch._reading.lazy_sizes import SAMPLE_SIZE
from isobatch._schema.levels import settles_layout
from isobatch._schema.packing import make_plan

_BATCHES_TO_JUDGE_FILL = 32
_BATCHES_TO_PACK_TIGHTLY = 16


class _FetchedBatches(Iterator[Any]):
    """Batches from fetched chunks. Each chunk is collated at once, before users' code runs."""

    def __init__(self, chunks: Iterator[Chunk], packer: Packer, recorder: StatsRecorder) -> None:
        self._chunks, self._packer, self._recorder = chunks, packer, recorder
        self._ready: deque[Any] = deque()
        """Batches, and the errors of those that failed."""

    def _pack(self, problem: PackingProblem, chunk: Chunk, *, warn: bool = True) -> Plan:
        everything = Plan.chunks(np.arange(chunk.size), chunk.size)
        plan = make_plan(problem, everything, self._packer.strategy)
        self._recorder.add_skipped(map(chunk.blocks[0].id, plan.skipped.tolist()), warn=warn)
        return plan

    def _collate(
        self, collator: PaddedCollator, chunk: Chunk, tables: list[Table], plan: Plan
    ) -> None:
        for index in range(len(plan)):
            try:
                self._ready.append(collator.collate(chunk, tables, plan[index], self._recorder))
                self._recorder.add_delivered(map(chunk.blocks[0].id, plan[index].tolist()))
            except (InvalidGraphError, OverSizeError) as error:
                self._ready.append(error)

    def _take(self) -> Any:
        if isinstance(self._ready[0], Exception):
            raise self._ready.popleft()
        return self._ready.popleft()


class PlannedBatches(_FetchedBatches):
    """Makes one batch of each chunk, unless its graphs have outgrown their planned sizes."""

    def __init__(
        self, chunks: Iterator[Chunk], collator: PaddedCollator, packer: Packer, task: Task
    ) -> None:
        super().__init__(chunks, packer, task.recorder)
        self._collator, self._note_repacking = collator, task.note_repacking
        self._fetched = 0

    def __next__(self) -> Any:
        collator = self._collator
        while not self._ready:
            self._fetched += 1
            chunk = collator.conform(next(self._chunks))
            tables, items = collator.tables(chunk), np.arange(chunk.size)
            if collator.fits(tables, items):
                batch = collator.collate(chunk, tables, items, self._recorder)
                self._recorder.add_delivered(chunk.blocks[0].ids)
                return batch
            self._collate(collator, chunk, tables, self._repack(chunk))
        return self._take()

    def _repack(self, chunk: Chunk) -> Plan:
        plan = self._pack(self._collator.problem(chunk), chunk)
        self._recorder.plan = None
        if len(plan) != 1:
            self._note_repacking(self._fetched - 1, len(plan))
            self._recorder.warnings.warn(
                "sizes changed",
                f"graphs near {chunk.blocks[0].id(0)} have changed size since the epoch was "
                "planned, so it will not have len(loader) batches. Set steps_per_epoch if the "
                "count must be known",
            )
        return plan


def settle_schema(chunks: Iterator[Chunk], setup: CollatorSetup, read: deque[Chunk]) -> None:
    """Builds the collator from one chunk if that settles every field, and else from a sample."""
    overrides = setup.budgets.settings.fields
    for chunk in chunks:
        if not read and all(settles_layout(block, overrides) for block in chunk.blocks):
            read.append(chunk)
            break
        read.append(chunk.compact())
        if sum(earlier.size for earlier in read) >= SAMPLE_SIZE:
            break
    if not read:
        return
    try:
        sample = Chunk.join([chunk.sizes_only() for chunk in read], sizes_only=True)
        setup.fit(sample, sample, complete=False)
    except Exception:
        read.clear()  # Or each later sample would fail in the same way.
        raise


class StreamedBatches(_FetchedBatches):
    """Measures and packs graphs as they come. An unfinished batch waits for the next chunk."""

    def __init__(
        self, chunks: Iterator[Chunk], setup: CollatorSetup, packer: Packer, recorder: StatsRecorder
    ) -> None:
        super().__init__(chunks, packer, recorder)
        self._setup = setup
        self._sampled: deque[Chunk] = deque()
        self._waiting: list[Chunk] = []
        self._ended = False
        self._delivered = 0

    def __next__(self) -> Any:
        while not self._ready:
            if self._ended:
                self._judge_fill()
                raise StopIteration
            self._advance()
        self._delivered += 1
        if self._delivered == _BATCHES_TO_JUDGE_FILL:
            self._judge_fill()
        return self._take()

    def _judge_fill(self) -> None:
        if collator := self._setup.collator:
            self._packer.warn_if_mostly_padding(collator.budget, self._recorder)

    def _advance(self) -> None:
        if self._setup.collator is None:
            settle_schema(self._chunks, self._setup, self._sampled)
        collator = self._setup.collator
        chunk = self._sampled.popleft() if self._sampled else next(self._chunks, None)
        self._ended = chunk is None
        if collator is None:
            return
        parts = self._waiting if chunk is None else [*self._waiting, collator.conform(chunk)]
        enough = _BATCHES_TO_PACK_TIGHTLY * (collator.budget.options.num_graphs - 1)
        is_tight = self._packer.strategy is FixedSizeStrategy.TightPack
        if is_tight and not self._ended and sum(part.size for part in parts) < enough:
            collator.tables(parts[-1])  # A bad graph that waited would fail every later chunk.
            self._waiting.append(parts[-1].compact())
        elif parts:
            self._pack_and_collate(collator, Chunk.concat(parts))

    def _pack_and_collate(self, collator: PaddedCollator, chunk: Chunk) -> None:
        tables, problem, budget = collator.tables(chunk), collator.problem(chunk), collator.budget
        try:
            plan = self._pack(problem, chunk)
        except OverSizeError as error:
            if not self._packer.regroups:
                raise
            self._ready.append(error)
            plan = self._pack(collator.problem(chunk, skip=True), chunk, warn=False)
        self._waiting = []
        if self._ended:
            plan = plan.resized(len(plan) - self._packer.drops_end_of(plan, budget))
        elif self._packer.regroups and len(plan) > 0:
            last = plan[len(plan) - 1]
            if len(last) < budget.options.num_graphs - 1:
                # Copied, because users' code runs before these graphs are collated.
                self._waiting = [chunk.take(last).compact()]
                plan = plan.resized(len(plan) - 1)
        budget.record(self._recorder, problem.totals(plan), len(plan.graphs), len(plan))
        self._collate(collator, chunk, tables, plan)
