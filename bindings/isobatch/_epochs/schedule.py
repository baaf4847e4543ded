"""The orders of a fixed-size loader's epochs: drawn, shared among ranks, saved and drawn again."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, SequentialSampler

from isobatch._epochs.dice import Dice
from isobatch._epochs.order import UpcomingOrder, can_plan, draw_groups, draw_seeded
from isobatch._epochs.randomness import Seeds, draw_seed
from isobatch._epochs.sharding import EpochNumber, Sharding, sampler_of
from isobatch._native import Plan
from isobatch._reading.scan import is_indexed
from isobatch._resume import Position, Progress


@dataclass(frozen=True, slots=True)
class Turn:
    """The start of an epoch, or its resumption."""

    groups: Plan | None
    """Those of all ranks. None if the sampler can only be read as it goes."""
    position: Position

    @property
    def seed(self) -> int:
        """For whatever else is random in the epoch. All ranks have the same."""
        return int(self.position.order["seed"])


def _seeds_of(order: Mapping[str, Any]) -> Seeds | None:
    return None if order["seeds"] is None else Seeds(*order["seeds"])


def fast_forward(batches: Iterator[Any], count: int, *, may_end: bool = False) -> Iterator[Any]:
    """Makes the batches that were delivered and discards them, as it does their errors."""
    for done in range(count):
        ended = False
        with suppress(Exception):
            ended = next(batches, batches) is batches
        if ended and may_end:
            break
        if ended:
            raise ValueError(
                f"the state has {count} batches delivered, but this epoch has only {done}"
            )
    return batches


class Schedule:
    """Holds no reference to its loader."""

    def __init__(
        self,
        loader: DataLoader[Any],
        sharding: Sharding,
        *,
        made_sampler: bool,
        regroup: bool = False,
        looks_ahead: bool = False,
    ) -> None:
        """With `looks_ahead`, `peek` works without a seed too."""
        sampler = self._sampler = loader.batch_sampler
        sharding.attach(sampler)
        sharding.check_generators(loader.generator, getattr(sampler_of(sampler), "generator", None))
        self.sharding = sharding
        self.number = EpochNumber(loader, made_sampler=made_sampler)
        self.progress = Progress()
        self.dice = Dice(sampler, loader.generator)
        self._generator = loader.generator
        self._regroup = regroup
        self._epochs_since_set = (0, 0)
        self._upcoming = None
        with sharding.undivided():
            self.can_plan = can_plan(sampler) and is_indexed(loader.dataset)
        if sharding.is_seeded and not self.can_plan:
            raise ValueError(
                "rank, world_size and seed need a sampler that has a len(), and integer indices"
            )
        if self.can_plan and (looks_ahead or sharding.is_seeded):
            self._upcoming = UpcomingOrder(sampler, self.dice, sharding.is_seeded, regroup=regroup)

    @property
    def can_peek(self) -> bool:
        return self._upcoming is not None

    @property
    def starts_late(self) -> bool:
        """Whether an epoch waits for its first `next`, since `set_epoch` may come after `iter`."""
        return self.sharding.is_seeded or self.progress.resumable(None) is not None

    def num_steps(self, size: int) -> int:
        """For a loader that keeps the groups of its sampler."""
        if self.sharding.is_seeded and type(self._sampler) is not BatchSampler:
            return len(self.sharding.steps(len(self.peek(size))))
        with self.sharding.undivided():
            return len(self.sharding.steps(len(self._sampler)))  # type: ignore[arg-type]

    def _unprompted(self) -> int:
        """A lone process moves on without `set_epoch`. Ranks do not: they could drift apart."""
        times_set, count = self._epochs_since_set
        return count if times_set == self.number.times_set else 0

    def _shared_seeds(self) -> Seeds | None:
        if not self.sharding.is_seeded:
            return None
        return self.sharding.seeds((self.number.get() or 0) + self._unprompted())

    def _replay(self, order: Mapping[str, Any], size: int) -> Plan:
        states = order["states"]
        with (
            self.number.held(at=order.get("epoch")),
            self.dice.borrowed(states, with_globals="torch" in states),
            self.sharding.undivided(),
        ):
            return draw_seeded(self._sampler, size, _seeds_of(order), regroup=self._regroup)

    def peek(self, size: int) -> Plan:
        """The groups of the next epoch."""
        assert self._upcoming is not None
        if position := self.progress.resumable(self.number.get()):
            return self._replay(position.order, size)
        with self.number.held(), self.sharding.undivided():
            return self._upcoming.peek(size, self._shared_seeds())

    def begin(self, size: int) -> Turn:
        position = self.progress.resumable(self.number.get())
        if position is not None:
            is_planned = self.can_plan and not position.order.get("has_keys")
            groups = self._replay(position.order, size) if is_planned else None
        else:
            # A sampler that counts epochs itself has another number after the draw.
            drawn_at = self.number.get()
            groups, order = self._draw(size)
            position = Position({**order, "epoch": drawn_at}, self.number.get())
        self.progress.enter(position)
        return Turn(groups, position)

    def _draw(self, size: int) -> tuple[Plan | None, dict[str, Any]]:
        if self._upcoming is None:
            seed = draw_seed(self._generator)
            states = self.dice.record(with_globals=True)
            order = {"seed": seed, "seeds": None, "states": states}
            if not self.can_plan:
                return None, order
            try:
                return draw_groups(self._sampler, size, regroup=self._regroup), order
            except TypeError:
                # Its keys are not integers, and go to the dataset as they come.
                self.dice.restore(states)
                return None, {**order, "has_keys": True}
        shared = self._shared_seeds()
        with self.sharding.undivided():
            groups, order = self._upcoming.take(size, shared)
        if shared is not None and not self.sharding.is_sharded:
            self._epochs_since_set = self.number.times_set, self._unprompted() + 1
        return groups, {**order, "seed": shared.python if shared else draw_seed(self._generator)}

    @property
    def is_shuffled(self) -> bool:
        """Whether the orders of two epochs can differ."""
        sampler = sampler_of(self._sampler)
        is_fixed = type(sampler) is SequentialSampler or (
            type(sampler) is DistributedSampler and not sampler.shuffle
        )
        return not (is_fixed and self.dice.is_stock)

    def rehearse(self, size: int, seeds: Seeds) -> Plan:
        """An order that follows from `seeds`, and that the sampler forgets."""
        with (
            self.number.held(),
            self.dice.borrowed(with_globals=not self.dice.is_stock),
            self.sharding.undivided(seeds.numpy),
        ):
            self.dice.seed(seeds.torch)
            return draw_seeded(self._sampler, size, seeds, regroup=False)

    def catch_up(
        self, turn: Turn, start: Callable[[], Iterator[Any]], pinned: int | None
    ) -> Iterator[Any]:
        """For an epoch whose batches cannot be known without making those before them.

        If its length is `pinned`, some that were delivered may have been fully masked ones.
        """
        if turn.position.delivered == 0:
            return start()
        with self.dice.borrowed(turn.position.order["states"]):
            may_end = pinned is not None or self.sharding.mini_batches > 1
            return fast_forward(start(), turn.position.delivered, may_end=may_end)

    def _identity(self, identity: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **identity,
            "world size": self.sharding.place.world_size,
            "source of randomness": "a seed" if self.sharding.is_seeded else "generators",
            "seed": self.sharding.seed,
        }

    def state_dict(self, identity: Mapping[str, Any]) -> dict[str, Any]:
        states = self.dice.record(with_globals=not self.sharding.is_seeded)
        following: dict[str, Any] = {"seeds": None, "states": states}
        if self._upcoming is not None:
            following = self._upcoming.save(states)
        following |= {"epoch": self.number.get(), "unprompted": self._unprompted()}
        return self.progress.save(self._identity(identity), following)

    def load_state_dict(self, state: Any, identity: Mapping[str, Any]) -> None:
        with self.progress.loading(state, self._identity(identity)) as following:
            # A damaged record fails here, before anything has changed.
            position = self.progress.position
            for saved in (following, position.order if position else following):
                self.dice.check(saved["states"], _seeds_of(saved))
            self.dice.restore(following["states"])
            if self._upcoming is not None:
                self._upcoming.load(following)
            self.number.restore(following["epoch"], self.progress)
            is_told = self.number.get() != following["epoch"]
            count = 0 if is_told else int(following["unprompted"])
            self._epochs_since_set = self.number.times_set, count
