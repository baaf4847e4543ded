"""What the neighbour and link loaders share: the choice between the native sampler and PyG's."""

from collections.abc import Callable
from typing import Any

from isobatch._collation.settings import Settings
from isobatch._epochs.iterator import check_common_arguments
from isobatch._sampling.graph import GraphSizes
from isobatch._sampling.inputs import Inputs
from isobatch._sampling.loader import SampleLoader
from isobatch._sampling.makers import Maker, NativeMaker
from isobatch._sampling.neighbors import NeighborRules
from isobatch._sampling.subjects import Neighborhoods
from isobatch._sampling.user_code import PygSamples, TransformedSamples, UserCodeMaker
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
    "transform",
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
        check_common_arguments(attributes["options"], kwargs.pop("collate_fn", None), None)
        if self.over_size_strategy is OverSizeStrategy.Skip:
            raise ValueError("seeds are never skipped: choose Error, or a strategy that trims")
        settings = Settings.of(None, attributes["exclude_keys"], attributes["fields"])
        rules = NeighborRules.of(self)
        subgraph = getattr(self.neighbor_sampler, "subgraph_type", rules.subgraph)
        mirrors = getattr(subgraph, "value", subgraph) != "directional"
        maker: Maker
        if isinstance(self.data, tuple) or not (
            self.neighbor_sampler is None and self.transform_sampler_output is None
        ):
            loader, inputs = self._through_pyg({key: attributes[key] for key in _PYG_ARGUMENTS})
            maker = UserCodeMaker(
                PygSamples(loader), inputs, settings, disjoint=False, mirrors=mirrors
            )
        else:
            inputs = self._inputs(GraphSizes.of(self.data))
            subject = Neighborhoods(self.data, rules, inputs, settings)
            maker = NativeMaker(subject)
            if self.transform is not None:
                make = TransformedSamples(subject, self.transform)
                maker = UserCodeMaker(
                    make, inputs, settings, disjoint=rules.disjoint, mirrors=mirrors
                )
        self._set_up(maker, settings.notices, batch_size, kwargs)
