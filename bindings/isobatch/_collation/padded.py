"""Collation into PyG batches of one shape."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from isobatch._base.field import Field
from isobatch._base.stats import StatsRecorder
from isobatch._collation.assembler import PaddingStyle
from isobatch._collation.collator import BlockCollator
from isobatch._columns.block import Block, Indices
from isobatch._columns.conform import align
from isobatch._native import Offsets, PackingProblem, Table
from isobatch._reading.chunk import GRAPH, VALUE, Chunk, leaves_of, rebuild
from isobatch._schema.budget import Budget, BudgetSetup, Part
from isobatch._schema.layout import example
from isobatch._schema.settings import Settings


def _report_objects(part: Part, style: PaddingStyle, settings: Settings, *, is_item: bool) -> None:
    """An object other than text or a number may hold data that the user expects to be padded."""
    for index, sample in style.samples.items():
        spec = part.layout.structure.fields[index]
        odd = [x for x in leaves_of(sample) if not isinstance(x, str | bytes | Number | None)]
        if not odd or spec.name in style.defaults or part.layout.override(spec) != Field():
            continue
        kind = type(odd[0]).__name__
        if is_item:
            raise TypeError(
                f"the items are of the type {kind}, which cannot be padded. Give the loader Data "
                "objects, or DictDataset(dataset, to_dict=...)"
            )
        settings.warnings.warn(
            f"object {spec.label}",
            f"'{spec.label}' holds an object of the type {kind}, so a batch has a list of them, "
            f"which is not padded. Make it a tensor, or {spec.exclusion}. To keep the list, pass "
            f"{example(spec, level='graph')}",
        )


class PaddedCollator:
    """Pads chunks of items under one budget, with a collator for each part of an item."""

    def __init__(self, sample: Chunk, budget: Budget, settings: Settings) -> None:
        self.tree, self.budget = sample.tree, budget
        self.parts: list[BlockCollator] = []
        options = budget.options
        for part, block in zip(budget.parts, sample.blocks, strict=True):
            specs = enumerate(part.layout.structure.fields)
            style = PaddingStyle(
                options.num_graphs,
                budget.rules.add_masks,
                options.pad_graph_defaults,
                {i: block.values[i][0] for i, spec in specs if spec.form == "object"},
                {key: budget.widths[key] for key in part.layout.node_types if key in budget.widths},
            )
            _report_objects(part, style, settings, is_item=sample.tree == VALUE)
            self.parts.append(BlockCollator(part.layout, settings, (part, style)))

    def conform(self, chunk: Chunk) -> Chunk:
        """The same items under this collator's structures."""
        chunk.require_tree(self.tree)
        pairs = zip(chunk.blocks, self.parts, strict=True)
        return Chunk(chunk.tree, [align(block, part.layout.structure) for block, part in pairs])

    def sizes(self, chunk: Chunk) -> list[Offsets]:
        return self.budget.sizes(chunk.blocks)

    def problem(self, chunk: Chunk, *, skip: bool = False) -> PackingProblem:
        return self.budget.problem(self.sizes(chunk), chunk.size, chunk.blocks[0].ids, skip=skip)

    def tables(self, chunk: Chunk) -> list[Table]:
        return [part.table(block) for part, block in zip(self.parts, chunk.blocks, strict=True)]

    def fits(self, tables: Sequence[Table], items: Indices) -> bool:
        pairs = zip(self.parts, tables, strict=True)
        return all(part.native.fits(table, items) for part, table in pairs)

    def collate(
        self, chunk: Chunk, tables: Sequence[Table], items: Indices, recorder: StatsRecorder
    ) -> Any:
        batches = []
        for number, part in enumerate(self.parts):
            collated = part.run(tables[number], items)
            batches.append(part.finish(collated, chunk.blocks[number], items))
            self.budget.observe(collated, recorder, number)
        return batches[0] if self.tree == GRAPH else rebuild(self.tree, iter(batches))

    def masked_batch(self, recorder: StatsRecorder) -> Any:
        self.budget.record_masked(recorder, 1)
        chunk = Chunk(self.tree, [Block.without_graphs(x.layout.structure) for x in self.parts])
        return self.collate(chunk, self.tables(chunk), np.empty(0, dtype=np.int64), recorder)


class CollatorSetup:
    """Holds the collator that a loader shares with its `collate_fn`, once graphs have been seen."""

    def __init__(self, budgets: BudgetSetup) -> None:
        self.budgets = budgets
        self.collator: PaddedCollator | None = None

    def __reduce__(self) -> Any:
        return CollatorSetup, (self.budgets,)

    def fit(self, basis: Chunk, shown: Chunk, *, complete: bool) -> PaddedCollator:
        """Keeps the collator if it has the schema of `basis`; see `BudgetSetup.resolve`."""
        known, layouts = self.collator, self.budgets.infer(basis.blocks)
        if known and (known.tree, [part.layout for part in known.parts]) == (basis.tree, layouts):
            return known
        budget = self.budgets.resolve(layouts, basis.blocks, shown.blocks, complete=complete)
        self.collator = PaddedCollator(basis, budget, self.budgets.settings)
        return self.collator
