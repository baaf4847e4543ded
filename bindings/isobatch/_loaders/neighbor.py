"""Loaders of the neighbourhoods of seed nodes."""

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
from isobatch._sampling.graph import GraphSizes, has_adjacency_matrix
from isobatch._sampling.inputs import Inputs, NodeInputs


class _LoaderOfNodes(NeighborhoodLoader):
    """A loader whose inputs are seed nodes."""

    input_nodes: Any
    input_time: Any
    input_id: Any
    time_attr: str | None

    def _set_up_sampling(self, batch_size: int, kwargs: dict[str, Any]) -> None:
        if self.input_time is not None and self.time_attr is None:
            raise ValueError("input_time needs time_attr, the key of the nodes' or edges' times")
        super()._set_up_sampling(batch_size, kwargs)

    def _inputs(self, sizes: GraphSizes) -> Inputs:
        return NodeInputs.parse(sizes, self.input_nodes, self.input_time, self.input_id)

    def _through_pyg(self, arguments: dict[str, Any]) -> tuple[Any, Inputs]:
        if not isinstance(self.data, tuple) and not has_adjacency_matrix(self.data):
            self._inputs(GraphSizes.of(self.data))
        loader = torch_geometric.loader.NeighborLoader(
            input_nodes=self.input_nodes, input_time=self.input_time, **arguments
        )
        seeds = loader.input_data
        if self.input_id is not None:
            seeds.input_id = torch.as_tensor(self.input_id)
        return loader, NodeInputs(seeds.input_type, seeds.node, seeds.time, seeds.input_id)


class FixedSizeNeighborLoader(_LoaderOfNodes, FixedSizeSampledLoader):
    """Samples the neighbourhoods of seed nodes from one large graph, into batches of one shape.

    The first `batch_size` nodes of a batch are the slots of its seeds. A short batch fills them
    with repeats of its seeds, which the masks hide and `unpad` removes.

    Args:
        data: A `Data`, a `HeteroData`, or a feature store and a graph store.
        num_neighbors: The fan-out of each hop, or a dict of those by edge type; -1 takes all.
        input_nodes: The seeds, as indices or a mask, after their type if the graph has types.
        input_time: A time for each seed, which otherwise has its own `time_attr`.
        batch_size: The seeds of a batch.
        fixed_size_options: The budget of nodes and edges. By default it is estimated.
        over_size_strategy: What happens to a sample that does not fit. Seeds are never trimmed.
        add_pad_masks: Whether batches get `seed_mask` and the masks of nodes, edges and graphs.
        replace: Whether a neighbour can be drawn twice.
        subgraph_type: `"directional"`, `"bidirectional"` or `"induced"`.
        disjoint: Whether each seed gets a graph of its own.
        temporal_strategy: `"uniform"`, or `"last"` for the latest neighbours.
        time_attr: The key of the nodes' or edges' times. It implies `disjoint`.
        weight_attr: The key of the weights by which edges are drawn.
        transform: Runs on each sample before it is padded.
        transform_sampler_output: As in PyG, whose sampler then makes the samples.
        is_sorted: A claim, which is checked, that edges are ordered by target and then by time.
        filter_per_worker: Not used: features are gathered where the sample is made.
        neighbor_sampler: A PyG sampler that makes the samples.
        directed: Deprecated; False means `subgraph_type="induced"`.
        input_id: What a batch's `input_id` holds for each seed.
        custom_cls: The class of a feature store's samples.
        exclude_keys: Keys to leave out.
        fields: Overrides of `level` and `fill` by key; see `Field`.
        options: Those of an IPU. Each step then joins as many batches as one call takes.
        rank: As in `FixedSizeDataLoader`, like the next two.
        world_size: The number of ranks.
        seed: Decides the order and the samples, with `set_epoch`.
        **kwargs: Any argument of `torch.utils.data.DataLoader`.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Any = None,
        *,
        batch_size: int = 1,
        fixed_size_options: FixedSizeOptions | None = None,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.TrimNodesAndEdges,
        add_pad_masks: bool = True,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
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


class NeighborLoader(_LoaderOfNodes, DropInLoader, torch_geometric.loader.NeighborLoader):
    """PyG's `NeighborLoader` on a native sampler: batches of the same layout, without pyg-lib.

    Its arguments are PyG's, and are described under `FixedSizeNeighborLoader`. Nothing is padded or
    trimmed, and the last batch may be short.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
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
        **kwargs: Any,
    ) -> None:
        self._keep(locals())
        self._set_up_sampling(batch_size, kwargs)

    @property
    def node_sampler(self) -> Any:
        """The sampler, as PyG's loader holds it."""
        return self._sampler_view("node_sampler")
