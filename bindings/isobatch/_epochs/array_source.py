"""The source of `ArrayLoader`: NumPy batches from a table. Nothing here needs PyTorch."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from isobatch._base.stats import StatsRecorder
from isobatch._collation.arrays import ArrayBatch, ArrayCollator
from isobatch._columns.block import Block
from isobatch._epochs.source import Sizes, Source, Task
from isobatch._native import Plan
from isobatch._schema.budget import BudgetSetup
from isobatch._schema.lengths import schema_basis
from isobatch._tables.table import GraphTable


class ArraySource(Source[None]):
    """Makes padded dicts of arrays from a table, which never changes and so is measured once."""

    def __init__(self, table: GraphTable, setup: BudgetSetup, int32: bool) -> None:
        self._table, self._setup, self._int32 = table, setup, int32

    def __reduce__(self) -> Any:
        return ArraySource, (self._table, self._setup, self._int32)

    def block(self) -> Block:
        return self._table._blocks_without(self._setup.settings.exclude, for_pyg=False)[0]

    @cached_property
    def _collator(self) -> ArrayCollator:
        setup = self._setup
        block, whole = self._table._blocks_without(setup.settings.exclude, for_pyg=False)
        basis = [schema_basis(block, whole, setup.settings.fields)]
        budget = setup.resolve(setup.infer(basis), basis, [block], complete=True)
        return ArrayCollator(block, budget, setup.settings, self._int32)

    def measure(self) -> Sizes:
        return Sizes(self._collator.budget, self._collator.sizes, len(self._table))

    def new_recorder(self) -> StatsRecorder:
        return StatsRecorder(self._setup.settings.warnings)

    def _collate(self, plan: Plan, recorder: StatsRecorder) -> Iterator[ArrayBatch]:
        collator, ahead = self._collator, self._collator.start(plan)

        def deliver() -> ArrayBatch:
            collated = ahead.next()
            collator.budget.observe(collated, recorder)
            return collator.build(collated.arrays)

        return iter(deliver, None)

    def batches(self, loader: None, task: Task) -> Iterator[ArrayBatch]:
        assert task.share is not None
        return self._collate(task.share.plan, task.recorder)

    def masked_batch(self, recorder: StatsRecorder) -> ArrayBatch:
        self._collator.budget.record_masked(recorder, 1)
        return next(self._collate(Plan(np.empty(0, np.int64), np.zeros(2, np.int64)), recorder))
