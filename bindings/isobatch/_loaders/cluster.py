"""Loaders that join the clusters of one large graph."""

from dataclasses import replace
from typing import Any

import torch_geometric.loader

from isobatch._base.field import Fields
from isobatch._base.options import FixedSizeOptions
from isobatch._base.step_options import StepOptions
from isobatch._base.strategies import OverSizeStrategy
from isobatch._loaders.sampled import FixedSizeSampledLoader, SampledLoader
from isobatch._sampling.indexed import Clusters
from isobatch._sampling.native_source import NativeSampledSource


def _checked(cluster_data: Any) -> Any:
    if not hasattr(cluster_data, "partition"):
        raise TypeError(
            f"cluster_data must be a ClusterData, not a {type(cluster_data).__name__}. Make one "
            "with isobatch.ClusterData(data, num_parts)"
        )
    return cluster_data


class FixedSizeClusterLoader(FixedSizeSampledLoader):
    """Joins clusters of one large graph, with the edges between them, into batches of one shape.

    Args:
        cluster_data: A `ClusterData`: PyG's, or isobatch's.
        fixed_size_options: The budget of nodes and edges. By default it is estimated.
        batch_size: The clusters of a batch.
        over_size_strategy: What happens to clusters that do not fit.
        add_pad_masks: Whether batches get `nodes_mask`, `edges_mask` and `graphs_mask`.
        options: Those of an IPU. Each step then joins as many batches as one call takes.
        exclude_keys: Keys to leave out.
        fields: Overrides of `level` and `fill` by key; see `Field`.
        rank: As in `FixedSizeDataLoader`, like the next two.
        world_size: The number of ranks.
        seed: Decides the order, with `set_epoch`.
        **kwargs: Any argument of `torch.utils.data.DataLoader`.
    """

    def __init__(
        self,
        cluster_data: Any,
        fixed_size_options: FixedSizeOptions | None = None,
        batch_size: int = 1,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.TrimNodesAndEdges,
        add_pad_masks: bool = True,
        options: StepOptions | None = None,
        *,
        exclude_keys: list[str] | None = None,
        fields: Fields | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        self._keep(locals())
        clusters = Clusters(_checked(cluster_data), self._settings())
        self._set_up(NativeSampledSource(clusters), batch_size, kwargs)


class ClusterLoader(SampledLoader, torch_geometric.loader.ClusterLoader):
    """PyG's `ClusterLoader` on a native sampler: the same batches, with a state to resume from.

    Args:
        cluster_data: A `ClusterData`: PyG's, or isobatch's.
        batch_size: The clusters of a batch.
        **kwargs: Any argument of `torch.utils.data.DataLoader`.
    """

    def __init__(self, cluster_data: Any, *, batch_size: int = 1, **kwargs: Any) -> None:
        self._keep(locals())
        # PyG's batches have these only if the graph does.
        ids = [key for key in ("n_id", "e_id") if key not in _checked(cluster_data).data]
        clusters = Clusters(cluster_data, replace(self._settings(), exclude=frozenset(ids)))
        self._set_up(NativeSampledSource(clusters), batch_size, kwargs)
