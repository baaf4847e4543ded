"""The source of unpadded samples that pass through Python code."""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from isobatch._columns.block import Indices
from isobatch._epochs.fetcher import Fetcher
from isobatch._epochs.source import Request
from isobatch._reading.randomness import Seeds, isolated_randomness
from isobatch._sampling.indexed import Neighborhoods
from isobatch._sampling.inputs import Inputs
from isobatch._sampling.pyg_form import MakeSample
from isobatch._sampling.source import SampledSource, SampleTask
from isobatch._schema.settings import Settings


class Made(NamedTuple):
    """A sample in PyG's form, and what it was asked for with."""

    sample: Any
    """None if there were no inputs."""
    num_inputs: int
    seed: int


def _make_sample(make: MakeSample, _dataset: object, request: Request) -> Made:
    inputs, seed = np.array(request.indices, dtype=np.int64), request.seed or 0
    return Made(make(inputs, seed) if len(inputs) else None, len(inputs), seed)


class UnpaddedSource(SampledSource):
    """Gives what a transform, a user's sampler or a feature store has made, as it is."""

    is_random = True

    def __init__(
        self, make: MakeSample, graph: Neighborhoods | None, inputs: Inputs, settings: Settings
    ) -> None:
        """`graph` is what `make` samples natively, if it does."""
        self.count, self.disjoint = inputs.count, graph is not None and graph.disjoint
        self._make, self._graph, self._inputs, self.settings = make, graph, inputs, settings
        self._fetcher = Fetcher(partial(_make_sample, make), settings.warnings)

    def identity(self) -> dict[str, Any]:
        if self._graph is not None:
            return self._graph.identity()
        return {"checksum of inputs": self._inputs.checksum()}

    def sample(self, inputs: Indices, seed: int) -> Any:
        with isolated_randomness(Seeds.of(seed)):
            return self._make(inputs, seed)

    def _samples(self, task: SampleTask) -> Iterator[Made]:
        loader, share, _, recorder = task
        if self._graph is not None:
            self._graph.refresh()
        if loader.num_workers > 0:
            recorder.plan = recorder.plan if loader.in_order else None
            return self._fetcher.through_torch(loader, share, base_seed=share.seed)

        def here(step: int) -> Made:
            inputs, seed = share.plan[step], share.seed_of(step)
            return Made(self.sample(inputs, seed) if len(inputs) else None, len(inputs), seed)

        return map(here, range(len(share.plan)))

    def _batches(self, task: SampleTask) -> Iterator[Any]:
        return map(attrgetter("sample"), self._samples(task))
