"""The source of `ArrayLoader`: NumPy batches from a table. Nothing here needs PyTorch."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from isobatch._base.stats import StatsRecorder
from isobatch._collation.arrays import ArrayBatch, ArrayCollator
from isobatch._columns.block import Block
from isobatch._epochs.source import Sizes, Source, Task
from isobatch._native import Plan, step_seed
from isobatch._schema.budget import BudgetSetup
from isobatch._schema.lengths import schema_basis
from isobatch._tables.table import GraphTable
from isobatch._transforms.steps import Step
from isobatch._transforms.transformed import Transformed


class ArraySource(Source[None]):
    """Makes padded dicts of arrays from a table, which never changes and so is measured once."""

    def __init__(
        self,
        table: GraphTable,
        setup: BudgetSetup,
        int32: bool,
        steps: Sequence[Step] = (),
        seed: int = 0,
    ) -> None:
        self._steps, self._seed = list(steps), seed
        self._table, self._setup, self._int32 = table, setup, int32

    def __reduce__(self) -> Any:
        return ArraySource, (self._table, self._setup, self._int32, self._steps, self._seed)

    def block(self) -> Block:
        return self._table._blocks_without(self._setup.settings.exclude, for_pyg=False)[0]

    @cached_property
    def _collator(self) -> ArrayCollator:
        setup = self._setup
        block, whole = self._table._blocks_without(setup.settings.exclude, for_pyg=False)
        graphs: Block | Transformed = block
        if self._steps and block.size:
            graphs = Transformed(
                self._table._block, self._steps, setup.settings.exclude, exact=True
            )
            block = whole = graphs.block
        basis = [schema_basis(block, whole, setup.settings.fields)]
        budget = setup.resolve(setup.infer(basis), basis, [block], complete=True)
        return ArrayCollator(graphs, budget, setup.settings, self._int32)

    def measure(self) -> Sizes:
        return Sizes(self._collator.budget, self._collator.sizes, len(self._table))

    def new_recorder(self) -> StatsRecorder:
        return StatsRecorder(self._setup.settings.warnings)

    def _collate(self, plan: Plan, recorder: StatsRecorder, epoch: int = 0) -> Iterator[ArrayBatch]:
        collator = self._collator
        ahead = collator.start(plan, step_seed(self._seed, epoch))

        def deliver() -> ArrayBatch:
            collated = ahead.next()
            collator.budget.observe(collated, recorder)
            return collator.build(collated.arrays)

        return iter(deliver, None)

    def batches(self, loader: None, task: Task) -> Iterator[ArrayBatch]:
        assert task.share is not None
        return self._collate(task.share.plan, task.recorder, epoch=task.seed)

    def masked_batch(self, recorder: StatsRecorder) -> ArrayBatch:
        self._collator.budget.record_masked(recorder, 1)
        return next(self._collate(Plan(np.empty(0, np.int64), np.zeros(2, np.int64)), recorder))
