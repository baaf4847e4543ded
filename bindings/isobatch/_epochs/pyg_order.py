"""Starts and resumes the epochs of a loader whose random draws must be those of PyG's."""

import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

from torch.utils.data import DataLoader

from isobatch._base.state import Position, Progress
from isobatch._compat.samplers import draw_seed
from isobatch._epochs.epoch_number import EpochNumber
from isobatch._epochs.identity import keys_checksum, sampler_checksum
from isobatch._epochs.in_place import prefetch_depth
from isobatch._epochs.pyg_batches import looking_ahead
from isobatch._epochs.random_states import RandomStates
from isobatch._epochs.samplers import distributed_within
from isobatch._epochs.steps import fast_forward


class _Watched:
    """A batch sampler of the user's, with a running checksum after each of its batches."""

    def __init__(self, batch_sampler: Iterable[Any], number: EpochNumber) -> None:
        self._batch_sampler = batch_sampler
        self._number = number
        self.checksums = array("I", [0])
        self.moved_on_to: int | None = None
        """The epoch that the sampler has given itself, if it counts them."""

    def __iter__(self) -> Iterator[list[Any]]:
        batches = map(list, self._call(partial(iter, self._batch_sampler)))
        return map(self._note, iter(partial(self._call, partial(next, batches, None)), None))

    def _call(self, function: Callable[[], Any]) -> Any:
        before = self._number.get()
        result = function()
        if (after := self._number.get()) != before:
            self.moved_on_to = after
        return result

    def _note(self, indices: list[Any]) -> list[Any]:
        self.checksums.append(keys_checksum(indices, self.checksums[-1]))
        return indices


class PygOrder:
    """The order of `DataLoader`, whose sampler runs as the epoch does, as PyG's would.

    It resumes by running the sampler again, from the generators' states at the epoch's start.
    """

    def __init__(self, loader: DataLoader[Any], *, made_sampler: bool) -> None:
        self.number = EpochNumber(loader, made_sampler=made_sampler)
        self.progress = Progress()
        self.base_seed = 0
        self.has_workers = False
        """Whether PyTorch would have persistent workers by now, and so draw no seed for any."""
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self._states = RandomStates(sampler, loader.generator)
        # A state then serves every rank, so it holds nothing that is one rank's own.
        self._is_sharded = distributed_within(sampler) is not None
        self._sampler = sampler
        self._watched: _Watched | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_watched": None}

    def set_epoch(self, epoch: int) -> None:
        self.number.set(epoch)

    def draw_base_seed(self, loader: DataLoader[Any]) -> None:
        """Makes the draw that PyTorch makes for its workers, whether or not there are any."""
        if not self.has_workers:
            self.base_seed = draw_seed(loader.generator)
        self.has_workers = loader.persistent_workers

    def batch_sampler(self, loader: DataLoader[Any]) -> Any:
        if self._states.is_stock:
            return loader.batch_sampler
        self._watched = _Watched(loader.batch_sampler, self.number)  # type: ignore[arg-type]
        return self._watched

    def requests(self, loader: DataLoader[Any]) -> Iterator[Any]:
        """PyTorch starts a sampler before it draws the base seed, and for workers again after."""
        sampler = self.batch_sampler(loader)
        starts_twice = loader.num_workers > 0 and not self.has_workers
        batches = iter(sampler)
        self.draw_base_seed(loader)
        return looking_ahead(
            iter(sampler) if starts_twice else batches, prefetch_depth(loader) or 0
        )

    def begin(self, start: Callable[[], Iterator[Any]]) -> tuple[Iterator[Any], Position]:
        order = {"has_workers": self.has_workers, "states": self._states.record(with_globals=True)}
        position = Position(order, self.number.get())
        self.progress.enter(position)
        batches = start()
        after = self._states.record(with_globals=True)

        def before_first_batch() -> Iterator[Any]:
            # A sampler may draw only now, after whatever has run since `iter`.
            if (states := self._states.record(with_globals=True)) != after:
                order["later_states"] = states
            yield from ()

        return chain(before_first_batch(), batches), position

    def catch_up(self, position: Position, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        order, self.has_workers = position.order, position.order["has_workers"]
        with self._states.borrowed(order["states"]):
            items = start()
            if "later_states" in order:
                self._states.restore(order["later_states"])
            fast_forward(items, position.delivered)
        position.verify(self._checksum(position))
        self.progress.enter(position)
        return items

    def _checksum(self, position: Position) -> int:
        """Of the indices delivered or, where those are unknown or a rank's own, of the sampler."""
        if self._watched is None or self._is_sharded:
            return sampler_checksum(self._sampler)
        checksums = self._watched.checksums
        return checksums[min(position.delivered, len(checksums) - 1)]

    def state_dict(self, identity: Mapping[str, Any]) -> dict[str, Any]:
        following = {
            "states": self._states.record(with_globals=not self._is_sharded),
            "epoch": self.number.get(),
            "has_workers": self.has_workers,
        }
        position = self.progress.position
        if position is not None and not position.finished and not self.progress.resumable(None):
            position.checksum = self._checksum(position)
            # Such a sampler will move on again as it catches up.
            if self._watched is not None and self._watched.moved_on_to == following["epoch"]:
                following["epoch"] = position.epoch
        return self.progress.save(identity, following)

    def load_state_dict(self, state: Any, identity: Mapping[str, Any]) -> None:
        with self.progress.loading(state, identity) as following:
            # A damaged record fails here, before anything has changed.
            position = self.progress.position
            for saved in (following, position.order if position else following):
                self._states.check(saved["states"])
            self._states.restore(following["states"])
            self.number.restore(following["epoch"], self.progress)
            self.has_workers, self._watched = following["has_workers"], None
            # Persistent workers that start now get a seed that those of the saved run did not have.
            self.base_seed = zlib.crc32(repr(following).encode())
