"""What the neighbour and link loaders share: the choice between the native sampler and PyG's."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from torch_geometric.sampler.base import NumNeighbors

from isobatch._base.strategies import OverSizeStrategy
from isobatch._compat.samplers import draw_seed
from isobatch._loaders.sampled import FixedSizeSampledLoader, SampledLoader
from isobatch._reading.datasets import as_indices
from isobatch._sampling.graph import GraphSizes, has_adjacency_matrix
from isobatch._sampling.indexed import Neighborhoods
from isobatch._sampling.inputs import Inputs
from isobatch._sampling.native_source import NativeSampledSource
from isobatch._sampling.neighbors import NeighborRules
from isobatch._sampling.padding_source import PaddingSource
from isobatch._sampling.pyg_form import (
    MakeSample,
    NativeSamples,
    TransformedSamples,
    sample_with_pyg,
    transform_freely,
)
from isobatch._sampling.source import SampledSource
from isobatch._sampling.unpadded_source import UnpaddedSource
from isobatch._schema.settings import Settings

_PYG_ARGUMENTS = (
    "data",
    "num_neighbors",
    "replace",
    "subgraph_type",
    "disjoint",
    "temporal_strategy",
    "time_attr",
    "weight_attr",
    "transform_sampler_output",
    "is_sorted",
    "neighbor_sampler",
    "directed",
    "input_id",
    "custom_cls",
)

_OF_THE_SAMPLER = {
    "replace": False,
    "subgraph_type": "directional",
    "disjoint": False,
    "weight_attr": None,
    "is_sorted": False,
}


def _needs_sampled_matrix(data: Any) -> bool:
    """Whether PyG would give each sample a matrix of its edges, which only its sampler can."""
    matrices = [store.get("adj_t") for store in getattr(data, "edge_stores", ())]
    return has_adjacency_matrix(data) or any(hasattr(matrix, "csr") for matrix in matrices)


class NeighborhoodLoader(SampledLoader):
    """A loader of the neighbourhoods of nodes or links."""

    data: Any
    transform: Callable[[Any], Any] | None
    transform_sampler_output: Callable[[Any], Any] | None
    neighbor_sampler: Any

    def _inputs(self, sizes: GraphSizes) -> Inputs:
        raise NotImplementedError

    def _through_pyg(self, arguments: dict[str, Any]) -> tuple[Any, Inputs]:
        """PyG's loader, and the inputs as it has understood them."""
        raise NotImplementedError

    def _pyg_arguments(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in _PYG_ARGUMENTS}

    def _set_up_sampling(self, batch_size: int, kwargs: dict[str, Any]) -> None:
        settings, rules = self._settings(), NeighborRules.of(self)
        if vars(self).get("over_size_strategy") is OverSizeStrategy.Skip:
            raise ValueError("seeds are never skipped: choose Error, or a strategy that trims")
        self._warn_of_unused(rules, settings)
        self._set_up(self._choose_source(rules, settings), batch_size, kwargs)

    def _warn_of_unused(self, rules: NeighborRules, settings: Settings) -> None:
        given, own = vars(self), self.neighbor_sampler
        if given["filter_per_worker"] is not None:
            settings.ignore("filter_per_worker", "features are gathered where the sample is made")
        if given["custom_cls"] is not None and not isinstance(self.data, tuple):
            settings.ignore("custom_cls", "it is the class of a feature store's samples")
        if rules.temporal_strategy != "uniform" and rules.time_attr is None:
            settings.ignore("temporal_strategy", "there is no time_attr")
        if given.get("neg_sampling") is not None and given.get("neg_sampling_ratio"):
            settings.ignore("neg_sampling", "neg_sampling_ratio takes its place")
        for name, default in _OF_THE_SAMPLER.items() if own is not None else ():
            value, theirs = given[name], getattr(own, name, None)
            if getattr(value, "value", value) not in (default, getattr(theirs, "value", theirs)):
                settings.ignore(name, "the neighbor_sampler decides what is drawn")

    def _choose_source(self, rules: NeighborRules, settings: Settings) -> SampledSource:
        pads, graph = isinstance(self, FixedSizeSampledLoader), None
        needs_pyg = isinstance(self.data, tuple) or self.neighbor_sampler is not None
        if not needs_pyg and (pads or not _needs_sampled_matrix(self.data)):
            inputs = self._inputs(GraphSizes.of(self.data))
            graph = Neighborhoods(self.data, rules, inputs, settings)
            # This also finds the faults that PyG's sampler would pass over.
            graph.refresh()
        make: MakeSample
        if graph is None or self.transform_sampler_output is not None:
            loader, inputs = self._through_pyg(self._pyg_arguments())
            graph, make = None, partial(sample_with_pyg, loader)
        elif self.transform is None:
            return NativeSampledSource(graph)
        else:
            make = NativeSamples(graph, counts_links=pads)
        if not pads:
            if self.transform is not None:
                make = partial(transform_freely, make, self.transform)
            return UnpaddedSource(make, graph, inputs, settings)
        if self.transform is not None:
            make = TransformedSamples(make, self.transform, inputs)
        subgraph = getattr(self.neighbor_sampler, "subgraph_type", rules.subgraph)
        mirrors = getattr(subgraph, "value", subgraph) != "directional"
        return PaddingSource(make, graph, inputs, settings, mirrors=mirrors)


class SamplerView:
    """Stands for the sampler that PyG's loader would have, which is built only if it is needed."""

    def __init__(self, loader: "DropInLoader", name: str) -> None:
        given = vars(loader)["num_neighbors"]
        self.num_neighbors = given if isinstance(given, NumNeighbors) else NumNeighbors(given)
        self._loader, self._name = loader, name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(getattr(self._loader._pyg_loader, self._name), name)


class DropInLoader(NeighborhoodLoader):
    """A loader of unpadded neighbourhoods, with the attributes of PyG's."""

    def _set_up(self, source: SampledSource, batch_size: int, kwargs: dict[str, Any]) -> None:
        super()._set_up(source, batch_size, kwargs)
        del vars(self)["collate_fn"]  # PyTorch's default would hide the method.

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "transform" and "_source" in vars(self):
            self._use(self._choose_source(NeighborRules.of(self), self._source.settings))

    @cached_property
    def _pyg_loader(self) -> Any:
        return self._through_pyg(self._pyg_arguments())[0]

    def _sampler_view(self, name: str) -> Any:
        return SamplerView(self, name) if self.neighbor_sampler is None else self.neighbor_sampler

    @property
    def input_data(self) -> Any:
        """The seeds or links, as PyG's loader holds them."""
        return self._pyg_loader.input_data

    def __call__(self, index: Any) -> Any:
        """Samples one batch around some inputs, which are given by position."""
        return self._source.sample(as_indices(index, self._source.count), draw_seed())

    def collate_fn(self, index: Any) -> Any:
        """The first half of a call, as PyG's `ZipLoader` makes it. It does all the work."""
        return self(index)

    def filter_fn(self, out: Any) -> Any:
        """The second half, which has nothing left to do."""
        return out
