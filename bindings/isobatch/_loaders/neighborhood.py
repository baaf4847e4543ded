"""What the neighbour and link loaders share: the choice between the native sampler and PyG's."""

from collections.abc import Callable
from typing import Any

from isobatch._base.strategies import OverSizeStrategy
from isobatch._loaders.base import check_collate_fn
from isobatch._loaders.sampled import SampledLoader
from isobatch._sampling.graph import GraphSizes
from isobatch._sampling.indexed import Neighborhoods
from isobatch._sampling.inputs import Inputs
from isobatch._sampling.native_source import NativeSampledSource
from isobatch._sampling.neighbors import NeighborRules
from isobatch._sampling.pyg_form import MakeSample, NativeSamples, PygSamples, TransformedSamples
from isobatch._sampling.python_source import PythonSampledSource
from isobatch._sampling.source import SampledSource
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

    def _set_up_sampling(self, batch_size: int, kwargs: dict[str, Any]) -> None:
        attributes = vars(self)
        check_collate_fn(kwargs.pop("collate_fn", None), None)
        if self.over_size_strategy is OverSizeStrategy.Skip:
            raise ValueError("seeds are never skipped: choose Error, or a strategy that trims")
        settings = Settings.of(None, attributes["exclude_keys"], attributes["fields"])
        rules = NeighborRules.of(self)
        self._warn_of_unused(rules, settings)
        self._set_up(self._choose_source(rules, settings), batch_size, kwargs)

    def _warn_of_unused(self, rules: NeighborRules, settings: Settings) -> None:
        given, own = vars(self), self.neighbor_sampler
        for name, is_unused, reason in (
            (
                "filter_per_worker",
                given["filter_per_worker"] is not None,
                "features are gathered where the sample is made",
            ),
            (
                "custom_cls",
                given["custom_cls"] is not None and not isinstance(self.data, tuple),
                "it is the class of a feature store's samples",
            ),
            (
                "temporal_strategy",
                rules.temporal_strategy != "uniform" and rules.time_attr is None,
                "there is no time_attr",
            ),
            (
                "neg_sampling",
                given.get("neg_sampling") is not None and given.get("neg_sampling_ratio"),
                "neg_sampling_ratio takes its place",
            ),
        ):
            if is_unused:
                settings.ignore(name, reason)
        for name, default in _OF_THE_SAMPLER.items() if own is not None else ():
            value, theirs = given[name], getattr(own, name, None)
            if getattr(value, "value", value) not in (default, getattr(theirs, "value", theirs)):
                settings.ignore(name, "the neighbor_sampler decides what is drawn")

    def _choose_source(self, rules: NeighborRules, settings: Settings) -> SampledSource:
        graph = None
        if not isinstance(self.data, tuple) and self.neighbor_sampler is None:
            inputs = self._inputs(GraphSizes.of(self.data))
            graph = Neighborhoods(self.data, rules, inputs, settings)
            # This also finds the faults that PyG's sampler would pass over.
            graph.refresh()
        make: MakeSample
        if graph is None or self.transform_sampler_output is not None:
            loader, inputs = self._through_pyg({key: vars(self)[key] for key in _PYG_ARGUMENTS})
            graph, make = None, PygSamples(loader)
        elif self.transform is None:
            return NativeSampledSource(graph)
        else:
            make = NativeSamples(graph)
        if self.transform is not None:
            make = TransformedSamples(make, self.transform, inputs)
        subgraph = getattr(self.neighbor_sampler, "subgraph_type", rules.subgraph)
        mirrors = getattr(subgraph, "value", subgraph) != "directional"
        return PythonSampledSource(make, graph, inputs, settings, mirrors=mirrors)
