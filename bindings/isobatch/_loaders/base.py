"""What the loaders that are PyTorch's `DataLoader`s have in common."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, default_collate
from torch_geometric.loader.dataloader import Collater

from isobatch import _native
from isobatch._base.step_options import StepOptions, mini_batches_of
from isobatch._base.warnings import warn
from isobatch._compat.loading import batch_pinner
from isobatch._compat.samplers import records_predictions
from isobatch._epochs.pipeline import Pipeline
from isobatch._loaders.lightning import PredictionLog
from isobatch._reading.dict_graphs import as_dict


class Resumable(Protocol):
    """Knows where a loader stands among its epochs."""

    def set_epoch(self, epoch: int) -> None: ...

    def state_dict(self, identity: Mapping[str, Any]) -> dict[str, Any]: ...

    def load_state_dict(self, state: Any, identity: Mapping[str, Any]) -> None: ...


def follow_torch_threads() -> None:
    _native.set_num_threads(torch.get_num_threads())


def makes_own_sampler(arguments: Mapping[str, Any]) -> bool:
    return all(arguments.get(key) is None for key in ("sampler", "batch_sampler"))


def check_collate_fn(collate_fn: Any, own: type | None) -> None:
    # Lightning passes a loader its own collate_fn again.
    is_own = (
        collate_fn is default_collate if own is None else isinstance(collate_fn, own | Collater)
    )
    if collate_fn is not None and not is_own:
        warn(
            "collate_fn is ignored, as in PyG: the loader collates natively. To change items, "
            "give the dataset a transform"
        )


class ResumableLoader(DataLoader[Any]):
    """A loader with numbered epochs, and a state that can be saved in the middle of one."""

    _epochs: Resumable
    options: StepOptions | None

    def _identity(self) -> dict[str, Any]:
        """What a state must agree in, by the names that an error uses."""
        raise NotImplementedError

    def _whole_identity(self) -> dict[str, Any]:
        return {
            **self._identity(),
            "drop_last": bool(self.drop_last),
            "number of mini-batches in a step": mini_batches_of(self.options),
        }

    def _pinner(self) -> Callable[[Any], Any] | None:
        """Pins a batch's memory, if that is asked for and can be done."""
        if self.pin_memory_device:
            warn("pin_memory_device is ignored, as in PyTorch: the current accelerator is used")
        if not self.pin_memory:
            return None
        if torch.accelerator.is_available() and not torch.backends.mps.is_available():
            return batch_pinner()
        warn("pin_memory is set, but no accelerator can use pinned memory", UserWarning)
        return None

    def set_epoch(self, epoch: int) -> None:
        """Tells the loader and its sampler that `epoch` is the next epoch's number."""
        self._epochs.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands, in batches delivered. It takes a few kilobytes."""
        state = self._epochs.state_dict(self._whole_identity())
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
        self._epochs.load_state_dict(state_dict, self._whole_identity())


class PipelineLoader(ResumableLoader):
    """A loader whose epochs a `Pipeline` runs."""

    _epochs: Pipeline[DataLoader[Any]]

    def __len__(self) -> int:
        """The batches of the running epoch, or else of the next one."""
        return self._epochs.length()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        follow_torch_threads()
        pin = self._pinner()
        finishers = [] if pin is None else [pin]
        if records_predictions(self.batch_sampler):
            finishers.append(PredictionLog(self, self._epochs, mini_batches_of(self.options)))
        return self._epochs.iterate(self, [*finishers, as_dict])
