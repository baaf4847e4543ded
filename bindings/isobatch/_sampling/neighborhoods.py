"""What the neighbour and link loaders share: the choice between the native sampler and PyG's."""

from collections.abc import Callable
from typing import Any

from isobatch._collation.settings import Settings
from isobatch._epochs.iterator import check_collate_fn
from isobatch._sampling.graph import GraphSizes
from isobatch._sampling.inputs import Inputs
from isobatch._sampling.loader import SampleLoader
from isobatch._sampling.makers import Maker, NativeMaker
from isobatch._sampling.neighbors import NeighborRules
from isobatch._sampling.pyg_form import MakeSample, NativeSamples, PygSamples, TransformedSamples
from isobatch._sampling.subjects import Neighborhoods
from isobatch._sampling.user_code import UserCodeMaker
from isobatch._strategies import OverSizeStrategy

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


class NeighborhoodLoader(SampleLoader):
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
        self._set_up(self._choose_maker(rules, settings), settings.notices, batch_size, kwargs)

    def _choose_maker(self, rules: NeighborRules, settings: Settings) -> Maker:
        subject = None
        if not isinstance(self.data, tuple) and self.neighbor_sampler is None:
            inputs = self._inputs(GraphSizes.of(self.data))
            subject = Neighborhoods(self.data, rules, inputs, settings)
            # This also finds the faults that PyG's sampler would pass over.
            subject.refresh()
        make: MakeSample
        if subject is None or self.transform_sampler_output is not None:
            loader, inputs = self._through_pyg({key: vars(self)[key] for key in _PYG_ARGUMENTS})
            subject, make = None, PygSamples(loader)
        elif self.transform is None:
            return NativeMaker(subject)
        else:
            make = NativeSamples(subject)
        if self.transform is not None:
            make = TransformedSamples(make, self.transform, inputs)
        subgraph = getattr(self.neighbor_sampler, "subgraph_type", rules.subgraph)
        mirrors = getattr(subgraph, "value", subgraph) != "directional"
        return UserCodeMaker(make, subject, inputs, settings, mirrors=mirrors)
