"""Runs the epochs of the fixed-size and the sampling loaders. Nothing here needs PyTorch.

order -> plan -> this rank's share -> skip what was delivered -> source -> join steps -> Epoch
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Generic
from weakref import ref

from isobatch._base.ranks import batches_at
from isobatch._base.state import Position
from isobatch._base.stats import LoaderStats, StatsRecorder
from isobatch._columns.block import Indices
from isobatch._epochs.epoch import Epoch, Started
from isobatch._epochs.order import Draw, Order
from isobatch._epochs.packer import EpochPlanner, Packer
from isobatch._epochs.source import Loader, Share, Sizes, Source, Task
from isobatch._epochs.steps import FixedSteps, JoinedSteps, LengthWatch, fast_forward, too_few_steps
from isobatch._native import Plan

_SNAPSHOT = "fix the sizes with GraphTable.from_dataset(dataset), which reads each graph once"


class Pipeline(Generic[Loader]):
    """Takes each epoch through the stages above, and answers for `len()` and the saved state."""

    def __init__(
        self, order: Order, packer: Packer, source: Source[Loader], steps: int | None = None
    ) -> None:
        """`steps` is the loader's `steps_per_epoch`."""
        self.recorder: StatsRecorder | None = None
        """Of the running or last epoch."""
        self._order, self._packer, self._source, self._steps = order, packer, source, steps
        self._split = order.split
        self._planner = EpochPlanner(packer)
        self._length_watch = LengthWatch()
        self._running: ref[Epoch] | None = None
        self._sizes_change = False
        """Whether an epoch has shown that the measured sizes do not hold."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": None, "recorder": None}

    def set_epoch(self, epoch: int) -> None:
        self._order.set_epoch(epoch)

    def state_dict(self, identity: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._order.state_dict(identity), "sizes_change": self._sizes_change}

    def load_state_dict(self, state: Any, identity: Mapping[str, Any]) -> None:
        self._order.load_state_dict(state, identity)
        self._sizes_change = bool(state.get("sizes_change"))
        self._running, self._length_watch = None, LengthWatch()

    def stats(self) -> LoaderStats | None:
        return None if self.recorder is None else self.recorder.stats()

    def delivery_order(self) -> Indices:
        """This rank's graphs in the running or last epoch, or else in the first."""
        if self.recorder is not None:
            return self.recorder.order()
        plan = self._next_plan()
        if plan is None:
            raise RuntimeError("this loader's order is known only once an epoch has started")
        return batches_at(plan, self._split.positions(len(plan))).graphs.copy()

    def length(self) -> int:
        """The steps of the running epoch, or else of the next."""
        if self._steps is not None:
            return self._steps
        if self._packer.keeps_groups:
            return self._split.num_steps(self._order.num_groups())
        epoch = self._running() if self._running else None
        if epoch is not None and epoch.running:
            return self._length_watch.announce(len(epoch))
        plan = self._next_plan()
        if plan is None:
            return 0 if self._is_empty() else _unknown_length()
        return self._length_watch.announce(self._split.num_steps(len(plan)))

    def check_first_epoch(self) -> None:
        """Raises now if the first epoch cannot be planned."""
        self._count_steps(self._next_plan(), self._source.measure())

    def _is_empty(self) -> bool:
        groups = self._order.peek().groups
        return groups is not None and len(groups) == 0

    def _measure(self, resumed: Position | None) -> Sizes | None:
        """The sizes to plan by; None also once an epoch has shown that they do not hold."""
        sizes = self._source.measure()
        return None if (resumed.sizes_change if resumed else self._sizes_change) else sizes

    def _next_plan(self) -> Plan | None:
        resumed = self._order.resumable()
        sizes = self._measure(resumed)
        return None if sizes is None else self._plan(sizes, self._order.peek(), resumed)

    def _plan(self, sizes: Sizes | None, draw: Draw, resumed: Position | None) -> Plan | None:
        """The batches of all ranks; without sizes, the sampler's groups."""
        if sizes is None or draw.groups is None:
            return draw.groups
        plan = partial(self._planner.plan, sizes, draw.groups, draw.packing_seed)
        even = self._packer.evens_lengths(self._order.variation)
        if resumed is not None and not resumed.evens_length:
            # A state of version 1. Its epoch kept its own length, and dropped any short last pack.
            found, packer = plan(even=False), self._packer
            drops = packer.in_steps and packer.ends_short(found, sizes.budget)
            return found.resized(len(found) - drops)
        if self._steps is None:
            return plan(even=even)
        # Masked batches even the lengths here, so only a plan that is too long has to change.
        found = plan(even=False)
        return plan(even=even) if self._split.num_steps(len(found)) > self._steps else found

    def iterate(self, loader: Loader, finishers: Sequence[Callable[[Any], Any]] = ()) -> Epoch:
        """The iterator of the next epoch. `finishers` are applied to each step."""
        self._order.progress.leave()
        epoch = Epoch(partial(self._start, loader), finishers, late=self._order.starts_late)
        self._running = ref(epoch)
        return epoch

    def _start(self, loader: Loader) -> Started:
        self.recorder = None  # It holds the last plan.
        resumed = self._order.resumable()
        sizes = self._measure(resumed)
        draw, position = self._order.begin()
        if resumed is None:
            position.evens_length, position.sizes_change = True, self._sizes_change
        plan = self._plan(sizes, draw, resumed)
        seed = self._order.confirm(position, plan)
        count = self._count_steps(plan, sizes)
        recorder = self.recorder = self._source.new_recorder()
        steps = self._make_steps(loader, plan, sizes, position, seed, recorder)
        joined, ranks = self._split.mini_batches, self._split.world_size
        done = position.delivered // joined
        if count is not None and (self._steps is not None or ranks > 1):
            fill = partial(self._masked_step, recorder)
            steps = FixedSteps(steps, count - done, fill, too_few_steps(self._steps, "more"))
        if count is not None and self._steps is None and not self._packer.keeps_groups:
            steps = self._length_watch.watch(steps, count, done, recorder.warnings)
        length = self.length if self._packer.keeps_groups else _unknown_length
        return Started(steps, length if count is None else partial(int, count), position, joined)

    def _count_steps(self, plan: Plan | None, sizes: Sizes | None) -> int | None:
        """This rank's steps; None if they are known only once the graphs have been fetched."""
        has_ranks = self._split.world_size > 1
        if plan is None:
            return self._steps
        count = self._split.num_steps(len(plan))
        if self._steps is not None:
            if sizes is not None and count > self._steps:
                raise too_few_steps(self._steps, count)
            return self._steps
        if sizes is None and self._packer.regroups and has_ranks and len(plan):
            raise ValueError(
                "this loader packs graphs as they arrive, because a transform changes their sizes, "
                "so the ranks cannot agree on a number of steps. Set steps_per_epoch, or "
                f"{_SNAPSHOT}"
            )
        return count if sizes or self._packer.keeps_groups or has_ranks else None

    def _can_skip(self, plan: Plan | None, sizes: Sizes | None) -> bool:
        """Whether a position says which of the plan's batches were delivered."""
        # A state serves all ranks, but knows only its own rank's repacked batches.
        is_known = sizes is not None and (sizes.is_certain or self._split.world_size == 1)
        return plan is not None and (is_known or self._packer.keeps_groups)

    def _make_steps(
        self,
        loader: Loader,
        plan: Plan | None,
        sizes: Sizes | None,
        position: Position,
        seed: int,
        recorder: StatsRecorder,
    ) -> Iterator[Any]:
        source, split = self._source, self._split
        skipped, remade = position.resume(can_skip=self._can_skip(plan, sizes))
        share = None if plan is None else self._share(plan, sizes, skipped, seed, recorder)
        task = Task(share, sizes, seed, recorder, partial(self._note_repacking, position, skipped))
        if split.mini_batches > 1 and not remade:
            steps = source.joined_batches(loader, task, split.mini_batches)
            if steps is not None:
                return steps
        if remade:
            # Some of those that were delivered may have been fully masked ones.
            may_end = self._steps is not None or split.mini_batches * split.world_size > 1
            with self._order.replaying(position):
                batches = fast_forward(source.batches(loader, task), remade, may_end=may_end)
        else:
            batches = source.batches(loader, task)
        if split.mini_batches == 1:
            return batches
        fill = None if split.drops_last else partial(source.masked_batch, recorder)
        return JoinedSteps(batches, split.mini_batches, source.join, fill, recorder.drop_last)

    def _share(
        self, plan: Plan, sizes: Sizes | None, skipped: int, seed: int, recorder: StatsRecorder
    ) -> Share:
        is_final = sizes is not None or not self._packer.regroups
        positions = self._split.positions(len(plan), in_whole_steps=is_final)
        if self._steps is None and skipped > len(positions):
            raise ValueError(
                f"the state has {skipped} batches delivered, but this epoch has only "
                f"{len(positions)}"
            )
        own = batches_at(plan, positions)
        if sizes is not None:
            recorder.plan = own
            sizes.budget.record(recorder, sizes.problem().totals(own), len(own.graphs), len(own))
            recorder.add_skipped(plan.skipped.tolist())
            self._packer.warn_if_mostly_padding(sizes.budget, recorder)
        left = positions[skipped:]
        return Share(batches_at(plan, left) if skipped else own, left, plan, seed)

    def _note_repacking(self, position: Position, skipped: int, batch: int, count: int) -> None:
        # Ranks keep to their plans: one that packed on arrival would take another share.
        if self._split.world_size == 1:
            position.repacked.append([skipped + batch, count])
            self._sizes_change = True

    def _masked_step(self, recorder: StatsRecorder) -> Any:
        batches = [self._source.masked_batch(recorder) for _ in range(self._split.mini_batches)]
        return batches[0] if len(batches) == 1 else self._source.join(batches)


def _unknown_length() -> int:
    raise TypeError(
        "this loader packs graphs as they arrive, because their sizes are not known ahead (a "
        "transform changes them, or the dataset or sampler is a stream), so it has no len(). Set "
        f"steps_per_epoch, or {_SNAPSHOT}"
    )
