"""Keeps track of the graphs under Lightning's `predict`, which runs a copy of the user's loader."""

from typing import Any
from weakref import WeakKeyDictionary

from torch.utils.data import DataLoader

from isobatch._compat.samplers import report_predictions, unwrapped
from isobatch._epochs.pipeline import Pipeline

ORIGINALS: WeakKeyDictionary[DataLoader[Any], Pipeline[Any]] = WeakKeyDictionary()
"""The loaders whose `order` should follow that of a copy."""


def _was_copied(original: DataLoader[Any], copy: DataLoader[Any]) -> bool:
    parts = [unwrapped(part) for part in vars(copy.batch_sampler).values()]
    return original.dataset is copy.dataset and any(
        part is original.sampler or part is original.batch_sampler for part in parts
    )


class PredictionLog:
    """Tells Lightning and the original loader which graphs each step holds.

    Lightning would take the sampler's groups for them, which packing and ranks do not keep.
    """

    def __init__(self, loader: DataLoader[Any], epochs: Pipeline[Any], mini_batches: int) -> None:
        self._batch_sampler, self._epochs, self._count = loader.batch_sampler, epochs, mini_batches
        self._originals = [theirs for x, theirs in ORIGINALS.items() if _was_copied(x, loader)]
        self._indices: list[list[int]] = []

    def __call__(self, step: Any) -> Any:
        recorder, first = self._epochs.recorder, len(self._indices) * self._count
        assert recorder is not None
        self._indices.append(recorder.graphs_in(range(first, first + self._count)))
        report_predictions(self._batch_sampler, self._indices)
        for original in self._originals:
            original.recorder = recorder
        return step
