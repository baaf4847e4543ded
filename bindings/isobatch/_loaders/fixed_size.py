"""`FixedSizeDataLoader`: batches of one shape from a dataset of graphs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from isobatch._base import checks
from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions, graph_slots
from isobatch._base.state import budget_identity
from isobatch._base.stats import LoaderStats
from isobatch._base.step_options import StepOptions, mini_batches_of
from isobatch._base.strategies import FixedSizeStrategy, OverSizeStrategy
from isobatch._collation.padded import CollatorSetup
from isobatch._epochs.dataset_source import DatasetSource
from isobatch._epochs.identity import dataset_identity
from isobatch._epochs.packer import Packer
from isobatch._epochs.pipeline import Pipeline
from isobatch._epochs.sampler_order import SamplerOrder
from isobatch._epochs.samplers import covers_all, largest_group
from isobatch._epochs.sharding import Sharding
from isobatch._loaders.base import PipelineLoader, check_collate_fn, makes_own_sampler
from isobatch._loaders.collater import FixedSizeCollater
from isobatch._loaders.lightning import ORIGINALS
from isobatch._reading.sizes import SizeReader
from isobatch._reading.tensors import encode_fill
from isobatch._schema.budget import BudgetSetup, PaddingRules
from isobatch._schema.settings import Settings


class FixedSizeDataLoader(PipelineLoader):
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
        padding_edge_length: Gives every padding edge this length, by `pos`, and padding graphs a
            valid `cell`. Two nodes are then kept for padding.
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
        options: StepOptions | None = None,
        *,
        fields: Fields | None = None,
        steps_per_epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        seed: int | None = None,
        padding_edge_length: float | None = None,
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
        self.padding_edge_length = padding_edge_length
        self.rank, self.world_size, self.seed = rank, world_size, seed
        sharding = Sharding(rank, world_size, seed, mini_batches_of(options))
        super().__init__(
            dataset,
            num_graphs - 1 if batch_sampler is None else 1,
            **sharding.arguments(dataset, shuffle, kwargs),
        )
        vars(self)["batch_size"] = num_graphs

        rules = PaddingRules(over_size_strategy, add_pad_masks, encode_fill=encode_fill)
        settings = Settings.of(follow_batch, exclude_keys, fields, padding_edge_length)
        budgets = BudgetSetup(fixed_size_options, rules, settings, num_graphs, fixed_size_strategy)
        self._set_up(budgets, sharding, made_sampler=makes_own_sampler(kwargs))

    def _set_up(self, budgets: BudgetSetup, sharding: Sharding, *, made_sampler: bool) -> None:
        if not budgets.has_options and isinstance(self.dataset, IterableDataset):
            raise ValueError(
                "an iterable dataset may be endless or readable only once, so a budget cannot be "
                "derived from it. Pass fixed_size_options, for example "
                "FixedSizeOptions.from_dataset(sample, batch_size), where the sample is read from "
                "a second copy of the stream and has its largest graphs"
            )
        drop_last = getattr(self.batch_sampler, "drop_last", False)
        skips = self.over_size_strategy is OverSizeStrategy.Skip
        packer = Packer(
            self.fixed_size_strategy, drop_last, skips, in_steps=self.options is not None
        )
        plans = not packer.keeps_groups
        order = SamplerOrder(
            self, sharding, made_sampler=made_sampler, regroup=packer.regroups, looks_ahead=plans
        )
        # A rank without spare steps cannot make up for a graph that outgrows the plan.
        must_be_certain = plans and order.split.world_size > 1 and self.steps_per_epoch is None
        reader = SizeReader(
            self.dataset, budgets.settings, plans, not budgets.has_options, must_be_certain
        )
        setup = CollatorSetup(budgets)
        source = DatasetSource(reader, setup, packer)
        sizes = source.measure()
        if sizes is not None and covers_all(self.batch_sampler):
            # This raises for a graph that never fits.
            sizes.problem().stream_pack(np.arange(sizes.count))
        self._epochs = ORIGINALS[self] = Pipeline(order, packer, source, self.steps_per_epoch)
        self.fixed_size_options = budgets.options
        self.collate_fn = FixedSizeCollater._sharing(setup)

    @property
    def stats(self) -> LoaderStats | None:
        """The fill and the losses of the running or last epoch; None before the first."""
        return self._epochs.stats()

    @property
    def order(self) -> torch.Tensor:
        """The dataset index of each real graph of the running or last epoch, as delivered.

        Before the first epoch, a packing loader gives the order that it will use.
        """
        return torch.from_numpy(self._epochs.delivery_order())

    def restore_order(self, results: Any) -> Any:
        """Sorts one result for each real graph of the last epoch by dataset index.

        Args:
            results: A tensor, array or list, such as `out[batch.graphs_mask]` joined over the
                batches. Graphs that were skipped or not sampled have no row, before or after.
        """
        if self._epochs.recorder is None:
            raise RuntimeError(
                "this loader has run no epoch, so these results are in another's order. A trainer "
                "may have run a copy: call restore_order on the loader that it holds"
            )
        ranks = self._epochs.delivery_order().argsort(kind="stable")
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
            "budget": budget_identity(self.fixed_size_options, self.padding_edge_length),
            "fixed_size_strategy": self.fixed_size_strategy.name,
            "over_size_strategy": self.over_size_strategy.name,
            "steps_per_epoch": self.steps_per_epoch,
        }

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        check_collate_fn(self.collate_fn, FixedSizeCollater)
        return super().__iter__()


def _graph_budget(batch_size: Any, options: FixedSizeOptions | None, batch_sampler: Any) -> int:
    # Lightning passes batch_size=1 beside a batch sampler.
    if batch_sampler is None or batch_size not in (None, 1):
        return graph_slots(batch_size, options)
    return largest_group(batch_sampler) + 1 if options is None else graph_slots(None, options)
