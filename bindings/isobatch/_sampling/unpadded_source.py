"""The source of unpadded samples that pass through Python code."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from isobatch._base.stats import StatsRecorder
from isobatch._columns.block import Indices
from isobatch._epochs.fetcher import Fetcher
from isobatch._epochs.source import Request, Share
from isobatch._native import Filling
from isobatch._reading.randomness import Seeds, isolated_randomness
from isobatch._sampling.collator import SampleBudget
from isobatch._sampling.indexed import Neighborhoods
from isobatch._sampling.inputs import Inputs
from isobatch._sampling.pyg_form import MakeSample
from isobatch._sampling.source import SampledSource
from isobatch._schema.settings import Settings


@dataclass(frozen=True, slots=True)
class _SampleJob:
    """Makes a sample in a worker, and says which."""

    make: MakeSample

    def __call__(self, _: Any, request: Request) -> tuple[Any, int, int]:
        inputs, seed = np.array(request.indices, dtype=np.int64), request.seed or 0
        return self.make(inputs, seed) if len(inputs) else None, len(inputs), seed


class UnpaddedSource(SampledSource):
    """Gives what a transform, a user's sampler or a feature store has made, as it is."""

    is_random = True

    def __init__(
        self, make: MakeSample, graph: Neighborhoods | None, inputs: Inputs, settings: Settings
    ) -> None:
        """`graph` is what `make` samples natively, if it does."""
        self.count, self.disjoint = inputs.count, graph is not None and graph.disjoint
        self._make, self._graph, self._inputs, self.settings = make, graph, inputs, settings
        self._fetcher = Fetcher(_SampleJob(make), settings.warnings)

    def set_budget(self, budget: SampleBudget | None) -> None:
        self.budget = budget

    def identity(self) -> dict[str, Any]:
        if self._graph is not None:
            return self._graph.identity()
        return {"checksum of inputs": self._inputs.checksum()}

    def sample(self, inputs: Indices, seed: int) -> Any:
        with isolated_randomness(Seeds.of(seed)):
            return self._make(inputs, seed)

    def _samples(
        self, loader: DataLoader[Any], share: Share, recorder: StatsRecorder
    ) -> Iterator[tuple[Any, int, int]]:
        """Each with its number of inputs and its random seed. No inputs give None."""
        if self._graph is not None:
            self._graph.refresh()
        if loader.num_workers > 0:
            recorder.plan = recorder.plan if loader.in_order else None
            return self._fetcher.through_torch(loader, share, base_seed=share.seed)

        def here(step: int) -> tuple[Any, int, int]:
            inputs, seed = share.plan[step], share.seed_of(step)
            return self.sample(inputs, seed) if len(inputs) else None, len(inputs), seed

        return map(here, range(len(share.plan)))

    def _batches(
        self,
        loader: DataLoader[Any],
        share: Share,
        fillings: list[Filling],
        recorder: StatsRecorder,
    ) -> Iterator[Any]:
        return map(lambda made: made[0], self._samples(loader, share, recorder))  # noqa: C417
