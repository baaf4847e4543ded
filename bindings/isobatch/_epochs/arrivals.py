"""Fixed-size batches from items that are fetched as the epoch runs."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from isobatch._base.stats import Tally
from isobatch._base.strategies import FixedSizeStrategy
from isobatch._collation.levels import is_evident
from isobatch._collation.padder import Padder
from isobatch._epochs.lazy_sizes import SAMPLE_SIZE
from isobatch._epochs.packing import Packer, record, too_few_steps, warn_if_mostly_padding
from isobatch._epochs.survey import Surveyor
from isobatch._native import InvalidGraphError, OverSizeError, PackingProblem, Plan, Table
from isobatch._reading.block import Block
from isobatch._reading.chunk import Chunk

_BATCHES_TO_JUDGE_FILL = 32
_BATCHES_TO_PACK_TIGHTLY = 16


class _Ready(deque[Any]):
    """Batches, collated at once because users' code runs between them. A failure waits its turn."""

    def collate(
        self, padder: Padder, chunk: Chunk, tables: list[Table], plan: Plan, tally: Tally
    ) -> None:
        for index in range(len(plan)):
            try:
                self.append(padder.collate(chunk, tables, plan[index], tally))
                tally.add_delivered(map(chunk.blocks[0].id, plan[index].tolist()))
            except (InvalidGraphError, OverSizeError) as error:
                self.append(error)

    def take(self) -> Any:
        if isinstance(self[0], Exception):
            raise self.popleft()
        return self.popleft()


class PlannedArrivals:
    """Each chunk is one batch of a plan, unless its graphs have outgrown their planned sizes."""

    def __init__(
        self, chunks: Iterator[Chunk], surveyor: Surveyor, packer: Packer, tally: Tally
    ) -> None:
        assert surveyor.padder is not None
        self._chunks = chunks
        self._surveyor = surveyor
        self._padder = surveyor.padder
        self._packer = packer
        self._tally = tally
        self._ready = _Ready()

    def __iter__(self) -> "PlannedArrivals":
        return self

    def __next__(self) -> Any:
        padder = self._padder
        while not self._ready:
            chunk = padder.conform(next(self._chunks))
            tables, items = padder.tables(chunk), np.arange(chunk.size)
            if padder.fits(tables, items):
                batch = padder.collate(chunk, tables, items, self._tally)
                self._tally.add_delivered(chunk.blocks[0].ids)
                return batch
            self._ready.collate(padder, chunk, tables, self._replan(chunk), self._tally)
        return self._ready.take()

    def _replan(self, chunk: Chunk) -> Plan:
        block, items = chunk.blocks[0], np.arange(chunk.size)
        problem = self._padder.problem(self._padder.sizes(chunk), chunk.size, block.ids)
        plan = self._packer.pack(problem, Plan.chunks(items, chunk.size))
        self._tally.add_skipped(map(block.id, plan.skipped.tolist()))
        self._tally.planned_order = None
        if len(plan) != 1:
            self._surveyor.forget_sizes()
            self._surveyor.settings.notices.give(
                "sizes changed",
                f"graphs near {block.id(0)} have changed size since the epoch was planned, so it "
                "will not have len(loader) batches. Set steps_per_epoch if the count must be known",
            )
        return plan


def settle_schema(chunks: Iterator[Chunk], surveyor: Surveyor, read: deque[Chunk]) -> Padder | None:
    """Reads one chunk if that settles every field, and otherwise a fair sample."""
    for chunk in chunks:
        if not read and all(is_evident(block, surveyor.settings.fields) for block in chunk.blocks):
            read.append(chunk)
            break
        read.append(chunk.compact())
        if sum(earlier.size for earlier in read) >= SAMPLE_SIZE:
            break
    if not read:
        return None
    return surveyor.adopt(
        Chunk.join([chunk.hollow() for chunk in read], hollow=True), complete=False
    )


class UnplannedArrivals:
    """Measures and packs graphs as they come. An unfinished batch waits for the next chunk."""

    def __init__(
        self, chunks: Iterator[Chunk], surveyor: Surveyor, packer: Packer, tally: Tally
    ) -> None:
        self._chunks = chunks
        self._surveyor = surveyor
        self._packer = packer
        self._tally = tally
        self._sampled: deque[Chunk] = deque()
        self._waiting: list[Chunk] = []
        self._ready = _Ready()
        self._ended = False
        self._delivered = 0

    def __iter__(self) -> "UnplannedArrivals":
        return self

    def __next__(self) -> Any:
        while not self._ready:
            if self._ended:
                self._judge_fill()
                raise StopIteration
            self._advance()
        self._delivered += 1
        if self._delivered == _BATCHES_TO_JUDGE_FILL:
            self._judge_fill()
        return self._ready.take()

    def _judge_fill(self) -> None:
        if padder := self._surveyor.padder:
            notices = self._surveyor.settings.notices
            warn_if_mostly_padding(self._tally, padder, self._packer, notices)

    def _advance(self) -> None:
        padder = self._surveyor.padder or settle_schema(self._chunks, self._surveyor, self._sampled)
        chunk = self._sampled.popleft() if self._sampled else next(self._chunks, None)
        self._ended = chunk is None
        if padder is None:
            return
        parts = self._waiting if chunk is None else [*self._waiting, padder.conform(chunk)]
        if not self._ended and self._wants_more(padder, sum(part.size for part in parts)):
            self._waiting.append(parts[-1].compact())
        elif parts:
            by_leaf = zip(*(part.blocks for part in parts), strict=True)
            self._pack(padder, Chunk(parts[0].tree, [Block.concat(blocks) for blocks in by_leaf]))

    def _wants_more(self, padder: Padder, graphs: int) -> bool:
        enough = _BATCHES_TO_PACK_TIGHTLY * (padder.options.num_graphs - 1)
        return self._packer.strategy is FixedSizeStrategy.TightPack and graphs < enough

    def _plan(self, padder: Padder, chunk: Chunk) -> tuple[PackingProblem, Plan]:
        block, sizes = chunk.blocks[0], padder.sizes(chunk)
        everything = Plan.chunks(np.arange(chunk.size), chunk.size)
        problem = padder.problem(sizes, chunk.size, block.ids)
        try:
            plan = self._packer.pack(problem, everything)
        except OverSizeError as error:
            if not self._packer.regroups:
                raise
            self._ready.append(error)
            plan = self._packer.pack(padder.problem(sizes, chunk.size, skip=True), everything)
            self._tally.add_skipped(map(block.id, plan.skipped.tolist()), warn=False)
        else:
            self._tally.add_skipped(map(block.id, plan.skipped.tolist()))
        return problem, plan

    def _pack(self, padder: Padder, chunk: Chunk) -> None:
        tables = padder.tables(chunk)
        problem, plan = self._plan(padder, chunk)
        self._waiting = []
        if self._ended:
            plan = self._packer.end_epoch(plan, padder)
        elif self._packer.regroups and len(plan) > 0:
            last = plan[len(plan) - 1]
            if len(last) < padder.options.num_graphs - 1:
                # Copied, because users' code runs before these graphs are collated.
                self._waiting = [chunk.take(last).compact()]
                plan = plan.resized(len(plan) - 1)
        record(self._tally, padder, problem.totals(plan), len(plan.graphs), len(plan))
        self._ready.collate(padder, chunk, tables, plan, self._tally)


class PinnedSteps:
    """Exactly `steps` batches: fully masked ones make up for any that are missing."""

    def __init__(
        self, batches: Iterator[Any], steps: int, done: int, fill: Callable[[], Any]
    ) -> None:
        self._batches = batches
        self._steps = steps
        self._left = max(steps - done, 0)
        self._fill = fill

    def __iter__(self) -> "PinnedSteps":
        return self

    def __next__(self) -> Any:
        try:
            batch = next(self._batches, None)
        except Exception:
            self._left = max(self._left - 1, 0)
            raise
        if self._left == 0:
            if batch is None:
                raise StopIteration
            self._batches = iter(())
            raise too_few_steps(self._steps, "more")
        self._left -= 1
        return self._fill() if batch is None else batch


def masked_batch(surveyor: Surveyor, tally: Tally) -> Any:
    padder = surveyor.padder
    if padder is None:
        raise ValueError("the dataset is empty, so steps_per_epoch has no shapes to fill with")
    record(tally, padder, [0] * len(padder.limits), 0, 1)
    return padder.empty_batch(tally)
