"""Collaters for any PyTorch loader: one pads a batch, and one joins batches for an IPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info
from torch_geometric.data.data import BaseData

from isobatch._base import checks
from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions, own_options
from isobatch._base.stats import LoaderStats, StatsRecorder
from isobatch._base.strategies import OverSizeStrategy
from isobatch._collation.padded import CollatorSetup, PaddedCollator
from isobatch._collation.steps import join_batches
from isobatch._loaders.base import follow_torch_threads
from isobatch._reading.chunk import Chunk, read_chunk
from isobatch._reading.dict_graphs import as_dict
from isobatch._reading.tensors import encode_fill
from isobatch._schema.budget import BudgetSetup, PaddingRules
from isobatch._schema.settings import Settings

_TRIMMING = {
    (False, False): OverSizeStrategy.Error,
    (True, False): OverSizeStrategy.TrimNodes,
    (False, True): OverSizeStrategy.TrimEdges,
    (True, True): OverSizeStrategy.TrimNodesAndEdges,
}


class FixedSizeCollater:
    """Pads a list of graphs to a fixed-size batch; a `collate_fn` for any PyTorch loader.

    The first call fixes the schema. Unlike a loader, it also accepts graphs that fill the nodes
    and the edges exactly, and then as many graphs as there are graph slots.

    Args:
        fixed_size_options: The budget.
        add_masks_to_batch: Whether batches get `nodes_mask`, `edges_mask` and `graphs_mask`.
        trim_nodes: Whether nodes are dropped from a batch that has too many.
        trim_edges: The same for edges.
        follow_batch: Keys that get a `<key>_batch` and a `<key>_ptr` vector.
        exclude_keys: Keys to leave out.
        fields: Overrides by key; see `Field`.
        padding_edge_length: Gives every padding edge this length, by `pos`, and padding graphs a
            valid `cell`. Two nodes are then kept for padding.
    """

    def __init__(
        self,
        fixed_size_options: FixedSizeOptions,
        add_masks_to_batch: bool = False,
        trim_nodes: bool = False,
        trim_edges: bool = False,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        *,
        fields: Fields | None = None,
        padding_edge_length: float | None = None,
    ) -> None:
        over_size = _TRIMMING[bool(trim_nodes), bool(trim_edges)]
        rules = PaddingRules(
            over_size, add_masks_to_batch, allow_exact_fit=True, encode_fill=encode_fill
        )
        settings = Settings.of(follow_batch, exclude_keys, fields, padding_edge_length)
        self._use(CollatorSetup(BudgetSetup(own_options(fixed_size_options), rules, settings)))

    @classmethod
    def _sharing(cls, setup: CollatorSetup) -> "FixedSizeCollater":
        """A collater with a loader's schema and rules."""
        collater = object.__new__(cls)
        collater._use(setup)
        return collater

    def _use(self, setup: CollatorSetup) -> None:
        self._setup = setup
        self._recorder = StatsRecorder(setup.budgets.settings.warnings)

    @property
    def fixed_size_options(self) -> FixedSizeOptions:
        """The budget, with those of own-length fields once they are known."""
        return self._setup.budgets.options

    @property
    def stats(self) -> LoaderStats:
        """The fill and the losses of all batches so far, in this process."""
        return self._recorder.stats()

    def _first_collator(self, chunk: Chunk) -> PaddedCollator:
        stated = self._setup.budgets.options.field_budgets
        collator = self._setup.fit(chunk, chunk, complete=False)
        derived = [key for key in collator.budget.options.field_budgets if key not in stated]
        if derived and get_worker_info() is not None:
            raise ValueError(
                f"{derived} have lengths of their own and no budget, and each worker would derive "
                "a different one. Pass FixedSizeOptions(..., field_budgets={...}), or make the "
                "options with from_dataset or plan"
            )
        return collator

    def __call__(self, data_list: Sequence[Any]) -> Any:
        if not isinstance(data_list, list | tuple):
            if isinstance(data_list, BaseData):
                raise TypeError("the collater takes a list of graphs: write [data]")
            data_list = list(data_list)
        follow_torch_threads()
        chunk = read_chunk(data_list, (), self._setup.budgets.settings.exclude)
        collator = self._setup.collator or self._first_collator(chunk)
        chunk = collator.conform(chunk)
        batch = collator.collate(
            chunk, collator.tables(chunk), np.arange(chunk.size), self._recorder
        )
        totals = [sizes.total for sizes in collator.sizes(chunk)]
        collator.budget.record(self._recorder, totals, chunk.size, 1)
        return as_dict(batch)


class CombinedBatchingCollater:
    """Collates mini-batches one by one, and joins them on dimension 0 into a step for an IPU.

    Args:
        collater: Makes a mini-batch from a list of graphs, as `FixedSizeCollater` does.
        mini_batch_size: The graphs in a mini-batch. By default, all that a call gets.
    """

    def __init__(
        self, collater: Callable[[list[Any]], Any], mini_batch_size: int | None = None
    ) -> None:
        if mini_batch_size is not None:
            mini_batch_size = checks.count("mini_batch_size", mini_batch_size, 1)
        self.collater, self.mini_batch_size = collater, mini_batch_size

    def __call__(self, batch: Sequence[Any]) -> Any:
        size = self.mini_batch_size or len(batch)
        if len(batch) == 0 or len(batch) % size:
            raise ValueError(
                f"{len(batch)} graphs do not divide into mini-batches of {size}. Give the loader a "
                "batch_size that does, and drop_last=True"
            )
        parts = [self.collater(list(batch[i : i + size])) for i in range(0, len(batch), size)]
        return parts[0] if len(parts) == 1 else join_batches(parts)
