"""The order of a fixed-size loader's epochs, from a sampler of PyTorch's."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from isobatch._base.state import Position, Progress
from isobatch._columns.scan import is_indexed
from isobatch._compat.samplers import draw_seed
from isobatch._epochs.epoch_number import EpochNumber
from isobatch._epochs.order import Draw, Variation, plan_checksum
from isobatch._epochs.random_states import RandomStates
from isobatch._epochs.samplers import can_plan, draw_groups, draw_seeded, sampler_of, variation_of
from isobatch._epochs.sharding import Sharding
from isobatch._epochs.upcoming import UpcomingOrder
from isobatch._native import Plan, step_seed
from isobatch._reading.randomness import Seeds


def _seeds_of(order: Mapping[str, Any]) -> Seeds | None:
    return None if order["seeds"] is None else Seeds(*order["seeds"])


class SamplerOrder:
    """An `Order` that runs the batch sampler for all ranks, and records what decided it."""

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
        sampler: Any = loader.batch_sampler
        sharding.attach(sampler)
        sharding.check_generators(loader.generator, getattr(sampler_of(sampler), "generator", None))
        self.progress, self.split = Progress(), sharding.split
        self._sampler, self._sharding, self._regroup = sampler, sharding, regroup
        self._dataset: Any = loader.dataset
        self._generator = loader.generator
        self._number = EpochNumber(loader, made_sampler=made_sampler)
        self._states = RandomStates(sampler, loader.generator)
        self._epochs_since_set = self._number.stamp(), 0
        self._upcoming = None
        with sharding.undivided():
            self.can_plan = can_plan(sampler) and is_indexed(loader.dataset)
        if sharding.is_seeded and not self.can_plan:
            raise ValueError(
                "rank, world_size and seed need a sampler that has a len(), and integer indices"
            )
        if self.can_plan and (looks_ahead or sharding.is_seeded):
            self._upcoming = UpcomingOrder(
                sampler, self._states, sharding.is_seeded, regroup=regroup
            )

    @property
    def variation(self) -> Variation:
        return variation_of(self._sampler)

    @property
    def starts_late(self) -> bool:
        return self._sharding.is_seeded or self.progress.resumable(None) is not None

    def set_epoch(self, epoch: int) -> None:
        self._number.set(epoch)

    def num_groups(self) -> int:
        sampler = self._sampler
        if isinstance(self._dataset, IterableDataset):
            return len(BatchSampler(self._dataset, sampler.batch_size, sampler.drop_last))
        if self._sharding.is_seeded and type(sampler) is not BatchSampler:
            return len(self.peek().groups or ())
        with self._sharding.undivided():
            return len(sampler)

    def resumable(self) -> Position | None:
        return self.progress.resumable(self._number.get())

    def _unprompted(self) -> int:
        """The epochs run since `set_epoch`. Ranks that share a plan count none: they may drift."""
        stamp, count = self._epochs_since_set
        return count if stamp == self._number.stamp() else 0

    def _shared_seeds(self) -> Seeds | None:
        if not self._sharding.is_seeded:
            return None
        return self._sharding.seeds((self._number.get() or 0) + self._unprompted())

    def _draw_again(self, order: Mapping[str, Any]) -> Draw:
        if not self.can_plan or order.get("has_keys"):
            return Draw(None)
        states, size = order["states"], len(self._dataset)
        with (
            self._number.held(at=order.get("epoch")),
            self._states.borrowed(states, with_globals="torch" in states),
            self._sharding.undivided(),
        ):
            return Draw(draw_seeded(self._sampler, size, _seeds_of(order), regroup=self._regroup))

    def peek(self) -> Draw:
        if self._upcoming is None:
            return Draw(None)
        if position := self.resumable():
            return self._draw_again(position.order)
        with self._number.held(), self._sharding.undivided():
            return Draw(self._upcoming.peek(len(self._dataset), self._shared_seeds()))

    def begin(self) -> tuple[Draw, Position]:
        position = self.resumable()
        if position is not None:
            draw = self._draw_again(position.order)
        else:
            # A sampler that counts epochs itself has another number after the draw.
            drawn_at = self._number.get()
            groups, order = self._draw()
            draw = Draw(groups)
            position = Position({**order, "epoch": drawn_at}, self._number.get())
        self.progress.enter(position)
        return draw, position

    def _draw(self) -> tuple[Plan | None, dict[str, Any]]:
        """The groups, and what it takes to draw them again. `seed` serves other random draws."""
        if self._upcoming is None:
            seed = draw_seed(self._generator)
            states = self._states.record(with_globals=True)
            order = {"seed": seed, "seeds": None, "states": states}
            if not self.can_plan:
                return None, order
            try:
                return draw_groups(self._sampler, len(self._dataset), regroup=self._regroup), order
            except TypeError:
                # Its keys are not integers, and go to the dataset as they come.
                self._states.restore(states)
                return None, {**order, "has_keys": True}
        shared, unprompted = self._shared_seeds(), self._unprompted()
        with self._sharding.undivided():
            groups, order = self._upcoming.take(len(self._dataset), shared)
        if shared is not None and not self.split.is_sharded:
            self._epochs_since_set = self._number.stamp(), unprompted + 1
        return groups, {**order, "seed": shared.python if shared else draw_seed(self._generator)}

    def confirm(self, position: Position, plan: Plan | None) -> int:
        seed, (rank, ranks) = int(position.order["seed"]), self._sharding.place
        if self._sharding.shares_plan or ranks == 1:
            position.verify(plan_checksum(plan))
            return seed
        # A state serves all ranks, whose plans and samples differ.
        position.verify(len(plan or ()))
        return step_seed(seed, rank)

    def draw_aside(self, seeds: Seeds) -> Plan:
        """An order that follows from `seeds`, and that the sampler forgets."""
        with (
            self._number.held(),
            self._states.borrowed(with_globals=not self._states.is_stock),
            self._sharding.undivided(seeds.numpy),
        ):
            self._states.seed(seeds.torch)
            return draw_seeded(self._sampler, len(self._dataset), seeds, regroup=False)

    def replaying(self, position: Position) -> AbstractContextManager[None]:
        return self._states.borrowed(position.order["states"])

    def _identity(self, identity: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **identity,
            "world size": self._sharding.place[1],
            "source of randomness": "a seed" if self._sharding.is_seeded else "generators",
            "seed": self._sharding.seed,
        }

    def state_dict(self, identity: Mapping[str, Any]) -> dict[str, Any]:
        states = self._states.record(with_globals=not self._sharding.is_seeded)
        following: dict[str, Any] = {"seeds": None, "states": states}
        if self._upcoming is not None:
            following = self._upcoming.save(states)
        following |= {"epoch": self._number.get(), "unprompted": self._unprompted()}
        return self.progress.save(self._identity(identity), following)

    def load_state_dict(self, state: Any, identity: Mapping[str, Any]) -> None:
        with self.progress.loading(state, self._identity(identity)) as following:
            # A damaged record fails here, before anything has changed.
            position = self.progress.position
            for saved in (following, position.order if position else following):
                self._states.check(saved["states"], _seeds_of(saved))
            self._states.restore(following["states"])
            if self._upcoming is not None:
                self._upcoming.load(following)
            self._number.restore(following["epoch"], self.progress)
            is_told = self._number.get() != following["epoch"]
            count = 0 if is_told else int(following["unprompted"])
            self._epochs_since_set = self._number.stamp(), count
