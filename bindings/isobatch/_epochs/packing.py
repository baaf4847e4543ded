"""Applies a loader's strategies to the sizes of graphs."""

from collections.abc import Sequence
from dataclasses import dataclass

from isobatch._base.stats import Tally
from isobatch._base.strategies import FixedSizeStrategy
from isobatch._base.warnings import Notices
from isobatch._collation.slots import Slots
from isobatch._native import DimensionKind, OverSizeError, PackingProblem, Plan
from isobatch._packing import make_plan


@dataclass(frozen=True, slots=True)
class Packer:
    strategy: FixedSizeStrategy
    drop_last: bool

    @property
    def regroups(self) -> bool:
        """Whether batches ignore how the batch sampler grouped the graphs."""
        return self.strategy is not FixedSizeStrategy.PadToMax

    def pack(self, problem: PackingProblem, groups: Plan) -> Plan:
        return make_plan(problem, groups, self.strategy)

    def end_epoch(self, plan: Plan, padder: Slots) -> Plan:
        """Applies `drop_last` to packed batches; a batch sampler applies it to its own."""
        if self.regroups and self.drop_last and len(plan) > 0:
            is_full = len(plan[len(plan) - 1]) == padder.options.num_graphs - 1
            return plan if is_full else plan.resized(len(plan) - 1)
        return plan


def record(
    tally: Tally, padder: Slots, totals: Sequence[int], num_graphs: int, num_batches: int
) -> None:
    real = {limit.name: total for limit, total in zip(padder.limits, totals, strict=True)}
    tally.add_batches(num_batches, {**real, "graphs": num_graphs}, padder.slots)


def warn_if_mostly_padding(tally: Tally, padder: Slots, packer: Packer, notices: Notices) -> None:
    fill = tally.stats().fill
    fills = [
        (fill[limit.name], limit)
        for limit in padder.limits
        if limit.dimension.kind != DimensionKind.Own and fill.get(limit.name, 0) > 0
    ]
    for kind in (DimensionKind.Nodes, DimensionKind.Edges):
        slots = sum(limit.slots for _, limit in fills if limit.dimension.kind == kind)
        real = sum(share * limit.slots for share, limit in fills if limit.dimension.kind == kind)
        if real >= slots / 2:
            continue
        remedy = "Take the budget from FixedSizeOptions.plan(dataset, graphs_per_batch)"
        if packer.strategy is not FixedSizeStrategy.TightPack:
            remedy += ", and pass fixed_size_strategy=FixedSizeStrategy.TightPack"
        notices.give(
            "padding",
            f"these batches are mostly padding: only {real / slots:.0%} of the slots for "
            f"{kind.name.lower()} are real, and padding costs as much as data. {remedy}",
        )


def too_few_steps(steps: int, needed: int | str) -> OverSizeError:
    return OverSizeError(
        f"steps_per_epoch is {steps}, but this epoch needs {needed} batches. Raise it: it adds "
        "fully masked batches, and never drops graphs"
    )
