"""Operators and layers under PyG's names, on native kernels and with static shapes.

Any other class or function of `torch_geometric.nn` can be imported from here too, and is PyG's own.
"""

from typing import Any

import torch_geometric.nn as _pyg

from isobatch.nn._attention import GATConv, GATv2Conv
from isobatch.nn._batch_norm import BatchNorm, DiffGroupNorm, HeteroBatchNorm
from isobatch.nn._by_segment import scatter_argmax, scatter_argmin, softmax
from isobatch.nn._by_type import HeteroLayerNorm, HeteroLinear, MFConv
from isobatch.nn._clusters import (
    avg_pool,
    avg_pool_neighbor_x,
    graclus,
    max_pool,
    max_pool_neighbor_x,
    voxel_grid,
)
from isobatch.nn._dim_size import set_aggregation_dim_size
from isobatch.nn._edge_conv import DynamicEdgeConv
from isobatch.nn._gcn import ClusterGCNConv, GCNConv
from isobatch.nn._graph_norm import (
    GraphNorm,
    GraphSizeNorm,
    InstanceNorm,
    LayerNorm,
    MeanSubtractionNorm,
    PairNorm,
)
from isobatch.nn._hypergraph import HypergraphConv
from isobatch.nn._masked import edge_length, masked_loss, masked_mean
from isobatch.nn._molecule_models import DimeNet, DimeNetPlusPlus, SchNet
from isobatch.nn._neighbors import knn, knn_graph, radius, radius_graph
from isobatch.nn._periodic import periodic_radius_graph
from isobatch.nn._point_convs import GravNetConv, XConv
from isobatch.nn._points import fps, knn_interpolate, nearest
from isobatch.nn._pool import (
    avg_pool_x,
    from_dense_batch,
    global_add_pool,
    global_max_pool,
    global_mean_pool,
    max_pool_x,
    to_dense_batch,
)
from isobatch.nn._reduce import gather_reduce, scatter, segment
from isobatch.nn._spline import SplineConv, spline_basis, spline_weighting
from isobatch.nn._triplets import triplets
from isobatch.nn.aggr import (
    MaxAggregation,
    MeanAggregation,
    MedianAggregation,
    MinAggregation,
    PowerMeanAggregation,
    QuantileAggregation,
    SortAggregation,
    SumAggregation,
)

__all__ = [
    "BatchNorm",
    "ClusterGCNConv",
    "DiffGroupNorm",
    "DimeNet",
    "DimeNetPlusPlus",
    "DynamicEdgeConv",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GraphNorm",
    "GraphSizeNorm",
    "GravNetConv",
    "HeteroBatchNorm",
    "HeteroLayerNorm",
    "HeteroLinear",
    "HypergraphConv",
    "InstanceNorm",
    "LayerNorm",
    "MFConv",
    "MaxAggregation",
    "MeanAggregation",
    "MeanSubtractionNorm",
    "MedianAggregation",
    "MinAggregation",
    "PairNorm",
    "PowerMeanAggregation",
    "QuantileAggregation",
    "SchNet",
    "SortAggregation",
    "SplineConv",
    "SumAggregation",
    "XConv",
    "avg_pool",
    "avg_pool_neighbor_x",
    "avg_pool_x",
    "edge_length",
    "fps",
    "from_dense_batch",
    "gather_reduce",
    "global_add_pool",
    "global_max_pool",
    "global_mean_pool",
    "graclus",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "masked_loss",
    "masked_mean",
    "max_pool",
    "max_pool_neighbor_x",
    "max_pool_x",
    "nearest",
    "periodic_radius_graph",
    "radius",
    "radius_graph",
    "scatter",
    "scatter_argmax",
    "scatter_argmin",
    "segment",
    "set_aggregation_dim_size",
    "softmax",
    "spline_basis",
    "spline_weighting",
    "to_dense_batch",
    "triplets",
    "voxel_grid",
]


def __getattr__(name: str) -> Any:
    value = getattr(_pyg, name, None)
    if name.startswith("_") or not callable(value):
        raise AttributeError(f"module 'isobatch.nn' has no attribute {name!r}")
    return value
