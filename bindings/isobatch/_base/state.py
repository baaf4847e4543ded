"""Where a loader stands in its epoch, and the state that says so."""

import copy
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isobatch._base import checks
from isobatch._base.options import FixedSizeOptions
from isobatch._base.warnings import warn

VERSION = 2
"""Version 1 lacks the last three fields of `Position`, whose defaults describe its epochs."""


def checksum(*arrays: ArrayLike, start: int = 0) -> int:
    """Of integers, whatever their dtype."""
    for array in arrays:
        start = zlib.crc32(np.ascontiguousarray(array, dtype="<i8").data, start)
    return start


def budget_identity(options: FixedSizeOptions, edge_length: float | None = None) -> str:
    """The slots, in an order that does not depend on how they were written."""

    def in_order(budget: Any) -> Any:
        return dict(sorted(budget.items(), key=repr)) if isinstance(budget, Mapping) else budget

    nodes, edges = in_order(options.num_nodes), in_order(options.num_edges)
    spare = "" if edge_length is None else ", with two spare nodes"
    return f"{nodes} nodes, {edges} edges and {options.num_graphs} graphs{spare}"


@dataclass(slots=True)
class Position:
    """How far one epoch has come, and what it takes to go on with it."""

    order: dict[str, Any]
    """What it takes to draw the epoch's order again."""
    epoch: int | None
    """The number from `set_epoch`."""
    delivered: int = 0
    finished: bool = False
    checksum: int | None = None
    """Of the plan."""
    evens_length: bool = False
    """Whether a plan is brought to the length that all epochs have."""
    sizes_change: bool = False
    """Whether graphs are packed as they arrive, because an earlier epoch outgrew its plan."""
    repacked: list[list[int]] = field(default_factory=list)
    """For each planned batch that was packed again: its number, and how many batches it became."""

    def resume(self, *, can_skip: bool) -> tuple[int, int]:
        """The planned batches to skip, and the batches after those to make again and discard."""
        earlier, self.repacked = self.repacked, []
        if not can_skip:
            return 0, self.delivered
        extra = 0
        for planned, count in earlier:
            since = self.delivered - planned - extra
            if since <= 0:
                break
            if since < count:
                return planned, since
            self.repacked.append([planned, count])
            extra += count - 1
        return self.delivered - extra, 0

    def verify(self, found: int | None) -> None:
        """Records the checksum of a new epoch, and compares that of a resumed one."""
        if self.checksum is not None and self.checksum != found:
            raise ValueError(
                "the epoch cannot be resumed: its batches are not those of the run that saved the "
                "state. The dataset or the sampler differs, or the sampler's order depends on more "
                "than set_epoch, its generator attribute and the global random generators"
            )
        self.checksum = found


class Progress:
    """The position of a loader's latest iterator, or the one that its next is to take up."""

    def __init__(self) -> None:
        self.position: Position | None = None
        self._is_loaded = False

    def resumable(self, epoch: int | None) -> Position | None:
        """A loaded position, unless `set_epoch` has since asked for another epoch."""
        position = self.position
        if not self._is_loaded or position is None or position.finished:
            return None
        return position if None in (epoch, position.epoch) or epoch == position.epoch else None

    def leave(self) -> None:
        """A new iterator exists, and has yet to start."""
        if not self._is_loaded:
            self.position = None

    def enter(self, position: Position) -> None:
        loaded = self.position if self._is_loaded else None
        if loaded and loaded.epoch and position.epoch is not None and position.epoch < loaded.epoch:
            warn(
                f"the loaded state is from epoch {loaded.epoch}, but set_epoch asks for "
                f"{position.epoch}, which starts from its beginning. Resume the loop at that epoch"
            )
        self.position, self._is_loaded = position, False

    def save(self, identity: Mapping[str, Any], following: Mapping[str, Any]) -> dict[str, Any]:
        """`following` is what decides the epochs after this one, its `epoch` number included."""
        if self.position is not None and self.position.epoch is None:
            # Lightning numbers its first epoch only after it has made the iterator.
            self.position.epoch = following["epoch"]
        return {
            "version": VERSION,
            "loader": dict(identity),
            "position": None if self.position is None else asdict(self.position),
            "following": dict(following),
        }

    @contextmanager
    def loading(self, state: Any, identity: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Gives the state's `following`, for the block to apply."""
        if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
            raise ValueError(
                "load_state_dict takes the result of an isobatch loader's state_dict()"
            )
        if not 1 <= state["version"] <= VERSION:
            raise ValueError(
                f"the state has version {state['version']}, but this isobatch reads up to version "
                f"{VERSION}. Upgrade it"
            )
        with _reading_state():
            saved, following = dict(state["loader"]), copy.deepcopy(dict(state["following"]))
            fields = copy.deepcopy(state["position"])
            position = None if fields is None else Position(**fields)
            if position is not None:
                checks.count("delivered", position.delivered)
                position.repacked = [
                    [checks.count("repacked", n) for n in (planned, count)]
                    for planned, count in position.repacked
                ]
        for name, value in identity.items():
            if saved.get(name, value) != value:
                raise ValueError(
                    f"the state is from another dataset or loader: its {name} is "
                    f"{saved[name]!r}, but this loader's is {value!r}"
                )
        before = self.position, self._is_loaded
        self.position, self._is_loaded = position, True
        try:
            with _reading_state():
                yield following
        except ValueError:
            self.position, self._is_loaded = before
            raise


@contextmanager
def _reading_state() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, RuntimeError, zlib.error) as error:
        raise ValueError(f"the state is damaged, or from another loader: {error!r}") from error
