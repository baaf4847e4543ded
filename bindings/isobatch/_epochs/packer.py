"""The second stage of an epoch: from an order and sizes to a plan. Nothing here needs PyTorch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from isobatch._base.state import checksum
from isobatch._base.stats import StatsRecorder
from isobatch._base.strategies import FixedSizeStrategy
from isobatch._epochs.order import Variation
from isobatch._epochs.source import Sizes
from isobatch._native import DimensionKind, Offsets, Packing, PackingProblem, Plan
from isobatch._schema.budget import Budget
from isobatch._schema.packing import make_plan


@dataclass(frozen=True, slots=True)
class Packer:
    """A loader's rules for putting graphs into batches."""

    strategy: FixedSizeStrategy = FixedSizeStrategy.PadToMax
    drop_last: bool = False
    skips: bool = False
    multiple_of: int = 1
    """Of an epoch's batches. Full ones are split, for ranks that can take no masked batch."""
    in_steps: bool = False
    """Whether batches make steps for an IPU, so that `drop_last` drops only an incomplete step."""

    @property
    def regroups(self) -> bool:
        """Whether batches ignore how the batch sampler grouped the graphs."""
        return self.strategy is not FixedSizeStrategy.PadToMax

    @property
    def keeps_groups(self) -> bool:
        """Whether each of the sampler's groups becomes one batch, whatever the sizes."""
        return not (self.regroups or self.skips)

    def evens_lengths(self, variation: Variation) -> bool:
        """Whether it may change a plan to give all epochs one length."""
        if self.multiple_of > 1:
            return True
        if self.strategy is FixedSizeStrategy.TightPack:
            return variation in (Variation.SHUFFLED, Variation.UNKNOWN)
        return self.regroups and variation is Variation.SHUFFLED

    def drops_end_of(self, plan: Plan, budget: Budget) -> bool:
        """`drop_last` for packed batches. A batch sampler applies it to its own."""
        return not self.in_steps and self.ends_short(plan, budget)

    def ends_short(self, plan: Plan, budget: Budget) -> bool:
        is_short = len(plan) > 0 and len(plan[len(plan) - 1]) < budget.options.num_graphs - 1
        return self.regroups and self.drop_last and is_short

    def warn_if_mostly_padding(self, budget: Budget, recorder: StatsRecorder) -> None:
        fill = recorder.stats().fill
        for kind in (DimensionKind.Nodes, DimensionKind.Edges):
            used = [x for x in budget.limits if x.dimension.kind == kind and fill.get(x.name)]
            slots, real = sum(x.slots for x in used), sum(fill[x.name] * x.slots for x in used)
            if real >= slots / 2:
                continue
            remedy = "Take the budget from FixedSizeOptions.plan(dataset, graphs_per_batch)"
            if self.strategy is not FixedSizeStrategy.TightPack:
                remedy += ", and pass fixed_size_strategy=FixedSizeStrategy.TightPack"
            recorder.warnings.warn(
                "padding",
                f"these batches are mostly padding: only {real / slots:.0%} of the slots for "
                f"{kind.name.lower()} are real, and padding costs as much as data. {remedy}",
            )


class _Length(NamedTuple):
    """The number of batches in every epoch that draws the same graphs."""

    graphs_hash: int
    batches: int
    drops_end: bool


class EpochPlanner:
    """Plans whole epochs. It remembers the last, which `len()` and then the epoch both ask for."""

    def __init__(self, packer: Packer) -> None:
        self._packer = packer
        is_tight = packer.strategy is FixedSizeStrategy.TightPack
        self._packing = Packing.Tight if is_tight else Packing.Stream
        self._sizes: tuple[Budget, list[Offsets]] | None = None
        self._length: _Length | None = None
        self._last: tuple[Plan, tuple[int, bool], Plan] | None = None

    def __reduce__(self) -> tuple[type, tuple[Packer]]:
        return EpochPlanner, (self._packer,)

    def _follow(self, sizes: Sizes) -> None:
        """Forgets what it knew of other sizes."""
        budget, offsets = self._sizes or (None, [])
        if budget is not sizes.budget or any(
            len(old) != len(new) or old.first_difference(new) is not None
            for old, new in zip(offsets, sizes.offsets, strict=True)
        ):
            self._sizes, self._length, self._last = (sizes.budget, sizes.offsets), None, None

    def _common_length(self, problem: PackingProblem, groups: Plan, budget: Budget) -> _Length:
        graphs_hash = groups.unordered_hash()
        if self._length is None or self._length.graphs_hash != graphs_hash:
            reference = problem.reference_plan(groups.graphs, self._packing)
            drops_end = self._packer.drops_end_of(reference, budget)
            batches = len(reference) + -len(reference) % self._packer.multiple_of
            if batches > max(len(reference), len(reference.graphs)):
                raise ValueError(
                    f"{len(reference.graphs)} graphs, which fill {len(reference)} batches, cannot "
                    f"give {self._packer.multiple_of} ranks equally many batches with none empty. "
                    "Use fewer ranks, or raise the capacity"
                )
            self._length = _Length(graphs_hash, batches, drops_end)
        return self._length

    def _remembered(self, groups: Plan, how: tuple[int, bool]) -> Plan | None:
        if self._last is not None:
            last, made_with, plan = self._last
            is_alike = made_with == how and np.array_equal(last.starts, groups.starts)
            if is_alike and np.array_equal(last.graphs, groups.graphs):
                return plan
        self._last = None  # Two plans of a huge table need not be held at once.
        return None

    def plan(self, sizes: Sizes, groups: Plan, seed: int, *, even: bool) -> Plan:
        """Packs the groups. With `even`, the length does not depend on the graphs' order."""
        self._follow(sizes)
        if (plan := self._remembered(groups, (seed, even))) is not None:
            return plan
        problem = sizes.problem()
        length = self._common_length(problem, groups, sizes.budget) if even else None
        plan = make_plan(problem, groups, self._packer.strategy, seed)
        if length is not None and len(plan) != length.batches:
            plan = problem.fit_length(plan, length.batches, self._packing, checksum(plan.graphs))
        if length.drops_end if length else self._packer.drops_end_of(plan, sizes.budget):
            plan = plan.resized(len(plan) - 1)
        self._last = groups, (seed, even), plan
        return plan
