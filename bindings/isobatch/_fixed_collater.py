from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info
from torch_geometric.data.data import BaseData

from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions, own_options
from isobatch._base.stats import LoaderStats, Tally
from isobatch._base.strategies import OverSizeStrategy
from isobatch._collation.padder import Padder, PaddingRules
from isobatch._collation.settings import Settings
from isobatch._epochs.iterator import follow_torch_threads
from isobatch._epochs.packing import record
from isobatch._epochs.survey import Surveyor
from isobatch._reading.chunk import Chunk, read_chunk

_TRIMMING = {
    (False, False): OverSizeStrategy.Error,
    (True, False): OverSizeStrategy.TrimNodes,
    (False, True): OverSizeStrategy.TrimEdges,
    (True, True): OverSizeStrategy.TrimNodesAndEdges,
}


class FixedSizeCollater:
    """Pads a list of graphs to a fixed-size batch; a `collate_fn` for any PyTorch loader.

    The first call fixes the schema. Unlike a loader, it also accepts graphs that fill the nodes
    and the edges exactly.

    Args:
        fixed_size_options: The budget.
        add_masks_to_batch: Whether batches get `nodes_mask`, `edges_mask` and `graphs_mask`.
        trim_nodes: Whether nodes are dropped from a batch that has too many.
        trim_edges: The same for edges.
        follow_batch: Keys that get a `<key>_batch` and a `<key>_ptr` vector.
        exclude_keys: Keys to leave out.
        fields: Overrides by key; see `Field`.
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
    ) -> None:
        over_size = _TRIMMING[bool(trim_nodes), bool(trim_edges)]
        rules = PaddingRules(over_size, add_masks_to_batch, allow_exact_fit=True)
        settings = Settings.of(follow_batch, exclude_keys, fields)
        options = own_options(fixed_size_options)
        self._use(Surveyor(None, options, rules, settings, needs_sizes=False))

    @classmethod
    def _sharing(cls, surveyor: Surveyor) -> "FixedSizeCollater":
        """A collater with a loader's schema and rules."""
        collater = object.__new__(cls)
        collater._use(surveyor)
        return collater

    def _use(self, surveyor: Surveyor) -> None:
        self._surveyor = surveyor
        self._tally = Tally(surveyor.settings.notices)

    @property
    def fixed_size_options(self) -> FixedSizeOptions:
        return self._surveyor.options

    @property
    def stats(self) -> LoaderStats:
        """The fill and the losses of all batches so far, in this process."""
        return self._tally.stats()

    def _first_padder(self, chunk: Chunk) -> Padder:
        stated = self._surveyor.options.field_budgets
        padder = self._surveyor.adopt(chunk, complete=False)
        derived = [key for key in padder.options.field_budgets if key not in stated]
        if derived and get_worker_info() is not None:
            raise ValueError(
                f"{derived} have lengths of their own and no budget, and each worker would derive "
                "a different one. Pass FixedSizeOptions(..., field_budgets={...}), or make the "
                "options with from_dataset or plan"
            )
        return padder

    def __call__(self, data_list: Sequence[Any]) -> Any:
        if not isinstance(data_list, list | tuple):
            if isinstance(data_list, BaseData):
                raise TypeError("the collater takes a list of graphs: write [data]")
            data_list = list(data_list)
        follow_torch_threads()
        chunk = read_chunk(data_list, (), self._surveyor.settings.exclude)
        padder = self._surveyor.padder or self._first_padder(chunk)
        chunk = padder.conform(chunk)
        batch = padder.collate(chunk, padder.tables(chunk), np.arange(chunk.size), self._tally)
        record(self._tally, padder, [sizes.total for sizes in padder.sizes(chunk)], chunk.size, 1)
        return batch
