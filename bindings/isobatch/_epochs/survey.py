"""Knows a dataset's schema and sizes, as far as they can be known before an epoch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.data import IterableDataset

from isobatch._base.options import FixedSizeOptions
from isobatch._collation.layout import Layout
from isobatch._collation.lengths import lines_up
from isobatch._collation.levels import padded_layout
from isobatch._collation.padder import Padder, PaddingRules
from isobatch._collation.settings import Settings
from isobatch._epochs.lazy_sizes import stable_sizes
from isobatch._epochs.randomness import isolated_randomness
from isobatch._native import Offsets
from isobatch._reading.block import Block
from isobatch._reading.chunk import GRAPH, Chunk
from isobatch._reading.datasets import (
    Columnar,
    holds_its_items,
    read_in_place,
    transforms_of,
)
from isobatch._reading.scan import is_indexed, read_sizes

DeriveOptions = Callable[[list[Layout], list[Block]], FixedSizeOptions]


@dataclass(frozen=True, slots=True)
class Survey:
    """What is known at the start of an epoch."""

    sizes: list[Offsets] | None = None
    """For each of the padder's limits; None if graphs must be measured as they arrive."""
    source: Columnar | None = None


class Surveyor:
    """Data in memory is looked at again for every epoch.

    A lazy dataset is read again only if its length or its transform changes.
    """

    def __init__(
        self,
        dataset: Any,
        options: FixedSizeOptions | DeriveOptions,
        rules: PaddingRules,
        settings: Settings,
        *,
        needs_sizes: bool,
    ) -> None:
        self.dataset = dataset
        self.padder: Padder | None = None
        self.settings = settings
        self._options = options
        self._rules = rules
        self._needs_sizes = needs_sizes or callable(options)
        self._lazy: Survey | None = None
        self._lazy_state: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "padder": None, "_lazy": None}

    @property
    def options(self) -> FixedSizeOptions:
        if callable(self._options):
            raise ValueError("the dataset is empty, so it has no sizes to derive a budget from")
        return self._options

    def adopt(self, sample: Chunk, *, complete: bool, sizes: Chunk | None = None) -> Padder:
        """Fixes the schema from `sample`. A missing budget is derived from `sizes`, if given."""
        layouts = [padded_layout(block, self.settings.fields) for block in sample.blocks]
        options = self._options
        if callable(options):
            options = options(layouts, (sizes or sample).blocks)
        if self.padder is None or not self.padder.has_layouts(sample.tree, layouts):
            self.padder = Padder(
                sample, layouts, options, self._rules, self.settings, complete=complete
            )
            self._options = self.padder.options
        return self.padder

    def survey(self) -> Survey:
        dataset, exclude = self.dataset, self.settings.exclude
        source = read_in_place(dataset, exclude)
        if is_indexed(dataset) and len(dataset) == 0:
            return Survey()
        if source is not None:
            shown = Chunk(GRAPH, [source.block])
            # A subset may have been taken to leave damaged graphs out.
            sound = source.whole is not source.block and lines_up(
                source.whole, self.settings.fields
            )
            basis = Chunk(GRAPH, [source.whole]) if sound else shown
            padder = self.adopt(basis, complete=True, sizes=shown)
            return Survey(padder.sizes(shown), source)
        if holds_its_items(dataset):
            return self._survey_all(dataset)
        state = (is_indexed(dataset) and len(dataset), transforms_of(dataset))
        if self._lazy is None or state != self._lazy_state:
            if self._lazy is not None:
                self.padder = None
            with isolated_randomness():
                self._lazy, self._lazy_state = self._survey_lazy(), state
        return self._lazy

    def forget_sizes(self) -> None:
        """An epoch has shown that the sizes of a lazy dataset do not stay as they were read."""
        self._lazy = Survey()

    def _survey_all(self, dataset: Any) -> Survey:
        outline = read_sizes(dataset, self.settings.exclude)
        if outline is None:
            return Survey()
        return Survey(self.adopt(outline, complete=True).sizes(outline))

    def _survey_lazy(self) -> Survey:
        dataset = self.dataset
        if not self._needs_sizes:
            return Survey()
        if isinstance(dataset, IterableDataset) and callable(self._options):
            raise ValueError(
                "an iterable dataset may be endless or readable only once, so a budget cannot be "
                "derived from it. Pass fixed_size_options, for example "
                "FixedSizeOptions.from_dataset(sample, batch_size), where the sample is read from "
                "a second copy of the stream and has its largest graphs"
            )
        outline = stable_sizes(dataset, self.settings.exclude) if is_indexed(dataset) else None
        if outline is not None:
            return Survey(self.adopt(outline, complete=True).sizes(outline))
        if callable(self._options):
            self._survey_all(dataset)
        return Survey()
