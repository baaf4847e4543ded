from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from isobatch._base import checks
from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions, graph_slots, own_options
from isobatch._base.stats import LoaderStats
from isobatch._base.strategies import FixedSizeStrategy, OverSizeStrategy
from isobatch._collation.padder import PaddingRules
from isobatch._collation.planning import default_options
from isobatch._collation.settings import Settings
from isobatch._epochs.combined import mini_batches_of
from isobatch._epochs.fixed import FixedEpochs
from isobatch._epochs.identity import dataset_identity
from isobatch._epochs.iterator import check_collate_fn, follow_torch_threads
from isobatch._epochs.order import largest_group
from isobatch._epochs.packing import Packer
from isobatch._epochs.resumable import ResumableLoader, makes_own_sampler
from isobatch._epochs.schedule import Schedule
from isobatch._epochs.sharding import Sharding
from isobatch._epochs.survey import Surveyor
from isobatch._fixed_collater import FixedSizeCollater
from isobatch._resume import budget_identity
from isobatch.ipu import Options


class FixedSizeDataLoader(ResumableLoader):
    """Gives PyG batches in which every tensor has the same shape every time.

    Args:
        dataset: Anything that PyG's loader takes.
        batch_size: The graph slots of a batch, the padding graph included. It equals
            `fixed_size_options.num_graphs`, which is its default; without options that is 2.
        shuffle: Whether each epoch has a new order.
        fixed_size_options: The budget. By default it is derived from the dataset.
        fixed_size_strategy: How the graphs of each batch are chosen.
        over_size_strategy: What happens to graphs that do not fit.
        add_pad_masks: Whether batches get `nodes_mask`, `edges_mask` and `graphs_mask`.
        follow_batch: Keys that get a `<key>_batch` and a `<key>_ptr` vector.
        exclude_keys: Keys to leave out.
        options: Those of an IPU. Each step then joins as many batches as one call takes.
        fields: Overrides by key; see `Field`.
        steps_per_epoch: Pins the length of an epoch, by adding fully masked batches.
        rank: With `world_size`: this process takes its share of one plan that all ranks derive.
        world_size: The number of ranks.
        seed: With it, or with a rank, the order follows from the seed and `set_epoch` alone. Ranks
            use 0 by default.
        **kwargs: Any argument of `torch.utils.data.DataLoader`.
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
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        options: Options | None = None,
        *,
        fields: Fields | None = None,
        steps_per_epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        check_collate_fn(kwargs.pop("collate_fn", None), FixedSizeCollater)
        checks.member("fixed_size_strategy", fixed_size_strategy, FixedSizeStrategy)
        checks.member("over_size_strategy", over_size_strategy, OverSizeStrategy)
        if steps_per_epoch is not None:
            steps_per_epoch = checks.count("steps_per_epoch", steps_per_epoch, 1)
        batch_sampler = kwargs.get("batch_sampler")
        num_graphs = _graph_budget(batch_size, fixed_size_options, batch_sampler)
        self.fixed_size_strategy = fixed_size_strategy
        self.over_size_strategy = over_size_strategy
        self.add_pad_masks = add_pad_masks
        self.follow_batch = follow_batch
        self.exclude_keys = exclude_keys
        self.options = options
        self.fields = fields
        self.steps_per_epoch = steps_per_epoch
        self.rank, self.world_size, self.seed = rank, world_size, seed
        sharding = Sharding(rank, world_size, seed, mini_batches_of(options))
        super().__init__(
            dataset,
            num_graphs - 1 if batch_sampler is None else 1,
            **sharding.arguments(dataset, shuffle, kwargs),
        )
        vars(self)["batch_size"] = num_graphs

        drop_last = getattr(self.batch_sampler, "drop_last", False)
        packer = Packer(fixed_size_strategy, drop_last)
        skips = over_size_strategy is OverSizeStrategy.Skip
        self._surveyor = Surveyor(
            self.dataset,
            partial(default_options, num_graphs=num_graphs, strategy=fixed_size_strategy)
            if fixed_size_options is None
            else own_options(fixed_size_options),
            PaddingRules(over_size_strategy, add_pad_masks),
            Settings.of(follow_batch, exclude_keys, fields),
            needs_sizes=packer.regroups or skips,
        )
        schedule = self._timeline = Schedule(
            self,
            sharding,
            made_sampler=makes_own_sampler(kwargs),
            regroup=packer.regroups,
            looks_ahead=packer.regroups or skips,
        )
        self._epochs = FixedEpochs(self, schedule, self._surveyor, packer, steps_per_epoch, skips)
        self._epochs.check()
        self.fixed_size_options = self._surveyor.options
        self.collate_fn = FixedSizeCollater._sharing(self._surveyor)

    @property
    def stats(self) -> LoaderStats | None:
        """The fill and the losses of the running or last epoch; None before the first."""
        return None if self._epochs.tally is None else self._epochs.tally.stats()

    @property
    def order(self) -> torch.Tensor:
        """The dataset index of each real graph of the running or last epoch, as delivered.

        Before the first epoch, a packing loader gives the order that it will use.
        """
        return torch.from_numpy(self._epochs.order())

    def restore_order(self, results: Any) -> Any:
        """Sorts one result for each real graph of the last epoch by dataset index.

        Args:
            results: A tensor, array or list, such as `out[batch.graphs_mask]` joined over the
                batches. Graphs that were skipped or not sampled have no row, before or after.
        """
        ranks = self._epochs.order().argsort(kind="stable")
        if len(results) != len(ranks):
            raise ValueError(
                f"there are {len(results)} results, but the epoch had {len(ranks)} real graphs. "
                "Finish the epoch, and keep one for each with out[batch.graphs_mask]"
            )
        if isinstance(results, list | tuple):
            return [results[rank] for rank in ranks]
        return results[ranks]

    def _identity(self) -> dict[str, Any]:
        return {
            "kind": "FixedSizeDataLoader",
            **dataset_identity(self.dataset),
            "budget": budget_identity(self.fixed_size_options),
            "fixed_size_strategy": self.fixed_size_strategy.name,
            "over_size_strategy": self.over_size_strategy.name,
            "steps_per_epoch": self.steps_per_epoch,
        }

    def __len__(self) -> int:
        """The batches of the running epoch, or else of the next one."""
        return self._epochs.length(self)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        follow_torch_threads()
        check_collate_fn(self.collate_fn, FixedSizeCollater)
        return self._epochs.iterate(self)


def _graph_budget(batch_size: Any, options: FixedSizeOptions | None, batch_sampler: Any) -> int:
    # Lightning passes batch_size=1 beside a batch sampler.
    if batch_sampler is None or batch_size not in (None, 1):
        return graph_slots(batch_size, options)
    return largest_group(batch_sampler) + 1 if options is None else graph_slots(None, options)
