"""Loaders of the neighbourhoods of links."""

from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.loader

from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions
from isobatch._base.step_options import StepOptions
from isobatch._base.strategies import OverSizeStrategy
from isobatch._loaders.neighborhood import DropInLoader, NeighborhoodLoader
from isobatch._loaders.sampled import FixedSizeSampledLoader
from isobatch._sampling.graph import GraphSizes
from isobatch._sampling.inputs import Inputs, LinkInputs, parse_links

_LINK_ARGUMENTS = (
    "edge_label_index",
    "edge_label",
    "edge_label_time",
    "neg_sampling",
    "neg_sampling_ratio",
)


class _LoaderOfLinks(NeighborhoodLoader):
    """A loader whose inputs are links."""

    edge_label_index: Any
    edge_label_time: Any
    time_attr: str | None
    exclude_own_links: bool

    def _set_up_sampling(self, batch_size: int, kwargs: dict[str, Any]) -> None:
        if (self.edge_label_time is None) != (self.time_attr is None):
            raise ValueError("edge_label_time and time_attr go together: give both, or neither")
        super()._set_up_sampling(batch_size, kwargs)

    def _inputs(self, sizes: GraphSizes) -> Inputs:
        return LinkInputs(*parse_links(self.data, sizes, self.edge_label_index), self)

    def _through_pyg(self, arguments: dict[str, Any]) -> tuple[Any, Inputs]:
        if self.exclude_own_links:
            raise ValueError(
                "exclude_own_links needs isobatch's own sampler, so it cannot go with a "
                "neighbor_sampler, transform_sampler_output, a feature store or adj_t"
            )
        loader = torch_geometric.loader.LinkNeighborLoader(
            **{key: vars(self)[key] for key in _LINK_ARGUMENTS}, **arguments
        )
        links = loader.input_data
        return loader, LinkInputs(links.input_type, torch.stack([links.row, links.col]), self)


class FixedSizeLinkNeighborLoader(_LoaderOfLinks, FixedSizeSampledLoader):
    """Samples the neighbourhoods of links from one large graph, into batches of one shape.

    A batch's `edge_label_index` and `edge_label` hold its links and their negatives. A short batch
    repeats them, and `edge_label_index_mask` and `edge_label_mask` hide the repeats.

    Args:
        data: As in `FixedSizeNeighborLoader`, like the arguments that are not listed here.
        num_neighbors: The fan-out of each hop, or a dict of those by edge type; -1 takes all.
        edge_label_index: The links, after their type if the graph has types. By default, its edges.
        edge_label: A label for each link.
        edge_label_time: A time for each link, which `time_attr` needs.
        batch_size: The links of a batch, without their negatives.
        neg_sampling: A `NegativeSampling` of PyG's, or its mode or arguments.
        neg_sampling_ratio: The amount of binary negatives for each link.
        exclude_own_links: Whether a batch's links and their reverses are kept out of its edges.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        *,
        batch_size: int = 1,
        fixed_size_options: FixedSizeOptions | None = None,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.TrimNodesAndEdges,
        add_pad_masks: bool = True,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        input_id: Any = None,
        custom_cls: Any = None,
        exclude_own_links: bool = False,
        exclude_keys: list[str] | None = None,
        fields: Fields | None = None,
        options: StepOptions | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        self._keep(locals())
        self._set_up_sampling(batch_size, kwargs)


class LinkNeighborLoader(_LoaderOfLinks, DropInLoader, torch_geometric.loader.LinkNeighborLoader):
    """PyG's `LinkNeighborLoader` on a native sampler: batches of the same layout, without pyg-lib.

    Its arguments are PyG's and `exclude_own_links`, and are described under
    `FixedSizeLinkNeighborLoader`. Nothing is padded or trimmed, and the last batch may be short.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        batch_size: int = 1,
        input_id: Any = None,
        custom_cls: Any = None,
        exclude_own_links: bool = False,
        **kwargs: Any,
    ) -> None:
        self._keep(locals())
        self._set_up_sampling(batch_size, kwargs)

    @property
    def link_sampler(self) -> Any:
        """The sampler, as PyG's loader holds it."""
        return self._sampler_view("link_sampler")
