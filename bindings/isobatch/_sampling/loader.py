"""What the neighbour, link and cluster loaders share."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from isobatch._base import checks
from isobatch._base.options import FixedSizeOptions, own_options
from isobatch._base.ranks import batches_at
from isobatch._base.stats import LoaderStats, Tally
from isobatch._base.strategies import OverSizeStrategy
from isobatch._base.warnings import Notices, warn
from isobatch._epochs.combined import CombinedSteps, mini_batches_of
from isobatch._epochs.epoch import Epoch, Started
from isobatch._epochs.fetcher import PlannedRequests
from isobatch._epochs.iterator import follow_torch_threads, pinner
from isobatch._epochs.order import largest_group
from isobatch._epochs.resumable import ResumableLoader, makes_own_sampler
from isobatch._epochs.schedule import Schedule
from isobatch._epochs.sharding import Sharding
from isobatch._native import Filling, OverSizeError, Plan
from isobatch._resume import budget_identity, checksum
from isobatch._sampling import budget
from isobatch._sampling.makers import Maker, NativeMaker
from isobatch._sampling.writer import Shape


class SampleLoader(ResumableLoader):
    """Its `dataset` is the range of its inputs.

    A subclass first keeps its arguments as attributes, from which Lightning rebuilds a loader.
    """

    fixed_size_options: FixedSizeOptions
    over_size_strategy: OverSizeStrategy
    add_pad_masks: bool
    rank: int | None
    world_size: int | None
    seed: int | None
    _timeline: Schedule

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Takes a constructor's `locals()`."""
        for name, value in arguments.items():
            if name not in ("self", "__class__", "kwargs", "batch_size"):
                setattr(self, name, value)
        checks.member("over_size_strategy", self.over_size_strategy, OverSizeStrategy)

    def _set_up(
        self, maker: Maker, notices: Notices, batch_size: int, kwargs: dict[str, Any]
    ) -> None:
        follow_torch_threads()
        kwargs.pop("dataset", None)
        inputs: Any = range(maker.count)
        batch_sampler = kwargs.get("batch_sampler")
        size = checks.count("batch_size", batch_size, 1)
        sharding = Sharding(self.rank, self.world_size, self.seed, mini_batches_of(self.options))
        arguments = sharding.arguments(inputs, kwargs.pop("shuffle", False), kwargs)
        super().__init__(inputs, size if batch_sampler is None else 1, **arguments)
        self._timeline = Schedule(self, sharding, made_sampler=makes_own_sampler(kwargs))
        if not self._timeline.can_plan:
            raise ValueError("this loader needs a sampler that has a len()")
        if batch_sampler is not None and size == 1:
            size = largest_group(batch_sampler)
        vars(self)["batch_size"] = size

        if self.worker_init_fn is not None and isinstance(maker, NativeMaker):
            warn("worker_init_fn is not used: threads make these samples, and run no code of yours")
        maker.prepare(size)
        options = self.fixed_size_options
        self._is_estimated = options is None
        if options is None:
            options = budget.estimate(maker, self._timeline, size)
        self.fixed_size_options = budget.completed(own_options(options), maker, size)
        self._shape = Shape(
            self.fixed_size_options, size, self.over_size_strategy, bool(self.add_pad_masks)
        )
        maker.check(self._shape)
        self._maker, self._notices = maker, notices
        self._tally: Tally | None = None
        self._subject_identity: dict[str, Any] | None = None

    @property
    def stats(self) -> LoaderStats | None:
        """The fill and the losses of the batches delivered in the running or last epoch."""
        return None if self._tally is None else self._tally.stats()

    def _identity(self) -> dict[str, Any]:
        self._subject_identity = self._subject_identity or self._maker.identity()
        return {
            "kind": "a loader of samples",
            "number of inputs": self._maker.count,
            "batch size": self._shape.batch_size,
            **self._subject_identity,
            "budget": budget_identity(self.fixed_size_options),
            "short batches": "repeat their seeds",
            "over_size_strategy": self.over_size_strategy.name,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        saved = state_dict.get("loader") if isinstance(state_dict, Mapping) else None
        # An estimate that left no room for repeats is not today's, and gives the same samples.
        if self._is_estimated and isinstance(saved, Mapping) and "short batches" not in saved:
            state_dict = {**state_dict, "loader": {k: v for k, v in saved.items() if k != "budget"}}
        super().load_state_dict(state_dict)

    def __len__(self) -> int:
        return self._timeline.num_steps(self._maker.count) // self._timeline.sharding.mini_batches

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        follow_torch_threads()
        self._timeline.progress.leave()
        return Epoch(self._start, pin=pinner(self), late=self._timeline.starts_late)

    def _start(self) -> Started:
        self._subject_identity = None
        turn = self._timeline.begin(self._maker.count)
        if turn.groups is None:
            raise TypeError("the sampler must give integers: positions among the loader's inputs")
        turn.position.verify(checksum(turn.groups.graphs, turn.groups.starts))
        largest = int(np.diff(turn.groups.starts).max(initial=0))
        if largest > self._shape.batch_size:
            raise OverSizeError(
                f"the batch sampler gives {largest} inputs at once, but batch_size is "
                f"{self._shape.batch_size}. Raise it"
            )
        steps = self._timeline.sharding.steps(len(turn.groups))
        left = steps[turn.position.delivered :]
        plan, fillings = batches_at(turn.groups, left), [Filling.Repeats] * len(left)
        if self._maker.most_seeds(self._shape.batch_size):
            plan, fillings = _with_stand_ins(plan, turn.groups)
        requests = PlannedRequests(plan, turn.seed, left)
        self._tally = Tally(self._notices, trims="sample", skips="cluster")
        batches = self._maker.batches(self, self._shape, requests, fillings, self._tally)
        count = self._timeline.sharding.mini_batches
        if count > 1:
            batches = CombinedSteps(batches, count)
        return Started(batches, steps[::count].__len__, turn.position, count)


def _with_stand_ins(plan: Plan, epoch: Plan) -> tuple[Plan, list[Filling]]:
    """A batch without inputs borrows some of the epoch's, so that no seed or link is made up."""
    sizes = np.diff(plan.starts)
    if sizes.all() or len(epoch.graphs) == 0:
        return plan, [Filling.Repeats] * len(plan)
    borrowed = epoch[int(np.diff(epoch.starts).argmax())]
    groups = [plan[step] if size else borrowed for step, size in enumerate(sizes)]
    fillings = [Filling.Repeats if size else Filling.StandIn for size in sizes]
    return Plan(np.concatenate(groups), np.cumsum([0, *map(len, groups)])), fillings
