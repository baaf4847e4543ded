"""PyG's layers that search for their own neighbours, running PyG's code on our search."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import OptPairTensor, OptTensor

from isobatch._compat.dispatch import assert_async, has_modes
from isobatch._compat.searches import with_search
from isobatch._masks.padding import Level, current
from isobatch.nn import _slots
from isobatch.nn._neighbors import knn, knn_slots, points_of, real_points


def _exactly_k(x: Tensor, y: Tensor, k: int, batch_x: Tensor | None, *_: Any) -> Tensor:
    """As `knn` within one cloud, for a layer that takes k pairs in a row to be one point's."""
    given = points_of(x, batch_x, None)
    points, _queries, graphs = real_points("XConv", given, given, None)
    edge_index, used = knn_slots(points, points, k, graphs)
    is_full = used.view(x.shape[0], k).all(1)
    is_valid = (is_full if points.real is None else is_full | ~points.real).all()
    problem = f"XConv: each graph needs kernel_size * dilation = {k} points, all of them finite"
    if points.real is not None or torch.compiler.is_compiling() or has_modes() or not x.is_cpu:
        assert_async(is_valid, problem)
    elif not is_valid:
        raise ValueError(problem)
    return edge_index


_xconv = with_search(pyg.XConv.forward, _exactly_k)


class GravNetConv(pyg.GravNetConv):
    """PyG's `GravNetConv`, which needs no further package."""

    # PyG reads these from a class's source, and would take this class's for that of its namesake.
    propagate_type: ClassVar[dict[str, Any]] = {"x": OptPairTensor, "edge_weight": OptTensor}
    __init__ = with_search(pyg.GravNetConv.__init__, knn)
    forward = with_search(pyg.GravNetConv.forward, knn)


class XConv(pyg.XConv):
    """PyG's `XConv`, which needs no further package."""

    __init__ = with_search(pyg.XConv.__init__, knn)

    def forward(self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None) -> Tensor:
        padding = current()
        if padding is None:
            return _xconv(self, x, pos, batch)
        # Some of its norms get a row for each of a point's neighbours.
        real = _slots.real_rows(padding, "XConv", pos, batch)
        pairs = Level("XConv", None, real[:, None].expand(-1, self.kernel_size).flatten())
        outer, padding.layer_edges = padding.layer_edges, pairs if self.kernel_size > 1 else None
        out = _xconv(self, x, pos, batch)
        padding.layer_edges = outer
        return out
