"""The first stage of an epoch: the order of the graphs. Nothing here needs PyTorch."""

import hashlib
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import numpy as np

from isobatch._base import checks
from isobatch._base.ranks import Split
from isobatch._base.state import Position, Progress, checksum
from isobatch._base.strategies import FixedSizeStrategy
from isobatch._native import Plan, permutation

_MAX_SHUFFLED = 2**32 - 1


class Variation(Enum):
    """How the epochs of a sampler differ."""

    NONE = auto()
    SHUFFLED = auto()
    """The same graphs, in an order that has no meaning."""
    RESAMPLED = auto()
    """Other graphs."""
    UNKNOWN = auto()


class Draw(NamedTuple):
    """One epoch of a sampler, for all ranks."""

    groups: Plan | None
    """The sampler's batches. None if it can only be read as it goes."""
    packing_seed: int = 0


def plan_checksum(plan: Plan | None) -> int | None:
    return None if plan is None else checksum(plan.graphs, plan.starts)


class Order(Protocol):
    """Draws the order of each epoch, and can draw it again from a saved position."""

    progress: Progress
    split: Split

    @property
    def variation(self) -> Variation: ...

    @property
    def starts_late(self) -> bool:
        """Whether an epoch waits for its first `next`, since `set_epoch` may come after `iter`."""

    def set_epoch(self, epoch: int) -> None: ...

    def num_groups(self) -> int: ...

    def resumable(self) -> Position | None:
        """The loaded position that the next epoch will take up, if any."""

    def peek(self) -> Draw:
        """What `begin` will draw. It has no groups if that cannot be known yet."""

    def begin(self) -> tuple[Draw, Position]: ...

    def confirm(self, position: Position, plan: Plan | None) -> int:
        """Checks that a resumed epoch has its old plan. Returns a seed for the source's draws."""

    def replaying(self, position: Position) -> AbstractContextManager[None]:
        """Meanwhile the generators are as they were when that epoch began."""

    def state_dict(self, identity: Mapping[str, Any]) -> dict[str, Any]: ...

    def load_state_dict(self, state: Any, identity: Mapping[str, Any]) -> None: ...


class SeededOrder:
    """An order that is a pure function of a seed and the epoch's number, on every machine."""

    starts_late = False

    def __init__(
        self,
        count: int,
        group_size: int,
        strategy: FixedSizeStrategy,
        seed: int | None,
        split: Split,
    ) -> None:
        """Without a `seed` nothing is shuffled."""
        self.progress, self.split = Progress(), split
        self.variation = Variation.NONE if seed is None else Variation.SHUFFLED
        self._count, self._group_size = count, group_size
        self._strategy, self._seed = strategy, seed
        self._epoch = 0
        self._is_told = False

    def set_epoch(self, epoch: int) -> None:
        self._epoch = checks.count("epoch", epoch)
        self._is_told = self._epoch > 0

    def num_groups(self) -> int:
        whole, rest = divmod(self._count, self._group_size)
        keeps_rest = not self.split.drops_last or self._strategy is not FixedSizeStrategy.PadToMax
        return whole + (rest > 0 and keeps_rest)

    def resumable(self) -> Position | None:
        return self.progress.resumable(self._epoch)

    def peek(self) -> Draw:
        digest = hashlib.sha256(f"{self._seed} {self._epoch}".encode()).digest()
        seed = 0 if self._seed is None else int.from_bytes(digest[:8], "little")
        # TightPack shuffles by its seed.
        if self._seed is None or self._strategy is FixedSizeStrategy.TightPack:
            order = np.arange(self._count)
        elif self._count > _MAX_SHUFFLED:
            raise ValueError(
                f"at most {_MAX_SHUFFLED:,} graphs can be shuffled, not {self._count:,}"
            )
        else:
            order = permutation(self._count, seed % 2**32)
        return Draw(
            Plan.chunks(order[: self.num_groups() * self._group_size], self._group_size), seed
        )

    def begin(self) -> tuple[Draw, Position]:
        draw, position = self.peek(), self.resumable() or Position({}, self._epoch)
        self.progress.enter(position)
        self._is_told = False
        # Ranks do not move on by themselves: they could drift apart.
        self._epoch += not self.split.is_sharded
        return draw, position

    def confirm(self, position: Position, plan: Plan | None) -> int:
        position.verify(plan_checksum(plan))
        return position.epoch or 0

    def replaying(self, position: Position) -> AbstractContextManager[None]:
        return nullcontext()

    def state_dict(self, identity: Mapping[str, Any]) -> dict[str, Any]:
        return self.progress.save(identity, {"epoch": self._epoch})

    def load_state_dict(self, state: Any, identity: Mapping[str, Any]) -> None:
        with self.progress.loading(state, identity) as following:
            position = self.progress.resumable(None)
            epoch = checks.count("epoch", position.epoch if position else following["epoch"])
            # Between epochs, a number that the user has already given comes first.
            if position is not None or not self._is_told:
                self._epoch = epoch
