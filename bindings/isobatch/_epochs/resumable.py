"""The methods that every loader has for epochs and checkpoints."""

from collections.abc import Mapping
from typing import Any, Protocol

import torch.utils.data

from isobatch._epochs.combined import mini_batches_of
from isobatch._epochs.sharding import EpochNumber
from isobatch.ipu import Options


class Timeline(Protocol):
    number: EpochNumber

    def state_dict(self, identity: Mapping[str, Any]) -> dict[str, Any]: ...

    def load_state_dict(self, state: Any, identity: Mapping[str, Any]) -> None: ...


def makes_own_sampler(arguments: Mapping[str, Any]) -> bool:
    return all(arguments.get(key) is None for key in ("sampler", "batch_sampler"))


class ResumableLoader(torch.utils.data.DataLoader[Any]):
    _timeline: Timeline
    options: Options | None

    def _identity(self) -> dict[str, Any]:
        """What a state must agree in, by the names that an error uses."""
        raise NotImplementedError

    def _whole_identity(self) -> dict[str, Any]:
        return {
            **self._identity(),
            "drop_last": bool(self.drop_last),
            "number of mini-batches in a step": mini_batches_of(self.options),
        }

    def set_epoch(self, epoch: int) -> None:
        """Says which epoch is next, to the loader and to its sampler."""
        self._timeline.number.set(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands, in batches delivered. It takes a few kilobytes."""
        state = self._timeline.state_dict(self._whole_identity())
        position = state["position"]
        if self.num_workers and not self.in_order and position and not position["finished"]:
            # Which batches have been delivered is not known, so the epoch will start again.
            position["delivered"] = 0
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next iterator continue where `state_dict()` was called.

        This restores the generator that the loader draws from. Without a `seed`, a `rank` or a
        `DistributedSampler`, that includes PyTorch's global one on the CPU.
        """
        self._timeline.load_state_dict(state_dict, self._whole_identity())
