"""What the loaders of samples from one large graph share."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch.utils.data import DataLoader

from isobatch._base import checks
from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions, own_options
from isobatch._base.state import budget_identity
from isobatch._base.stats import LoaderStats
from isobatch._base.step_options import StepOptions, mini_batches_of
from isobatch._base.strategies import OverSizeStrategy
from isobatch._base.warnings import warn
from isobatch._epochs.packer import Packer
from isobatch._epochs.pipeline import Pipeline
from isobatch._epochs.sampler_order import SamplerOrder
from isobatch._epochs.samplers import largest_group
from isobatch._epochs.sharding import Sharding
from isobatch._loaders.base import (
    PipelineLoader,
    check_collate_fn,
    follow_torch_threads,
    makes_own_sampler,
)
from isobatch._sampling import budget
from isobatch._sampling.collator import SampleBudget
from isobatch._sampling.native_source import NativeSampledSource
from isobatch._sampling.source import SampledSource
from isobatch._schema.settings import Settings


class SampledLoader(PipelineLoader):
    """A loader of samples. Its `dataset` is the range of its inputs: seeds, links or clusters.

    A subclass first keeps its arguments as attributes, from which Lightning rebuilds a loader.
    """

    options: StepOptions | None = None

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Takes a constructor's `locals()`."""
        for name, value in arguments.items():
            if name not in ("self", "__class__", "kwargs", "batch_size"):
                setattr(self, name, value)
        check_collate_fn(arguments["kwargs"].pop("collate_fn", None), None)

    def _settings(self) -> Settings:
        return replace(Settings.of(), takes_fields=False)

    def _sharding(self) -> Sharding:
        return Sharding(None, None, None, 1, shares_plan=False)

    def _set_budget(self, source: SampledSource) -> None:
        source.set_budget(None)

    def _set_up(self, source: SampledSource, batch_size: int, kwargs: dict[str, Any]) -> None:
        follow_torch_threads()
        kwargs.pop("dataset", None)
        inputs: Any = range(source.count)
        size, sharding = checks.count("batch_size", batch_size, 1), self._sharding()
        arguments = sharding.arguments(inputs, kwargs.pop("shuffle", False), kwargs)
        has_groups = kwargs.get("batch_sampler") is not None
        DataLoader.__init__(self, inputs, 1 if has_groups else size, **arguments)
        self._order = SamplerOrder(self, sharding, made_sampler=makes_own_sampler(kwargs))
        if not self._order.can_plan:
            raise ValueError("this loader needs a sampler that has a len()")
        vars(self)["batch_size"] = size
        if self.worker_init_fn is not None and isinstance(source, NativeSampledSource):
            warn("worker_init_fn is not used: threads make these samples, and run no code of yours")
        self._use(source)

    def _use(self, source: SampledSource) -> None:
        self._set_budget(source)
        self._source, self._epochs = source, Pipeline(self._order, Packer(), source)
        self._graph_identity: dict[str, Any] | None = None

    def _identity(self) -> dict[str, Any]:
        self._graph_identity = self._graph_identity or self._source.identity()
        return {
            "kind": "a loader of unpadded samples",
            "number of inputs": self._source.count,
            "batch size": self.batch_size,
            **self._graph_identity,
        }

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self._graph_identity = None
        return super().__iter__()


class FixedSizeSampledLoader(SampledLoader):
    """A loader of samples that are trimmed and padded to a budget."""

    fixed_size_options: FixedSizeOptions
    over_size_strategy: OverSizeStrategy
    add_pad_masks: bool
    exclude_keys: list[str] | None
    fields: Fields | None
    rank: int | None
    world_size: int | None
    seed: int | None

    def _settings(self) -> Settings:
        checks.member("over_size_strategy", self.over_size_strategy, OverSizeStrategy)
        return Settings.of(None, self.exclude_keys, self.fields)

    def _sharding(self) -> Sharding:
        return Sharding(self.rank, self.world_size, self.seed, mini_batches_of(self.options))

    def _set_budget(self, source: SampledSource) -> None:
        size = self.batch_size or 1
        # Lightning passes batch_size=1 beside a batch sampler.
        size = vars(self)["batch_size"] = largest_group(self.batch_sampler) if size == 1 else size
        source.prepare(size)
        given = self.fixed_size_options
        self._is_estimated = given is None
        options = (
            budget.estimate(source, self._order, size) if given is None else own_options(given)
        )
        options = self.fixed_size_options = budget.completed(options, source, size)
        masks = bool(self.add_pad_masks)
        source.set_budget(SampleBudget(options, size, self.over_size_strategy, masks))

    @property
    def stats(self) -> LoaderStats | None:
        """The fill and the losses of the batches delivered in the running or last epoch."""
        return self._epochs.stats()

    def _identity(self) -> dict[str, Any]:
        return {
            **super()._identity(),
            "kind": "a loader of samples",
            "budget": budget_identity(self.fixed_size_options),
            "over_size_strategy": self.over_size_strategy.name,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next iterator go on from `state_dict`, a result of `state_dict()`."""
        saved = state_dict.get("loader") if isinstance(state_dict, Mapping) else None
        # Version 1 estimated budgets without room for repeated seeds. The samples are the same.
        if self._is_estimated and isinstance(saved, Mapping) and state_dict.get("version") == 1:
            state_dict = {**state_dict, "loader": {k: v for k, v in saved.items() if k != "budget"}}
        super().load_state_dict(state_dict)
