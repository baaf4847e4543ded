"""PopTorch's loader, for datasets of plain tensors."""

from collections.abc import Iterator
from enum import Enum
from itertools import chain
from typing import Any

import torch
from torch.utils.data import BatchSampler

from isobatch._base import checks
from isobatch._base.step_options import mini_batches_of
from isobatch.ipu._options import Options


class DataLoaderMode(Enum):
    """How PopTorch hands batches over. All give the same batches here."""

    Sync = 0
    Async = 1
    AsyncRebatched = 2


class _JoinedBatches(BatchSampler):
    """Joins the indices of several mini-batches."""

    def __iter__(self) -> Iterator[list[int]]:
        return (list(chain.from_iterable(step)) for step in super().__iter__())  # type: ignore[arg-type]


class DataLoader(torch.utils.data.DataLoader[Any]):
    """PyTorch's loader, whose steps hold as many mini-batches as one call of an executor takes.

    For graphs, use `isobatch.FixedSizeDataLoader(..., options=options)`.

    Args:
        options: Those of the executor. They are then frozen.
        dataset: Anything that PyTorch's loader takes.
        batch_size: The samples in one mini-batch.
        shuffle: Whether each epoch has a new order.
        num_workers: The worker processes.
        drop_last: Whether an incomplete last step is dropped. An executor refuses one.
        persistent_workers: Whether workers outlive an epoch. By default they do.
        auto_distributed_partitioning: Ignored, like the next three: there is one process.
        mode: A `DataLoaderMode`.
        async_options: For the asynchronous modes.
        rebatched_worker_size: For `AsyncRebatched`.
        batch_sampler: Gives the indices of each mini-batch.
        **kwargs: Any other argument of `torch.utils.data.DataLoader`.
    """

    def __init__(
        self,
        options: Options,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        num_workers: int = 0,
        drop_last: bool = True,
        persistent_workers: bool | None = None,
        auto_distributed_partitioning: bool = True,
        mode: DataLoaderMode = DataLoaderMode.Sync,
        async_options: dict[str, Any] | None = None,
        rebatched_worker_size: int | None = None,
        batch_sampler: Any = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(options, Options):
            raise TypeError(
                f"this loader takes the options first, not a {type(options).__name__}: "
                "DataLoader(options, dataset)"
            )
        checks.member("mode", mode, DataLoaderMode)
        self.options, count = options, mini_batches_of(options)
        if batch_sampler is not None:
            kwargs["batch_sampler"] = _JoinedBatches(batch_sampler, count, drop_last)
            batch_size, drop_last = batch_size or 1, False
        elif batch_size is None:
            drop_last = False
        else:
            batch_size = checks.count("batch_size", batch_size, 1) * count
        is_kept = num_workers > 0 and persistent_workers is not False
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            num_workers=num_workers,
            drop_last=drop_last,
            persistent_workers=is_kept,
            **kwargs,
        )

    @property
    def combinedBatchSize(self) -> int | None:
        """The samples in one step."""
        return self.batch_size

    def terminate(self) -> None:
        """Has no effect: the workers end with the loader."""
