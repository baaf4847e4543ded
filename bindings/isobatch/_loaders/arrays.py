"""`ArrayLoader`: fixed-size batches for any framework. Nothing here needs PyTorch."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isobatch._base import checks
from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions, graph_slots
from isobatch._base.ranks import Split, checked_rank
from isobatch._base.state import budget_identity, checksum
from isobatch._base.stats import LoaderStats
from isobatch._base.strategies import FixedSizeStrategy, OverSizeStrategy
from isobatch._collation.arrays import ArrayBatch
from isobatch._columns.block import Block
from isobatch._epochs.array_source import ArraySource
from isobatch._epochs.order import SeededOrder
from isobatch._epochs.packer import Packer
from isobatch._epochs.pipeline import Pipeline
from isobatch._native import Column, UnsupportedError
from isobatch._schema.budget import BudgetSetup, PaddingRules
from isobatch._schema.settings import Settings
from isobatch._tables.table import GraphTable
from isobatch._transforms.steps import Step, steps_of

_PROBES = 16


class ArrayLoader:
    """Gives dicts of NumPy arrays in which every array has the same shape every time.

    The arrays are those of `FixedSizeDataLoader`'s batches. Fields that are not arrays, such as
    strings, are left out, so that a batch can be passed to a compiled function as it is.

    Args:
        dataset: A `GraphTable`. Anything else is read into one, by `GraphTable.from_dataset`.
        batch_size: The graph slots of a batch, the padding graph included. It equals
            `fixed_size_options.num_graphs`, which is its default; without options that is 2.
        shuffle: Whether each epoch has a new order.
        fixed_size_options: The budget. By default it is derived from the dataset.
        fixed_size_strategy: How the graphs of each batch are chosen.
        over_size_strategy: What happens to graphs that do not fit.
        add_pad_masks: Whether batches get `nodes_mask`, `edges_mask` and `graphs_mask`.
        follow_batch: Keys that get a `<key>_batch` and a `<key>_ptr` vector.
        exclude_keys: Keys to leave out.
        fields: Overrides by key; see `Field`.
        steps_per_epoch: Pins the length of an epoch, by adding fully masked batches.
        drop_last: Whether to drop a last batch that has graph slots to spare.
        index_dtype: With "int32", every array that would be int64 is int32, as JAX wants it. A
            value that does not fit raises `OverflowError`.
        rank: With `world_size`: this process takes its share of one plan that all ranks derive.
        world_size: The number of ranks.
        seed: With the number of the epoch, it decides the order and a transform's draws.
        transform: Native transforms of `isobatch.transforms`, which run after the dataset's own.
        padding_edge_length: Gives every padding edge this length, by `pos`, and padding graphs a
            valid `cell`. Two nodes are then kept for padding.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        fixed_size_options: FixedSizeOptions | None = None,
        fixed_size_strategy: FixedSizeStrategy = FixedSizeStrategy.PadToMax,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.Error,
        add_pad_masks: bool = True,
        follow_batch: Iterable[str] | None = None,
        exclude_keys: Iterable[str] | None = None,
        *,
        fields: Fields | None = None,
        steps_per_epoch: int | None = None,
        drop_last: bool = False,
        index_dtype: DTypeLike = "int64",
        rank: int | None = None,
        world_size: int | None = None,
        seed: int = 0,
        transform: Any = None,
        padding_edge_length: float | None = None,
    ) -> None:
        checks.member("fixed_size_strategy", fixed_size_strategy, FixedSizeStrategy)
        checks.member("over_size_strategy", over_size_strategy, OverSizeStrategy)
        if steps_per_epoch is not None:
            steps_per_epoch = checks.count("steps_per_epoch", steps_per_epoch, 1)
        self.batch_size = graph_slots(batch_size, fixed_size_options)
        seed, int32 = checks.seed("seed", seed), _is_int32(index_dtype)
        settings = Settings.of(follow_batch, exclude_keys, fields, padding_edge_length)
        is_sharded = rank is not None or world_size is not None
        place = checked_rank(rank, world_size) if is_sharded else (0, 1)
        with _explaining():
            table, steps = _table_and_steps(dataset, transform, settings.exclude)
        self.dataset = dataset = table
        strategy, split = fixed_size_strategy, Split(*place, is_sharded, bool(drop_last))
        rules = PaddingRules(over_size_strategy, add_pad_masks)
        budgets = BudgetSetup(fixed_size_options, rules, settings, self.batch_size, strategy)
        self._source = ArraySource(dataset, budgets, int32, steps, seed)
        order = SeededOrder(
            len(dataset), self.batch_size - 1, strategy, seed if shuffle else None, split
        )
        packer = Packer(strategy, split.drops_last, over_size_strategy is OverSizeStrategy.Skip)
        self._epochs = Pipeline(order, packer, self._source, steps_per_epoch)
        with _explaining():
            self._epochs.check_first_epoch()
        self.fixed_size_options, self.padding_edge_length = budgets.options, padding_edge_length
        self._arguments = {
            "fixed_size_strategy": strategy.name,
            "over_size_strategy": over_size_strategy.name,
            "steps_per_epoch": steps_per_epoch,
            "drop_last": split.drops_last,
            "shuffle": bool(shuffle),
            "seed": seed,
            "world size": split.world_size,
        }

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next epoch's number. A loader without a rank counts on by itself."""
        self._epochs.set_epoch(epoch)

    def _identity(self) -> dict[str, Any]:
        return {
            "kind": "ArrayLoader",
            "number of graphs": len(self.dataset),
            "checksum of graphs": _graphs_checksum(self._source.block()),
            "budget": budget_identity(self.fixed_size_options, self.padding_edge_length),
            **self._arguments,
        }

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands, in batches delivered. One rank's serves all."""
        return self._epochs.state_dict(self._identity())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next iterator continue where `state_dict()` was called."""
        self._epochs.load_state_dict(state_dict, self._identity())

    @property
    def stats(self) -> LoaderStats | None:
        """The fill and the losses of the running or last epoch; None before the first."""
        return self._epochs.stats()

    @property
    def order(self) -> NDArray[np.int64]:
        """The dataset index of each real graph of the running or last epoch, as delivered.

        Before the first epoch, it is the order that will be used.
        """
        return self._epochs.delivery_order()

    def __len__(self) -> int:
        """The batches of the running epoch, or else of the next one."""
        return self._epochs.length()

    def __iter__(self) -> Iterator[ArrayBatch]:
        return self._epochs.iterate(None)


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise TypeError(
            f"an ArrayLoader runs only native transforms, but {error}. Use FixedSizeDataLoader, or "
            "apply the transform once with GraphTable.from_dataset"
        ) from None


def _table_and_steps(
    dataset: Any, transform: Any, exclude: frozenset[str]
) -> tuple[GraphTable, list[Step]]:
    """A dataset's native transform stays out of the snapshot, so that it draws in every epoch."""
    steps = steps_of(transform)
    if type(dataset) is GraphTable:
        return dataset, steps_of(dataset.transform) + steps
    if "torch_geometric" in sys.modules:
        from isobatch._reading.datasets import without_transforms
        from isobatch._reading.transformed import native_steps

        if own := native_steps(dataset):
            dataset, steps = without_transforms(dataset), own + steps
    return GraphTable.from_dataset(dataset, exclude_keys=() if steps else exclude), steps


def _graphs_checksum(block: Block) -> int:
    """Of a few graphs' sizes and integers. Floats may differ a little between machines."""
    probes = np.linspace(0, block.size - 1, min(block.size, _PROBES), dtype=np.int64)
    found = 0
    for column in block.take(probes).values:
        if isinstance(column, Column):
            values = column.to_numpy().ravel() if "int" in column.type[0] else ()
            found = checksum(column.offsets.sizes(), values, start=found)
    return found


def _is_int32(index_dtype: Any) -> bool:
    try:
        name = np.dtype(index_dtype).name
    except TypeError:
        name = None
    if name not in ("int32", "int64"):
        raise ValueError(f'index_dtype must be "int32" or "int64", not {index_dtype!r}')
    return bool(name == "int32")
