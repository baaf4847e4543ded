"""What the sources of sampled batches share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader

from isobatch._base.stats import StatsRecorder
from isobatch._collation.steps import join_batches
from isobatch._columns.block import Indices, StoreKey
from isobatch._epochs.source import Share, Source, Task
from isobatch._native import Filling, OverSizeError, Plan
from isobatch._sampling.collator import SampleBudget
from isobatch._sampling.graph import GraphSizes
from isobatch._schema.settings import Settings


class SampleTask(NamedTuple):
    """One epoch's samples, with the way in which each fills its spare slots for seeds."""

    loader: DataLoader[Any]
    share: Share
    fillings: list[Filling]
    recorder: StatsRecorder


class SampledSource(Source[DataLoader[Any]]):
    """Makes a batch from each group of inputs. Set-up calls `prepare`, and ends in `set_budget`."""

    count: int
    """Of the inputs."""
    disjoint: bool
    is_random: bool
    settings: Settings
    budget: SampleBudget | None = None

    def prepare(self, batch_size: int) -> None:
        raise NotImplementedError

    def graph_sizes(self) -> GraphSizes:
        """The node and edge types that samples have. The numbers beside them may be any."""
        raise NotImplementedError

    def sample_sizes(self, plan: Plan, seed: int, batch_size: int, copies: bool) -> list[list[int]]:
        """For each batch, its rows in each dimension, with the repeats of a short one's seeds.

        `copies` says whether the copies of their neighbourhoods count too.
        """
        raise NotImplementedError

    def most_seeds(self, batch_size: int) -> dict[StoreKey, int]:
        """By type, the nodes that a batch can never do without."""
        raise NotImplementedError

    def set_budget(self, budget: SampleBudget | None) -> None:
        """Raises now for what would make every batch fail. Without a budget nothing is padded."""
        self.budget = budget

    def sample(self, inputs: Indices, seed: int) -> Any:
        """One sample, without padding."""
        raise NotImplementedError

    def identity(self) -> dict[str, Any]:
        raise NotImplementedError

    def _batches(self, task: SampleTask) -> Iterator[Any]:
        raise NotImplementedError

    def new_recorder(self) -> StatsRecorder:
        return StatsRecorder(self.settings.warnings, trims="sample", skips="cluster")

    def join(self, batches: Sequence[Any]) -> Any:
        return join_batches(batches)

    def batches(self, loader: DataLoader[Any], task: Task) -> Iterator[Any]:
        share, budget = task.share, self.budget
        if share is None:
            raise TypeError("the sampler must give integers: positions among the loader's inputs")
        task.recorder.plan = share.plan
        if budget is None:
            fillings = [Filling.Repeats] * len(share.plan)
            return self._batches(SampleTask(loader, share, fillings, task.recorder))
        largest = int(np.diff(share.whole.starts).max(initial=0))
        if largest > budget.batch_size:
            raise OverSizeError(
                f"the batch sampler gives {largest} inputs at once, but batch_size is "
                f"{budget.batch_size}. Raise it"
            )
        plan = share.plan.resized(len(share.positions))
        fillings = [Filling.Repeats] * len(plan)
        if self.most_seeds(budget.batch_size):
            plan, fillings = _with_stand_ins(plan, share.whole)
        return self._batches(SampleTask(loader, replace(share, plan=plan), fillings, task.recorder))


def _with_stand_ins(plan: Plan, epoch: Plan) -> tuple[Plan, list[Filling]]:
    """A batch without inputs borrows some of the epoch's, so that no seed or link is made up."""
    sizes = np.diff(plan.starts)
    if sizes.all() or len(epoch.graphs) == 0:
        return plan, [Filling.Repeats] * len(plan)
    borrowed = epoch[int(np.diff(epoch.starts).argmax())]
    groups = [plan[step] if size else borrowed for step, size in enumerate(sizes)]
    fillings = [Filling.Repeats if size else Filling.StandIn for size in sizes]
    return Plan(np.concatenate(groups), np.cumsum([0, *map(len, groups)])), fillings
