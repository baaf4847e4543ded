"""Operators and layers under PyG's names, on native kernels and with static shapes.

Any other class or function of `torch_geometric.nn` can be imported from here too, and is PyG's own.
"""

from typing import Any

import torch_geometric.nn as _pyg

from isobatch.nn._neighbors import knn, knn_graph, radius, radius_graph
from isobatch.nn._pool import avg_pool_x, max_pool_x, to_dense_batch
from isobatch.nn._reduce import gather_reduce, scatter, segment
from isobatch.nn._spline import SplineConv, spline_basis, spline_weighting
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
    "MaxAggregation",
    "MeanAggregation",
    "MedianAggregation",
    "MinAggregation",
    "PowerMeanAggregation",
    "QuantileAggregation",
    "SortAggregation",
    "SplineConv",
    "SumAggregation",
    "avg_pool_x",
    "gather_reduce",
    "knn",
    "knn_graph",
    "max_pool_x",
    "radius",
    "radius_graph",
    "scatter",
    "segment",
    "spline_basis",
    "spline_weighting",
    "to_dense_batch",
]


def __getattr__(name: str) -> Any:
    value = getattr(_pyg, name, None)
    if name.startswith("_") or not callable(value):
        raise AttributeError(f"module 'isobatch.nn' has no attribute {name!r}")
    return value
