"""What an epoch of fixed-size batches held, and what it lost."""

from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isobatch._base.warnings import WarnOnce
from isobatch._moved import keeps_stored_path
from isobatch._native import Plan

_MAX_RECORDED = 2**26


@keeps_stored_path
@dataclass(frozen=True)
class LoaderStats:
    """The figures of one epoch. Dimensions are named as in messages: "nodes", "'paper' nodes"."""

    num_batches: int
    num_graphs: int
    """The real graphs in those batches."""
    fill: Mapping[str, float]
    """By dimension, "graphs" included: the share of slots that are real."""
    skipped: tuple[int, ...]
    """The dataset indices of the graphs, or the clusters, left out."""
    num_trimmed: int
    """The graphs, or the samples, that lost something."""
    trimmed: Mapping[str, int]
    """By dimension: how much they lost."""


class StatsRecorder:
    """Adds up an epoch as it is planned and collated, and warns of losses."""

    def __init__(
        self,
        warnings: WarnOnce,
        *,
        trims: str = "graph",
        skips: str = "graph",
        listed_in: str = "loader.stats",
    ) -> None:
        """`trims` and `skips` are what warnings call the things that are trimmed and skipped."""
        self.warnings = warnings
        self._trims, self._skips, self._list = trims, skips, listed_in
        self.plan: Plan | None = None
        """This rank's batches, for as long as the epoch follows a plan."""
        self._delivered: array[int] | None = array("q")
        self._delivered_starts = array("q", [0])
        self._dropped = (0, 0)
        self._batches = 0
        self._real: Counter[str] = Counter()
        self._slots: Mapping[str, int] = {}
        self._skipped: list[int] = []
        self._trimmed_graphs = 0
        self._trimmed: Counter[str] = Counter()

    def add_batches(self, count: int, real: Mapping[str, int], slots: Mapping[str, int]) -> None:
        self._batches += count
        self._real.update(real)
        self._slots = slots

    def add_delivered(self, graphs: Iterable[int]) -> None:
        if self._delivered is not None:
            self._delivered.extend(graphs)
            self._delivered_starts.append(len(self._delivered))
            if len(self._delivered) > _MAX_RECORDED:
                self._delivered = None

    def drop_last(self, batches: int) -> None:
        """They were made, and so count towards the fill, but they are not delivered."""
        starts = self._delivered_starts[-batches - 1 :]
        graphs = starts[-1] - starts[0]
        self._dropped = batches, graphs
        if self._delivered is not None:
            del self._delivered[len(self._delivered) - graphs :]

    def order(self) -> NDArray[np.int64]:
        if self.plan is not None:
            return self.plan.graphs.copy()
        if self._delivered is None:
            raise RuntimeError(
                f"an unplanned epoch records the order of {_MAX_RECORDED} graphs at most"
            )
        return np.array(self._delivered, dtype=np.int64)

    def graphs_in(self, batches: range) -> list[int]:
        """The real graphs of some batches that have been delivered."""
        graphs: Sequence[int] | NDArray[np.int64] = self._delivered or ()
        starts: Sequence[int] | NDArray[np.int64] = self._delivered_starts
        if self.plan is not None:
            graphs, starts = self.plan.graphs, self.plan.starts
        begin, end = (starts[min(at, len(starts) - 1)] for at in (batches.start, batches.stop))
        return list(map(int, graphs[begin:end]))

    def add_skipped(self, graphs: Iterable[int], *, warn: bool = True) -> None:
        known = len(self._skipped)
        self._skipped += graphs
        if warn and len(self._skipped) > known:
            self.warnings.warn(
                "skipped",
                f"{len(self._skipped)} {self._skips}(s) did not fit the budget and were skipped, "
                f"starting with {self._skips} {self._skipped[0]}. {self._list} lists all. "
                "Raise the budget to keep them",
            )

    def add_trimmed(self, graphs: int, rows: Mapping[str, int]) -> None:
        lost = {name: count for name, count in rows.items() if count}
        self._trimmed_graphs += graphs
        self._trimmed.update(lost)
        self.warnings.warn(
            "trimmed",
            f"{graphs} {self._trims}(s) did not fit the budget, and lost "
            f"{' and '.join(f'{count} {name}' for name, count in lost.items())}. Later losses are "
            f"only counted, in stats. Raise the budget to keep {self._trims}s whole",
        )

    def stats(self) -> LoaderStats:
        fill = {
            name: min((self._real[name] - self._trimmed[name]) / (slots * self._batches), 1.0)
            for name, slots in self._slots.items()
            if slots * self._batches > 0
        }
        return LoaderStats(
            self._batches - self._dropped[0],
            self._real["graphs"] - self._dropped[1],
            fill,
            tuple(self._skipped),
            self._trimmed_graphs,
            dict(self._trimmed),
        )
