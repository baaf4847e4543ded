"""Edge convolution over each layer's own nearest neighbours."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric import nn as pyg

from isobatch._base import checks
from isobatch._masks.padding import current
from isobatch.nn import _propagation
from isobatch.nn._neighbors import edges_from_nearest


class DynamicEdgeConv(pyg.DynamicEdgeConv):
    """PyG's `DynamicEdgeConv`, which needs no further package. It is static in a static model."""

    def __init__(
        self, nn: Callable[..., Any], k: int, aggr: Any = "max", num_workers: int = 1, **kwargs: Any
    ) -> None:
        # PyG's own constructor refuses to run without its search library.
        pyg.MessagePassing.__init__(self, aggr=aggr, flow="source_to_target", **kwargs)
        self.nn, self.k, self.num_workers = nn, checks.count("k", k), num_workers
        self.reset_parameters()
        _propagation.use_native_aggregation(self)

    def forward(self, x: Any, batch: Any = None) -> Tensor:
        x = (x, x) if isinstance(x, Tensor) else x
        batches = batch if isinstance(batch, (tuple, list)) else (batch, batch)
        padding = current(self)
        edge_index = edges_from_nearest(x[0], x[1], self.k, batches[0], batches[1])
        if padding is not None:
            padding.layer_edges = padding.levels[-1]
        out: Tensor = self.propagate(edge_index, x=x)
        if padding is not None:
            padding.layer_edges = None
        return out
