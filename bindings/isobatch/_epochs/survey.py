"""Knows a dataset's schema and sizes, as far as they can be known before an epoch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from isobatch._collation.layout import Layout
from isobatch._collation.levels import padded_layout
from isobatch._collation.padder import Padder, PaddingRules
from isobatch._collation.settings import Settings
from isobatch._epochs.randomness import Seeds, isolated_randomness
from isobatch._native import InvalidGraphError, Offsets
from isobatch._options import FixedSizeOptions
from isobatch._reading.block import TENSOR_FORMS, Block
from isobatch._reading.chunk import GRAPH, Chunk
from isobatch._reading.datasets import Columnar, holds_its_items, read_in_place, without_transforms
from isobatch._reading.scan import is_indexed, read_sizes

SAMPLE_SIZE = 64
"""The graphs that the schema of a lazy dataset is taken from, when they are not all read."""

DeriveOptions = Callable[[list[Layout], list[Block]], FixedSizeOptions]


@dataclass(frozen=True, slots=True)
class Survey:
    """What is known at the start of an epoch."""

    sizes: list[Offsets] | None = None
    """For each of the padder's limits; None if graphs must be measured as they arrive."""
    source: Columnar | None = None


class Surveyor:
    """Data in memory is looked at again for every epoch. A lazy dataset is read at most once."""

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
            padder = self.adopt(Chunk(GRAPH, [source.whole]), complete=True, sizes=shown)
            return Survey(padder.sizes(shown), source)
        if holds_its_items(dataset):
            return self._survey_all(dataset)
        if self._lazy is None or (self._lazy.sizes and len(self._lazy.sizes[0]) != len(dataset)):
            with isolated_randomness():
                self._lazy = self._survey_lazy()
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
        if not is_indexed(dataset):
            if callable(self._options):
                raise ValueError(
                    "an iterable dataset may be endless or readable only once, so a budget cannot "
                    "be derived from it. Pass fixed_size_options, for example "
                    "FixedSizeOptions.from_dataset(dataset, batch_size, sample_limit=10_000)"
                )
            return Survey()
        read = partial(read_sizes, exclude=self.settings.exclude)
        stored = without_transforms(dataset)
        sample = read(dataset, limit=SAMPLE_SIZE)
        assert sample is not None
        try:
            with isolated_randomness(Seeds(1, 1, 1)):
                stable = self._same_sizes(sample, read(stored, limit=SAMPLE_SIZE))
        except (InvalidGraphError, TypeError):  # Only the transform makes graphs of the items.
            stable = False
        if not stable:
            if callable(self._options):
                self._survey_all(dataset)
            return Survey()
        if stored is dataset:
            return self._survey_all(dataset)
        outline = read(stored)
        assert outline is not None
        pairs = zip(sample.blocks, outline.blocks, strict=True)
        resized = [_with_sizes_of(*pair) for pair in pairs]
        blocks = [block for block in resized if block is not None]
        if len(blocks) < len(resized):
            return self._survey_all(dataset)
        outline = Chunk(sample.tree, blocks)
        return Survey(self.adopt(outline, complete=True).sizes(outline))

    @staticmethod
    def _same_sizes(sample: Chunk, other: Chunk | None) -> bool:
        if other is None or other.tree != sample.tree:
            return False
        return all(
            _size_sources(ours, theirs) is not None
            for ours, theirs in zip(sample.blocks, other.blocks, strict=True)
        )


def _size_sources(sample: Block, stored: Block) -> list[Any] | None:
    """For each field and count of `sample`, where `stored` has the same sizes, or their constant.

    `stored` may have more graphs; its first ones are compared.
    """
    first = np.arange(sample.size)
    known: dict[Any, Offsets] = dict(stored.counts)
    known |= {
        f[:2]: stored.lengths(i)
        for i, f in enumerate(stored.structure.fields)
        if f.form in TENSOR_FORMS
    }
    wanted = [
        (f[:2], sample.lengths(i))
        for i, f in enumerate(sample.structure.fields)
        if f.form in TENSOR_FORMS
    ]
    sources = []
    for key, sizes in [*wanted, *sample.counts.items()]:
        candidates = [known[key]] if key in known else list(known.values())
        if key not in known and sizes.total == sample.size and sizes.largest == 1:
            candidates = [Offsets.uniform(stored.size, 1)]
        match = next((c for c in candidates if c.take(first).first_difference(sizes) is None), None)
        if match is None:
            return None
        sources.append(match)
    return sources


def _with_sizes_of(sample: Block, stored: Block) -> Block | None:
    """The sample's structure with the sizes of all stored graphs, so no transform has to run."""
    sources = _size_sources(sample, stored)
    if sources is None or len(sample.structure.stores) != len(stored.structure.stores):
        return None
    sizes = iter(sources)
    values = [
        next(sizes) if spec.form in TENSOR_FORMS else value and value[:1] * stored.size
        for spec, value in zip(sample.structure.fields, sample.values, strict=True)
    ]
    return Block(
        sample.structure, stored.size, values, dict(zip(sample.counts, sizes, strict=True))
    )
