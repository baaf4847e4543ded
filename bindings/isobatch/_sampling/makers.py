"""Makes the batches of an epoch: natively, or from samples that have been through users' code."""

from collections.abc import Iterator
from typing import Any, Protocol

from isobatch._base.stats import Tally
from isobatch._base.warnings import Notices
from isobatch._collation.slots import warn_of_hubs
from isobatch._compat.dlpack import BRIDGE
from isobatch._epochs.fetcher import PlannedRequests
from isobatch._epochs.in_place import prefetch_depth
from isobatch._epochs.prefetched import PrefetchedSteps
from isobatch._native import Filling, Plan, SamplePrefetcher
from isobatch._reading.block import Indices, StoreKey
from isobatch._reading.memory import EditWatch
from isobatch._sampling.contents import ContentsReader
from isobatch._sampling.graph import GraphSizes
from isobatch._sampling.subjects import Subject
from isobatch._sampling.writer import Columns, Shape, Writer, Written


class Maker(Protocol):
    count: int
    disjoint: bool
    is_random: bool

    def prepare(self, batch_size: int) -> None:
        """Comes before the other methods."""

    def sizes(self) -> GraphSizes:
        """Only its types matter."""

    def measure(self, plan: Plan, seed: int, batch_size: int, copies: bool) -> list[list[int]]:
        """For each batch, its rows in each dimension, with the repeats of a short one's seeds.

        `copies` says whether the copies of their neighbourhoods count too.
        """

    def most_seeds(self, batch_size: int) -> dict[StoreKey, int]: ...

    def check(self, shape: Shape) -> None:
        """Raises now for what would make every batch fail."""

    def batches(
        self,
        loader: Any,
        shape: Shape,
        requests: PlannedRequests,
        fillings: list[Filling],
        tally: Tally,
    ) -> Iterator[Any]: ...

    def identity(self) -> dict[str, Any]: ...


def count_batch(
    writer: Writer, written: Written, num_graphs: int, tally: Tally, notices: Notices
) -> None:
    _, real_graphs, degree, real, _, trimmed, _, _ = written
    if trimmed:
        real = [kept + lost for kept, lost in zip(real, trimmed, strict=True)]
    rows = dict(zip(writer.slots, real, strict=True), graphs=real_graphs)
    tally.add_batches(1, rows, {**writer.slots, "graphs": num_graphs})
    if trimmed:
        tally.add_trimmed(1, dict(zip(writer.slots, trimmed, strict=True)))
    if writer.is_16_bit:
        warn_of_hubs(degree, notices)


class Gatherer:
    """Writes samples from a graph's own memory, and reads that anew if PyTorch changes it."""

    def __init__(self, subject: Subject, shape: Shape | None) -> None:
        self._subject, self._shape = subject, shape
        self._signature: dict[str, Any] | None = None
        self._attach()

    def _attach(self) -> None:
        subject, shape = self._subject, self._shape
        self.source = subject.index()[0]
        self.watch = EditWatch(subject.values)
        self.columns = Columns(subject.contents(), shape.options if shape else None)
        if (signature := self.columns.signature()) != self._signature:
            self.writer = Writer(self.columns, shape, disjoint=subject.disjoint)
            self._signature = signature

    def is_stale(self) -> bool:
        return self.watch.has_changed() or self._subject.index()[0] is not self.source

    def refresh(self) -> None:
        if self.is_stale():
            self._subject.refresh()
            self._attach()

    def write(self, inputs: Indices, seed: int, filling: Filling = Filling.Repeats) -> Written:
        self.refresh()
        return self.writer.write(self.source.sample(inputs, seed), self.columns, filling)


def _default_depth(batch_bytes: int) -> int:
    """Two threads keep each other busy only if each can run ahead of the other."""
    depth = SamplePrefetcher.default_depth(batch_bytes)
    return max(depth, 4) if batch_bytes < 32 << 20 else depth


class _NativeBatches(PrefetchedSteps):
    """After an edit to the graph, each batch is made on demand."""

    def __init__(
        self,
        gatherer: Gatherer,
        requests: PlannedRequests,
        fillings: list[Filling],
        loader: Any,
        tally: Tally,
        notices: Notices,
    ) -> None:
        self._gatherer, self._requests, self._tally = gatherer, requests, tally
        self._notices, self._fillings = notices, fillings
        self._num_graphs: int = loader.fixed_size_options.num_graphs
        steps = len(requests.plan)
        self._writer, self._columns = gatherer.writer, gatherer.columns
        depth = prefetch_depth(loader) or _default_depth(self._writer.batch_bytes)
        ahead = SamplePrefetcher(
            gatherer.source,
            self._writer.native,
            self._columns.native,
            BRIDGE,
            requests.plan,
            [requests.seed_of(step) for step in range(steps)],
            fillings,
            depth if steps > 1 and gatherer.watch.allows_prefetch else 0,
            max(loader.num_workers, 1),
        )
        super().__init__(steps, ahead)

    def _make(self, step: int) -> Any:
        gatherer = self._gatherer
        if self._ahead and gatherer.columns is self._columns and not gatherer.is_stale():
            written = self._ahead.next()
        else:
            self._stop()
            written = gatherer.write(
                self._requests.plan[step], self._requests.seed_of(step), self._fillings[step]
            )
        count_batch(gatherer.writer, written, self._num_graphs, self._tally, self._notices)
        if skipped := written[-2]:
            self._tally.add_skipped(self._requests.plan[step][skipped].tolist())
        return gatherer.writer.build(written, gatherer.columns)


class NativeMaker:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.count, self.disjoint = subject.count, subject.disjoint
        self.is_random = subject.is_random
        self._gatherer: Gatherer | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_gatherer": None}

    def prepare(self, batch_size: int) -> None:
        self.subject.refresh()

    def sizes(self) -> GraphSizes:
        return self.subject.index()[1]

    def measure(self, plan: Plan, seed: int, batch_size: int, copies: bool) -> list[list[int]]:
        return self.subject.index()[0].sizes(plan, seed, batch_size, copies)

    def most_seeds(self, batch_size: int) -> dict[StoreKey, int]:
        return self.subject.most_seeds(batch_size)

    def check(self, shape: Shape) -> None:
        self._gatherer = Gatherer(self.subject, shape)
        reader = ContentsReader(self.subject.settings, of_samples=False)
        reader.report(self._gatherer.columns.contents, shape.options)

    def batches(
        self,
        loader: Any,
        shape: Shape,
        requests: PlannedRequests,
        fillings: list[Filling],
        tally: Tally,
    ) -> Iterator[Any]:
        self.subject.refresh()
        gatherer = self._gatherer = self._gatherer or Gatherer(self.subject, shape)
        gatherer.refresh()
        return _NativeBatches(
            gatherer, requests, fillings, loader, tally, self.subject.settings.notices
        )

    def identity(self) -> dict[str, Any]:
        return self.subject.identity()
