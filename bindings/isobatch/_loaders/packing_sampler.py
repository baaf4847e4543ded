"""`PackingSampler`: the loaders' pipeline over bare sizes. Nothing here needs PyTorch."""

from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import ArrayLike

from isobatch._base import checks
from isobatch._base.ranks import Split, checked_rank
from isobatch._base.state import checksum
from isobatch._base.stats import LoaderStats, StatsRecorder
from isobatch._base.strategies import FixedSizeStrategy
from isobatch._base.warnings import WarnOnce
from isobatch._epochs.order import SeededOrder
from isobatch._epochs.packer import Packer
from isobatch._epochs.pipeline import Pipeline
from isobatch._epochs.source import Sizes, Source, Task
from isobatch._schema.budget import Budget
from isobatch._schema.packing import checked_columns


class _IndexSource(Source[None]):
    """Its batches are the graphs' indices."""

    def __init__(self, sizes: ArrayLike, capacity: ArrayLike, max_graphs: int) -> None:
        offsets, limits = checked_columns(sizes, capacity)
        if not limits:
            raise ValueError("sizes and capacity need at least one column")
        self._arguments = [x.sizes() for x in offsets], limits, max_graphs
        self._sizes = Sizes(Budget.of_capacities(limits, max_graphs), offsets, len(offsets[0]))

    def __reduce__(self) -> Any:
        columns, limits, max_graphs = self._arguments
        return _IndexSource, (list(zip(*columns, strict=True)), limits, max_graphs)

    def identity(self) -> dict[str, Any]:
        columns, limits, max_graphs = self._arguments
        return {
            "number of graphs": self._sizes.count,
            "checksum of sizes": checksum(*columns),
            "capacity": limits,
            "max_graphs": max_graphs,
        }

    def measure(self) -> Sizes:
        return self._sizes

    def new_recorder(self) -> StatsRecorder:
        return StatsRecorder(WarnOnce())

    def batches(self, loader: None, task: Task) -> Iterator[list[int]]:
        assert task.share is not None
        return (request.indices for request in task.share)


class PackingSampler:
    """A `batch_sampler` for any PyTorch loader, which packs graphs by their sizes alone.

    Each epoch is packed anew, and gives every graph once. All epochs and ranks have one `len()`,
    and no batch is empty.

    Args:
        sizes: An [n, d] integer array: each graph's nodes, edges and whatever else must fit.
        capacity: What a batch may hold in each of the d dimensions. No slot is held back.
        max_graphs: The most graphs in a batch.
        shuffle: Whether each epoch has other batches.
        seed: With the number of the epoch, it decides the batches. All ranks need the same.
        rank: This process takes its share of one plan that all ranks derive.
        world_size: The number of ranks. With several, call `set_epoch` before each epoch.
    """

    def __init__(
        self,
        sizes: ArrayLike,
        capacity: ArrayLike,
        *,
        max_graphs: int,
        shuffle: bool = True,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        max_graphs, seed = checks.count("max_graphs", max_graphs, 1), checks.seed("seed", seed)
        rank, world_size = checked_rank(rank, world_size)
        source, strategy = _IndexSource(sizes, capacity, max_graphs), FixedSizeStrategy.TightPack
        split = Split(rank, world_size, is_sharded=world_size > 1)
        order = SeededOrder(
            source.measure().count, max_graphs, strategy, seed if shuffle else None, split
        )
        self._epochs = Pipeline(order, Packer(strategy, multiple_of=world_size), source)
        self._epochs.check_first_epoch()
        self._identity = {
            "kind": "PackingSampler",
            **source.identity(),
            "shuffle": bool(shuffle),
            "seed": seed,
            "world size": world_size,
        }

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next epoch's number. With a single rank, it counts on by itself."""
        self._epochs.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands, in batches taken from it. One rank's serves all.

        A loader with workers takes batches ahead. torchdata's `StatefulDataLoader` allows for that.
        """
        return self._epochs.state_dict(self._identity)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next iterator continue where `state_dict()` was called."""
        self._epochs.load_state_dict(state_dict, self._identity)

    @property
    def stats(self) -> LoaderStats | None:
        """The fill of the running or last epoch; None before the first."""
        return self._epochs.stats()

    def __len__(self) -> int:
        return self._epochs.length()

    def __iter__(self) -> Iterator[list[int]]:
        # PyTorch makes iterators that it never reads, which must not count as epochs.
        yield from self._epochs.iterate(None)
