"""Reads the sizes of a dataset's graphs, as far as they can be known before an epoch."""

from dataclasses import dataclass, field
from typing import Any

from isobatch._columns.scan import is_indexed
from isobatch._reading.chunk import GRAPH, Chunk
from isobatch._reading.datasets import (
    InPlaceColumns,
    holds_its_items,
    read_sizes,
    transforms_of,
)
from isobatch._reading.lazy_sizes import stable_sizes
from isobatch._reading.randomness import isolated_randomness
from isobatch._reading.transformed import ColumnReader
from isobatch._schema.lengths import schema_basis
from isobatch._schema.settings import Settings


@dataclass(frozen=True, slots=True)
class Measurement:
    """What is known of a dataset at the start of an epoch."""

    sizes: Chunk | None = None
    """Of all graphs. None if they were not read."""
    basis: Chunk | None = None
    """The graphs to infer the schema from, if not these."""
    columns: InPlaceColumns | None = None
    is_lazy: bool = False
    is_stable: bool = True
    """False if the sizes change from one reading to the next, and serve only to derive a budget."""
    is_certain: bool = True
    """False if a transform was run on a sample only."""


@dataclass(slots=True)
class SizeReader:
    """Measures data in memory for every epoch, and a lazy dataset only if it has to."""

    dataset: Any
    settings: Settings
    for_plans: bool = False
    for_budget: bool = False
    transforms_all: bool = False
    """Whether a transform must run on every graph, and not on a sample."""
    _lazy: tuple[object, Measurement] | None = None
    _columns: ColumnReader = field(default_factory=lambda: ColumnReader(exact=True))

    def __reduce__(self) -> Any:
        needs = self.for_plans, self.for_budget, self.transforms_all
        return SizeReader, (self.dataset, self.settings, *needs)

    def read(self) -> Measurement | None:
        """Measures anew; None without graphs. An unchanged lazy dataset gives the same object."""
        dataset, exclude = self.dataset, self.settings.exclude
        if is_indexed(dataset) and len(dataset) == 0:
            return None
        if (columns := self._columns.read(dataset, exclude)) is not None:
            basis = schema_basis(columns.block, columns.whole, self.settings.fields)
            return Measurement(Chunk(GRAPH, [columns.block]), Chunk(GRAPH, [basis]), columns)
        if holds_its_items(dataset):
            return Measurement(read_sizes(dataset, exclude))
        state = is_indexed(dataset) and len(dataset), transforms_of(dataset)
        if self._lazy is None or state != self._lazy[0]:
            with isolated_randomness():
                self._lazy = state, self._read_lazy(has_budget=self._lazy is not None)
        return self._lazy[1]

    def _read_lazy(self, *, has_budget: bool) -> Measurement:
        dataset, exclude = self.dataset, self.settings.exclude
        if is_indexed(dataset) and (self.for_plans or self.for_budget):
            found = stable_sizes(dataset, exclude, transforms_all=self.transforms_all)
            if found is not None:
                return Measurement(found.sizes, is_lazy=True, is_certain=found.is_certain)
        if has_budget or not self.for_budget:
            return Measurement(is_lazy=True)
        return Measurement(read_sizes(dataset, exclude), is_lazy=True, is_stable=False)
